"""Custom models against a plain torch.optim loop. This file also serves as the user's file."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fitless.core.errors import UserError
from fitless.storage import netcdf
from fitless.training.stored import load_network
from plain import (
    SEQUENTIAL_EAGER,
    SEQUENTIAL_TRACED,
    VECTORIZED_TRACED,
    assert_same_state,
    build_seeded_network,
    build_trainer,
    compute_mse,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_job,
    run_training,
    step_optimizer,
    sum_squared_weights,
)

DATA = make_toy_data()


class Small(nn.Module):
    """The base of most models here, which override `add_members` and `transform_hidden`."""

    input_shape = 3

    def __init__(self, width=6):
        super().__init__()
        self.last = nn.Linear(width, 1)  # defined first, and used last
        self.first, self.middle = nn.Linear(3, width), nn.Linear(width, width)
        self.add_members()

    def add_members(self):
        pass

    def transform_hidden(self, h):
        return self.middle(h).tanh()

    def forward(self, x):
        return self.last(self.transform_hidden(self.first(x).tanh()))


class Residual(Small):
    def add_members(self):
        self.norm = nn.LayerNorm(6)

    def transform_hidden(self, h):
        return h + functional.gelu(self.middle(self.norm(h)))


class WithBatchNorm(Small):
    def add_members(self):
        self.middle = nn.Sequential(nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6), nn.ReLU(True))


class Convolutions(nn.Module):
    input_shape = (2, 6, 6)

    def __init__(self):
        super().__init__()
        self.block_2d = nn.Sequential(
            nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.MaxPool2d(2)
        )
        self.block_1d = nn.Sequential(nn.Conv1d(3, 2, 3), nn.SiLU(), nn.Flatten(), nn.Linear(4, 1))

    def forward(self, x):
        return self.block_1d(self.block_2d(x).flatten(2))


class Attention(Small):
    input_shape = (4, 3)

    def add_members(self):
        self.middle = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0, batch_first=True)

    def transform_hidden(self, h):
        return self.middle(h).mean(1)


class FrozenAndShared(Small):
    def add_members(self):
        self.first.requires_grad_(False)
        self.tied, self.unused = nn.Linear(6, 6), nn.Linear(2, 2)
        self.tied.weight = self.middle.weight

    def transform_hidden(self, h):
        return self.tied(self.middle(self.middle(h).tanh()).tanh())


class WithDropout(Small):
    def add_members(self):
        self.middle = nn.Sequential(nn.Dropout(0.3), self.middle)


class WithGru(Small):
    input_shape = (4, 3)

    def add_members(self):
        self.middle = nn.GRU(6, 6, batch_first=True)

    def transform_hidden(self, h):
        return self.middle(h)[0][:, -1]


class WithLstm(WithGru):
    def add_members(self):
        self.middle = nn.LSTM(6, 6, batch_first=True)


class UnregisteredTensor(Small):
    """`phase` depends on the seed, and is neither a parameter nor a buffer."""

    def add_members(self):
        self.phase, self.unused = torch.randn(6), nn.Linear(2, 2)

    def transform_hidden(self, h):
        return self.middle(h + self.phase).tanh()


class TensorReassignment(Small):
    """Reassigns a buffer and a parameter's data, and mutates its input."""

    def add_members(self):
        self.register_buffer("mean", torch.zeros(6))

    def forward(self, x):
        h = self.first(x.mul_(0.5))
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * h.detach().mean(0)
            self.middle.weight.data = self.middle.weight.data.clamp(-0.3, 0.3)
        return self.last(self.transform_hidden(h - self.mean))


class StoredActivation(Small):
    def transform_hidden(self, h):
        self.h = self.middle(h)
        return self.h


class BranchOnValue(Small):
    def transform_hidden(self, h):
        return self.middle(h) if h.mean() > 0 else -h


class CallCounter(Small):
    """Counts evaluations too. Around call 50, it unfreezes `first` and stops using `middle`."""

    call_count = 0

    def add_members(self):
        self.first.requires_grad_(False)

    def transform_hidden(self, h):
        self.call_count += 1
        self.first.requires_grad_(self.call_count >= 50)
        return self.middle(h).tanh() if self.call_count <= 50 else h


class GlobalRandomScale(Small):
    def transform_hidden(self, h):
        if not self.training:
            return h + 0 * (random.random() + np.random.rand() + torch.rand(()))
        return self.middle(h) * (random.random() + np.random.rand())


class ReadsWithTolist(Small):
    def transform_hidden(self, h):
        return self.middle(h) * max(h.detach().flatten().tolist())


MODELS_BY_MODE = {
    VECTORIZED_TRACED: [
        Small,
        Residual,
        WithBatchNorm,
        WithDropout,
        Convolutions,
        Attention,
        FrozenAndShared,
    ],
    SEQUENTIAL_TRACED: [WithGru, WithLstm, UnregisteredTensor, TensorReassignment],
    SEQUENTIAL_EAGER: [
        StoredActivation,
        BranchOnValue,
        CallCounter,
        GlobalRandomScale,
        ReadsWithTolist,
    ],
}


def make_model_config(factory, regularizers=None, arguments=None, **options):
    model = {"module": f"{__file__}:{factory.__name__}", "arguments": arguments or {}}
    return make_run_config(regularizers, model=model, **{"records": 5} | options)


@pytest.mark.parametrize(
    ("factory", "static", "mode"),
    [(factory, True, mode) for mode, factories in MODELS_BY_MODE.items() for factory in factories]
    + [
        (factory, False, SEQUENTIAL_EAGER)
        for factory in MODELS_BY_MODE[VECTORIZED_TRACED] + MODELS_BY_MODE[SEQUENTIAL_TRACED]
    ],
)
def test_a_model_selects_its_mode_and_matches_a_plain_loop(factory, static, mode):
    data, steps = make_toy_data(factory.input_shape), 60 if factory is CallCounter else 12
    config = make_model_config(factory, static=static, steps=steps)
    result, (x, y) = run_training(config, data), get_tensors(data)
    for index, seed in enumerate((3, 8)):
        network = build_seeded_network(factory, seed)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(steps):
            step_optimizer(optimizer, compute_mse(network, x.clone(), y))
        assert_same_state(result, index, network)
        expected = compute_mse(network.eval(), *get_tensors(data, "validation")).item()
        assert result["validation_loss"][index, -1] == pytest.approx(expected)
    assert result["mode"].startswith(mode)


@pytest.mark.parametrize("factory", [Residual, Convolutions, Attention, WithLstm, WithDropout])
def test_traced_float32_kernels_match_eager_ones(factory):
    options = {"precision": "float32", "optimizer": "sgd", "steps": 12}
    data = make_toy_data(factory.input_shape)
    eager, traced = (
        run_training(make_model_config(factory, static=static, **options), data)
        for static in (False, True)
    )
    np.testing.assert_allclose(traced["test_loss"], eager["test_loss"], rtol=1e-4)
    assert traced["mode"].startswith((VECTORIZED_TRACED, SEQUENTIAL_TRACED))


def test_penalties_apply_only_to_trainable_matrices_and_kernels():
    for factory in (Convolutions, FrozenAndShared, Residual):
        data, network = make_toy_data(factory.input_shape), build_seeded_network(factory, 8)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(10):
            loss = compute_mse(network, *get_tensors(data)) + 0.1 * sum_squared_weights(network)
            step_optimizer(optimizer, loss)
        config = make_model_config(factory, {"l2": 0.1}, steps=10)
        assert_same_state(run_training(config, data), 1, network)


def test_built_in_regularizers_are_independent_of_seed_batch_and_mode():
    strengths = {"dropout": 0.2, "input_noise": 0.1, "mixup": 0.3, "early_stopping": 3, "shift": 1}
    data, options = make_toy_data(Convolutions.input_shape), {"batch_size": 5, "steps": 12}
    config = make_model_config(Convolutions, strengths, seeds=[8], static=False, **options)
    single = run_training(config, data)
    batched = run_training(make_model_config(Convolutions, strengths, **options), data)
    assert batched["mode"].startswith(VECTORIZED_TRACED)
    assert single["best_step"][0] > 0
    for name in ("state.block_2d.1.running_var", "state.block_1d.0.weight", "test_loss"):
        np.testing.assert_allclose(single[name][0], batched[name][1], atol=1e-8)


def test_dropout_masks_the_input_of_every_layer_but_the_first():
    trainer = build_trainer(make_model_config(Small, {"dropout": 0.5}, static=False), DATA)
    layer_inputs = {}
    for name, layer in trainer.runner.module.named_children():
        layer.register_forward_hook(lambda _, h, __, name=name: layer_inputs.update({name: h[0]}))
    list(trainer.train_until([1]))
    zero_fractions = {name: (h == 0).double().mean().item() for name, h in layer_inputs.items()}
    assert zero_fractions == pytest.approx({"first": 0, "middle": 0.5, "last": 0.5}, abs=0.2)


def build_token_model():
    return nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.LazyLinear(1))


def make_token_data():
    data = make_toy_data()
    return data | {name: (data[name] * 9 % 5).astype(np.uint8) for name in data if name[0] == "x"}


@pytest.mark.parametrize("static", [False, True])
def test_tokens_stay_integers_and_the_stored_network_loads(static, tmp_path):
    data = make_token_data()
    path = run_job(tmp_path, make_model_config(build_token_model, static=static), data)
    rng_state = torch.get_rng_state()
    network, (x, y) = load_network(path, seed=8), get_tensors(data, "test")
    assert not network.training
    assert (torch.get_rng_state() == rng_state).all()
    stored_losses = netcdf.read_file(path)[0]["test_loss"].values[1]
    assert stored_losses[-1] == pytest.approx(compute_mse(network, x.long(), y).item())
    assert stored_losses[-1] != stored_losses[0]


def test_a_warm_start_reinitializes_the_layer_that_runs_last(tmp_path):
    pretrained = run_job(tmp_path / "pretrained", make_model_config(Small, seeds=[0]), DATA)
    config = make_model_config(Small, seeds=[5], steps=1, learning_rate=1e-12)
    network = load_network(run_job(tmp_path, config, DATA, start=[pretrained], origins=[0]))
    expected = load_network(pretrained)
    expected.last = build_seeded_network(Small, 5).last
    torch.testing.assert_close(network.state_dict(), expected.state_dict())


def build_flat_output():
    return nn.Sequential(nn.Linear(3, 1), nn.Flatten(0))


def build_linear():
    return nn.Linear(3, 1)


def build_frozen_linear():
    return nn.Linear(3, 1).requires_grad_(False)


def build_inplace_relu():
    return nn.Sequential(nn.Linear(3, 1), nn.Tanh(), nn.ReLU(inplace=True))


def build_random_width():
    return nn.Sequential(nn.Linear(3, torch.initial_seed()), nn.LazyLinear(1))


class BufferDtypeChange(Small):
    def add_members(self):
        self.register_buffer("mean", torch.tensor(0))

    def transform_hidden(self, h):
        self.mean = h.detach().mean()
        return h


class TiedByData(Small):
    def add_members(self):
        self.tied = nn.Linear(6, 6)
        self.tied.weight.data = self.middle.weight.data.T


def return_none():
    return None


@pytest.mark.parametrize(
    ("config", "data", "message"),
    [
        (
            make_model_config(build_flat_output),
            DATA,
            r"build_flat_output returns \(12,\) for .* must return a tensor of shape \(12, 1\)",
        ),
        (make_model_config(build_flat_output, static=False), DATA, "must return a tensor of shape"),
        (
            make_model_config(Small),
            make_toy_data(4),
            r"test_custom_models.py, line \d+: RuntimeError: .*mat1 and mat2",
        ),
        (
            make_model_config(build_linear),
            make_toy_data(4),
            r"build_linear fails on a batch of shape \(12, 4\): .*mat1 and mat2",
        ),
        (
            make_model_config(Small, arguments={"depth": 2}),
            DATA,
            "unexpected keyword argument 'depth'",
        ),
        (
            make_model_config(build_inplace_relu),
            DATA,
            "build_inplace_relu: RuntimeError: .* modified by an inplace operation",
        ),
        (make_model_config(build_random_width), DATA, "shapes depend on the seed"),
        (
            make_model_config(BufferDtypeChange),
            DATA,
            r"replaces mean, which holds integers of shape \(\), with floats",
        ),
        (
            make_model_config(TiedByData, precision="float32"),
            DATA,
            "two tensors in the same memory",
        ),
        (make_model_config(return_none), DATA, "returns a NoneType, not an nn.Module"),
        (make_model_config(build_frozen_linear), DATA, "no trainable parameters"),
        (make_model_config(build_linear, {"dropout": 0.1}), DATA, "no hidden units"),
        (
            make_model_config(Small, {"label_smoothing": 0.1}),
            DATA,
            "label_smoothing needs cross-entropy",
        ),
        (
            make_model_config(build_token_model, {"mixup": 0.1}),
            make_token_data(),
            "mixup needs inputs that are floating-point",
        ),
    ],
)
def test_an_invalid_model_raises_a_user_error(config, data, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run_job(tmp_path, config, data)
