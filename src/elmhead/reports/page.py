"""An evaluation as one HTML page, which runs no script and asks for no other file."""

import base64
import html
import io
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from elmhead.formats import printable, shortened
from elmhead.model.judged import COVERAGE, Judged
from elmhead.model.measures import measures
from elmhead.reports import evaluation, plots

Shown = Image.Image | str | dict[str, str]  # a picture, a text, or a table's cells by column
MOST_ROWS, MOST_CLASSES, MOST_CELLS = 24, 200, 12
TEXT_LENGTH, CELL_LENGTH, THUMBNAIL = 500, 80, (192, 192)
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5d6878; --line: #dfe3ea; --paper: #f6f7f9; --card: #fff;
  --blue: #2563c9; --red: #c4402f }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --faint: #9aa5b5; --line: #323a47; --paper: #14181f;
  --card: #1c222b; --blue: #74a7ff; --red: #ff8d7c } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1080px;
  margin: 0 auto; padding: 24px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 8px 0 4px } h2 { font-size: 18px; margin: 28px 0 4px }
p { color: var(--faint); margin: 0 0 12px } small { color: var(--faint); font-size: 12.5px; display: block }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr)); gap: 0 16px }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(240px, 1fr)); gap: 12px }
.cards:has(.figure) { grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)) }
.cards:has(img) { grid-template-columns: repeat(auto-fill, minmax(190px, 1fr)) }
.box { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 12px }
.figure b { font-size: 24px; display: block } .scrolls { max-height: 400px; overflow: auto; padding-top: 0 }
.row { display: flex; flex-direction: column; gap: 6px; font-size: 14px }
.row img { width: 100%; aspect-ratio: 1; object-fit: contain; order: -1 } .pair p { min-height: 3lh }
.text { white-space: pre-wrap } .verdict { margin-top: auto; padding-top: 6px; border-top: 1px solid var(--line) }
dl { display: grid; grid-template-columns: fit-content(50%) 1fr; gap: 0 10px; margin: 0 }
dt { color: var(--faint) } dd { margin: 0 }
.verdict dd { font-weight: 600 } .verdict dd:nth-of-type(2) { color: var(--red) }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 8px; text-align: left } td { border-top: 1px solid var(--line) }
th { color: var(--faint); font-weight: 500; position: sticky; top: 0; background: var(--card); padding-top: 12px }
.number { text-align: right; white-space: nowrap }
svg { display: block; width: 100%; max-width: 420px; margin: auto } svg text { fill: var(--faint); font-size: 12.5px }
.grid { stroke: var(--line) } .diagonal { stroke: var(--faint); stroke-dasharray: 4 4 }
.point { fill: var(--blue); opacity: .65 } .wrong { fill: var(--red) }
"""


def page(title: str, judged: Judged, inputs_of: Callable[[np.ndarray], Sequence[tuple[str, Shown]]]) -> str:
    """`inputs_of` gets ascending row numbers, once, and gives each row's name and what to show of it."""
    found = measures(judged)
    figures = "".join(
        f'<div class="box figure">{_text(name)}<b>{value}</b><small>{_text(meaning)}</small></div>'
        for name, value, meaning in evaluation.figures(found)
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(title)}</title><style>{STYLE}</style></head>\n"
        f"<body><h1>{_text(title)}</h1><p>{_text(evaluation.about_rows(found))}</p>\n"
        f'<div class="cards">{figures}</div>\n<div class="pair">{_plot(judged)}{_tables(found)}</div>\n'
        f"{_mistakes(judged, inputs_of)}</body></html>\n"
    )


def _text(value: object) -> str:
    """All of a user's text passes through here."""
    return html.escape(printable(str(value)))


def _section(heading: str, note: str, body: str, style: str) -> str:
    return f'<section><h2>{heading}</h2><p>{_text(note)}</p><div class="{style}">{body}</div></section>\n'


def _plot(judged: Judged) -> str:
    if judged.task == "regression":
        note = f"A perfect model's points lie on the diagonal. Red rows are outside their {COVERAGE:.0%} interval."
        return _section("Predicted and true", note, plots.scatter_plot(judged), "box")
    if judged.probabilities is None:
        return ""
    note = "Dots on the diagonal are honest probabilities; below it, the model is too sure. "
    return _section("Calibration", note + "Larger dots hold more rows.", plots.reliability_plot(judged), "box")


def _tables(found: dict[str, Any]) -> str:
    sections = ""
    if "classes" in found:
        table, note = evaluation.worst_classes(found, MOST_CLASSES)
        sections += _section("Classes", note, _table(table, names=1), "box scrolls")
    if found.get("confusions"):
        note = "The classes that are most often taken for another."
        sections += _section("Commonest mistakes", note, _table(evaluation.confusions(found), names=2), "box scrolls")
    return sections


def _table(rows: evaluation.Table, names: int) -> str:
    """The first `names` columns hold names, and the others numbers."""

    def line(row: tuple[str, ...], tag: str) -> str:
        styles = ["name"] * names + ["number"] * (len(row) - names)
        cells = (f'<{tag} class="{style}">{_text(cell)}</{tag}>' for cell, style in zip(row, styles, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


def _mistakes(judged: Judged, inputs_of: Callable[[np.ndarray], Sequence[tuple[str, Shown]]]) -> str:
    wrong = np.flatnonzero(judged.wrong)
    if not len(wrong):
        return "<h2>Wrong rows</h2><p>There are none.</p>"
    ranked = wrong[np.argsort(-judged.suspicion()[wrong], kind="stable")]
    suspects, others = ranked[:MOST_ROWS], ranked[MOST_ROWS:]
    sample = others[np.linspace(0, len(others) - 1, min(len(others), MOST_ROWS)).astype(int)]
    asked = np.union1d(suspects, sample)
    cards = {row: _card(judged, row, *shown) for row, shown in zip(asked.tolist(), inputs_of(asked), strict=True)}

    are_wrong = "are outside their interval" if judged.task == "regression" else "are wrong"
    note = (
        f"{len(wrong):,} of {len(judged):,} rows {are_wrong}. The model disagrees most with these: check their labels."
    )
    sections = _section("Suspect rows", note, "".join(cards[row] for row in suspects), "cards")
    if len(sample):
        note = f"{len(sample)} of the other {len(others):,}, from clear mistakes to near misses."
        sections += _section("Other wrong rows", note, "".join(cards[row] for row in sample), "cards")
    return sections


def _card(judged: Judged, row: int, name: str, shown: Shown) -> str:
    verdict = {"label": _answer(judged, judged.truth[row]), "model": _answer(judged, judged.predicted[row])}
    if judged.task == "classification" and judged.probabilities is not None:
        verdict["model"] += f" ({judged.probabilities[row, judged.predicted_columns[row]]:.0%})"
    where = _text(shortened(name, CELL_LENGTH)) + " &middot; learned" * bool(judged.learned[row])
    return f'<div class="box row"><small>{where}</small>{_input(shown)}{_pairs(verdict, "verdict")}</div>\n'


def _answer(judged: Judged, value: np.ndarray) -> str:
    if judged.task == "multilabel":
        spelled = ", ".join(map(str, judged.classes[value == 1])) or "(none)"
    elif judged.task == "regression":
        spelled = "; ".join(
            f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:,.5g}" for number in value.flat
        )
    else:
        spelled = str(value)
    return shortened(spelled, CELL_LENGTH)


def _input(shown: Shown) -> str:
    if isinstance(shown, str):
        lines = shortened(shown, TEXT_LENGTH).expandtabs(4).splitlines()
        return f'<div class="text" dir="auto">{"<br>".join(map(_text, lines))}</div>'
    if isinstance(shown, dict):
        first = islice(shown.items(), MOST_CELLS)
        cells = {shortened(column, CELL_LENGTH): shortened(cell, CELL_LENGTH) for column, cell in first}
        more = len(shown) - MOST_CELLS
        return _pairs(cells, "cells") + f"<small>and {more:,} more columns</small>" * (more > 0)
    small, file = shown.convert("RGB"), io.BytesIO()
    small.thumbnail(THUMBNAIL)
    small.info.clear()  # a page is passed around, and a photo's comment should not go with it
    small.save(file, "JPEG", quality=85)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}">'


def _pairs(pairs: dict[str, str], style: str) -> str:
    items = "".join(f"<dt>{_text(name)}</dt><dd>{_text(value)}</dd>" for name, value in pairs.items())
    return f'<dl class="{style}">{items}</dl>'
