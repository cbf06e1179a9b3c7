"""A second device whose tensors are computed on the CPU. Like a GPU, it refuses to mix them with the CPU's own.

PyTorch can register such a device once in a process, so `python -m tests.scaling.second_device MODEL RUN` trains on it
in a process of its own, and prints the run's metrics.
"""

import json
import sys

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import etude
from tests.tiny import Colours

NAME = "second"
SETTINGS = {"steps": 2, "warm_start_steps": 2, "groups": 2, "group_size": 4, "max_turns": 2, "eval_limit": 4}
SETTINGS |= {"val_limit": 0, "test_base": False, "skip_ties": False}

aten = torch.ops.aten
_TRANSFERS = (aten._to_copy.default, aten.copy_.default)
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        tensor.held = held
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if operation.overloadpacket is aten.to:  # it arrives whole only in inference mode
            return operation.decompose(*arguments, **keywords)
        checked = [arguments[0], *arguments[2:]] if operation in _INDEXING else [arguments, keywords]
        on_cpu = [each for each in tree_leaves(checked) if torch.is_tensor(each) and each.is_cpu and each.ndim]
        if on_cpu and operation not in _TRANSFERS:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        leaves_device = torch.device(keywords.get("device") or NAME).type == "cpu"
        if "device" in keywords:
            keywords["device"] = torch.device("cpu")
        result = operation(*tree_map(_held, arguments), **tree_map(_held, keywords))
        if operation._schema.is_mutable:
            return keywords.get("out", arguments[0]) if result is not None else None
        with torch.inference_mode(False):  # a view shares its base's version counter
            return result if leaves_device else tree_map(_moved, result)


def _held(value):
    return value.held if isinstance(value, OnDevice) else value


def _moved(value):
    return OnDevice(value) if torch.is_tensor(value) else value


def register():
    """Tensors that are made on the device start as `OnDevice`. The result must be kept."""
    _setup_privateuseone_for_python_backend(NAME)
    library = torch.library.Library("aten", "IMPL")
    for name in "empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step":
        packet, _, overload = name.partition(".")
        factory = getattr(getattr(aten, packet), overload or "default")

        def make(*arguments, factory=factory, **keywords):
            return OnDevice(factory(*arguments, **keywords | {"device": "cpu"}))

        library.impl(name, make, "PrivateUse1")

    def copy(source, target, non_blocking=False):
        _held(target).copy_(_held(source))
        return target

    library.impl("_copy_from", copy, "PrivateUse1")
    return library


if __name__ == "__main__":
    kernels = register()
    try:
        torch.ones(2, device=NAME) + torch.ones(2)
    except RuntimeError:
        run = etude.train(Colours, model=sys.argv[1], run=sys.argv[2], device=NAME, **SETTINGS)
        print(json.dumps(run.metrics()))
    else:
        sys.exit("The device did not refuse a tensor of the CPU's.")
