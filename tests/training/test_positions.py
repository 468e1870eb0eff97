"""Per-position labels. This file also serves as the user's file."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from fitless.core.errors import UserError
from fitless.datasets.metadata import DatasetMetadata
from fitless.training import trainer
from fitless.training.metrics import Outputs, Scorer
from plain import (
    assert_same_state,
    build_seeded_network,
    get_reference,
    get_tensors,
    make_run_config,
    run_training,
    step_optimizer,
)
from support import build_in_process, load_result

CLASS_COUNT = 4
#: Each row is a rotation of the first, so every token is equally frequent.
TRANSITIONS = np.array([np.roll([0.7, 0.2, 0.07, 0.03], shift) for shift in range(CLASS_COUNT)])


def sample_markov_chain(size, position_count):
    """A random number of each example's last labels is ignored."""
    rng, data = np.random.default_rng(0), {}
    for split in ("train", "validation", "test"):
        tokens = rng.integers(CLASS_COUNT, size=(size, position_count + 1))
        for position in range(position_count):
            thresholds = TRANSITIONS[tokens[:, position]].cumsum(1)
            tokens[:, position + 1] = (rng.random((size, 1)) > thresholds).sum(1)
        is_counted = np.arange(position_count) <= rng.integers(position_count, size=(size, 1))
        data[f"x_{split}"] = tokens[None, :, :-1]
        data[f"y_{split}"] = np.where(is_counted, tokens[:, 1:], -100)[None]
    return data


def build_bigram():
    return nn.Embedding(CLASS_COUNT, CLASS_COUNT)


def compute_cross_entropy(output, y):
    return functional.cross_entropy(output, y, reduction="none") + 1  # also for an ignored row


def keep_batch(x, y):
    return x, y


def make_config(regularizers=None, **training):
    return make_run_config(regularizers, model={"module": get_reference(build_bigram)}, **training)


@pytest.mark.parametrize(
    ("smoothing", "training"),
    [
        (0, {}),
        (0.2, {}),
        (0.2, {"static": False, "augment": get_reference(keep_batch)}),
        (0, {"loss": get_reference(compute_cross_entropy)}),
    ],
)
def test_training_and_metrics_match_a_plain_loop(smoothing, training, monkeypatch):
    monkeypatch.setattr(trainer, "BLOCK_POSITIONS", 25)
    data, strengths = (
        sample_markov_chain(12, 5),
        {"label_smoothing": smoothing} if smoothing else {},
    )
    options = {"steps": 9, "records": 3, "batch_size": 4, "shuffle": False, "optimizer": "sgd"}
    result = run_training(make_config(strengths, **options, **training), data, CLASS_COUNT)

    (x, y), network = get_tensors(data), build_seeded_network(build_bigram, 8)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    for rows in torch.arange(12).split(4) * 3:
        loss = functional.cross_entropy(network(x[rows]).mT, y[rows], label_smoothing=smoothing)
        step_optimizer(optimizer, loss)
    assert_same_state(result, 1, network)

    x, y = get_tensors(data, "test")
    logits, offset = network(x).detach(), "loss" in training
    expected_loss = functional.cross_entropy(logits.mT, y).item() + offset
    assert result["test_loss"][1, -1] == pytest.approx(expected_loss)
    expected_error = (logits.argmax(2) != y)[y >= 0].double().mean().item()
    assert result["final_test_error"][1] == pytest.approx(expected_error)


def test_the_loss_reaches_the_entropy_of_the_source():
    data = sample_markov_chain(1500, 20)  # 16,000 counted labels: a standard error of 0.007
    config = make_config({"label_smoothing": 0.2}, steps=150, learning_rate=0.05, batch_size=64)
    result = run_training(config, data, CLASS_COUNT)
    assert (result["temperature"] < 0.9).all()  # it undoes most of the smoothing
    np.testing.assert_allclose(result["final_test_loss"], stats.entropy(TRANSITIONS[0]), atol=0.03)
    np.testing.assert_allclose(result["final_test_error"], 0.3, atol=0.015)
    np.testing.assert_allclose(result["constant_test_loss"], np.log(CLASS_COUNT), atol=0.005)


def test_each_example_is_weighted_by_its_counted_positions():
    metadata = DatasetMetadata(epoch_size=3, classes=2, positions=3, sampling="splits")
    scorer, y = Scorer(metadata, "auto", None), torch.tensor([[0.0, 1, 1, 1, -100, -100, 0, 0, 0]])
    valid_mask = (y >= 0) & (torch.arange(9) < 6)  # the third example is padding
    outputs = Outputs(
        torch.tensor([1.0, 0]).expand(1, 9, 2), scorer.loss.encode_targets(y), valid_mask
    )
    variables = scorer.score_fixed_model({"train": outputs, "test": outputs})
    assert variables["final_test_error"].values == 0.75
    np.testing.assert_equal(variables["each_test_error"].values, [[1, 0.5, np.nan]])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (make_run_config(), "needs a model.module that returns"),
        (make_config({"shift": 1}), "The regularizer shift needs"),
    ],
)
def test_what_cannot_handle_positions_is_rejected(config, message):
    with pytest.raises(UserError, match=message):
        run_training(config, sample_markov_chain(12, 5), CLASS_COUNT)


def test_an_ensemble_averages_each_position(tmp_path):
    data = sample_markov_chain(60, 5)
    np.savez(tmp_path / "tokens.npz", x=data["x_train"][0], y=data["y_train"][0])
    study = {
        "data": {"arrays": "tokens.npz", "task": "classification"},
        "model": {"module": get_reference(build_bigram)},
        "training": {"steps": 5, "learning_rate": 0.1, "records": 2},
        "ensemble_size": 2,
    }
    config = {"only": "mine", "seeds": 2, "studies": {"mine": study}}
    build_in_process(tmp_path, config, targets=["data/results/mine/comparison.nc"])
    members, ensemble = (load_result(tmp_path, f"mine/{name}") for name in ("members", "ensemble"))
    predicted = members.test_prediction.values[:2].mean(0).argmax(-1)
    y = members.y_test.values[0]
    expected = (predicted != y)[np.isfinite(y)].mean()
    assert ensemble.final_test_error[0] == pytest.approx(expected)
    assert ensemble.each_test_error[0].mean() == pytest.approx(expected)
