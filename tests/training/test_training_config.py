"""Each key of `training` against a plain loop. This file also serves as the user's file."""

import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

from fitless.core.errors import UserError
from plain import (
    SEQUENTIAL_EAGER,
    SEQUENTIAL_TRACED,
    VECTORIZED_TRACED,
    assert_same_state,
    build_seeded_network,
    compute_mse,
    get_reference,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_job,
    run_training,
    sum_squared_weights,
)

DATA, STEPS = make_toy_data(), 12
eager_and_traced = pytest.mark.parametrize("static", [True, False])


def build_network(inputs=3, outputs=1, dropout=0.0):
    hidden = [nn.Linear(inputs, 6), nn.Tanh(), nn.Dropout(dropout)]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(6, outputs))


def make_training_config(regularizers=None, arguments=None, **training):
    model = {"module": get_reference(build_network), "arguments": arguments or {}}
    return make_run_config(regularizers, model=model, **{"steps": STEPS, "records": 3} | training)


def build_adam(network, learning_rate):
    return torch.optim.Adam(network.parameters(), learning_rate)


def assert_matches_plain_loop(
    result,
    compute_loss,
    build_optimizer=build_adam,
    build_scheduler=None,
    clip_norm=None,
    arguments=None,
):
    """Train each seed on `compute_loss(network)`, compare it, and return the last network."""
    for index, seed in enumerate((3, 8)):
        network = build_seeded_network(lambda: build_network(**arguments or {}), seed)
        optimizer = build_optimizer(network, 0.01)
        scheduler = build_scheduler(optimizer) if build_scheduler else None
        for _ in range(STEPS):
            optimizer.zero_grad()
            compute_loss(network).backward()
            if clip_norm:
                assert nn.utils.clip_grad_norm_(network.parameters(), clip_norm) > clip_norm
            optimizer.step()
            if scheduler:
                scheduler.step()
        assert_same_state(result, index, network, atol=1e-9)
    return network.eval()


def compute_toy_loss(network):
    return compute_mse(network, *get_tensors(DATA))


def build_warmup_cosine(optimizer):
    warmup = LinearLR(optimizer, start_factor=1 / 4, total_iters=3)
    return SequentialLR(optimizer, [warmup, CosineAnnealingLR(optimizer, STEPS - 4)], [4])


@eager_and_traced
@pytest.mark.parametrize(
    ("training", "schedule"),
    [
        ({"schedule": "cosine", "warmup": 4}, build_warmup_cosine),
        ({"schedule": "linear"}, lambda optimizer: LinearLR(optimizer, 1, 0, STEPS)),
        ({"warmup": 20}, lambda optimizer: LinearLR(optimizer, 1 / 20, 1, 19)),
    ],
)
def test_the_learning_rate_and_adamw_decay_follow_the_schedule(training, schedule, static):
    def build_adamw(network, learning_rate):
        weights = {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 3}
        biases = {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0}
        return torch.optim.AdamW([weights, biases], learning_rate)

    result = run_training(make_training_config({"adamw": 3}, static=static, **training), DATA)
    assert_matches_plain_loop(result, compute_toy_loss, build_adamw, schedule)
    assert result["mode"].startswith(VECTORIZED_TRACED if static else SEQUENTIAL_EAGER)


@eager_and_traced
def test_clipping_uses_each_replicates_total_gradient_including_penalties(static):
    training = {"optimizer": "sgd", "momentum": 0.9, "schedule": "cosine", "warmup": 4}
    config = make_training_config({"l2": 0.3}, clip_norm=0.5, static=static, **training)
    result = run_training(config, DATA)
    assert_matches_plain_loop(
        result,
        lambda network: compute_toy_loss(network) + 0.3 * sum_squared_weights(network),
        lambda network, lr: torch.optim.SGD(network.parameters(), lr, momentum=0.9),
        build_warmup_cosine,
        clip_norm=0.5,
    )


def test_clipping_does_not_change_a_gradient_below_clip_norm():
    config = make_training_config(clip_norm=1000)
    assert_matches_plain_loop(run_training(config, DATA), compute_toy_loss)


def build_grouped_rmsprop(model, learning_rate):
    first, *others = model.parameters()
    groups = [{"params": [first], "lr": learning_rate / 3}, {"params": others}]
    return torch.optim.RMSprop(groups, learning_rate, momentum=0.5)


@eager_and_traced
def test_a_custom_optimizer_supports_a_schedule_a_penalty_and_clipping(static):
    training = {"schedule": "cosine", "warmup": 4, "clip_norm": 0.1}
    training["optimizer"] = get_reference(build_grouped_rmsprop)
    result = run_training(make_training_config({"l2": 0.3}, static=static, **training), DATA)
    assert result["mode"].startswith(VECTORIZED_TRACED if static else SEQUENTIAL_EAGER)
    assert_matches_plain_loop(
        result,
        lambda network: compute_toy_loss(network) + 0.3 * sum_squared_weights(network),
        build_grouped_rmsprop,
        build_warmup_cosine,
        clip_norm=0.1,
    )


class FreezingOptimizer(torch.optim.SGD):
    """Freezes a layer in every sixth step, and reassigns the data of the parameters it updates."""

    step_count = 0

    def __init__(self, model, learning_rate):
        super().__init__(model.parameters(), learning_rate)
        self.layer = model[1]

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                parameter.data = parameter.data - 0.01 * parameter.grad.sign()
        self.step_count += 1
        self.layer.requires_grad_(self.step_count % 6 != 5)


def test_a_custom_optimizer_class_may_mutate_the_model():
    result = run_training(make_training_config(optimizer=get_reference(FreezingOptimizer)), DATA)
    assert_matches_plain_loop(result, compute_toy_loss, FreezingOptimizer)
    assert result["mode"].startswith(SEQUENTIAL_EAGER)


def test_a_custom_optimizer_trains_a_built_in_network():
    custom, built_in = (
        run_training(make_run_config(optimizer=name), DATA)
        for name in (get_reference(build_adam), "adam")
    )
    np.testing.assert_allclose(custom["weight_0"], built_in["weight_0"], atol=1e-9)


def add_jitter(x, y):
    """Draw from the global generators of Python, torch and NumPy, and mutate the batch."""
    if random.random() < 0.5 and torch.rand(()) < 0.9:
        x = x.flip(1)
    return x.add_(torch.randn_like(x) * np.random.normal()), y


def drop_random_examples(x, y):
    mask = torch.rand(len(x)) < 0.8
    return x[mask], y[mask]


@pytest.mark.parametrize(
    ("augment", "mode"), [(add_jitter, SEQUENTIAL_TRACED), (drop_random_examples, SEQUENTIAL_EAGER)]
)
def test_augment_and_dropout_interleave_their_random_draws_as_in_a_plain_loop(augment, mode):
    config = make_training_config(arguments={"dropout": 0.2}, augment=get_reference(augment))
    result = run_training(config, DATA)
    network = assert_matches_plain_loop(
        result,
        lambda network: compute_mse(network, *augment(*get_tensors(DATA))),
        arguments={"dropout": 0.2},
    )
    assert result["train_loss"][1, -1] == pytest.approx(compute_toy_loss(network).item())
    assert result["mode"].startswith(mode)


def compute_huber_loss(output, y):
    return functional.huber_loss(output[:, 0], y, reduction="none")


call_count = 0


def compute_annealed_loss(output, y):
    global call_count
    call_count += 1
    return (output[:, 0] - y).abs() ** (2 if call_count <= 6 else 1)


@pytest.mark.parametrize(
    ("loss", "mode"),
    [(compute_huber_loss, VECTORIZED_TRACED), (compute_annealed_loss, SEQUENTIAL_EAGER)],
)
def test_a_custom_loss_selects_its_mode_and_matches_a_plain_loop(loss, mode):
    x, y = get_tensors(DATA)
    step_indices = iter(range(2 * STEPS))

    def compute_loss(network):
        global call_count
        call_count = next(step_indices) % STEPS  # evaluation must not advance the counter
        return loss(network(x), y).mean()

    result = run_training(make_training_config(loss=get_reference(loss)), DATA)
    network = assert_matches_plain_loop(result, compute_loss)
    assert result["train_loss"][1, -1] == pytest.approx(loss(network(x), y).mean().item())
    assert result["mode"].startswith(mode)


def compute_multilabel_loss(output, y):
    return functional.binary_cross_entropy_with_logits(output, y, reduction="none").mean(1)


@pytest.mark.parametrize("has_custom_loss", [False, True])
def test_multiple_targets_match_a_plain_loop(has_custom_loss):
    data = make_toy_data()
    for split in ("train", "validation", "test"):
        data[f"y_{split}"] = (data[f"x_{split}"][..., :2] > 0).astype(float)
    x, y = get_tensors(data)
    loss, reference_loss = "auto", functional.mse_loss
    if has_custom_loss:
        loss = get_reference(compute_multilabel_loss)
        reference_loss = functional.binary_cross_entropy_with_logits
    result = run_training(make_training_config(arguments={"outputs": 2}, loss=loss), data)
    network = assert_matches_plain_loop(
        result, lambda network: reference_loss(network(x), y), arguments={"outputs": 2}
    )
    assert result["train_loss"][1, -1] == pytest.approx(reference_loss(network(x), y).item())


def test_uint8_images_are_scaled_to_the_unit_interval():
    data, arguments = make_toy_data((2, 2), classes=3), {"inputs": 4, "outputs": 3}
    for split in ("train", "validation", "test"):
        data[f"x_{split}"] = (data[f"x_{split}"] * 99 % 256).astype(np.uint8)
    x, y = get_tensors(data)

    def compute_loss(network):
        return functional.cross_entropy(network(x.double() / 255), y.long())

    result = run_training(make_training_config(arguments=arguments), data, 3)
    network = assert_matches_plain_loop(result, compute_loss, arguments=arguments)
    assert result["train_loss"][1, -1] == pytest.approx(compute_loss(network).item())


def return_only_x(x, y):
    return x


def list_parameters(model, learning_rate):
    return list(model.parameters())


def compute_mean_loss(output, y):
    return functional.mse_loss(output[:, 0], y)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        (
            {"augment": get_reference(return_only_x)},
            r"return_only_x must return two tensors, x and y",
        ),
        (
            {"augment": get_reference(compute_toy_loss)},
            r"compute_toy_loss: TypeError: .* takes 1 positional",
        ),
        (
            {"optimizer": get_reference(list_parameters)},
            "returns a list, not a torch.optim.Optimizer",
        ),
        (
            {"loss": get_reference(compute_mean_loss)},
            r"compute_mean_loss returns \(\) for .* one value per example",
        ),
    ],
)
def test_an_invalid_training_function_raises_a_user_error(training, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run_job(tmp_path, make_training_config(**training), DATA)


def test_warmup_may_span_the_whole_run():
    training = make_run_config(schedule="cosine", warmup=4).training
    factors = [training.compute_schedule_factor(step, 4) for step in range(4)]
    assert factors == [0.25, 0.5, 0.75, 1]
    assert training.compute_schedule_factor(5, 8) == pytest.approx((1 + math.cos(math.pi / 4)) / 2)
