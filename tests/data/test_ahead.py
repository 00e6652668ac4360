import os
import sys
import threading

import numpy as np
import pytest

from elmhead.data import dataset
from elmhead.data.ahead import ahead
from elmhead.data.encoders import Images, Words
from elmhead.data.sources import Items


def process_of(_):
    return os.getpid()


def test_the_next_item_is_worked_on_while_this_one_is_in_use_and_no_more():
    begun = [threading.Event() for _ in range(9)]
    results = ahead(lambda number: begun[number].set() or number, range(9))
    assert next(results) == 0 and begun[1].wait(60) and not begun[2].is_set()
    assert list(results) == list(range(1, 9))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems use a thread")
def test_work_that_holds_the_lock_goes_to_other_processes():
    assert os.getpid() not in set(ahead(process_of, range(5), in_processes=True))


def test_processes_encode_as_one_does_and_name_a_bad_file(pictures, monkeypatch):
    monkeypatch.setattr(dataset, "PROCESSES_FROM", 0)
    monkeypatch.setattr(dataset, "BATCH_VALUES", 0)
    files, texts = sorted(pictures("all", count=20).rglob("*.png")), [f"a {'b ' * n}" for n in range(40)]
    for items, encoder in ((texts, Words(["a", "b"], 30)), (files, Images((3, 8, 8)))):
        batches = list(dataset.encoded(Items(encoder.kind, items), encoder))
        assert encoder.holds_lock(items) and len(batches) == 3
        np.testing.assert_array_equal(np.concatenate(batches), encoder(items))
    files[33].write_bytes(b"")
    with pytest.raises(ValueError, match=f"^Cannot read the picture .*{files[33].name}: it is empty$"):
        list(dataset.encoded(Items("images", files), encoder))
