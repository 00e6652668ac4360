"""Random nodes: weights (S, M) float32 and biases (S,) float64, for M inputs that are not spare.

NumPy draws them, so a seed gives the same nodes on every device. Each use has its own random stream, so fewer nodes are
a prefix of more.
"""

import math

import numpy as np
import torch
from torch import Tensor

from elmhead.devices import upload
from elmhead.head.scale import Scale
from elmhead.head.settings import Settings

WEIGHTS, BIASES, PICKS, SPARE, COLUMNS = range(5)  # the streams
EMBEDDING_LENGTH = 4.0  # in Z, so a table's column beside an embedding has a sixteenth of its variance
FULL_COLUMNS = 4  # more of a table's columns than this share the part that so many would have in a node


def stream(settings: Settings, use: int) -> np.random.Generator:
    return np.random.default_rng([settings.seed, use])


def plain(settings: Settings, scale: Scale, sample: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes that weigh every input alike."""
    (rows, inputs), device = sample.shape, sample.device
    shape, weights = (settings.hidden, inputs), stream(settings, WEIGHTS)
    if settings.init == "uniform":
        nodes = upload(2 * weights.random(shape, np.float32) - 1, device)
    else:
        nodes = upload(weights.standard_normal(shape, np.float32), device)
    anchors = None
    if settings.init == "anchored":
        picks = np.resize(stream(settings, PICKS).permutation(rows), settings.hidden)
        anchors = scale(sample[upload(picks, device)].double())
    if settings.activation == "rbf":  # -|z - c|^2 / 2M = z.c / M - |c|^2 / 2M - |z|^2 / 2M
        centres = nodes.double() if anchors is None else anchors
        return (centres / inputs).float(), -centres.square().sum(1) / (2 * inputs)
    if settings.scale:
        nodes /= math.sqrt(inputs)
    if anchors is None:
        return nodes, _biases(settings, device)
    at_anchor = (nodes * anchors).sum(1)
    facing_centre = torch.where(at_anchor[:, None] > 0, -nodes, nodes)  # so no node at the data's edge is dead
    return facing_centre, at_anchor.abs()


def for_embedding(settings: Settings, embedded: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes at right angles to each other over the `embedded` inputs, so that none repeats another's work."""
    random, blocks = stream(settings, WEIGHTS), [np.zeros((0, embedded))]
    for start in range(0, settings.hidden, embedded):
        block = np.eye(min(embedded, settings.hidden - start), embedded)
        for signs in random.choice([-1.0, 1.0], (3, embedded)):  # the Hartley transform is a rotation, and quick
            spectrum = np.fft.fft(block, norm="ortho")
            block = (spectrum.real - spectrum.imag) * signs
        blocks.append(block * math.sqrt(embedded) / EMBEDDING_LENGTH)
    columns = stream(settings, COLUMNS).standard_normal((settings.hidden, settings.table_columns))
    weights = np.hstack([np.concatenate(blocks), columns * _column_weight(settings)])
    return upload(weights.astype(np.float32), device), _biases(settings, device)


def for_spare(settings: Settings, used: int, device: torch.device) -> Tensor:
    """(S, spare) weights, about as large as those of a known category."""
    weights = stream(settings, SPARE).standard_normal((settings.hidden, settings.spare), np.float32)
    if settings.layer == "table":
        weights[::2] = 0  # the sparse nodes serve a new category as they do the others
    size = _column_weight(settings) if settings.layer == "embedding" else 1 / math.sqrt(used)
    return upload(weights, device) * (1 / used if settings.activation == "rbf" else size)


def _column_weight(settings: Settings) -> float:
    return math.sqrt(FULL_COLUMNS / max(settings.table_columns, FULL_COLUMNS)) / EMBEDDING_LENGTH


def _biases(settings: Settings, device: torch.device) -> Tensor:
    return upload(stream(settings, BIASES).uniform(-1, 1, settings.hidden), device)
