"""`elmhead predict MODEL -`."""

import io
import json
import sys

import pytest
from examples import frame, reviews


class Pipe(io.RawIOBase):
    """Gives its blocks one at a time, and notes what had been written before each."""

    def __init__(self, blocks):
        self.blocks, self.seen = list(blocks), []

    def readable(self):
        return True

    def readinto(self, buffer):
        self.seen.append(sys.stdout.getvalue())
        block = self.blocks.pop(0) if self.blocks else b""
        buffer[: len(block)] = block
        return len(block)


@pytest.fixture
def answers(elmhead, monkeypatch, tmp_path):
    def answers(model, *blocks):
        model.save(tmp_path / "model")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(pipe := Pipe(blocks))))
        status, out, error = elmhead("predict", tmp_path / "model", "-", "--format=jsonl")
        found = [json.loads(line)["prediction"] for line in out.splitlines()]
        return found, [text.count("\n") for text in pipe.seen], status, error

    return answers


def test_each_line_is_answered_before_the_next_is_read(trained, answers):
    model = trained(*reviews(["happy", "sad"]), "backbone=rnn", "trainer.max_epochs=8")
    found, answered, status, _ = answers(model, b"good fine\r\n", b"bad po", b"or\ngreat\n", b"awful")
    assert (found, answered, status) == (["happy", "sad", "happy", "sad"], [0, 1, 1, 3, 3], 0)


def test_a_bad_row_of_a_table_keeps_the_answers_in_step(trained, answers):
    table = frame(["a", "h"])
    model, (first, second) = trained(table, target="label"), table.x[:2]
    found, _, status, error = answers(model, b"kind;X\n", f"a;{first}\na;oops\n\nb;{second}\n".encode())
    assert (found, status) == (["a", None, None, "h"], 1) and "input 2" in error and "oops" in error
    assert answers(model, b'{"x": %f, "kind": "a"}\n{"x\n' % second)[0] == ["h", None]
