import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from elmhead import devices
from elmhead.lightning.pretrainer import Pretrainer
from elmhead.pipeline import arrays, trainer
from elmhead.pipeline.cache import Cache

VALUES = torch.arange(4000.0, dtype=torch.float64).view(1000, 4)
ALL = np.arange(1000)
IRIS = ("data=iris", "trainer.max_epochs=2", "elm.hidden=20", "~logger")


def producer(passes, pause=0.0, error=None):
    def produce(parts):
        passes.append(parts)
        yield dict.fromkeys(parts, VALUES[:400])
        time.sleep(pause)
        if error:
            raise error
        yield dict.fromkeys(parts, VALUES[400:])

    return produce


def test_parallel_jobs_share_one_pass(tmp_path):
    passes = []

    def job(part):
        return Cache(tmp_path, 1).arrays("key", [part], 1000, producer(passes, 0.1), also="abc")[0][0][ALL]

    with ThreadPoolExecutor() as pool:
        assert all(np.array_equal(array, VALUES) for array in pool.map(job, "abc"))
    assert len(passes) == 1


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="is full.*cache_dir="):
        Cache(tmp_path, 1).arrays("key", "a", 1000, producer([], error=OSError(errno.ENOSPC, "")))
    assert not list((tmp_path / "entries").iterdir())


def test_what_a_killed_job_left_is_never_read(tmp_path):
    cache = Cache(tmp_path, 1)
    cache.arrays("key", "a", 1000, producer([]))
    (entry,) = cache.entries.iterdir()
    entry.write_bytes(entry.read_bytes()[:-32])
    (cache.entries / ".other.1.npy.abcd.partial").write_bytes(b"half")
    (stored,), cached = cache.arrays("key", "a", 1000, producer([]))
    assert not cached and np.array_equal(stored[ALL], VALUES)
    assert list(cache.entries.iterdir()) == [entry]


def test_the_least_recently_used_entries_go_and_open_ones_stay_readable(tmp_path):
    cache, opened = Cache(tmp_path, 2.5 * VALUES.nbytes / 2**30), {}
    for key in "abac":
        opened[key] = cache.arrays(key, "x", 1000, producer([]))[0][0]
        time.sleep(0.02)
    assert sorted(path.name[0] for path in cache.entries.iterdir()) == ["a", "c"]
    assert np.array_equal(opened["b"][ALL], VALUES)


def test_a_large_array_is_read_region_by_region(tmp_path, monkeypatch):
    for module in (arrays, devices):
        monkeypatch.setattr(module, "HOST_BYTES", 4096)
    (stored,), _ = Cache(tmp_path, 1).arrays("key", "a", 1000, producer([]), keep=False)
    assert isinstance(stored, arrays.Stored) and not list((tmp_path / "entries").iterdir())
    for rows in (np.random.default_rng(0).integers(1000, size=300), np.zeros(0, int)):
        np.testing.assert_array_equal(stored[rows], VALUES[rows])


def zero(path, where):
    """Zero 64 bytes, at this share of the way through the file."""
    content = bytearray(path.read_bytes())
    start = int(where * (len(content) - 64))
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)
    os.utime(path, (1, 1))  # the clock may not have moved since it was written


@pytest.mark.parametrize("where", [0, 0.5, 1])
def test_a_damaged_entry_is_made_again(tmp_path, where):
    cache = Cache(tmp_path, 1)
    cache.arrays("key", "a", 1000, producer([]))
    zero(*cache.entries.iterdir(), where)
    for expected in (False, True):
        (stored,), cached = cache.arrays("key", "a", 1000, producer([]))
        assert cached == expected and np.array_equal(stored[ALL], VALUES)


def test_a_process_checks_an_entry_once(tmp_path, monkeypatch):
    Cache(tmp_path, 1).arrays("key", "a", 1000, producer([]), also="b")
    checked, check = [], arrays._matches_checksum
    monkeypatch.setattr(arrays, "_sound", set())
    monkeypatch.setattr(arrays, "_matches_checksum", lambda path: checked.append(path) or check(path))
    assert all(Cache(tmp_path, 1).arrays("key", "a", 1000, producer([]), also="b")[1] for _ in range(3))
    assert len(checked) == 1


def test_a_damaged_checkpoint_or_backbone_is_trained_again(train, tmp_path, monkeypatch):
    epochs, step = [], Pretrainer.training_step

    def stopped_once(module, *arguments):
        epochs.append(module.current_epoch)
        if module.current_epoch == 1 and epochs.count(1) == 1:
            raise InterruptedError
        return step(module, *arguments)

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Pretrainer, "training_step", stopped_once)
    with pytest.raises(InterruptedError):
        train(*IRIS)
    zero(*(tmp_path / "cache").rglob("*.ckpt"), 0.1)
    stopped_at, first = len(epochs), train(*IRIS)
    assert epochs[stopped_at] == 0
    zero(*(tmp_path / "cache").rglob("*.safetensors"), 1)
    second = train(*IRIS)
    assert not second["backbone/cached"] and second["features/cached"]
    assert second["head/test_accuracy"] == first["head/test_accuracy"]


def test_a_read_only_cache_serves_what_it_has_and_names_what_to_do_otherwise(train, tmp_path, monkeypatch):
    def refusing(call, writes):
        def refuse(path, *arguments, **options):
            if str(path).startswith(str(tmp_path / "cache")) and writes(*arguments):
                raise OSError(errno.EROFS, "Read-only file system", str(path))
            return call(path, *arguments, **options)

        return refuse

    train(*IRIS)
    monkeypatch.setattr(os, "open", refusing(os.open, lambda flags, *_: flags & (os.O_WRONLY | os.O_RDWR)))
    monkeypatch.setattr(os, "utime", refusing(os.utime, lambda *_: True))
    monkeypatch.delattr(Pretrainer, "training_step")
    warm = train(*IRIS)
    assert warm["backbone/cached"] and warm["features/cached"]
    for cold in ("elm.layer=2", "backbone.recipe.lr=0.5"):
        with pytest.raises(OSError, match="cannot be written to.*cache_dir="):
            train(*IRIS, cold)
