"""From the `data.*` settings to a table's rows and labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from elmhead.data.labels import as_matrix, as_targets
from elmhead.data.notices import listed, notify
from elmhead.data.sources import Source
from elmhead.data.tables import kinds, targets
from elmhead.data.tables.media import PictureColumn, TextColumn, picture_at
from elmhead.data.tables.table import Table

if TYPE_CHECKING:
    from elmhead.data.readers import Reader


@dataclass
class Labelled:
    """The training table, and then the test table if there is one."""

    sources: list[Source]
    labels: list[np.ndarray]
    task: str
    columns: dict[str, Any]  # what a model must remember about the target, and about a text or picture column
    inputs: list[str]  # the columns that may hold numbers or categories


def labelled_tables(settings: "Reader", takes: tuple[str, ...]) -> Labelled:
    """`takes` names the kinds of rows that the backbone reads, the one that suits it best first."""
    named = [settings.target] if isinstance(settings.target, str) else settings.target or []
    given = [source for source in (settings.path, settings.test_path) if source is not None]
    tables = [Table(source, settings.decimal, named) for source in given]
    table = tables[0]
    target_names = list(dict.fromkeys(map(table.own_name, named)))
    unwanted = {*target_names, *map(table.own_name, settings.ignore)}
    inputs = [name for name in table.columns if name not in unwanted]
    if settings.labels is not None:
        labels, task, columns = _labels_apart(tables, settings)
    elif target_names:
        labels, task, columns = _labels_within(tables, target_names, settings)
    else:
        raise ValueError(f"Name the column to predict with data.target=. {table.name} has: {listed(table.columns)}.")
    if not inputs:
        raise ValueError(f"{table.name} has no column besides the target {listed(list(map(repr, target_names)))}.")

    sources: list[Source] = list(tables)
    if main := _main_column(table, inputs, settings, takes):
        role, name = main
        if name in target_names:
            raise ValueError(f"The column {name!r} cannot be both data.{role} and data.target.")
        sources = [(TextColumn if role == "text" else PictureColumn)(own, name) for own in tables]
        columns, inputs = columns | {role: name}, [other for other in inputs if other != name]
    return Labelled(sources, labels, task, columns, inputs)


def _labels_apart(tables: list[Table], settings: "Reader") -> tuple[list[np.ndarray], str, dict[str, Any]]:
    if len(tables) > 1 or settings.target:
        raise ValueError("Labels that are given apart from the table go with neither a target nor a test table.")
    labels, task, names = as_targets(settings.labels, settings.task)
    if len(labels) != len(tables[0]):
        raise ValueError(f"{tables[0].name} has {len(tables[0]):,} rows, and there are {len(labels):,} labels.")
    return [labels], task, {"labels": names} if task == "multilabel" else {}


def _labels_within(
    tables: list[Table], names: list[str], settings: "Reader"
) -> tuple[list[np.ndarray], str, dict[str, Any]]:
    task, facts = targets.choose(tables[0], names, settings.task, settings.separator)
    if task == "multilabel" and len(names) > 1:
        return [targets.flag_matrix(table, names) for table in tables], task, facts | {"labels": names}
    parts = [targets.read(table, facts, task, refuse_marks=settings.task == "auto") for table in tables]
    if task == "multilabel":
        matrix, label_names = as_matrix(np.concatenate(parts), [])
        return np.split(matrix, [len(parts[0])])[: len(parts)], task, facts | {"labels": label_names}
    return targets.typed(parts, tables[0], names[0]) if task == "classification" else parts, task, facts


def _main_column(table: Table, inputs: list[str], settings: "Reader", takes: tuple[str, ...]) -> tuple[str, str] | None:
    """The column that the backbone reads, after its role: "text" or "picture". None if it reads the table itself."""
    if settings.text and settings.picture:
        raise ValueError("A backbone reads either data.text or data.picture; set one of them.")
    if settings.text:
        return "text", table.own_name(settings.text)
    if settings.picture:
        return "picture", table.own_name(settings.picture)
    found = kinds.guesses(table, inputs)
    for name in [name for name, guess in found.items() if guess.kind == "picture" and "images" in takes]:
        any_exists = any(picture_at(table, cell) for cell in found[name].cells.slice(0, 100).to_pylist())
        if any_exists or len(inputs) == 1 or "table" not in takes:
            return "picture", name
        notify(f"{table.name}, column {name!r} names pictures that are not there, so it is left out.")
    if "texts" not in takes:
        return None
    forced = set(map(table.own_name, settings.categorical))
    found = {name: guess for name, guess in found.items() if name not in forced}
    if "table" not in takes:
        text = kinds.wordiest(found)
    elif takes[0] == "texts":  # a backbone for texts, which can also read a row of numbers
        text = kinds.wordiest(found, least=kinds.SENTENCE if len(inputs) > 1 else 0)
    else:
        text = kinds.free_text(found)
    return ("text", text) if text else None
