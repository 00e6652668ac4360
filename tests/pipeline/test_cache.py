import errno
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from elmhead import devices
from elmhead.pipeline import arrays
from elmhead.pipeline.cache import Cache

VALUES = torch.arange(4000.0, dtype=torch.float64).view(1000, 4)
ALL = np.arange(1000)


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
