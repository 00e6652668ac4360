"""A model's measures in plain words. The terminal and the HTML page show the same sentences and tables."""

import textwrap
from typing import Any

from elmhead.formats import aligned, formatted, printable, shortened
from elmhead.model.judged import COVERAGE

Table = list[tuple[str, ...]]  # of classes and confusions, the first row is the heading
TERMINAL_CLASSES, TERMINAL_CONFUSIONS, NAME_LENGTH = 20, 5, 40

# Each measure's name, and what it means.
WORDS = {
    "accuracy": ("accuracy", "rows that are right"),
    "majority_baseline": ("baseline", "the accuracy of always giving the commonest answer"),
    "balanced_accuracy": ("balanced accuracy", "the mean recall, so that rare classes count as much"),
    "auc": ("AUC", "how often a row of {positive} ranks above another; chance is 50%"),
    "average_precision": ("average precision", "the precision for {positive}, averaged over all recalls"),
    "micro_f1": ("micro F1", "precision and recall in one figure, over all labels together"),
    "macro_f1": ("macro F1", "the same for each label, averaged"),
    "mean_average_precision": ("mean average precision", "how well each label's rows are ranked first"),
    "calibration_error": ("calibration error", "the gap between probabilities and how often they come true"),
    "log_loss": ("log loss", "0 is best; a sure mistake costs most"),
    "rmse": ("RMSE", "the root of the mean squared error, in the target's units"),
    "baseline_rmse": ("baseline", "the RMSE of always answering these rows' mean"),
    "mae": ("MAE", "the mean size of an error"),
    "r2": ("R2", "1 is perfect, and 0 is no better than the baseline"),
    "interval_coverage": ("interval coverage", f"targets inside their interval; it should be near {COVERAGE:.0%}"),
}
NOT_SHARES = ("log_loss", "rmse", "baseline_rmse", "mae", "r2")
CLASS_TERMS = "Recall is the share of a class's rows that were found. Precision is how often that answer was right."


def as_text(measures: dict[str, Any]) -> str:
    parts = [textwrap.fill(about_rows(measures), 100), aligned(figures(measures), "<><")]
    if "classes" in measures:
        table, note = worst_classes(measures, TERMINAL_CLASSES)
        parts.append(f"{aligned(table, '<>>>')}\n{textwrap.fill(note, 100)}")
    if measures.get("confusions"):
        parts.append(f"Commonest mistakes:\n{aligned(confusions(measures)[: 1 + TERMINAL_CONFUSIONS], '<<>')}")
    return "\n\n".join(parts)


def about_rows(measures: dict[str, Any]) -> str:
    rows, learned = measures["rows"], measures["learned_rows"]
    sentences = [
        f"{rows:,} row{'s' * (rows != 1)}, of which the model has learned {f'{learned:,}' if learned else 'none'}."
    ]
    if learned:
        sentences.append("Learned rows are scored by leave-one-out: each as if the head had learned every row but it.")
    if unknown := measures.get("unknown_rows"):
        sentences.append(f"Rows of classes that the model lacks count as mistakes: {unknown:,} here.")
    return " ".join(sentences)


def figures(measures: dict[str, Any]) -> Table:
    """The name, value and meaning of each measure that is defined."""
    words = WORDS | ({"accuracy": ("accuracy", "rows with every label right")} if "micro_f1" in measures else {})
    positive = f"'{_name(measures.get('positive'))}'"
    return [
        (name, formatted(key, value) if key in NOT_SHARES else _share(value), meaning.format(positive=positive))
        for key, (name, meaning) in words.items()
        if (value := measures.get(key)) is not None
    ]


def worst_classes(measures: dict[str, Any], most: int) -> tuple[Table, str]:
    """The classes that were given or predicted, lowest recall first, and a note to go with them."""
    met = [(name, one) for name, one in measures["classes"].items() if one["rows"] or one["precision"] is not None]
    met.sort(key=lambda pair: (pair[1]["recall"] is None, pair[1]["recall"], -pair[1]["rows"]))
    rows = [(_name(name), f"{one['rows']:,}", _share(one["recall"]), _share(one["precision"])) for name, one in met]
    cut = f"These are the {most} of {len(rows):,} classes with the lowest recall. " if len(rows) > most else ""
    return [("class", "rows", "recall", "precision"), *rows[:most]], cut + CLASS_TERMS


def confusions(measures: dict[str, Any]) -> Table:
    rows = [(_name(one["label"]), _name(one["predicted"]), f"{one['rows']:,}") for one in measures["confusions"]]
    return [("label", "predicted", "rows"), *rows]


def _share(value: float | None) -> str:
    return formatted("accuracy", value)


def _name(label: object) -> str:
    return printable(shortened(str(label), NAME_LENGTH))
