import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from elmhead import storage

TENSORS = {"a": torch.arange(40.0), "none": torch.zeros(0, 3), "one": torch.tensor(True)}


def read(path, origin=None):
    with storage.reading(path, "head", origin) as (tensors, facts):
        return tensors["a"].tolist(), facts["fact"]


@given(place=st.floats(0, 0.999), bit=st.integers(0, 7))
def test_a_file_with_any_bit_flipped_is_refused_or_unharmed(place, bit, tmp_path_factory):
    storage.write(path := tmp_path_factory.mktemp("f") / "file", "head", TENSORS, {"fact": {1: 0.5}})
    expected, content = read(path), bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    try:
        assert read(path) == expected
    except ValueError as error:
        assert str(path) in str(error)


def test_a_file_that_changed_since_it_was_read_is_kept(tmp_path):
    storage.write(path := tmp_path / "file", "head", TENSORS, {"fact": 0})
    first, second = storage.Origin(), storage.Origin()
    read(path, first), read(path, second)
    for fact in (1, 2):
        storage.write(path, "head", TENSORS, {"fact": fact}, first)
    with pytest.raises(ValueError, match="has changed since it was loaded"):
        storage.write(path, "head", TENSORS, {"fact": 3}, second)
    assert read(path)[1] == 2


def test_what_a_killed_write_left_is_removed(tmp_path):
    (tmp_path / ".file.1234.partial").touch()
    (tmp_path / ".file.abcd.partial").mkdir()
    (tmp_path / ".file.abcd.partial" / ".tmp").touch()
    (others := tmp_path / ".file.old.1234.partial").touch()
    storage.write(tmp_path / "file", "head", TENSORS, {})
    assert list(tmp_path.glob("*.partial")) == [others]


def test_running_out_of_memory_is_not_called_damage(tmp_path):
    storage.write(tmp_path / "file", "head", TENSORS, {})
    with pytest.raises(MemoryError, match="not enough memory"), storage.reading(tmp_path / "file", "head"):
        torch.empty(2**60, dtype=torch.uint8)
