"""Features of torch against a plain loop. This file also serves as the user's file."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.jit import _recursive
from torch.utils.checkpoint import checkpoint

from fitless.core.errors import UserError
from plain import (
    assert_same_state,
    build_seeded_network,
    build_trainer,
    compute_mse,
    get_reference,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_training,
    train_plainly,
)

DATA, STEP_COUNT = make_toy_data(), 8


class Base(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.add_members(**options)

    def add_members(self):
        pass

    def transform_hidden(self, h):
        return self.middle(h).tanh()

    def forward(self, x):
        return self.last(self.transform_hidden(self.first(x).tanh()))


def make_config(factory, regularizers=None, arguments=None, optimizer=None, **training):
    model = {"module": get_reference(factory), "arguments": arguments or {}}
    training = {"steps": STEP_COUNT, "records": 4} | training
    if optimizer:
        training["optimizer"] = get_reference(optimizer)
    return make_run_config(regularizers, model=model, **training)


class ComplexBuffer(Base):
    def add_members(self):
        self.register_buffer("rotation", torch.polar(torch.ones(2), torch.tensor([1.0, 2.0])))

    def transform_hidden(self, h):
        pairs = torch.view_as_complex(self.middle(h).view(-1, 2, 2))
        return torch.view_as_real(pairs * self.rotation).flatten(1).tanh()


class DoubleBuffer(Base):
    def add_members(self):
        self.register_buffer("phase", 1e9 + torch.arange(4, dtype=torch.float64))

    def transform_hidden(self, h):
        return self.middle(h) * self.phase.sin().float()


def script_module(module):
    """Torch has removed `torch.jit.script`, but libraries can still create scripted modules."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return _recursive.create_script_module(module, _recursive.infer_methods_to_compile)


class ScriptedBlock(Base):
    def add_members(self):
        self.middle = script_module(nn.Sequential(nn.Dropout(0.5), self.middle))


def build_scripted_network():
    return script_module(nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5), nn.Linear(4, 1)))


@dataclass(slots=True)
class Counter:
    count: int = 0


class SlotCounter(Base):
    def add_members(self):
        self.counter = Counter()

    def transform_hidden(self, h):
        self.counter.count += 1
        return self.middle(h) / self.counter.count


class LargeArrayCounter(Base):
    def add_members(self):
        self.counts = np.zeros(100_000)

    def transform_hidden(self, h):
        self.counts += 1
        return self.middle(h) / float(self.counts[0])


class ReadsWithAsarray(Base):
    def transform_hidden(self, h):
        return self.middle(h) * torch.asarray([h.detach().abs().mean()])


@pytest.mark.parametrize(
    "factory",
    [
        *(ComplexBuffer, DoubleBuffer, ScriptedBlock, build_scripted_network),
        *(SlotCounter, LargeArrayCounter, ReadsWithAsarray),
    ],
)
def test_a_model_trains_as_in_a_plain_loop(factory):
    result = run_training(make_config(factory, precision="float32"), DATA)
    torch.manual_seed(8)
    network = factory()
    train_plainly(network, torch.optim.Adam(network.parameters(), lr=0.01), DATA, STEP_COUNT)
    for name, parameter in network.named_parameters():
        np.testing.assert_allclose(result[f"state.{name}"][1], parameter.detach(), atol=1e-5)


def test_dropout_rejects_scripted_layers():
    with pytest.raises(UserError, match="middle is TorchScript"):
        run_training(make_config(ScriptedBlock, {"dropout": 0.1}), DATA)


class Checkpointed(Base):
    def add_members(self, reentrant=None, repeat_count=1):
        self.reentrant, self.repeat_count = reentrant, repeat_count
        self.middle = nn.Sequential(self.middle, nn.Tanh(), nn.Linear(4, 4), nn.Tanh())

    def transform_hidden(self, h):
        for _ in range(self.repeat_count):
            if self.reentrant is None or not self.training:
                h = self.middle(h)
            else:
                h = checkpoint(self.middle, h, use_reentrant=self.reentrant)
        return h


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_does_not_change_dropout(reentrant, static):
    expected, actual = (
        run_training(make_config(Checkpointed, {"dropout": 0.3}, arguments, static=static), DATA)
        for arguments in ({}, {"reentrant": reentrant})
    )
    for name in ("state.first.weight", "state.middle.0.weight", "state.middle.2.weight"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-9)


def test_dropout_rejects_a_checkpointed_layer_that_runs_twice():
    config = make_config(Checkpointed, {"dropout": 0.3}, {"reentrant": True, "repeat_count": 2})
    with pytest.raises(UserError, match="calls it 2 times in a step"):
        run_training(config, DATA)


class Exempt(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.randn(1, 4))

    def no_weight_decay(self):
        return {"offset"}


class PartlyDecayed(Base):
    def add_members(self):
        self.unused, self.block = nn.Linear(2, 2), Exempt()

    def transform_hidden(self, h):
        return self.middle(h + self.block.offset).tanh()


@pytest.mark.parametrize("static", [False, True])
def test_adamw_skips_unused_and_exempt_weights(static):
    network = build_seeded_network(PartlyDecayed, 8)
    groups = [
        {"params": [parameter], "weight_decay": 3 * name.endswith("weight")}
        for name, parameter in network.named_parameters()
    ]
    train_plainly(network, torch.optim.AdamW(groups, lr=0.01), DATA, STEP_COUNT)
    result = run_training(make_config(PartlyDecayed, {"adamw": 3}, static=static), DATA)
    assert_same_state(result, 1, network)


def build_grouped_adam(model, learning_rate, weight_decay=0):
    groups = [
        {"params": [model.middle.weight], "lr": 0.0},
        {"params": [model.last.weight], "lr": 5 * learning_rate},
    ]
    return torch.optim.AdamW(groups, weight_decay=weight_decay)


def test_adamw_uses_the_learning_rate_of_each_parameter_group():
    network = build_seeded_network(Base, 8)
    train_plainly(network, build_grouped_adam(network, 0.01, weight_decay=3), DATA, STEP_COUNT)
    result = run_training(make_config(Base, {"adamw": 3}, optimizer=build_grouped_adam), DATA)
    assert_same_state(result, 1, network)


class OptimisticDescent(torch.optim.Optimizer):
    """Keeps each gradient until the next step, without copying it."""

    def __init__(self, model, learning_rate):
        super().__init__(model.parameters(), {"lr": learning_rate})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            previous = self.state[parameter].get("previous", 0)
            parameter -= self.defaults["lr"] * (2 * parameter.grad - previous)
            self.state[parameter]["previous"] = parameter.grad


class ScheduleFreeDescent(torch.optim.Optimizer):
    """Trains at an interpolation of the iterate and its mean, and evaluates at the mean."""

    def __init__(self, model, learning_rate):
        super().__init__(model.parameters(), {"lr": learning_rate})
        self.iterates = {p: p.detach().clone() for p in model.parameters()}
        self.step_count, self.is_training = 0, False

    @torch.no_grad()
    def train(self):
        for parameter, iterate in self.iterates.items():
            parameter.lerp_(iterate, 0.5)
        self.is_training = True

    @torch.no_grad()
    def eval(self):
        for parameter, iterate in self.iterates.items():
            parameter.lerp_(iterate, -1)
        self.is_training = False

    @torch.no_grad()
    def step(self):
        assert self.is_training
        self.eval()
        self.step_count += 1
        for parameter, iterate in self.iterates.items():
            iterate -= self.defaults["lr"] * parameter.grad
            parameter.lerp_(iterate, 1 / self.step_count)
        self.train()


@pytest.mark.parametrize("optimizer_class", [OptimisticDescent, ScheduleFreeDescent])
def test_a_stateful_optimizer_matches_a_plain_loop(optimizer_class):
    network = build_seeded_network(Base, 8)
    optimizer = optimizer_class(network, 0.01)
    getattr(optimizer, "train", list)()
    train_plainly(network, optimizer, DATA, STEP_COUNT)
    getattr(optimizer, "eval", list)()
    result = run_training(make_config(Base, optimizer=optimizer_class), DATA)
    assert_same_state(result, 1, network)
    expected = compute_mse(network, *get_tensors(DATA, "test")).item()
    assert result["final_test_loss"][1] == pytest.approx(expected)


def build_sparse_embedding():
    return nn.EmbeddingBag(40, 1, sparse=True)


def build_sparse_adam(model, learning_rate):
    return torch.optim.SparseAdam(model.parameters(), lr=learning_rate)


def test_an_optimizer_receives_sparse_gradients():
    data = DATA | {name: (DATA[name] * 99 % 40).astype(int) for name in DATA if name[0] == "x"}
    network = build_seeded_network(build_sparse_embedding, 8)
    train_plainly(network, build_sparse_adam(network, 0.01), data, STEP_COUNT)
    result = run_training(make_config(build_sparse_embedding, optimizer=build_sparse_adam), data)
    assert_same_state(result, 1, network)


def test_shift_rolls_all_rows_and_channels_of_an_image_together():
    trainer = build_trainer(make_run_config({"shift": 2}), make_toy_data((2, 4, 7)))
    x = torch.randn(2, 3, 10, 2, 4, 7, generator=torch.Generator().manual_seed(0))
    shifted, _ = trainer.regularizers["shift"].augment(x, None)
    offsets = [
        [offset for offset in range(-2, 3) if image.roll(offset, -1).equal(actual)]
        for image, actual in zip(x.flatten(0, 2), shifted.flatten(0, 2), strict=True)
    ]
    assert {tuple(matches) for matches in offsets} == {(-2,), (-1,), (0,), (1,), (2,)}


class Drifting(Base):
    def add_members(self):
        self.drift = nn.Parameter(torch.zeros(1, 1))


def compute_drift_penalty(model, x, y):
    return -model.drift.sum()


def test_a_replicate_that_stopped_early_does_not_diverge_afterwards():
    """The weight `drift` grows by 1,100 a step, and so exceeds the limit from step 10."""
    config = make_run_config(
        {"early_stopping": 1, "drift": 5500},
        model={"module": get_reference(Drifting)},
        definitions={"drift": get_reference(compute_drift_penalty)},
        seeds=range(8),
        **{"optimizer": "sgd", "learning_rate": 0.2, "steps": 12, "records": 100},
    )
    result = run_training(config, DATA)
    assert result["mode"].startswith("vectorized")
    assert result["last_step"].min() < 10 < result["last_step"].max()
    assert result["diverged"].tolist() == (result["last_step"] > 10).tolist()
