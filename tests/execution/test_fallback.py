"""Which exceptions cause a fallback to a slower mode, and what is logged about them.

This file also serves as the user's file.
"""

import inspect
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

from fitless.core.errors import UserError
from fitless.execution.jit import passes
from fitless.regularizers import Regularizer
from fitless.training import job
from plain import (
    SEQUENTIAL_EAGER,
    SEQUENTIAL_TRACED,
    assert_same_state,
    build_seeded_network,
    compute_mse,
    get_reference,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_training,
    step_optimizer,
)

DATA, STEPS, SEEDS = make_toy_data(), 8, (3, 8)
#: Empty, so that every lookup raises a `KeyError`.
OPTIONS = {}


def build_network():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def make_config(model=None, regularizers=None, metric=None, **options):
    """`model` builds a custom model. None selects the built-in network."""
    model = {"module": get_reference(model)} if model else None
    config = make_run_config(regularizers, seeds=SEEDS, model=model, steps=STEPS, **options)
    return config.model_copy(update={"metric": metric})


def assert_matches_plain_loop(result, step_count):
    for index, seed in enumerate(SEEDS):
        network = build_seeded_network(build_network, seed)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(step_count):
            step_optimizer(optimizer, compute_mse(network, *get_tensors(DATA)))
        assert_same_state(result, index, network)


def assert_reports_key_error(config, definition):
    """Assert that training fails with the file and line at which `definition` reads `OPTIONS`."""
    lines, first_line = inspect.getsourcelines(definition)
    (line,) = (number for number, text in enumerate(lines, first_line) if "OPTIONS[" in text)
    with pytest.raises(UserError) as error:
        run_training(config, DATA)
    assert str(error.value).endswith(f"{Path(__file__).name}, line {line}: KeyError: 'scale'")


@pytest.fixture
def trainer_spy(monkeypatch):
    """Records the trainers that the job constructs. Those of mode selection are not counted."""
    spy = mock.Mock(wraps=job.Trainer)
    monkeypatch.setattr(job, "Trainer", spy)
    return spy


@pytest.fixture
def failing_pass(monkeypatch):
    """Make `fuse_additions` raise a `TypeError`, by passing it None as the list of nodes.

    A pass defined in this file would count as user code, to which errors are attributed.
    """
    monkeypatch.setattr(passes, "PASSES", [mock.Mock(return_value=None), passes.fuse_additions])


@pytest.mark.usefixtures("failing_pass")
def test_a_failing_pass_with_a_custom_model_falls_back_and_logs_its_traceback(capsys):
    result = run_training(make_config(build_network), DATA)
    assert result["mode"].startswith(f"{SEQUENTIAL_EAGER} (TypeError in traced mode")
    assert_matches_plain_loop(result, STEPS)
    log = capsys.readouterr().err
    assert "Traceback (most recent call last)" in log
    assert ", in fuse_additions\n" in log
    assert "TypeError: 'NoneType' object is not iterable" in log


@pytest.mark.usefixtures("failing_pass")
def test_a_failing_pass_with_a_built_in_model_propagates(trainer_spy):
    with pytest.raises(TypeError, match="'NoneType' object is not iterable") as error:
        run_training(make_config(), DATA)
    assert "fuse_additions" in [frame.name for frame in error.traceback]
    assert trainer_spy.call_count == 1


def compute_failing_metric(output, y):
    return (output[:, 0] - y).abs() * OPTIONS["scale"]


def apply_failing_augmentation(x, y):
    return x * OPTIONS["scale"], y


class FailingOptimizer(torch.optim.SGD):
    def __init__(self, model, learning_rate):
        super().__init__(model.parameters(), learning_rate)

    def step(self):
        self.param_groups[0]["lr"] *= OPTIONS["scale"]


@pytest.mark.parametrize(
    "regularizers", [{}, {"early_stopping": 3}], ids=["none", "early_stopping"]
)
@pytest.mark.parametrize("model", [None, build_network])
@pytest.mark.parametrize(
    ("key", "definition", "max_trainer_count"),
    [
        ("metric", compute_failing_metric, 1),
        ("augment", apply_failing_augmentation, 1),
        # A custom `step` is neither vectorized nor traced: two trainers never reach a step.
        ("optimizer", FailingOptimizer, 3),
    ],
)
def test_a_mode_independent_user_error_is_reported_after_one_attempt(
    key, definition, max_trainer_count, model, regularizers, trainer_spy, capsys
):
    """With a custom model, mode selection may raise the error before the job's first trainer."""
    config = make_config(model, regularizers, **{key: get_reference(definition)})
    assert_reports_key_error(config, definition)
    assert trainer_spy.call_count <= max_trainer_count
    assert not capsys.readouterr().err


def build_incomplete_sgd(model, learning_rate):
    optimizer = torch.optim.SGD(model.parameters(), learning_rate)
    del optimizer.param_groups[0]["momentum"]
    return optimizer


@pytest.mark.parametrize("model", [None, build_network])
def test_an_error_in_a_stock_optimizers_step_is_not_retried_without_tracing(model, trainer_spy):
    config = make_config(model, optimizer=get_reference(build_incomplete_sgd))
    with pytest.raises(UserError, match="build_incomplete_sgd: KeyError: 'momentum'"):
        run_training(config, DATA)
    assert trainer_spy.call_count == 1


class ScalarLossStopping(Regularizer):
    """Stops at step `strength`. Its `item()` fails if there is more than one replicate."""

    def should_stop(self, step):
        loss = self.trainer.mean_loss(self.trainer.networks, "validation").item()
        return step >= self.strength and loss > 0


def test_a_should_stop_hook_for_one_replicate_falls_back_to_a_sequential_mode(capsys):
    options = {
        "regularizers": {"stop": 5},
        "definitions": {"stop": get_reference(ScalarLossStopping)},
    }
    result = run_training(make_config(**options), DATA)
    assert result["mode"].startswith(f"{SEQUENTIAL_TRACED} (RuntimeError in vectorized mode")
    assert ", in should_stop\n" in capsys.readouterr().err
    expected = run_training(make_run_config(seeds=SEEDS, steps=5), DATA)
    assert result["weight_0"] == pytest.approx(expected["weight_0"], abs=1e-9)

    result = run_training(make_config(build_network, **options), DATA)
    assert result["mode"].startswith(SEQUENTIAL_EAGER)
    assert_matches_plain_loop(result, 5)


class FailingModel(nn.Linear):
    def __init__(self):
        super().__init__(3, 1)

    def forward(self, x):
        return super().forward(x) * OPTIONS["scale"]


class FailingInEvaluation(FailingModel):
    def forward(self, x):
        return nn.Linear.forward(self, x) if self.training else super().forward(x)


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("model", [FailingModel, FailingInEvaluation])
def test_a_user_error_in_forward_is_reported_without_a_traceback(model, static, capsys):
    assert_reports_key_error(make_config(model, static=static), FailingModel)
    assert not capsys.readouterr().err
