"""Lower a node to the cheapest Python callable that writes its results into `node.outputs`.

Only an operator's private `_schema` identifies its `out=` overload.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tag, Tensor

from fitless.execution.jit import matmul
from fitless.execution.jit.nodes import Node

Operation = Callable[[], object]

#: Functions of `torch` with their operator's signature and a third of its dispatch overhead.
#: `_fused_adam_` is private, and is listed only because torch's own Adam calls it.
TORCH_FUNCTIONS = {
    *("add", "sub", "mul", "div", "addcmul", "clamp_min", "neg", "sign", "tanh", "sum"),
    *("mm", "addmm", "bmm", "baddbmm", "native_layer_norm", "_fused_adam_"),
}
#: The same for methods of `Tensor`. docs/performance.md has the gain of both sets.
TENSOR_METHODS = {"add_", "sub_", "mul_", "copy_", "zero_"}
#: Non-pointwise operators whose `out=` overload is known to be equivalent. Batch norm's is not.
SAFE_OUT_OPS = TORCH_FUNCTIONS | {"cat", "stack", "mse_loss_backward", "_log_softmax", "_softmax"}


def lower_node(node: Node) -> Operation:
    if node.name in TENSOR_METHODS:
        method = getattr(node.args[0], node.name)
        return partial(method, *node.args[1:], **node.kwargs)
    if node.name == "clone":  # a no-op where `reuse_buffers` has aliased the two tensors
        return partial(node.outputs[0].copy_, node.args[0])
    if node.name == "relu":
        return _lower_relu(*node.args, *node.outputs)
    if _is_numpy_matmul(node):
        return matmul.lower_to_numpy(*node.args, *node.outputs)
    if not node.outputs:
        return _bind_arguments(node.op, node)
    overload = _select_out_overload(node)
    if overload is None:
        return partial(_copy_results, _bind_arguments(node.op, node), node.outputs)
    outputs = dict(zip(_get_out_names(overload), node.outputs, strict=True))
    return partial(_bind_arguments(overload, node), **outputs)


def _is_numpy_matmul(node: Node) -> bool:
    return (
        node.name in matmul.MATMUL_OPS
        and len(node.args) == 2
        and len(node.outputs) == 1
        and matmul.should_use_numpy(*node.args, *node.outputs)
    )


def _bind_arguments(op: Any, node: Node) -> partial[Any]:
    function = op
    if node.name in TORCH_FUNCTIONS:
        function = getattr(torch, node.name)
    elif node.name == "gelu":  # as cheap, but not exported by `torch` itself
        function = torch.nn.functional.gelu
    return partial(function, *node.args, **node.kwargs)


def _lower_relu(source: Tensor, out: Tensor) -> Operation:
    """`relu` has no native `out=` overload."""
    if out.data_ptr() == source.data_ptr():
        return source.relu_
    return partial(torch.clamp_min, source, 0, out=out)


def _copy_results(operation: Callable[[], Any], outputs: list[Tensor | None]) -> None:
    results = operation()
    if isinstance(results, Tensor):
        results = [results]
    for output, result in zip(outputs, results, strict=True):
        if output is not None:
            output.copy_(result)


def _select_out_overload(node: Node) -> Any:
    """Return the operator's `out=` overload if it is safe to use, and otherwise None."""
    if any(output is None for output in node.outputs):
        return None
    if node.is_pointwise or node.name in SAFE_OUT_OPS:
        return _find_out_overload(node.op)
    return None


@cache
def _find_out_overload(op: Any) -> Any:
    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        is_native = Tag.generated not in overload.tags  # a generated overload only adds a copy
        if _get_out_names(overload) and is_native and _get_inputs(overload) == _get_inputs(op):
            return overload
    return None


def _get_inputs(op: Any) -> list[tuple[str, str]]:
    return [(arg.name, str(arg.type)) for arg in op._schema.arguments if not arg.is_out]


def _get_out_names(op: Any) -> list[str]:
    return [arg.name for arg in op._schema.arguments if arg.is_out]
