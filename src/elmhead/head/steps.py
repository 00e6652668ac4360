"""Step nodes, for a table's columns whose effect is jagged: a place on a map, or amounts that each mean something.

Ordinary nodes bend gently, and the ridge keeps their sum smooth. What they cannot follow stays in a pilot head's
errors: rows that are close in those columns are wrong in the same way. Such a *group* of one or two columns gets nodes
that rise steeply to a cap.
"""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from elmhead.head.nodes import BLUR, STEPS, stream
from elmhead.head.settings import Settings

Group = tuple[int, ...]  # the numbers of its columns

EVERY = 4  # if there are groups, one node in so many is a step
HEIGHT, WIDTH = 1.0, 0.03  # of a step; the width is in spreads
FEWEST_VALUES = 8  # ordinary nodes can follow a column with fewer
SINGLES, PAIRED, MOST_GROUPS = 64, 10, 4  # the most important columns are tried alone, and the first of them in pairs
MOST_CELLS, ROWS_A_CELL = 64, 6  # along one column; and the fewest rows that a cell has on average
CERTAINTY = 4.0  # standard errors; chance seldom gives so many among some hundred groups


def jagged_groups(u: Tensor, errors: Tensor, importance: Tensor) -> dict[Group, float]:
    """Groups of the (rows, M) `u`, each with how much it explains of the pilot's (rows, outputs) `errors`."""
    table, distinct = np.unique(u.numpy(), axis=0, return_index=True)  # copies of a row always err alike
    left, ranks = errors.numpy()[distinct], {}
    for column in importance.argsort(descending=True, stable=True).tolist():
        values, places = np.unique(table[:, column], return_inverse=True)
        if len(values) >= FEWEST_VALUES:
            ranks[column] = places / len(values)
        if len(ranks) == SINGLES:
            break
    candidates = [*combinations(ranks, 1), *combinations(list(ranks)[:PAIRED], 2)]
    cells = {group: _cells([ranks[column] for column in group]) for group in candidates}
    found: dict[Group, float] = {}
    while cells and len(found) < MOST_GROUPS:
        explained = {group: _explained(own, left) for group, own in cells.items()}
        best = max(explained, key=explained.__getitem__)
        if not explained[best]:
            break
        found[best], own = explained[best], cells.pop(best)
        left = left - (_totals(own, left) / (np.bincount(own)[:, None] + 1))[own]
    return found


def _cells(ranks: list[np.ndarray]) -> np.ndarray:
    """Each row's cell in a grid over these columns' ranks, which run from 0 to 1."""
    side = min(max(int((len(ranks[0]) / ROWS_A_CELL) ** (1 / len(ranks))), 1), MOST_CELLS)
    return np.ravel_multi_index([(column * side).astype(int) for column in ranks], [side] * len(ranks))


def _totals(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals = torch.from_numpy(np.zeros((cells.max() + 1, values.shape[1])))
    return totals.index_add_(0, torch.from_numpy(cells), torch.from_numpy(values)).numpy()


def _explained(cells: np.ndarray, errors: np.ndarray) -> float:
    """The sum of squares that the rows of a cell share, or 0 if chance could give as much.

    It adds up the products of two different rows' errors, which would average 0 if they had nothing in common.
    """
    squares, weight = np.square(errors).sum(1), 1 / (np.bincount(cells) + 1)
    own = np.bincount(cells, squares)
    shared = (weight * (np.square(_totals(cells, errors)).sum(1) - own)).sum()
    variance = 2 * (weight**2 * (own**2 - np.bincount(cells, squares**2))).sum()
    return float(shared) if shared > CERTAINTY * max(variance, 0) ** 0.5 else 0.0


def with_steps(
    settings: Settings, u: Tensor, groups: dict[Group, float], weights: Tensor, biases: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """These nodes, with some replaced by steps across the `groups`, and each node's cap."""
    weights, biases, caps = weights.clone(), biases.clone(), torch.full_like(biases, torch.finfo(torch.float32).max)
    points = [np.unique(u[:, list(group)].numpy(), axis=0) for group in groups]
    spreads, chances = [own.std(0) for own in points], np.array(list(groups.values())).round(6) + 1e-6
    random = stream(settings, STEPS)
    for node in range(2, len(weights), EVERY):  # these were sparse
        number = random.choice(len(groups), p=chances / chances.sum())
        direction = random.standard_normal(points[number].shape[1])
        across = direction / np.linalg.norm(direction) / spreads[number]
        middle = random.choice(points[number]) @ across + BLUR * random.standard_normal()
        weights[node] = 0
        weights[node, list(list(groups)[number])] = torch.from_numpy(across * HEIGHT / WIDTH).float()
        biases[node], caps[node] = float(np.float32(HEIGHT * (0.5 - middle / WIDTH))), HEIGHT
    return weights, biases, caps
