"""The head as a torch module, and in files."""

import copy
import io
import json
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from reference import assert_batch, blobs, stream
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode

from elmhead import OSELM, storage
from elmhead.head.inputs import fetch_together

X, Y = blobs(1400)


def through_a_checkpoint(head, _):
    torch.save(torch.nn.Sequential(head).state_dict(), file := io.BytesIO())
    parent = torch.nn.Sequential(OSELM())
    parent.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return parent[0]


def through_a_file(head, path):
    head.save(path)
    return OSELM.load(path)


@pytest.mark.parametrize("rows", [0, 100, 700])
@pytest.mark.parametrize("settings", [{}, {"forgetting": 0.99}, {"task": "regression"}, {"class_weight": "balanced"}])
@pytest.mark.parametrize(
    "clone",
    [through_a_checkpoint, through_a_file, lambda h, _: copy.deepcopy(h), lambda h, _: pickle.loads(pickle.dumps(h))],
)
def test_a_copy_goes_on_as_the_original_does(rows, settings, clone, tmp_path):
    head, unbroken = (stream(OSELM(30, **settings), X[:rows], Y[:rows], 10, read=True) for _ in range(2))
    twin = clone(head, tmp_path / "head.safetensors")
    if rows:
        np.testing.assert_allclose(twin(X), unbroken(X), atol=1e-9)
    for one in (twin, unbroken):
        stream(one, X[rows:], Y[rows:], 50)
    np.testing.assert_allclose(twin(X), unbroken(X), atol=1e-9)
    assert head.rows_seen == rows


def test_a_new_process_goes_on_and_imports_little(shell, tmp_path):
    OSELM(30).partial_fit(X[:700], Y[:700]).save(tmp_path / "half")
    np.savez(tmp_path / "rest.npz", x=X[700:], y=Y[700:])
    script = """
import sys, numpy, torch
from elmhead import OSELM
torch.manual_seed(99); numpy.random.seed(99)
OSELM.load("half").partial_fit(**numpy.load("rest.npz")).save("whole")
assert not {"sklearn", "pytorch_lightning", "hydra"} & set(sys.modules)
"""
    shell(sys.executable, "-c", script)
    np.testing.assert_allclose(OSELM.load(tmp_path / "whole")(X), OSELM(30).partial_fit(X, Y)(X), atol=1e-9)


def test_format_1_still_opens_and_learns():
    head = OSELM.load(Path(__file__).parent.parent / "fixtures" / "head_format_1.safetensors")
    x = np.sin(np.arange(180.0)).reshape(60, 3) * np.arange(1, 61)[:, None]
    y = np.where(x[:, 0] > 0, "high", "low")
    assert_batch(head, x[:40], y[:40])
    assert_batch(head.partial_fit(x[40:], y[40:]), x, y)


def test_a_longer_stream_takes_no_more_room(tmp_path):
    sizes = [
        through_a_file(stream(OSELM(50), *blobs(n), 100), tmp_path / "h") and (tmp_path / "h").stat().st_size
        for n in (1000, 20_000)
    ]
    assert abs(sizes[1] - sizes[0]) <= 16


def test_unusable_files_say_why(tmp_path):
    path = tmp_path / "head"
    OSELM(10).fit(X, Y).save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        OSELM.load(path)
    for header, cause in [
        (None, "did not write"),
        ({"format": 3}, "newer"),
        ({"format": 1, "kind": "model"}, "elmhead.load"),
        ({"format": 1, "kind": "head"}, "damaged"),
    ]:
        save_file({"x": torch.ones(1)}, path, header and {"elmhead": json.dumps(header)})
        with pytest.raises(ValueError, match=cause):
            OSELM.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def die(_, path, *rest):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    OSELM(10).fit(X, Y).save(tmp_path / "head")
    monkeypatch.setattr(storage, "save_file", die)
    with pytest.raises(KeyboardInterrupt):
        OSELM(10).save(tmp_path / "head")
    assert OSELM.load(tmp_path / "head").rows_seen == 1400
    assert [path.name for path in tmp_path.iterdir()] == ["head"]


@pytest.mark.parametrize("activation", ["tanh", "rbf", "gelu", "sine", "sigmoid", "relu"])
def test_gradients_reach_the_inputs(activation):
    head = OSELM(10, activation, direct=True).partial_fit(torch.tensor(X, requires_grad=True), Y)
    for read in (head, head.predict_proba):
        assert torch.autograd.gradcheck(read, torch.tensor(X[:3], requires_grad=True))


def test_learning_works_in_and_out_of_inference_mode():
    with torch.inference_mode():
        head = OSELM(10).partial_fit(torch.tensor(X[:700]), Y[:700])
        head(X)
    assert_batch(head.partial_fit(X[700:], Y[700:]), X, Y)


def test_no_tensor_is_made_on_the_default_device():
    x = torch.tensor(X)
    with torch.device("meta"):
        head = stream(OSELM(200, direct=True), x, Y, 20, read=True).forget(x[:5], Y[:5]).prune(50)
        assert head.predict_proba(x).is_cpu
    assert_batch(head, X[5:], Y[5:])


def test_learning_reads_no_tensor_value_besides_one_transfer(monkeypatch):
    class Count(TorchDispatchMode):
        reads = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            self.reads += any(word in str(function) for word in ("scalar_dense", "item", "nonzero", "unique", "equal"))
            return function(*arguments, **keywords or {})

    x, y, transfers = torch.tensor(X), torch.tensor(Y), []
    head, to_host = OSELM(50).calibrate(x), sys.modules["elmhead.head.inputs"].to_host
    monkeypatch.setattr("elmhead.head.inputs.to_host", lambda *values: transfers.append(1) or to_host(*values))
    with Count() as count:
        stream(head, x, y, 100)
    assert (count.reads, len(transfers)) == (0, 14)


def test_one_transfer_carries_tensors_of_any_type():
    tensors = [torch.tensor(1.5), torch.tensor([True, False, True]), torch.tensor([[2**60, 1], [2, 3]]).T]
    tensors += [torch.eye(3)[:rows, 0] for rows in (0, 1, 2)]  # torch calls the first two contiguous
    torch.testing.assert_close(fetch_together(tensors), tensors)


@pytest.mark.parametrize("chunk", [2, 600])
def test_threads_that_read_at_once_add_the_new_rows_once(chunk):
    x, y = blobs(600 + 8 * chunk)
    head, together = OSELM(150, ridge=1.0).fit(x[:600], y[:600]), threading.Barrier(4)

    def read(_):
        together.wait()
        return head(x[:1])

    with ThreadPoolExecutor(4) as pool:
        for start in range(600, len(x), chunk):
            head.partial_fit(x[start : start + chunk], y[start : start + chunk])
            for scores in list(pool.map(read, range(4))):
                np.testing.assert_allclose(scores, head(x[:1]), atol=1e-10)
    assert_batch(head, x, y)


def test_threads_may_learn_and_read_at_once():
    x, y = blobs(3000)
    head = OSELM(60).partial_fit(x[:20], y[:20])
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda i: head.partial_fit(x[i : i + 20], y[i : i + 20]).predict_proba(x[:2]), range(20, 3000, 20))
        )
    assert_batch(head, x, y)


def test_a_head_may_be_merged_while_another_thread_teaches_it():
    x, y = blobs(3000)
    source = OSELM(60, ridge=1.0).calibrate(x).partial_fit(x[:10], y[:10])
    with ThreadPoolExecutor(1) as pool:
        teaching = pool.submit(stream, source, x[10:], y[10:], 5)
        copies = [source.spawn().merge(source) for _ in range(100)]
    for head in (*copies[::20], teaching.result()):
        assert_batch(head, x[: head.rows_seen], y[: head.rows_seen])


def test_a_tables_columns_are_matched_by_name(tmp_path):
    table = pd.DataFrame(X).add_prefix("c")
    mixed = table[table.columns[::-1]]
    head = through_a_file(OSELM(30).partial_fit(table[:10], Y[:10]), tmp_path / "head").partial_fit(mixed[10:], Y[10:])
    assert_batch(head, X, Y)
    for same in (mixed, table.rename(columns={"c0": "first"})):
        np.testing.assert_allclose(head(same), head(X), atol=1e-12)
    with pytest.raises(ValueError, match="no column 'c0'"):
        head(mixed.rename(columns={"c0": "first"}))


def test_the_same_rows_give_the_same_file_and_no_update_is_lost(tmp_path):
    for name in "ab":
        OSELM(10).fit(X, Y).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    first, second = OSELM.load(tmp_path / "a"), OSELM.load(tmp_path / "a")
    for _ in range(2):
        first.partial_fit(X[:5], Y[:5]).save(tmp_path / "a")
    with pytest.raises(ValueError, match="has changed since"):
        second.save(tmp_path / "a")
    assert OSELM.load(tmp_path / "a").rows_seen == 1410


@pytest.mark.parametrize("read", [False, True])
def test_a_file_holds_no_rows_value(read):
    x, y = np.exp(X[:700] / 2), 5e4 + 1e4 * X[:700, 0]
    head = stream(OSELM(30, ridge=1.0, task="regression").calibrate(x).partial_fit(x[:1], y[:1]), x[1:], y[1:], 5, read)
    twin = pickle.loads(pickle.dumps(head))
    np.testing.assert_allclose(twin(x), head(x), rtol=1e-12)
    for state in (head.state_dict(), twin.forget(x[:1], y[:1]).state_dict()):
        farthest = state["layer.mean"] + state["layer.edge"] / state["layer.gain"] / 2
        stored = np.concatenate([tensor.double().flatten() for tensor in (*state.values(), farthest)])
        assert not np.isclose(stored[:, None], np.r_[y, x.max(0)], rtol=1e-9, atol=0).any()
