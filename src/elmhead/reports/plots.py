"""Small SVG plots of what a model claimed against what was so. A good model's points lie on the diagonal."""

from collections.abc import Callable, Iterable

import numpy as np
from matplotlib.ticker import MaxNLocator

from elmhead.model.judged import Judged
from elmhead.model.measures import reliability

LEFT, TOP, SIDE = 72, 12, 280  # the square that holds the points, in pixels
MOST_POINTS = 1500


def reliability_plot(judged: Judged) -> str:
    sizes, claimed, come_true = reliability(judged)
    radii = 3 + 8 * np.sqrt(sizes / sizes.max())
    points = zip(claimed, come_true, radii, ["point"] * len(sizes), strict=True)
    return _plot(points, np.linspace(0, 1, 6), "{:.0%}".format, "the model's probability", "came true")


def scatter_plot(judged: Judged) -> str:
    """Predicted against true, for evenly spaced rows."""
    truth, predicted = judged.truth.reshape(len(judged), -1), judged.predicted.reshape(len(judged), -1)
    step = -(-truth.size // MOST_POINTS)
    styles = np.where(judged.wrong[::step], "point wrong", "point").repeat(truth.shape[1])
    x, y = predicted[::step].ravel(), truth[::step].ravel()
    both, locator = np.concatenate([x, y]), MaxNLocator(5)
    ticks = np.asarray(locator.tick_values(*locator.nonsingular(both.min(), both.max())))
    points = zip(x.tolist(), y.tolist(), [2.5] * len(x), styles, strict=True)
    return _plot(points, ticks, _tick, "predicted", "true")


def _tick(value: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if size <= abs(value) < 1000 * size and value % (size / 10) == 0:
            return f"{value / size:g}{unit}"
    return f"{value:,.6g}"


def _plot(
    points: Iterable[tuple[float, float, float, str]],
    ticks: np.ndarray,
    spell: Callable[[float], str],
    across: str,
    upward: str,
) -> str:
    """Each point is x, y, a radius and CSS classes. Both axes run from the first of the `ticks` to the last."""
    right, bottom = LEFT + SIDE, TOP + SIDE

    def along(value: float) -> float:
        return SIDE * (value - ticks[0]) / (ticks[-1] - ticks[0])

    shapes = []
    for tick in ticks:
        x, y = LEFT + along(tick), bottom - along(tick)
        shapes += [
            f'<path class="grid" d="M{x:.1f} {TOP}V{bottom}M{LEFT} {y:.1f}H{right}"/>',
            f'<text x="{x:.1f}" y="{bottom + 18}" text-anchor="middle">{spell(tick)}</text>',
            f'<text x="{LEFT - 7}" y="{y + 4:.1f}" text-anchor="end">{spell(tick)}</text>',
        ]
    shapes += [
        f'<path class="diagonal" d="M{LEFT} {bottom}L{right} {TOP}"/>',
        f'<text x="{LEFT + SIDE / 2}" y="{bottom + 38}" text-anchor="middle">{across}</text>',
        f'<text transform="translate(12 {TOP + SIDE / 2}) rotate(-90)" text-anchor="middle">{upward}</text>',
    ]
    for x, y, radius, style in points:
        shapes.append(
            f'<circle class="{style}" cx="{LEFT + along(x):.1f}" cy="{bottom - along(y):.1f}" r="{radius:.1f}"/>'
        )
    frame = f'viewBox="0 0 {right + 28} {bottom + 46}" role="img" aria-label="{upward} against {across}"'
    return f"<svg {frame}>{''.join(shapes)}</svg>"
