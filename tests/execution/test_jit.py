"""Traced functions against eager calls, on general tensor programs."""

import random

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from devices import DEVICES
from fitless.execution.errors import TraceError
from fitless.execution.jit import matmul
from fitless.execution.jit.traced_function import TracedFunction
from fitless.execution.jit.tracer import register_host_callback

#: Each takes two tensors of shape (5, 5, 5), and returns a third or mutates the first. Together
#: they exercise every pass and decomposition.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a * b + b[:, :1],
    lambda a, b: torch.add(a * b, b, alpha=2),
    lambda a, b: (a @ b + a).tanh(),
    lambda a, b: a.bmm(b).sin(),
    lambda a, b: a[..., :1].bmm(b[:, :1]) + a,
    lambda a, b: a[..., :2].bmm(b[:, :2]) + a,
    lambda a, b: a.copy_(b[..., 3:].bmm(b[:, :2]).tanh()[..., :2].bmm(b[:, 3:] * 2)),
    lambda a, b: a.bmm(b[..., :1]).expand_as(a) / 7,
    lambda a, b: a.repeat(1, 2, 1).bmm(b[..., :2]).mean() + b,
    lambda a, b: a * 1,
    lambda a, b: (b.sum(1, True).mT * a[..., :1].contiguous()).neg().expand_as(a).clone(),
    lambda a, b: a.clone(),
    lambda a, b: a.mT,
    lambda a, b: a.mT.contiguous(),
    lambda a, b: a - a.mT,
    lambda a, b: a.relu(),
    lambda a, b: 1 - torch.nn.functional.gelu(a),
    lambda a, b: a.float().mul(0.3).double(),
    lambda a, b: (a > 0) * b + (b > 0),
    lambda a, b: torch.ones_like(a),
    lambda a, b: torch.tensor([[[0.5] * 5] * 5] * 5, dtype=a.dtype).to(a.device),
    lambda a, b: torch.rand_like(a),
    lambda a, b: a.sort(1).values,
    lambda a, b: torch.cat([a, b])[2:7],
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.add_(b.cos()),
    lambda a, b: a.copy_(b.sin()),
    lambda a, b: a.copy_(b.bmm(b).tanh_().mT),
    lambda a, b: a.copy_(b.cos().bmm(a.sin() / 5).mT),
    lambda a, b: a.copy_((a.bmm(b.sin()) + a).permute(1, 2, 0)),
    lambda a, b: (a[1:].copy_(a[:-1].neg()), a)[1],
    lambda a, b: a.clone().transpose_(0, 1),
    lambda a, b: torch.nn.functional.pad(a.mT, (2, -2, -1, 1), value=0.5),
    lambda a, b: torch.nn.functional.pad(torch.nn.functional.pad(a, (1, 2)), (-2, -1)),
    lambda a, b: torch.ops.aten.slice_backward(a[:, :2], [5, 5, 5], 1, 1, 2**62, 2),
    lambda a, b: b + torch.ops.aten.slice_backward(a[:, :2], [5, 5, 5], 1, 1, 2**62, 2),
    lambda a, b: torch.ops.aten.slice_backward(a[..., 1:], [5, 5, 5], 2, 0, 4, 1) + b.cos(),
    lambda a, b: torch.ops.aten.slice_backward(a[:1], [5, 5, 5], 0, 2, 3, 1) + b[0],
    lambda a, b: torch.ops.aten.threshold_backward(a.mT, b, 0),
    lambda a, b: torch.ops.aten.threshold_backward(a.sin(), b.cos().permute(2, 0, 1), 0.5),
    lambda a, b: (a.bmm(b[..., :1]) + b[:, :1, :1]).tanh() * a,
    lambda a, b: torch.addmm(a[0, 0], a[1], b[2].T).sin() + b,
    lambda a, b: torch.addmm(a[0, 0, :1], a[1], b[2, :, :1]).sin() + b,
    lambda a, b: torch.addmm(a[0], a[:, 1], b[..., 2], beta=0.5).sin() + b,
    lambda a, b: a.bmm(a.mT).tanh(),
    lambda a, b: a[:1].expand_as(a).bmm(b[:, :1].expand_as(b)).sin(),
    lambda a, b: (torch._foreach_add_([a[0], b[1]], 1), a)[1],
]


def run_random_program(seed, wrap, device):
    """Call `wrap(program)` five times, and return the results and the state after each call."""
    torch.manual_seed(seed)
    state, escaped = list(torch.randn(3, 5, 5, 5, dtype=torch.float64, device=device)), {}

    def run_program():
        rng, values = random.Random(seed), list(state)
        for _ in range(12):
            values.append(rng.choice(OPERATIONS)(*rng.choices(values[-5:] + state[:1], k=2)))
        escaped["intermediate"] = rng.choice(values)
        state[1].copy_(values[-1].tanh())
        return values[-2]

    function, results = wrap(run_program), []
    for _ in range(5):
        results += [tensor.clone() for tensor in (function(), escaped["intermediate"], *state)]
        state[0].uniform_(-1, 1)
    return results


@pytest.mark.parametrize("device", DEVICES)
def test_traced_random_programs_match_eager_calls(device):
    for seed in range(200):
        torch.testing.assert_close(
            run_random_program(seed, TracedFunction, device),
            run_random_program(seed, lambda function: function, device),
            msg=str(seed),
        )


def test_a_replay_runs_no_python_except_host_callbacks():
    total, calls, numbers = torch.zeros(()), [], iter(range(10))

    def add_next_number():
        calls.append(number := torch.empty(()))
        register_host_callback(lambda out: out.fill_(next(numbers)), number)
        total.add_(2 * number)

    traced = TracedFunction(add_next_number)
    for _ in range(10):
        traced()
    assert (total, len(calls)) == (90, 2)


def test_dead_code_and_constants_are_removed_from_the_program():
    x, out = torch.ones(2, 3, 3), torch.empty(2, 3, 3)
    traced = TracedFunction(lambda: (x.exp(), out.copy_(x * (x * 1) + torch.eye(3).cos()))[1])
    traced(), traced()
    assert len(traced.program) == 1


def compute_traced_matmul(a, b):
    traced = TracedFunction(lambda: a @ b)
    for _ in range(3):
        result = traced()
    return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64])
def test_matmul_is_exact_on_integers_for_any_shape_and_layout(dtype):
    rng = random.Random(0)

    def sample_matrices(count, rows, columns):
        base = torch.randint(-1, 2, (count, 2 * rows, 2 * columns)).to(dtype)
        views = [base[:, :rows, :columns], base[:, ::2, ::2], base[:, ::2, columns:]]
        return rng.choice([*views, views[0].contiguous(), views[0].mT.contiguous().mT])

    for _ in range(60):
        rows, inner, columns = rng.choices([0, 1, 2, 7, 20, 64], weights=[1, *[4] * 5], k=3)
        a, b = sample_matrices(3, rows, inner), sample_matrices(3, inner, columns)
        if rng.random() < 0.3:
            a, b = a[0], b[0]
        assert torch.equal(compute_traced_matmul(a, b), a @ b)


@pytest.mark.filterwarnings("error")
def test_matmul_overflows_without_a_warning_as_in_torch():
    huge = torch.full((2, 40, 40), 1e30)
    with np.errstate(all="raise"):
        assert compute_traced_matmul(huge, huge).isinf().all()
        assert compute_traced_matmul(huge * huge, huge - huge).isnan().all()
        assert np.geterr()["over"] == "raise"


def test_matmul_flushes_denormals_when_torch_does():
    small = torch.full((2, 40, 40), 1e-21)
    try:
        for flush in (False, True):
            if not torch.set_flush_denormal(flush):
                pytest.skip("this processor cannot flush denormal numbers")
            bits = compute_traced_matmul(small, small).view(torch.int32)
            assert bool((bits == 0).all()) == flush
    finally:
        torch.set_flush_denormal(False)


def test_matmul_limits_blas_to_one_thread():
    with threadpool_limits(2, user_api="blas"):
        matmul._limit_blas_threads.cache_clear()
        compute_traced_matmul(torch.ones(40, 40), torch.ones(40, 40))
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } <= {1}


def test_a_custom_operator_is_not_lowered_to_the_aten_operator_of_the_same_name():
    library = torch.library.Library("fitless_test", "DEF")
    library.define("add(Tensor a, Tensor b) -> Tensor")
    library.impl("add", torch.sub, "CPU")
    a, b = torch.tensor([5.0]), torch.tensor([2.0])
    traced = TracedFunction(lambda: torch.ops.fitless_test.add(a, b))
    assert [traced().item() for _ in range(4)] == [3] * 4


TENSORS = [torch.ones(3)]


@pytest.mark.parametrize(
    "function",
    [
        lambda: TENSORS[0].sum().item(),
        lambda: TENSORS[0].numpy(),
        lambda: TENSORS[0][TENSORS[0] > 0],
        lambda: TENSORS[0] * random.random(),
        lambda: TENSORS[0] * torch.tensor(random.random()),
        lambda: TENSORS.append(TENSORS.pop() + 1),
        lambda: torch.fft.fft(TENSORS[0]),
    ],
)
def test_a_function_that_a_trace_would_freeze_is_rejected(function):
    traced = TracedFunction(function)
    with pytest.raises(TraceError):
        traced(), traced(), traced()
