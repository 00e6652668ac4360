"""The commands that change a model: update, classes and merge."""

from argparse import Namespace
from dataclasses import astuple
from pathlib import Path
from typing import Any

from elmhead.cli.info import class_table
from elmhead.cli.opening import changed_in_place, opened
from elmhead.formats import printable
from elmhead.model import Model
from elmhead.model.info import rows_of_classes
from elmhead.run_folder import model_file


def update(arguments: Namespace) -> None:
    with changed_in_place(arguments) as model:
        before = set(map(str, model.classes_.tolist()))
        inputs = [(path, _labels(model, path, arguments.label)) for path in arguments.inputs]
        lines = _forget(model, inputs) if arguments.forget else _learn(model, inputs, arguments.again)
    after = set(map(str, model.classes_.tolist()))
    for what, labels in (("New", after - before), ("Removed", before - after)):
        if labels:
            lines.insert(1, f"{what} classes: {printable(', '.join(sorted(labels)))}.")
    print("\n".join(lines))


def _labels(model: Model, path: Path, label: str | None) -> list[str] | None:
    return None if label is None else [label] * len(model.open(path))


def _learn(model: Model, inputs: list[tuple[Path, Any]], again: bool) -> list[str]:
    changes = [astuple(model.update(path, labels, again).last_update) for path, labels in inputs]
    learned, skipped, relabelled = map(sum, zip(*changes, strict=True))
    lines = [f"Learned {learned:,} rows; the model now holds {len(model.ledger):,}."]
    if relabelled:
        lines.append(f"Relabelled {relabelled:,} rows that it had learned with another label.")
    if skipped:
        lines.append(f"Skipped {skipped:,} rows that it had learned already; --again would learn them once more.")
    return lines


def _forget(model: Model, inputs: list[tuple[Path, Any]]) -> list[str]:
    before = len(model.ledger)
    skipped = sum(model.forget(path, labels) for path, labels in inputs)
    if len(model.ledger) == before:
        raise ValueError("The model has learned none of these rows, with these labels.")
    lines = [f"Forgot {before - len(model.ledger):,} rows; the model now holds {len(model.ledger):,}."]
    return lines + [f"Skipped {skipped:,} rows that it had not learned."] * bool(skipped)


def classes(arguments: Namespace) -> None:
    with changed_in_place(arguments) as model:
        if model.head.task == "regression":
            raise ValueError("A regression has no classes.")
        for old, new in arguments.rename:
            model.rename(old, new)
        for label in arguments.retire:
            model.retire(label)
    print(class_table(rows_of_classes(model.head, model.columns)))


def merge(arguments: Namespace) -> None:
    paths, out = [model_file(path) for path in (arguments.model, *arguments.copies)], model_file(arguments.out)
    if out.exists() and out.resolve() not in [path.resolve() for path in paths]:
        raise ValueError(f"{out} exists, and is not among the models to merge. Name a new file, or remove it.")
    base, merged = (opened(arguments, path) for path in paths[:2])
    merged.origin.checksums |= base.origin.checksums
    for path in paths[2:] or paths[:1]:  # a single copy is merged with the base, which only checks that it is one
        other = opened(arguments, path)
        try:
            merged.merge(other, base=base)
        except ValueError as error:
            raise ValueError(f"Cannot merge {path}: {error}") from error
        merged.origin.checksums |= other.origin.checksums
    merged.save(out)
    print(f"Wrote {out}. It holds {len(merged.ledger):,} rows, where the base held {len(base.ledger):,}.")
