"""Operations that a trace cannot replay. Each check returns the reason, or "" if supported."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode

from fitless.execution.jit.nodes import collect_tensors

aten = torch.ops.aten


def check_operator(op: Any, args: Any) -> str:
    name = op.overloadpacket.__name__
    if name.startswith(("_cudnn_rnn", "miopen_rnn")):
        # These reassign their weights' storage and keep state, and their schemas declare neither.
        return "the code runs a recurrent layer on a GPU"
    if op is aten.index.Tensor:
        index_dtypes = {index.dtype for index in collect_tensors(args[1])}
        is_data_dependent = not index_dtypes.isdisjoint({torch.bool, torch.uint8})
    else:
        is_tagged = Tag.data_dependent_output in op.tags or Tag.dynamic_output_shape in op.tags
        is_data_dependent = is_tagged or name == "_pack_padded_sequence"
    if is_data_dependent:
        return f"the code reads a tensor's values or derives a shape from them, in {name}"
    return ""


def check_tensors(values: Any) -> str:
    for tensor in collect_tensors(values):
        if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_nested:
            return "the code uses sparse, nested or complex tensors"
    return ""


class TensorReadDetector(TorchFunctionMode):
    """Calls `reject` for reads of a tensor's values that bypass the dispatcher."""

    READ_SELF = {
        *(Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__),
        *(Tensor.__float__, Tensor.__int__, Tensor.__index__),  # as torch.Tensor([t]) reads t
        *(Tensor.__repr__, Tensor.__format__, Tensor.apply_),
    }
    READ_LIST_ITEMS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
    READ_SECOND_ARGUMENT = {torch.tensor_split, Tensor.tensor_split}

    def __init__(self, reject: Callable[[str], None]):
        super().__init__()
        self.reject = reject

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_read(func, [*args, *(kwargs or {}).values()]):
            self.reject(f"the code reads a tensor's values into Python, in {func.__name__}")
        return func(*args, **kwargs or {})

    def _is_read(self, func: Any, args: Any) -> bool:
        if func in self.READ_LIST_ITEMS:
            return bool(collect_tensors([arg for arg in args if not isinstance(arg, Tensor)]))
        if func in self.READ_SECOND_ARGUMENT:
            return bool(collect_tensors(args[1:]))
        return func in self.READ_SELF
