"""A confusion matrix as a picture."""

from functools import lru_cache

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from elmhead.formats import printable, shortened

MAX_CLASSES = 200


def confusion(truth: np.ndarray, predicted: np.ndarray, split: str) -> np.ndarray | None:
    """(height, width, 3) pixels, or None for too many classes."""
    classes, index = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    count = len(classes)
    if count > MAX_CLASSES:
        return None
    counts = np.bincount(index[: len(truth)] * count + index[len(truth) :], minlength=count**2)
    return _drawn(tuple(counts.tolist()), tuple(classes.tolist()), split)


@lru_cache(maxsize=16)  # a sweep's jobs often make the same mistakes, and drawing takes as long as their head
def _drawn(counts: tuple[int, ...], classes: tuple[object, ...], split: str) -> np.ndarray:
    count = len(classes)
    matrix = np.reshape(counts, (count, count))
    share = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    figure = Figure(figsize=(6.4, 6.4))
    axes = figure.add_axes((0.2, 0.19, 0.76, 0.76), xlabel="predicted", ylabel="true", title=f"Head, {split} rows")
    axes.imshow(share, cmap="Blues", vmin=0, vmax=1)
    if count <= 25:
        names = [shortened(printable(str(name)), 14) for name in classes]
        axes.set_xticks(range(count), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(count), names, parse_math=False)
        for row, column in np.argwhere(matrix):
            colour = "white" if share[row, column] > 0.5 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour, size=8)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
