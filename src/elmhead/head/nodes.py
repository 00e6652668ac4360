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

WEIGHTS, BIASES, PICKS, SPARE, COLUMNS, STEPS = range(6)  # the streams
BLUR = 0.1  # in spreads, between a table's row and the kink or step that is put near it
EMBEDDING_LENGTH = 4.0  # in Z, so a table's column beside an embedding has a sixteenth of its variance
LEAN = 0.25  # the part of its nodes' weights that follows an embedding's covariance; later classes need the rest
MOST_LEANING = 4096  # inputs: a wider embedding's covariance would cost too much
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


def at_one_length(embedding: Tensor) -> Tensor:
    return embedding * EMBEDDING_LENGTH * (embedding.square().sum(1, keepdim=True) + 1e-6).rsqrt()


def for_embedding(settings: Settings, z: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes for centred (rows, inputs) float64 embeddings like `z`, and for the table's columns that follow them."""
    weights = upload(_at_right_angles(settings, z.shape[1]), z.device)
    if z.shape[1] <= MOST_LEANING:
        weights = weights @ _leaning(at_one_length(z) / EMBEDDING_LENGTH)
    columns = stream(settings, COLUMNS).standard_normal((settings.hidden, settings.table_columns))
    both = [weights / EMBEDDING_LENGTH, upload(columns * _column_weight(settings), z.device)]
    return torch.cat(both, 1).float(), _biases(settings, z.device)


def _at_right_angles(settings: Settings, inputs: int) -> np.ndarray:
    """Weights of variance 1. Within each block of `inputs` nodes, none repeats another's work."""
    random, blocks = stream(settings, WEIGHTS), [np.zeros((0, inputs))]
    for start in range(0, settings.hidden, inputs):
        block = np.eye(min(inputs, settings.hidden - start), inputs)
        for signs in random.choice([-1.0, 1.0], (3, inputs)):  # the Hartley transform is a rotation, and quick
            spectrum = np.fft.fft(block, norm="ortho")
            block = (spectrum.real - spectrum.imag) * signs
        blocks.append(block * math.sqrt(inputs))
    return np.concatenate(blocks)


def _leaning(directions: Tensor) -> Tensor:
    """A matrix that turns weights towards these rows of length 1, and leaves the nodes' variance on them at 1."""
    rows, inputs = directions.shape
    covariance = directions.T @ directions / rows
    blend = LEAN * inputs * covariance
    blend.diagonal().add_(1 - LEAN)
    variance = (blend * covariance).sum().clamp(min=1 - LEAN)
    return rounded(torch.linalg.cholesky_ex(blend / variance, upper=True)[0])


def rounded(matrix: Tensor) -> Tensor:
    """Without the last digits, which differ with the device and the number of threads."""
    return (matrix * 2**12).round() / 2**12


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
