from itertools import pairwise
from unittest import mock

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from elmhead import OSELM
from elmhead.lightning.streaming import Feed, learn

SIZES = st.lists(st.integers(1, 30), min_size=1, max_size=5)


@given(tasks=SIZES, batch=st.integers(1, 40), chunk=st.integers(1, 25), max_chunks=st.none() | st.integers(1, 9))
def test_rows_come_once_in_order_in_chunks_that_keep_to_their_task(tasks, batch, chunk, max_chunks):
    ends, head = np.cumsum(tasks).tolist(), OSELM(3)
    x = torch.arange(float(ends[-1]))[:, None]
    feed = Feed([(part, part[:, 0].long() % 2) for part in x.split(batch)], None, ends)
    with (
        mock.patch.object(head, "partial_fit", wraps=head.partial_fit) as taught,
        mock.patch.object(head, "calibrate", wraps=head.calibrate) as calibrated,
    ):
        learn(head, feed, chunk, max_chunks, x.device)
    expected = [part for start, end in pairwise([0, *ends]) for part in x[start:end].split(chunk)][:max_chunks]
    assert [call.args[0].tolist() for call in taught.call_args_list] == [part.tolist() for part in expected]
    assert all(torch.equal(call.args[0][:, 0].long() % 2, call.args[1]) for call in taught.call_args_list)
    assert torch.equal(calibrated.call_args.args[0], torch.cat(expected)[: tasks[0]])
