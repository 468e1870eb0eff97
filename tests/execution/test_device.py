"""Device settings, and user code on each device. Mocks replace the GPU where there is none."""

from unittest import mock

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn

from devices import CUDA_MARKS, DEVICES
from fitless.execution.device import is_deterministic, prepare_device
from fitless.execution.errors import TraceError
from fitless.execution.jit.guards import GuardedTracedFunction
from fitless.execution.runners import VectorizedRunner
from fitless.models import ModelConfig
from fitless.models.building import build_module
from plain import (
    SEQUENTIAL_EAGER,
    SEQUENTIAL_TRACED,
    VECTORIZED_TRACED,
    build_seeded_network,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_job,
    run_training,
    step_optimizer,
)

STEP_COUNT, SEEDS = 45, (3, 8)


@pytest.fixture(autouse=True)
def restore_torch_settings(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_flush_denormal(False)


def make_config(build_network, device, **training):
    model = {"module": f"{__file__}:{build_network.__name__}"}
    defaults = {"steps": STEP_COUNT, "records": 2, "precision": "float32", "seeds": SEEDS}
    return make_run_config(model=model, device=device, **defaults | training)


def train_plain_loop(build_network, data, device, autocast=False):
    """Return the final training loss of each seed."""
    x, y = (tensor.to(device, torch.float32) for tensor in get_tensors(data))

    def compute_loss(network):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            return nn.functional.mse_loss(network(x)[:, 0], y)

    losses = []
    for seed in SEEDS:
        network = build_seeded_network(build_network, seed, torch.float32).to(device)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)
        for _ in range(STEP_COUNT):
            step_optimizer(optimizer, compute_loss(network))
        losses.append(compute_loss(network.eval()).item())
    return losses


def build_mlp(*layers):
    return nn.Sequential(nn.Linear(3, 16), *layers, nn.Tanh(), nn.Linear(16, 1))


def build_with_dropout():
    return build_mlp(nn.Dropout(0.2))


def build_with_rms_norm():
    return build_mlp(nn.RMSNorm(16))


def build_with_batch_norm():
    convolution = nn.Conv2d(4, 4, 1, bias=False)
    return build_mlp(nn.Unflatten(1, (4, 2, 2)), convolution, nn.BatchNorm2d(4), nn.Flatten())


class Attention(nn.Module):
    def forward(self, h):
        heads = h.view(len(h), 1, 2, 8)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).flatten(1)


def build_with_attention():
    return build_mlp(Attention())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "build_network",
    [build_with_dropout, build_with_rms_norm, build_with_batch_norm, build_with_attention],
)
def test_a_model_keeps_its_mode_and_equals_a_plain_loop(build_network, device):
    prepare_device(device)
    actual = run_training(make_config(build_network, device), make_toy_data())
    expected = train_plain_loop(build_network, make_toy_data(), device)
    np.testing.assert_allclose(actual["train_loss"][:, -1], expected, rtol=1e-3)
    samples_on_gpu = build_network is build_with_dropout and device == "cuda"
    assert actual["mode"].startswith(SEQUENTIAL_TRACED if samples_on_gpu else VECTORIZED_TRACED)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("static", "mode"), [(False, SEQUENTIAL_EAGER), (True, SEQUENTIAL_TRACED)])
def test_bfloat16_equals_a_plain_autocast_loop(static, mode, device):
    prepare_device(device)
    config = make_config(build_mlp, device, precision="bfloat16", static=static)
    actual = run_training(config, make_toy_data())
    expected = train_plain_loop(build_mlp, make_toy_data(), device, autocast=True)
    np.testing.assert_allclose(actual["train_loss"][:, -1], expected, rtol=1e-5)
    assert actual["mode"].startswith(mode)
    assert actual["state.0.weight"].dtype == np.float32
    assert expected != pytest.approx(train_plain_loop(build_mlp, make_toy_data(), device), rel=1e-4)


def test_preparing_a_gpu_disables_tf32_and_the_autotuner(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "mock")
    cudnn = torch.backends.cudnn
    cudnn.benchmark = cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    with torch.backends.flags(fp32_precision="tf32"):
        prepare_device("cuda")
        backends = [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul]
        assert [backend.fp32_precision for backend in backends] == ["ieee"] * 3
    assert (cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32) == (True, False, False)
    assert is_deterministic()


def build_with_fast_math():
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    return build_mlp()


class Put(nn.Module):
    """`put_` has no deterministic form on any device."""

    def forward(self, h):
        return h + torch.zeros(1).put_(torch.tensor([0]), torch.ones(1))


def build_with_put():
    return build_mlp(Put())


def test_a_nondeterministic_operator_is_allowed_once_it_occurs():
    torch.use_deterministic_algorithms(True)
    run_training(make_config(build_mlp, "cpu"), make_toy_data())
    assert is_deterministic()
    with pytest.warns(UserWarning, match="put_"):
        actual = run_training(make_config(build_with_put, "cpu"), make_toy_data())
        expected = train_plain_loop(build_with_put, make_toy_data(), "cpu")
    np.testing.assert_allclose(actual["train_loss"][:, -1], expected, rtol=1e-3)
    assert not is_deterministic()


def build_with_adaptive_pooling():
    """As in VGG and AlexNet."""
    pooling = nn.AdaptiveAvgPool2d((2, 2))
    return build_mlp(nn.Linear(16, 36), nn.Unflatten(1, (4, 3, 3)), pooling, nn.Flatten())


class TestOnGpu:
    pytestmark = CUDA_MARKS

    @pytest.mark.parametrize(
        ("build_network", "expected"), [(build_with_adaptive_pooling, 1), (build_with_attention, 0)]
    )
    def test_a_run_records_whether_it_is_nondeterministic(self, build_network, expected, tmp_path):
        path = run_job(tmp_path, make_config(build_network, "cuda"), make_toy_data())
        assert xr.load_dataset(path).nondeterministic.values.tolist() == [expected] * len(SEEDS)

    def test_user_code_cannot_enable_tf32_or_the_autotuner(self):
        prepare_device("cuda")
        run_training(make_config(build_with_fast_math, "cuda"), make_toy_data())
        assert not torch.backends.cudnn.benchmark
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"

    def test_lazy_layers_start_from_the_same_values_as_on_the_cpu(self):
        model = ModelConfig(module=f"{__file__}:build_with_lazy_layer")
        cpu, gpu = (
            build_module(model, 0, torch.ones(2, 3, device=device), 1, torch.float32).weight
            for device in ("cpu", "cuda")
        )
        assert gpu.is_cuda
        assert gpu.cpu().equal(cpu)


def build_with_lazy_layer():
    return nn.LazyLinear(1)


def test_lazy_layers_initialize_before_they_move_to_the_device():
    x = mock.Mock(device="meta", **{"to.return_value": torch.ones(2, 3)})
    model = ModelConfig(module=f"{__file__}:build_with_lazy_layer")
    weight = build_module(model, 0, x, 1, torch.float32).weight
    assert (weight.shape, weight.is_meta) == ((1, 3), True)
    x.to.assert_called_once_with("cpu", copy=True)


@pytest.mark.parametrize("device", DEVICES)
def test_the_guards_see_a_read_inside_the_backward_pass(device):
    weight, is_multithreaded = torch.ones(2, device=device, requires_grad=True), []
    weight.register_hook(lambda gradient: gradient * max(gradient.tolist()))

    def run_step():
        is_multithreaded.append(torch.autograd.is_multithreading_enabled())
        return torch.autograd.grad(weight.square().sum(), weight)

    step = GuardedTracedFunction(run_step, [])
    step()
    with pytest.raises(TraceError, match="tolist"):
        step()
    assert not is_multithreaded[-1]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        torch.OutOfMemoryError("CUDA out of memory"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    ],
)
def test_running_out_of_memory_ends_the_job_in_the_same_mode(error, monkeypatch):
    monkeypatch.setattr(VectorizedRunner, "run_backward", mock.Mock(side_effect=error))
    with pytest.raises(MemoryError):
        run_training(make_config(build_mlp, "cpu"), make_toy_data())
