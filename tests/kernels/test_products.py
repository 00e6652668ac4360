"""The sums' products, on torch's threads and without them."""

import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_batch, blobs, stream
from threadpoolctl import threadpool_info

from elmhead import OSELM
from elmhead.kernels import cores, products

needs_openmp = pytest.mark.skipif(not cores.AVAILABLE, reason="this torch has no GNU OpenMP interface")


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 330)),
    count=st.sampled_from([1, 2, 7]),
    band_values=st.sampled_from([2**12, 2**22]),
    shared=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_any_shape_on_any_number_of_threads(shape, count, band_values, shared, dtype):
    a = torch.tensor(np.random.default_rng(0).integers(-9, 9, shape)).double()
    gram = a.new_ones(shape[1], shape[1])
    with (
        mock.patch.multiple(products, SHARED_FROM=0 if shared else np.inf, BAND_VALUES=band_values),
        mock.patch.object(torch, "get_num_threads", return_value=count),
    ):
        products.add_gram(gram, a.to(dtype))
    assert torch.equal(gram.tril(), (1 + a.T @ a).tril())


def test_heads_in_several_threads_agree_to_the_bit_and_leave_the_pools_as_they_were(threads):
    x, y = blobs(5000)
    pools = [pool["num_threads"] for pool in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        heads = list(pool.map(lambda _: stream(OSELM(150), x, y, 700).flush(), range(6)))
    assert [pool["num_threads"] for pool in threadpool_info()] == pools
    assert all(torch.equal(head.coef_, heads[0].coef_) for head in heads)
    assert_batch(heads[0], x, y)


@needs_openmp
def test_an_error_in_a_task_reaches_the_caller(threads):
    with pytest.raises(MemoryError, match="band"):
        cores.share([mock.Mock(), mock.Mock(side_effect=MemoryError("band")), mock.Mock()])


def test_ctrl_c_while_a_block_is_added_counts_no_row_twice(monkeypatch):
    x, y = blobs(3000)
    head, add = OSELM(150).partial_fit(x[:2000], y[:2000]), products._add
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(products, "_add", lambda *terms: (add(*terms), signal.raise_signal(signal.SIGINT)))
            head.partial_fit(x[2000:], y[2000:]).flush()
    finally:
        signal.signal(signal.SIGINT, handler)
    assert head.rows_seen == 3000
    assert_batch(head, x, y)
