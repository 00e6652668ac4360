"""A stand-in for a GPU that computes on the CPU, and counts what a real one would have to do.

Its tensors claim to be on torch's `meta` device. As on a GPU, they refuse to mix with host tensors or to be read as
NumPy arrays. It shows where data lives and when the host waits; it says nothing of CUDA's own kernels or of speed.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
WAITS = {
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "nonzero",
    "masked_select",
    "_unique2",
    "equal",
    "_linalg_check_errors",
    "_linalg_eigh",
}
MAY_MIX = {"copy_", "index", "index_put_", "_index_put_impl_"}
counts = Counter()  # operators, waits, uploads, and bytes_down; other threads' go under "beside"


def count(name, amount=1):
    counts[name if threading.current_thread() is threading.main_thread() else f"{name} beside"] += amount


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        with torch.inference_mode(host.is_inference()):
            layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
            tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, **layout, device=DEVICE)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        return run(operator, arguments, dict(keywords or {}))

    def numpy(self, force=False):
        assert force, "a GPU's tensor has no array"
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()


def run(operator, arguments, keywords):
    name = operator.overloadpacket.__name__
    tensors = [value for value in tree_leaves((arguments, keywords)) if isinstance(value, torch.Tensor)]
    ours = {id(tensor.host): tensor for tensor in tensors if isinstance(tensor, OnDevice)}
    from_host = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.ndim]
    target = arguments[0].device if name == "copy_" else keywords.get("device") or (DEVICE if ours else None)
    if not ours and target != DEVICE:
        return operator(*arguments, **keywords)
    assert not (ours and from_host) or name in MAY_MIX, f"{name} mixes the host's tensors with the device's"
    if "device" in keywords:
        keywords["device"] = torch.device("cpu")
    arguments, keywords = tree_map_only(OnDevice, lambda tensor: tensor.host, (arguments, keywords))
    result = operator(*arguments, **keywords)
    count("operators", not operator.is_view)
    if target != DEVICE:
        count("waits")
        count("bytes_down", result.nbytes)
        return result
    count("uploads", len(from_host))
    count("waits", name in WAITS or (name == "index" and any(t.dtype is torch.bool for t in tensors[1:])))

    def wrapped(host):
        tensor = ours[id(host)] if id(host) in ours else OnDevice(host)
        if tensor.shape != host.shape:  # reshaped in place
            tensor.data = OnDevice(host)
        return tensor

    return tree_map_only(torch.Tensor, wrapped, result)


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        return run(operator, arguments, dict(keywords or {}))


class _Constructors(TorchFunctionMode):
    """On the real `meta` device, these would drop their values before any operator saw them."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function in (torch.tensor, torch.as_tensor) and keywords.get("device") == DEVICE:
            if isinstance(arguments[0], OnDevice):
                return arguments[0]
            return function(*arguments, **keywords | {"device": None}).to(DEVICE)
        if (
            function is torch.Tensor.__getitem__
            and isinstance(arguments[0], OnDevice)
            and hasattr(arguments[1], "flags")
        ):
            arguments = arguments[0], torch.tensor(arguments[1])
        return function(*arguments, **keywords)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


@contextmanager
def device(room=2**30):
    """Inside this block, `DEVICE` works, and holds arrays of up to `room` bytes."""
    autocast = torch.autocast
    with (
        mock.patch("torch.autocast", lambda _, *rest, **more: autocast("cpu", *rest, **more)),
        mock.patch("torch.optim.sgd._device_dtype_check_for_fused"),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        mock.patch("elmhead.pipeline.trainer.Setup.launch", return_value=DEVICE),
        mock.patch("elmhead.pipeline.arrays.fits", lambda size, _: size <= room),
        _Constructors(),
        _Operators(),
    ):
        counts.clear()
        yield counts


OVERRIDES = (
    "trainer.accelerator={_target_:simulated.Accelerator}",
    "trainer.strategy={_target_:pytorch_lightning.strategies.SingleDeviceStrategy,device:meta}",
)
