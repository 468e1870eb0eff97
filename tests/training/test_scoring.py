"""Metrics against closed forms. This file also serves as the user's file."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional

from fitless.core.errors import UserError
from plain import get_reference, make_run_config, make_toy_data, run_training


def build_linear(output_count):
    return nn.Linear(3, output_count)


def make_config(output_count, loss=None, metric=None, factory=build_linear, **training):
    model = {"module": get_reference(factory), "arguments": {"output_count": output_count}}
    loss = get_reference(loss) if loss else "auto"
    config = make_run_config(model=model, loss=loss, **{"steps": 3, "records": 2} | training)
    return config.model_copy(update={"metric": metric and get_reference(metric)})


def test_the_constant_of_a_regression_is_the_training_mean():
    data = make_toy_data()
    result = run_training(make_run_config(steps=2), data)
    for split in ("train", "validation", "test"):
        expected = np.mean((data[f"y_{split}"] - data["y_train"].mean()) ** 2)
        np.testing.assert_allclose(result[f"constant_{split}_loss"], [expected] * 2)


def test_the_constant_of_a_classifier_is_the_class_frequencies():
    data = make_toy_data(classes=3, size=400)
    data["y_train"][0, :150] = 2
    result = run_training(make_run_config(steps=2), data, 3)
    dummy = DummyClassifier().fit(data["x_train"][0], data["y_train"][0])
    x, y = data["x_test"][0], data["y_test"][0]
    assert result["constant_test_error"][0] == pytest.approx(1 - dummy.score(x, y))
    expected = log_loss(y, dummy.predict_proba(x))
    assert result["constant_test_loss"][0] == pytest.approx(expected, rel=0.005)  # the pseudocount


def compute_absolute_error(output, y):
    return (output[:, 0] - y).abs()


def compute_poisson_deviance(output, y):
    return 2 * (y.xlogy(y) - y * output[:, 0] - y + output[:, 0].exp())


def compute_gaussian_loss(output, y):
    return (output[:, 0] - y) ** 2 * (-output[:, 1]).exp() + output[:, 1]


@pytest.mark.parametrize(
    ("loss", "output_count", "compute_expected"),
    [
        (compute_absolute_error, 1, lambda y: np.abs(y - np.median(y)).mean()),
        (compute_poisson_deviance, 1, lambda y: 2 * (y * np.log(y / y.mean())).mean()),
        (compute_gaussian_loss, 2, lambda y: 1 + np.log(y.var())),
    ],
)
def test_the_constant_minimizes_a_custom_loss(loss, output_count, compute_expected):
    data = make_toy_data(size=41)
    data |= {name: 5 * np.exp(data[name] / 2) for name in data if name[0] == "y"}
    result = run_training(make_config(output_count, loss, compute_absolute_error), data)
    expected = compute_expected(data["y_train"])
    np.testing.assert_allclose(result["constant_train_loss"], expected, rtol=1e-3)


def compute_binary_loss(output, y):
    return functional.binary_cross_entropy_with_logits(output[:, 0], y[:, 1], reduction="none")


def test_a_single_logit_is_classified_by_its_sign():
    data = make_toy_data(size=60)
    data |= {name: (data[name] > 1).astype(float) for name in data if name[0] == "y"}
    result = run_training(make_config(1, compute_binary_loss, steps=40, learning_rate=0.1), data, 2)
    logits = data["x_test"][0] @ result["state.weight"][0, 0] + result["state.bias"][0]
    expected = np.mean((logits > 0) != data["y_test"][0])
    assert result["final_test_error"][0] == pytest.approx(expected)
    assert expected < result["constant_test_error"][0] == pytest.approx(data["y_test"].mean())


def compute_accuracy(output, y):
    return (output.argmax(1) == y.argmax(1)).float()


def compute_argmax_error(output, y):
    return (output.argmax(1) != y.argmax(1)).float()


def compute_similarity(output, y):
    return (-((output[:, 0] - y) ** 2)).exp()


def compute_reversed_binary_loss(output, y):
    return compute_binary_loss(output, y.flip(1))


def compute_cross_entropy(output, y):
    return functional.cross_entropy(output, y, reduction="none")


def build_softmax(output_count):
    return nn.Sequential(nn.Linear(3, output_count), nn.Softmax(1))


def build_sigmoid(output_count):
    return nn.Sequential(nn.Linear(3, output_count), nn.Sigmoid())


@pytest.mark.parametrize(
    ("config", "class_count", "message"),
    [
        (make_config(3, metric=compute_accuracy), 3, "metric: .* gives 1 for a perfect output"),
        (make_config(1, metric=compute_similarity), 0, "metric: .* gives 1 for a perfect output"),
        (make_config(1, compute_similarity), 0, "training.loss: .* gives 1 for a perfect output"),
        (make_config(1, compute_binary_loss, compute_argmax_error), 2, "0.5 for a wrong one"),
        (make_config(1, compute_reversed_binary_loss), 2, "positive for class 1"),
        (make_config(2, compute_binary_loss), 2, "training.loss: .* for a perfect output"),
        (make_config(1, compute_binary_loss), 3, r"shape \(12, 3\), one logit per class"),
        (make_config(4, compute_cross_entropy), 3, "data.task: regression"),
        (make_config(3, factory=build_softmax), 3, "returns probabilities"),
        (make_config(3, factory=build_sigmoid), 3, "returns probabilities"),
        (make_config(1, compute_binary_loss, factory=build_sigmoid), 2, "returns probabilities"),
    ],
)
def test_outputs_and_metrics_that_do_not_fit_are_rejected(config, class_count, message):
    with pytest.raises(UserError, match=message):
        run_training(config, make_toy_data(classes=class_count), class_count)


def build_small_logits(output_count):
    layer = nn.Linear(3, output_count)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, 0.5)
    return layer


def test_logits_that_start_within_the_unit_interval_are_accepted():
    config = make_config(2, factory=build_small_logits, learning_rate=1e-9)
    result = run_training(config, make_toy_data(classes=2), 2)
    np.testing.assert_allclose(result["test_loss"], np.log(2))
