"""Replacements for single nodes whose operator would take a slow path in torch."""

import torch
from torch import Tensor

from fitless.execution.jit import matmul
from fitless.execution.jit.nodes import Node
from fitless.execution.jit.storages import get_layout

aten = torch.ops.aten
ARITHMETIC_OPS = {"add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_"}


def decompose_node(node: Node) -> list[Node]:
    if node.name in ("gelu", "gelu_backward"):
        return [_transpose_gelu(node)]
    if node.name == "sum":
        return [_unwrap_sum_axis(node)]
    if node.kwargs:
        return [node]
    if node.name in ARITHMETIC_OPS:
        return [_wrap_scalar(node)]
    if node.name in matmul.MATMUL_OPS or node.name in matmul.MATMUL_WITHOUT_BIAS:
        return matmul.decompose_matmul(node)
    if node.name == "threshold_backward":
        return _align_relu_backward(node)
    if node.name == "_foreach_add_":
        return _unroll_foreach_add(node)
    if node.name == "constant_pad_nd":
        return _decompose_pad(node.outputs[0], *node.args)
    if node.name == "slice_backward":
        source, _, *slice_args = node.args
        (out,) = node.outputs
        return _fill_and_copy(out, aten.slice(out, *slice_args), source, 0)
    return [node]


def _transpose_gelu(node: Node) -> Node:
    """A contiguous tensor would be dispatched to oneDNN, which takes twice as long."""
    if node.args[0].ndim < 2:
        return node
    return node.map_operands(lambda tensor: tensor.mT)


def _unwrap_sum_axis(node: Node) -> Node:
    """An integer is faster to parse than a list of one."""
    match node.args:
        case [source, [axis], *rest]:
            return node._replace(args=[source, axis, *rest])
    return node


def _wrap_scalar(node: Node) -> Node:
    """Torch would wrap a Python scalar in a new tensor on every call."""
    match node.args:
        case [Tensor(dtype=torch.float32 | torch.float64) as tensor, int() | float() as scalar]:
            op = node.op.overloadpacket.Tensor
            return Node(op, [tensor, tensor.new_tensor(scalar)], {}, node.outputs)
    return node


def _align_relu_backward(node: Node) -> list[Node]:
    """With differing layouts the kernel branches on each element, and takes ten times as long."""
    *inputs, threshold = node.args
    (out,) = node.outputs
    copies = []
    for index, tensor in enumerate(inputs):
        if get_layout(tensor) != get_layout(out) and tensor.dtype == out.dtype:
            inputs[index] = torch.empty_like(out)
            copies.append(Node(aten.copy_.default, [inputs[index], tensor], {}, []))
    return [*copies, node._replace(args=[*inputs, threshold])]


def _unroll_foreach_add(node: Node) -> list[Node]:
    """Adam increments its step counts so. On the CPU that allocates a tensor for each count."""
    match node.args:
        case [targets, int() | float() as scalar] if all(target.is_cpu for target in targets):
            additions = [Node(aten.add_.Scalar, [target, scalar], {}, []) for target in targets]
            return list(map(_wrap_scalar, additions))
    return [node]


def _decompose_pad(out: Tensor, source: Tensor, pads: list[int], value: float = 0) -> list[Node]:
    interior = out
    for count, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), start=1):
        # A positive pad trims the result, and a negative pad trims the source.
        interior = _trim_axis(interior, -count, before, after)
        source = _trim_axis(source, -count, -before, -after)
    return _fill_and_copy(out, interior, source, value)


def _trim_axis(tensor: Tensor, axis: int, before: int, after: int) -> Tensor:
    start = max(before, 0)
    stop = max(tensor.shape[axis] - max(after, 0), 0)
    return aten.slice(tensor, axis, start, stop)


def _fill_and_copy(out: Tensor, interior: Tensor, source: Tensor, value: float) -> list[Node]:
    """Padding operators have no `out=` overload, so their whole result would be written twice."""
    copy = Node(aten.copy_.default, [interior, source], {}, [])
    if interior.shape == out.shape:
        return [copy]
    return [Node(aten.fill_.Scalar, [out, value], {}, []), copy]
