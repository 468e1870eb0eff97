"""An optimizer of `torch.optim` is vectorized only where each replicate equals its plain loop."""

import pytest
import torch
from torch import nn, optim
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fitless.training.custom_optimizers import ELEMENTWISE_OPTIMIZERS
from plain import (
    VECTORIZED_TRACED,
    assert_same_state,
    build_seeded_network,
    get_reference,
    make_run_config,
    make_toy_data,
    run_training,
    train_plainly,
)

DATA, STEP_COUNT, SEEDS = make_toy_data(), 12, (3, 8)


class Network(nn.Module):
    """Weight decay must skip the frozen bias and the unused layer, which have no gradient."""

    def __init__(self, optimizer_name="AdamW"):
        super().__init__()
        self.optimizer_name = optimizer_name
        self.first, self.unused, self.last = nn.Linear(3, 6), nn.Linear(2, 2), nn.Linear(6, 1)
        self.dropout = nn.Dropout(0.2)
        self.first.bias.requires_grad_(False)

    def forward(self, x):
        return self.last(self.dropout(self.first(x).tanh()))


def train_and_compare(build_optimizer, **arguments):
    """Assert that each replicate equals its plain loop, and return the execution mode."""
    model = {"module": get_reference(Network), "arguments": arguments}
    optimizer = get_reference(build_optimizer)
    config = make_run_config(model=model, optimizer=optimizer, steps=STEP_COUNT, records=4)
    result = run_training(config, DATA)
    for index, seed in enumerate(SEEDS):
        network = build_seeded_network(lambda: Network(**arguments), seed)
        optimizer = build_optimizer(network, 0.01)
        train_plainly(network, optimizer, DATA, STEP_COUNT)
        assert_same_state(result, index, network)
    return result["mode"]


def build_named_optimizer(model, learning_rate):
    first, *others, _ = model.parameters()  # the last bias is not optimized
    groups = [{"params": [first], "lr": 3 * learning_rate}, {"params": others, "weight_decay": 0.5}]
    return getattr(optim, model.optimizer_name)(groups, lr=learning_rate)


@pytest.mark.parametrize("name", sorted(cls.__name__ for cls in ELEMENTWISE_OPTIMIZERS))
def test_an_elementwise_optimizer_is_vectorized(name):
    assert train_and_compare(build_named_optimizer, optimizer_name=name) == VECTORIZED_TRACED


def build_factored(model, learning_rate):
    return optim.Adafactor(model.parameters(), learning_rate)


def build_with_scaled_rate(model, learning_rate):
    return optim.SGD(model.parameters(), learning_rate * model.last.weight.norm().item())


def build_with_random_rate(model, learning_rate):
    return optim.SGD(model.parameters(), learning_rate * torch.rand(()).item())


def build_and_freeze(model, learning_rate):
    model.last.bias.requires_grad_(False)
    return optim.AdamW(model.parameters(), learning_rate)


def build_and_rescale(model, learning_rate):
    model.last.weight.data.mul_(2)
    return optim.AdamW(model.parameters(), learning_rate)


def build_with_hook(model, learning_rate):
    def clip_gradients(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    optimizer = optim.SGD(model.parameters(), learning_rate)
    optimizer.register_step_pre_hook(clip_gradients)
    return optimizer


def build_with_extra_tensor(model, learning_rate):
    return optim.AdamW([*model.parameters(), torch.ones(1, requires_grad=True)], learning_rate)


@pytest.mark.parametrize(
    ("build_optimizer", "reason"),
    [
        (build_factored, "is not an elementwise one"),
        (build_with_scaled_rate, "differs between replicates"),
        (build_with_random_rate, "draws from a global random generator"),
        (build_and_freeze, "changes the Python value 'bias'"),
        (build_and_rescale, "changes the Python value 'weight'"),
        (build_with_hook, "runs user code between traced steps"),
        (build_with_extra_tensor, "a tensor outside the module"),
    ],
)
def test_any_other_optimizer_is_sequential(build_optimizer, reason):
    mode = train_and_compare(build_optimizer)
    assert mode.startswith("sequential")
    assert reason in mode


def test_a_hook_for_all_optimizers_prevents_vectorization():
    def clip_gradients(optimizer, *_):
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.1)

    with register_optimizer_step_pre_hook(clip_gradients):
        assert train_and_compare(build_named_optimizer).startswith("sequential")
