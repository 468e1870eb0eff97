"""Matrix products. On the CPU most are dispatched to NumPy's BLAS, on torch's own memory.

Torch's BLAS, MKL, does not use AVX-512 on AMD processors. On a Zen 5, ten 64 × 64 products take
55 µs in MKL and 22 µs in NumPy, or 48 µs without AVX-512. The dispatch depends on shapes alone
and never on a timing, so that results are reproducible.
"""

from collections.abc import Callable
from contextvars import Context
from functools import cache, partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from fitless.execution.jit.nodes import Node

aten = torch.ops.aten
MATMUL_OPS = {"mm", "bmm"}
#: For each product that adds a bias, the same product without it.
MATMUL_WITHOUT_BIAS = {"addmm": aten.mm.default, "baddbmm": aten.bmm.default}
#: Below this many multiplications a matrix, BLAS's call overhead exceeds the arithmetic.
MIN_BLAS_MULTIPLICATIONS = 400


def decompose_matmul(node: Node) -> list[Node]:
    if not all(isinstance(arg, Tensor) for arg in node.args):
        return [node]
    *biases, a, b = node.args
    (out,) = node.outputs
    rows, inner, columns = _get_sizes(a, b)
    if inner == 1 or (inner == 2 and rows * inner * columns < MIN_BLAS_MULTIPLICATIONS):
        return _sum_outer_products(node)
    if not biases:
        return [node]
    (bias,) = biases
    if columns == 1:  # too little work for two calls, and MKL is far faster on a single row
        return [Node(node.op, [bias.expand_as(out).mT, b.mT, a.mT], {}, [out.mT])]
    if should_use_numpy(a, b, out):  # which cannot add the bias
        product = Node(MATMUL_WITHOUT_BIAS[node.name], [a, b], {}, [out])
        return [product, Node(aten.add_.Tensor, [out, bias], {}, [])]
    return [node]


def _sum_outer_products(product: Node) -> list[Node]:
    *total, a, b = product.args
    nodes = []
    for column, row in zip(a.split(1, dim=-1), b.split(1, dim=-2), strict=True):
        op = aten.addcmul.default if total else aten.mul.Tensor
        nodes.append(Node(op, [*total, column, row], {}, product.outputs))
        total = product.outputs
    return nodes


def should_use_numpy(a: Tensor, b: Tensor, out: Tensor) -> bool:
    if not all(map(_is_blas_compatible, (a, b, out))):
        return False
    # NumPy's BLAS first copies a transposed right operand. For a small layer and batch that is a
    # net loss: 47 µs against MKL's 37 for 20 layers of 64 units on 20 examples.
    rows, inner, columns = _get_sizes(a, b)
    is_copied = _is_row_major(a) and _is_row_major(out) and not _is_row_major(b)
    is_small = 1 < rows < 32 and columns >= 16 and rows * inner * columns < 2**18
    return not (is_copied and is_small)


def lower_to_numpy(a: Tensor, b: Tensor, out: Tensor) -> Callable[[], object]:
    """The product runs on the calling thread, and so follows `torch.set_flush_denormal`."""
    _limit_blas_threads()
    # Torch does not warn on overflow. NumPy stores its equivalent setting in a context variable.
    context = Context()
    context.run(np.seterr, all="ignore")
    return partial(context.run, np.matmul, a.numpy(), b.numpy(), out.numpy())


@cache
def _limit_blas_threads() -> None:
    """Jobs run in parallel, and results must not depend on the core count."""
    threadpool_limits(1, user_api="blas")


def _get_sizes(a: Tensor, b: Tensor) -> tuple[int, int, int]:
    return a.shape[-2], a.shape[-1], b.shape[-1]


def _is_blas_compatible(matrices: Tensor) -> bool:
    if not matrices.is_cpu or matrices.dtype not in (torch.float32, torch.float64):
        return False
    return matrices.numel() > 0 and (_is_row_major(matrices) or _is_row_major(matrices.mT))


def _is_row_major(matrices: Tensor) -> bool:
    """Return whether each row is contiguous and no two rows overlap."""
    rows, columns = matrices.shape[-2:]
    row_stride, column_stride = matrices.stride()[-2:]
    return (columns == 1 or column_stride == 1) and (rows == 1 or row_stride >= columns)
