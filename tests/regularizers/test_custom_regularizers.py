"""Custom regularizers, from docs/own-code.md and from this file, against plain loops."""

import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.regularizers import Regularizer
from fitless.training.settings import RunConfig
from plain import (
    SEQUENTIAL_TRACED,
    VECTORIZED_TRACED,
    assert_same_state,
    build_seeded_network,
    compute_mse,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_job,
    run_training,
    step_optimizer,
    sum_squared_weights,
)

DOCS_PAGE = (Path(__file__).parents[2] / "docs" / "own-code.md").read_text(encoding="utf-8")
DATA, STEPS = make_toy_data(2), 15
X, Y = get_tensors(DATA)
eager_and_traced = pytest.mark.parametrize("static", [False, True])


@pytest.fixture(scope="module")
def examples_file(tmp_path_factory):
    """The path of one file that holds all Python examples of docs/own-code.md."""
    path = tmp_path_factory.mktemp("examples") / "mine.py"
    examples = re.findall(r"```python\n# \w+\.py\n(.*?)```", DOCS_PAGE, re.DOTALL)
    path.write_text("\n".join(examples), encoding="utf-8")
    return path


def make_config_with_l2(examples_file, definition, strength, static, extra_strengths=None):
    """Combine the regularizer `definition` with L2. Its name sorts before "l2"."""
    model = {"module": f"{examples_file}:Net", "arguments": {"width": 5}}
    strengths = {"custom": strength, "l2": 0.02} | (extra_strengths or {})
    options = {"steps": STEPS, "records": 3, "static": static}
    return make_run_config(strengths, model=model, definitions={"custom": definition}, **options)


def build_network_and_optimizer(examples_file):
    network = build_seeded_network(lambda: user_code.load_reference(f"{examples_file}:Net")(5), 8)
    return network, torch.optim.Adam(network.parameters(), lr=0.01)


def compute_total_loss(network):
    return compute_mse(network, X, Y) + 0.02 * sum_squared_weights(network)


def compute_steepness(model, x, y):
    (slopes,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
    return slopes.square().sum(1).mean()


@eager_and_traced
@pytest.mark.parametrize("uses_autograd", [False, True])
def test_an_input_gradient_penalty_matches_a_plain_loop(examples_file, static, uses_autograd):
    definition = f"{__file__}:compute_steepness" if uses_autograd else f"{examples_file}:steepness"
    config = make_config_with_l2(examples_file, definition, 0.3, static)
    network, optimizer = build_network_and_optimizer(examples_file)
    for _ in range(STEPS):
        loss = compute_total_loss(network) + 0.3 * compute_steepness(network, X.clone(), Y)
        step_optimizer(optimizer, loss)
    result = run_training(config, DATA)
    assert_same_state(result, 1, network)
    if static:
        assert result["mode"].startswith(SEQUENTIAL_TRACED if uses_autograd else VECTORIZED_TRACED)


def test_the_documented_training_configuration_lowers_the_metric(examples_file):
    config = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", DOCS_PAGE, re.DOTALL)[1])
    config = json.loads(json.dumps(config).replace("training.py", str(examples_file)))
    config["training"] |= {"steps": STEPS, "warmup": 3, "records": 2}
    model = {"module": f"{examples_file}:Net", "arguments": {"width": 5}}
    metric = run_training(RunConfig(model=model, seeds=[0], **config), DATA)["train_metric"]
    assert metric[0, -1] < metric[0, 0]


def build_univariate_network():
    return nn.Sequential(nn.Linear(1, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 1))


def test_a_traced_input_gradient_penalty_supports_a_single_feature():
    """An axis of length 1 may have any stride, which torch can report as a partial overlap."""
    options = {"model": {"module": f"{__file__}:build_univariate_network"}, "steps": 6}
    options["definitions"] = {"steepness": f"{__file__}:compute_steepness"}
    eager, traced = (
        run_training(
            make_run_config({"steepness": 0.1}, static=static, **options), make_toy_data(1)
        )
        for static in (False, True)
    )
    np.testing.assert_allclose(traced["test_loss"], eager["test_loss"])


@eager_and_traced
def test_sam_includes_the_l2_penalty_in_both_gradients(examples_file, static):
    network, optimizer = build_network_and_optimizer(examples_file)
    for _ in range(STEPS):
        gradients = torch.autograd.grad(compute_total_loss(network), network.parameters())
        perturbed = copy.deepcopy(network)
        norm = nn.utils.parameters_to_vector(gradients).norm()
        for parameter, gradient in zip(perturbed.parameters(), gradients, strict=True):
            parameter.data += 0.05 * gradient / norm
        sam_gradients = torch.autograd.grad(compute_total_loss(perturbed), perturbed.parameters())
        for parameter, gradient in zip(network.parameters(), sam_gradients, strict=True):
            parameter.grad = gradient
        optimizer.step()
    config = make_config_with_l2(examples_file, f"{examples_file}:Sam", 0.05, static)
    assert_same_state(run_training(config, DATA), 1, network)


@eager_and_traced
@pytest.mark.parametrize("extra_strengths", [{}, {"early_stopping": 99}])
def test_weight_averaging_reports_the_average(examples_file, static, extra_strengths):
    network, optimizer = build_network_and_optimizer(examples_file)
    swa = torch.optim.swa_utils
    average, history = swa.AveragedModel(network, multi_avg_fn=swa.get_ema_multi_avg_fn(0.8)), []
    for _ in range(STEPS + 1):
        average.update_parameters(network)
        history.append(copy.deepcopy(average.module))
        step_optimizer(optimizer, compute_total_loss(network))
    validation = get_tensors(DATA, "validation")
    best = min(history, key=lambda candidate: compute_mse(candidate, *validation))
    definition = f"{examples_file}:Averaging"
    config = make_config_with_l2(examples_file, definition, 0.8, static, extra_strengths)
    result = run_training(config, DATA)
    assert_same_state(result, 1, best if extra_strengths else history[-1])


class HiddenNoise(Regularizer):
    def hidden(self, h):
        return h * (1 + self.strength * torch.randn_like(h))


@eager_and_traced
def test_gradients_flow_through_a_hidden_hook(examples_file, static):
    network, optimizer = build_network_and_optimizer(examples_file)
    for layer in (network.block[1], network.last):
        layer.register_forward_pre_hook(lambda _, h: h[0] * (1 + 0.5 * torch.randn_like(h[0])))
    for _ in range(STEPS):
        step_optimizer(optimizer, compute_total_loss(network))
    config = make_config_with_l2(examples_file, f"{__file__}:HiddenNoise", 0.5, static)
    assert_same_state(run_training(config, DATA), 1, network)


class DelayedClipping(Regularizer):
    call_count = 0

    def after_update(self):
        self.call_count += 1
        if self.call_count == 40:
            self.trainer.networks.flat_weights.clamp_(-self.strength, self.strength)


def test_a_stateful_hook_works_with_a_built_in_network(examples_file):
    config = make_run_config(
        {"delayed": 0.1}, definitions={"delayed": f"{__file__}:DelayedClipping"}
    )
    result = run_training(config, DATA)
    assert (result["largest_weight"][:, -2] > 1).all()
    assert (result["largest_weight"][:, -1] == 0.1).all()
    config = make_run_config({"clip": 0.1}, definitions={"clip": f"{examples_file}:WeightClipping"})
    clipped = run_training(config, DATA)
    np.testing.assert_allclose(clipped["largest_weight"], 0.1, atol=0.02)  # one update follows it


class ConstantWeights(Regularizer):
    def before_update(self):
        self.trainer.networks.flat_weights.fill_(self.strength)


@pytest.mark.parametrize("names", [("a", "z"), ("z", "a")])
def test_built_in_hooks_run_before_custom_hooks_which_follow_the_config_order(names):
    definitions = dict.fromkeys(names, f"{__file__}:ConstantWeights")
    strengths = {names[0]: 1, names[1]: 2, "adamw": 5e5}
    config = make_run_config(strengths, definitions=definitions, steps=1, learning_rate=1e-6)
    deserialized = RunConfig(**json.loads(json.dumps(config.model_dump(), sort_keys=True)))
    np.testing.assert_allclose(run_training(deserialized, DATA)["weight_0"], 2, atol=1e-5)


def compute_vector_penalty(model, x, y):
    return (model(x)[:, 0] - y).abs()


def take_model_only(model):
    return 0


def read_missing_attribute(model, x, y):
    return model.missing


class LowLimit(Regularizer):
    limit = 0.05


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("compute_vector_penalty", "must return a scalar tensor"),
        ("take_model_only", r"must be a function \(model, x, y\) or a Regularizer"),
        ("read_missing_attribute", r"test_custom_regularizers.py, line \d+: AttributeError"),
        ("LowLimit", "custom needs numbers above 0 and below 0.05, not 0.1"),
    ],
)
def test_an_invalid_regularizer_raises_a_user_error(name, message, tmp_path):
    with pytest.raises(UserError, match=message):
        config = make_run_config({"custom": 0.1}, definitions={"custom": f"{__file__}:{name}"})
        run_job(tmp_path, config, DATA)


class WithHelper(Regularizer):
    def forward(self, model):
        return sum_squared_weights(model)

    def penalty(self, model, x, y):
        return self.strength * self.forward(model)


def test_a_regularizer_may_have_a_helper_named_forward():
    definitions = {"custom": f"{__file__}:WithHelper"}
    config = make_run_config({"custom": 0.1}, definitions=definitions, static=False)
    actual = run_training(config, DATA)
    expected = run_training(make_run_config({"l2": 0.1}), DATA)
    np.testing.assert_allclose(actual["weight_0"], expected["weight_0"], atol=1e-9)
