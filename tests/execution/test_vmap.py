"""Each vectorizable operator under `vmap` against a loop, and operators that cannot be traced."""

import pytest
import torch
from torch.nn import functional as F

from fitless.execution.errors import TraceError
from fitless.execution.jit.nodes import Node
from fitless.execution.jit.traced_function import TracedFunction
from fitless.execution.jit.tracer import trace_function
from fitless.execution.vmap import VECTORIZABLE_CUDA_OPS, VECTORIZABLE_OPS, is_vectorizable

#: Each takes `a` and `b` of shape (4, 4, 4), and indices `i` below 4 of shape (4, 4).
FUNCTIONS = {
    # Attention calls this in some versions of torch.
    "safe softmax": lambda a, b, i: torch.ops.aten._safe_softmax(a, -1),
    "products": lambda a, b, i: (
        a @ b + F.linear(a[0], b[0], b[1, 0]) + a[1] @ b[1] + a.baddbmm(a, b)
    ),
    "vectors": lambda a, b, i: a[0] @ b[0, 0] + a[1, 1] @ b[1, 1] + a[2, 2].addmv(a[3], b[3, 3]),
    "sums": lambda a, b, i: a.sum(0) + a.mean(1) + b.prod(2) + a.logsumexp(1) + b.cumsum(0)[2],
    "variances": lambda a, b, i: a.var(1) + b.std() + a.norm(dim=2) + sum(torch.var_mean(b, 0)),
    "extrema": lambda a, b, i: a.amax(0) + a.amin(1) + b.max(2).values + b.min() + a.argmax(1),
    "reordering": lambda a, b, i: a.sort(1).values + b.topk(1, 2).values + a.flip(0) + b.roll(1, 2),
    "softmax": lambda a, b, i: a.softmax(1) + b.log_softmax(2),
    "attention": lambda a, b, i: F.scaled_dot_product_attention(a, b, a, is_causal=True),
    "multi-head attention": lambda a, b, i: F.scaled_dot_product_attention(
        a[None], b[None], a[None]
    ),
    "activations": lambda a, b, i: sum(
        f(a * b) for f in (F.relu, F.gelu, F.silu, F.elu, F.leaky_relu, F.softplus, F.mish, F.relu6)
    ),
    "more activations": lambda a, b, i: sum(
        f(a * b) for f in (F.logsigmoid, F.hardswish, F.hardsigmoid, F.selu, F.tanh, F.sigmoid)
    ),
    "in place": lambda a, b, i: F.silu((a * b).add_(b).mul_(2).div_(3).sub_(a), True).relu_(),
    "filling": lambda a, b, i: a * b.new_empty(4).fill_(2) + b.clone().zero_() + torch.zeros(4),
    "gates": lambda a, b, i: F.glu(a) + F.prelu(a, b[0, 0])[..., :2],
    "layer norm": lambda a, b, i: F.layer_norm(a, [4], b[0, 0], b[0, 1]) + F.rms_norm(a, [4]),
    "group norm": lambda a, b, i: F.group_norm(a, 2, b[0, 0], b[0, 1]),
    "batch norm": lambda a, b, i: F.batch_norm(a, *b[1, :2].detach().exp(), *b[0, :2], True),
    "batch norm in evaluation": lambda a, b, i: F.batch_norm(
        a, *b[1, :2].detach().exp(), *b[0, :2], False
    ),
    "convolution": lambda a, b, i: F.conv1d(a, b[:, :2, :3], b[0, 0], 2, 1, groups=2),
    "transposed convolution": lambda a, b, i: F.conv_transpose2d(
        a[:, None], b[None, :2, :3, :2], stride=2
    ),
    "pooling": lambda a, b, i: F.max_pool2d(a, 2) + F.avg_pool2d(b, 2),
    "adaptive pooling": lambda a, b, i: F.adaptive_avg_pool2d(a, 3) + F.adaptive_max_pool2d(b, 3),
    "concatenation": lambda a, b, i: (
        torch.cat([a, b])[2:6] + torch.stack(a.unbind(1)) + b[1].repeat(4, 1, 1)
    ),
    "padding": lambda a, b, i: F.pad(a, (1, 2)) + F.pad(b, (2, 1), "reflect"),
    "2D reflection": lambda a, b, i: F.pad(a, (1, 1, 2, 0), "reflect"),
    "masks": lambda a, b, i: a.masked_fill(b > 0, 1) + b.tril() + a.triu() + a.where(b < 0, b),
    "indexing": lambda a, b, i: F.embedding(i, a[0]) + b[0][i] + a.index_select(1, i[0]),
    "gathering": lambda a, b, i: a[0].gather(1, i),
    "constants": lambda a, b, i: (
        a * torch.arange(4) * torch.linspace(0, 1, 4) + torch.eye(4) + torch.full((4,), 2.0)
    ),
    "constants like a tensor": lambda a, b, i: (
        a * torch.full_like(a, 2) + torch.zeros_like(b) + b.new_ones(4) * torch.ones(4) + i.float()
    ),
    "allocation": lambda a, b, i: a * torch.empty_like(b).fill_(2),
    "regression": lambda a, b, i: (
        F.mse_loss(a, b) + F.huber_loss(a, b, reduction="none") + F.smooth_l1_loss(a, b)
    ),
    "cross-entropy": lambda a, b, i: F.cross_entropy(
        a[0], i[0], ignore_index=1, label_smoothing=0.1
    ),
    "binary cross-entropy": lambda a, b, i: F.binary_cross_entropy_with_logits(
        a, b.detach().sigmoid()
    ),
}


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    a, b = torch.randn(2, 3, 4, 4, 4, dtype=torch.float64, generator=generator)
    return a.requires_grad_(), b.requires_grad_(), torch.randint(4, (3, 4, 4), generator=generator)


def map_sequentially(function):
    return lambda *stacked: torch.stack(
        [function(*arguments) for arguments in zip(*stacked, strict=True)]
    )


def compute_result_and_gradients(function):
    a, b, i = make_inputs()
    result = function(a, b, i)
    return result, torch.autograd.grad(result.sin().sum(), [a, b], materialize_grads=True)


def trace_nodes(function):
    a, b, i = (tensor[0].detach() for tensor in make_inputs())
    a.requires_grad_(), b.requires_grad_()
    return trace_function(lambda: function(a, b, i).sum().backward())[1].nodes


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vectorizable_ops_are_exactly_those_that_match_a_loop():
    tested_ops = set()
    for name, function in FUNCTIONS.items():
        actual, expected = (
            compute_result_and_gradients(torch.vmap(function)),
            compute_result_and_gradients(map_sequentially(function)),
        )
        torch.testing.assert_close(actual, expected, msg=name)
        tested_ops |= {node.name for node in trace_nodes(function) if not node.is_pointwise}
    assert tested_ops == VECTORIZABLE_OPS


@pytest.mark.parametrize("name", sorted(VECTORIZABLE_CUDA_OPS))
def test_cuda_variants_of_norms_and_attention_are_vectorizable(name):
    """test_device.py compares models that use them with a plain loop, on a GPU."""
    assert is_vectorizable(Node(getattr(torch.ops.aten, name).default, [], {}, []))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, i: F.embedding(i, a[0], padding_idx=0),
        lambda a, b, i: F.embedding(i, a[0], scale_grad_by_freq=True),
        lambda a, b, i: F.dropout(a),
        lambda a, b, i: a.logcumsumexp(0),
    ],
)
def test_other_operators_are_not_vectorizable(function):
    assert not all(map(is_vectorizable, trace_nodes(function)))


@torch.library.custom_op("fitless_tests::flatten_weight", mutates_args=())
def flatten_weight(weight: torch.Tensor) -> torch.Tensor:
    """Replace the storage of `weight` without declaring it in the schema, as cuDNN's RNNs do."""
    flat = weight.clone()
    weight.data = flat.view_as(weight)
    return flat.clone()


WEIGHT, LENGTHS = torch.ones(3, 2), torch.tensor([2, 1])


@pytest.mark.parametrize(
    "function",
    [
        lambda: flatten_weight(WEIGHT),
        lambda: torch.nn.utils.rnn.pack_padded_sequence(WEIGHT, LENGTHS),
        lambda: WEIGHT.tensor_split(LENGTHS),
        lambda: torch.tensor([LENGTHS[0], LENGTHS[1]]),
        lambda: torch.Tensor([WEIGHT[0, 0]]),
        lambda: str(WEIGHT),
    ],
)
def test_a_hidden_storage_replacement_or_tensor_read_is_rejected(function):
    with pytest.raises(TraceError):
        TracedFunction(function)()
