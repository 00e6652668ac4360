"""Learning and forgetting rows. These functions change the model that they are given, so `Model` gives them a draft."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from elmhead.model.encoding import Encoded
from elmhead.model.labelled import Labelled, for_head
from elmhead.model.sent import Sent, marks_for, recorded

if TYPE_CHECKING:
    from elmhead.model import Model


@dataclass
class Change:
    """How many rows an update learned, and how many it knew already: with that label, or with another."""

    learned: int = 0
    skipped: int = 0
    relabelled: int = 0


def learn(model: "Model", data: Labelled, again: bool) -> Change:
    model.encoder, model.extras = model.encoding.reviewed(data.source, learning=True)
    if data.names is not None:
        model.columns = model.columns | {"labels": data.names}
    change = _learn_each_once(model, data) if model.rows_are_unique and not again else _learn_rows(model, data, again)
    if change.learned or change.relabelled:
        model.head.choose_ridge()
    return change


def _learn_rows(model: "Model", data: Labelled, again: bool) -> Change:
    """Learn all rows, but for those at the start of the source that were sent before."""
    is_known = np.zeros(len(data.source), bool) if again else _sent_before(model, data)
    rows, keys = [], []
    for batch in model.batches(data.source, "Learning", keyed=True):
        rows.append(batch.rows)
        keys.append(batch.keys)
        if len((new := batch.only(~is_known[batch.rows])).rows):
            model.head.partial_fit(model.features_of(new), data.y[new.rows])
    all_keys, noted, is_new = np.concatenate(keys), data.noted(np.concatenate(rows)), ~is_known[np.concatenate(rows)]
    model.ledger = model.ledger.plus(all_keys[is_new], noted[is_new])
    if not model.rows_are_unique:
        model.sent = recorded(model.sent, marks_for(model.ledger, all_keys, noted), data.file)
    return Change(learned=int(is_new.sum()), skipped=int(is_known.sum()))


def _sent_before(model: "Model", data: Labelled) -> np.ndarray:
    """Which rows belong to a start of the source that came before, and have not been forgotten since."""
    total = len(data.source)

    def first(count: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(count)
        keys = np.concatenate([batch.keys for batch in model.encoding.batches(data.source, rows, keyed=True)])
        return keys, marks_for(model.ledger, keys, data.noted(rows))

    is_known, short_enough = np.zeros(total, bool), [sent for sent in model.sent if sent.rows <= total]
    first_mark = first(1)[1][0] if short_enough else None
    if candidates := [sent for sent in short_enough if sent.first == first_mark]:
        keys, marks = first(max(sent.rows for sent in candidates))
        count = max((sent.rows for sent in candidates if sent.is_start_of(marks, total, data.file)), default=0)
        is_known[:count] = model.ledger.holds_inputs(keys[:count])
    return is_known


def _learn_each_once(model: "Model", data: Labelled) -> Change:
    """Afterwards, each picture or text is held with the labels that this update gives it, and with no others."""
    before, total = model.ledger, 0
    given: dict[int, set[Any]] = defaultdict(set)  # the labels that each input has come with
    doubted: dict[int, tuple[Encoded, Tensor, dict[Any, int]]] = {}  # inputs that were learned with another label
    new_rows, new_keys = [], []
    for batch in model.batches(data.source, "Learning", keyed=True):
        noted = data.noted(batch.rows)
        earlier, is_new = before.labels_held(batch, noted), np.zeros(len(batch.rows), bool)
        doubted_places = []
        for place, (key, label) in enumerate(zip(batch.keys[:, 0].tolist(), before.as_read(noted), strict=True)):
            held = earlier.get(place, {})
            if held.keys() - {label} and not given[key]:
                doubted_places.append(place)
            is_new[place] = label not in held and label not in given[key]
            given[key].add(label)
        is_needed = is_new.copy()
        is_needed[doubted_places] = True
        total += len(batch.rows)
        if not is_needed.any():
            continue
        features, position = model.features_of(batch.only(is_needed)), is_needed.cumsum() - 1
        if is_new.any():
            model.head.partial_fit(features[torch.from_numpy(is_new[is_needed])], data.y[batch.rows[is_new]])
            new_rows.append(batch.rows[is_new])
            new_keys.append(batch.keys[is_new])
        for place in doubted_places:
            row = batch.only(np.arange(len(is_new)) == place)
            doubted[int(row.keys[0, 0])] = row, features[position[place]].clone(), earlier[place]
    keys = np.concatenate(new_keys) if new_keys else np.zeros((0, 2), int)
    if new_rows:
        model.ledger = model.ledger.plus(keys, data.noted(np.concatenate(new_rows)))
    corrected = _take_back(model, list(_outdated(doubted, given)))
    learned = sum(key not in corrected for key in keys[:, 0].tolist())
    return Change(learned, total - learned - len(corrected), len(corrected))


def _outdated(doubted: dict[int, Any], given: dict[int, set[Any]]) -> Iterator[tuple[Encoded, Tensor, Any]]:
    for key, (row, features, held) in doubted.items():
        for label in sorted(held.keys() - given[key]):
            yield from [(row, features, label)] * held[label]


def _take_back(model: "Model", outdated: list[tuple[Encoded, Tensor, Any]]) -> set[int]:
    """Forget these single rows with these labels. Returns their inputs' hashes."""
    if not outdated:
        return set()
    rows, features, labels = zip(*outdated, strict=True)
    inputs, keys = np.concatenate([row.inputs for row in rows]), np.concatenate([row.keys for row in rows])
    if model.head.settings.forgetting == 1:  # otherwise a row's weight is not known, and the old label fades by itself
        model.head.forget(torch.stack(features), for_head(list(labels), model), approximate=True)
    model.ledger = model.ledger.minus(Encoded(np.arange(len(keys)), inputs, None, keys), np.array(labels))[0]
    return set(keys[:, 0].tolist())


def forget(model: "Model", data: Labelled) -> int:
    """Returns how many of the rows the model had not learned."""
    model.encoding.reviewed(data.source, learning=False)
    outputs, skipped, marks = len(model.classes_), 0, []
    for batch in model.batches(data.source, "Forgetting", keyed=True):
        noted = data.noted(batch.rows)
        model.ledger, held = model.ledger.minus(batch, noted)
        if not len(model.ledger):
            raise ValueError("Forgetting these rows would leave the model with none.")
        if held.any():
            y = data.y[batch.rows[held]]
            features = model.features_of(batch.only(held))  # in this device's precision, whichever learned them
            model.head.forget(features, y if y.ndim == 1 else y[:, :outputs], approximate=True)
        skipped += int((~held).sum())
        marks.append(marks_for(model.ledger, batch.keys, noted))
    forgotten = Sent.of(np.concatenate(marks), data.file)
    model.sent = tuple(sent for sent in model.sent if sent.digest != forgotten.digest)
    model.head.choose_ridge()
    return skipped
