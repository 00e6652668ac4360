"""When float32 may multiply. Its products are twice as quick, and on a GPU up to 60 times, but they round the sums.

The sums keep count of that rounding. How far it moves the scores is estimated at each solve.
"""

from typing import NamedTuple

import torch

from elmhead.head.hidden import HiddenLayer
from elmhead.head.solvers import Factor, score_errors, solve
from elmhead.head.sums import Sums
from elmhead.kernels.products import product_rounding

# The contract allows 1e-4. The estimate is of the usual error, and the worst row's can be three times as large.
ALLOWED = 3e-5


class Errors(NamedTuple):
    """In the scores, as a share of the targets' size."""

    made: float
    if_all_rounded: float  # had every product been float32


def errors_of(factor: Factor, sums: Sums, layer: HiddenLayer, is_regression: bool) -> Errors:
    if_all_rounded = sums.gram.diagonal().abs() * product_rounding(layer.block, layer.device)
    sizes = (sums.squares / sums.mass).clamp(min=1e-300).sqrt() if is_regression else torch.ones_like(sums.squares)
    cases = torch.stack([sums.rounding.sqrt(), if_all_rounded])
    return Errors(*score_errors(factor, layer.made_up, cases, sums.residue, sizes))


def within_contract(factor: Factor, sums: Sums, layer: HiddenLayer, is_regression: bool) -> Factor:
    """The last resort, once the rows are gone: raise the ridge until the rounding no longer shows."""
    while errors_of(factor, sums, layer, is_regression).made > ALLOWED:
        factor = solve(factor.problem, max(10**0.5 * factor.ridge, 1e-12), factor.lower)
    return factor


def note_subtraction(gone: Sums, were_float32: bool) -> None:
    """Give the sums of rows that are to be forgotten the errors that subtracting them will leave."""
    diagonal = gone.gram.diagonal()
    # Even float64's last bits can outweigh a few rows that are left, and its contract is 100 times as strict.
    gone.rounding = (100 * torch.finfo(torch.float64).eps * diagonal).square()
    if were_float32:
        # A row's activations differ from chunk to chunk by the precision, times its residual of about a quarter.
        gone.residue = (torch.finfo(torch.float32).eps / 4) ** 2 * diagonal * gone.mass / gone.rows
