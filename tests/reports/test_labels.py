import csv
import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from elmhead.formats import aligned, csv_writer
from elmhead.reports import loggers, sweep
from elmhead.reports.confusion import confusion

AWKWARD = "$\\x$\r\x1b[0m\udcff"
LABELS = st.text([*'a é,"=\r\n\t\x00\x1b\x9b\u2028\u202e\udcff'], max_size=6)


@given(LABELS)
def test_a_label_takes_one_row_of_a_csv_file_and_one_line_of_a_terminal(label):
    file = io.StringIO()
    csv_writer(file)([f"x{label}", 1.5])
    ((cell, number),) = csv.reader(io.StringIO(file.getvalue().encode().decode(), newline=""))
    assert number == "1.5" and file.getvalue().endswith(",1.5\n")
    assert cell.translate(dict.fromkeys(b"\r\n\t")).isprintable()
    if label.translate(dict.fromkeys(b"\r\n\t")).isprintable():
        assert cell == f"x{label}"
    assert aligned([[label, "b"]], "<>").isprintable()


def test_a_label_is_text_in_plots_and_logs(tmp_path):
    labels = np.array([AWKWARD, "b"])
    assert confusion(labels, labels, "test").shape == (640, 640, 3)
    settings = {"backbone": AWKWARD, "S": 1, "D": 1, "i": AWKWARD, "ridge": "auto"}
    metrics, curve = (
        {"head/val_rmse": 1, "backbone/val_rmse": None, "head/trials": 1},
        [{"rows": 1, "val": 1, "val_std": 0}],
    )
    sweep.plot([sweep.Job("0", settings, metrics, curve, [])]).savefig(io.BytesIO(), dpi=20)
    with loggers.recording([TensorBoardLogger(tmp_path), CSVLogger(tmp_path, "csv")], settings):
        pass
    assert [r"\x1b[0m\udcff" in path.read_text() for path in tmp_path.rglob("hparams.yaml")] == [True, True]
