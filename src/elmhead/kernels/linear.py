"""A frozen linear layer as a oneDNN kernel. On AMD cores it multiplies float32 twice as fast as torch's usual MKL."""

import platform

import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.kernels import Checked
from elmhead.kernels.small import FEW_ROWS, product

WORTH_FROM = 2**19 if platform.machine() == "x86_64" else float("inf")  # multiply-adds
_checked = Checked()


class Linear:
    """x W' + b, then a ReLU if asked. The weights are packed once, when the first large batch comes."""

    def __init__(self, weight: Tensor, bias: Tensor, relu: bool) -> None:
        self.weight, self.bias, self.relu = weight, bias, relu
        self._columns = weight.T
        self._packed: Tensor | None = None
        self._fewest_rows = WORTH_FROM / max(weight.numel(), 1)
        self._suited = weight.is_cpu and weight.dtype is torch.float32

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.shape[0]
        if rows <= FEW_ROWS or rows < self._fewest_rows or not self._suited:
            return self._plain(x)
        case = self.weight.shape, self.relu, rows.bit_length()
        return _checked.run(case, lambda: [self._fast(x)], lambda: [self._plain(x)])[0]

    def _plain(self, x: Tensor) -> Tensor:
        is_few = x.shape[0] <= FEW_ROWS
        y = product(x, self._columns).add_(self.bias) if is_few else F.linear(x, self.weight, self.bias)
        return y.relu_() if self.relu else y

    def _fast(self, x: Tensor) -> Tensor:
        if self._packed is None:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)
        fused = "relu" if self.relu else "none"
        return torch.ops.mkldnn._linear_pointwise.default(x, self._packed, self.bias, fused, [], "")
