"""The training loop and every regularizer, against plain torch.nn and torch.optim."""

from itertools import islice, pairwise

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import log_loss
from torch import nn
from torch.nn import functional

from fitless.core.errors import UserError
from fitless.datasets.metadata import DatasetMetadata, collect_examples
from fitless.datasets.sine import Sine
from fitless.exact.equations import compute_smoothed_margin
from fitless.execution.device import prepare_device
from fitless.execution.jit.traced_function import TracedFunction
from fitless.models import ModelConfig
from fitless.training import job
from fitless.training.stored import load_network
from fitless.training.task import TrainingTask
from plain import (
    build_trainer,
    compute_mse,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_job,
    run_training,
    step_optimizer,
)

DATA = make_toy_data()
ARTICLE_SINE = Sine(
    source="sine", seed=9, train_size=20, validation_size=500, test_size=10, noise=0.25
)


def train_on_sine(config):
    dataset = ARTICLE_SINE.build_dataset(None)[0]
    metadata = DatasetMetadata(epoch_size=20, traits=["curve"])
    return job.train_task(TrainingTask(config, dataset, collect_examples(dataset), metadata))[0]


def build_reference_mlp(seed, sizes):
    """Return the built-in MLP with layer `sizes` as stock modules, with its He initialization."""
    rng, layers = np.random.default_rng(seed), []
    for inputs, outputs in pairwise(sizes):
        layer = nn.Linear(inputs, outputs, dtype=torch.float64)
        layer.weight.data = torch.tensor(rng.normal(0, np.sqrt(2 / inputs), (outputs, inputs)))
        nn.init.zeros_(layer.bias)
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def make_parameter_groups(network, weight_decay=0.0):
    return [
        {"params": [layer.weight for layer in network[::2]], "weight_decay": weight_decay},
        {"params": [layer.bias for layer in network[::2]], "weight_decay": 0},
    ]


def assert_same_weights(result, index, network):
    for layer_index, layer in enumerate(network[::2]):
        for name in ("weight", "bias"):
            actual = result[f"{name}_{layer_index}"][index]
            np.testing.assert_allclose(actual, getattr(layer, name).detach(), atol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "hidden"), [(1, (9, 6)), (3, (5,)), (2, (4, 1, 3)), (4, ()), (1, ()), (2, (1,))]
)
@pytest.mark.parametrize("strengths", [{}, {"l2": 0.02}, {"l1": 0.01, "l2": 0.003}, {"adamw": 0.7}])
def test_adam_and_the_penalties_match_torch(inputs, hidden, strengths):
    data = make_toy_data(inputs)
    result, (x, y) = run_training(make_run_config(strengths, hidden), data), get_tensors(data)
    for index, seed in enumerate((3, 8)):
        network = build_reference_mlp(seed, [inputs, *hidden, 1])
        optimizer = torch.optim.AdamW(
            make_parameter_groups(network, strengths.get("adamw", 0)), lr=0.01
        )
        for _ in range(40):
            weights = torch.cat([layer.weight.flatten() for layer in network[::2]])
            penalty = strengths.get("l2", 0) * weights**2 + strengths.get("l1", 0) * weights.abs()
            step_optimizer(optimizer, compute_mse(network, x, y) + penalty.sum())
        assert_same_weights(result, index, network)
        weights = torch.cat([layer.weight.detach().flatten() for layer in network[::2]])
        expected = {
            "validation_loss": compute_mse(network, *get_tensors(data, "validation")).item(),
            "largest_weight": weights.abs().max().item(),
            "sum_squared_weights": weights.square().sum().item(),
            "sparsity": (weights.abs() < 0.01).double().mean().item(),
        }
        assert {name: result[name][index, -1] for name in expected} == pytest.approx(expected)


def test_float32_is_close_to_float64():
    single, double = (
        run_training(make_run_config(precision=precision), DATA)
        for precision in ("float32", "float64")
    )
    assert single["weight_0"].dtype == np.float32
    np.testing.assert_allclose(single["train_loss"], double["train_loss"], rtol=1e-3)


@pytest.mark.parametrize(("classes", "smoothing"), [(4, 0), (4, 0.2), (2, 0.1), (20, 0.1)])
def test_minibatches_momentum_and_cross_entropy_match_torch(classes, smoothing):
    data = make_toy_data(classes=classes)
    training = {"optimizer": "sgd", "momentum": 0.9, "batch_size": 4, "shuffle": False}
    strengths = {"label_smoothing": smoothing} if smoothing else {}
    config = make_run_config(strengths, steps=None, epochs=10, **training)
    result = run_training(config, data, classes)
    (x, y), network = get_tensors(data), build_reference_mlp(8, [3, 7, 5, classes])
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    for rows in torch.arange(12).split(4) * 10:
        loss = functional.cross_entropy(network(x[rows]), y[rows].long(), label_smoothing=smoothing)
        step_optimizer(optimizer, loss)
    assert_same_weights(result, 1, network)

    logits, labels = network(x).detach(), y.long().numpy()
    probabilities = logits.softmax(1).numpy()
    is_correct, confidence = probabilities.argmax(1) == labels, probabilities.max(1)
    bins = np.digitize(confidence, np.arange(1, 10) / 10)
    bin_errors = [
        (bins == b).mean() * abs(is_correct[bins == b].mean() - confidence[bins == b].mean())
        for b in {*bins}
    ]
    margins = [
        row[label] - np.delete(row, label).max()
        for row, label in zip(logits.numpy(), labels, strict=True)
    ]
    assert result["train_loss"][1, -1] == pytest.approx(
        log_loss(labels, probabilities, labels=range(classes))
    )
    assert result["train_error"][1, -1] == pytest.approx(1 - is_correct.mean())
    assert result["train_calibration"][1, -1] == pytest.approx(sum(bin_errors))
    assert result["train_margin"][1, -1] == pytest.approx(np.mean(margins))
    np.testing.assert_allclose(result["train_prediction"][1], probabilities, atol=1e-6)
    x, y = get_tensors(data, "test")
    assert result["each_test_class"][1].tolist() == y.tolist()
    assert result["each_test_predicted_class"][1].tolist() == network(x).argmax(1).tolist()


def test_the_playground_loss_matches_its_update_rule():
    data = make_toy_data(2, classes=2)
    training = {"optimizer": "sgd", "loss": "playground", "batch_size": 4, "shuffle": False}
    result = run_training(make_run_config({"l2": 0.3}, steps=30, **training), data, 2)
    (x, y), network = get_tensors(data), build_reference_mlp(3, [2, 7, 5, 1])
    optimizer = torch.optim.SGD(make_parameter_groups(network, 0.3), lr=0.01)

    def compute_loss(rows):
        return (0.5 * (network(x[rows])[:, 0].tanh() - (2 * y[rows] - 1)) ** 2).mean()

    for rows in torch.arange(12).split(4) * 10:
        step_optimizer(optimizer, compute_loss(rows))
    assert_same_weights(result, 0, network)
    assert result["train_loss"][0, -1] == pytest.approx(compute_loss(slice(None)).item())


def sample_dropout_masks(config, data, shape, steps):
    """Return dropout's multipliers for two layers, of shape (replicates, steps, 2, *shape)."""
    trainer = build_trainer(config, data)
    hidden = trainer.regularizers["dropout"].hidden
    ones = torch.ones(2, *shape, dtype=torch.float64)
    sample_masks = TracedFunction(
        lambda: trainer.runner.run_forward(lambda _, h: (hidden(h), hidden(h)), ones)
    )
    return torch.stack([torch.stack(sample_masks(), 1) for _ in range(steps)], 1)


def test_dropout_matches_autograd_through_the_same_masks():
    data, config = make_toy_data(), make_run_config({"dropout": 0.4}, hidden=(6, 6))
    (x, y), network = get_tensors(data), build_reference_mlp(8, [3, 6, 6, 1])
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for step_masks in sample_dropout_masks(config, data, (12, 6), 40)[1]:
        h = x
        for layer, mask in zip(network[:-1:2], step_masks, strict=True):
            h = layer(h).relu() * (mask > 0) / 0.6
        step_optimizer(optimizer, functional.mse_loss(network[-1](h)[:, 0], y))
    result = run_training(config, data)
    assert_same_weights(result, 1, network)
    assert result["train_loss"][1, -1] == pytest.approx(((network(x)[:, 0] - y) ** 2).mean().item())


def test_the_masked_fit_of_one_hidden_layer_equals_the_fit_up_to_sampling_error():
    result = train_on_sine(make_run_config({"dropout": 0.5}, hidden=(16,)))
    w0, b0, w1 = (result[name].values[0] for name in ("weight_0", "bias_0", "weight_1"))
    # Dropout zeroes or doubles each hidden unit's term.
    terms = np.maximum(result["x_grid"].values @ w0.T + b0, 0) * w1
    difference = (result["masked_fit"].values - result["fit"].values)[0]
    variance = (terms**2).sum(1) / 200
    z_scores = difference[variance > 0] / np.sqrt(variance[variance > 0])
    assert stats.kstest(z_scores, stats.norm.cdf).pvalue > 1e-3


def assert_independent_samples(samples):
    """Assert that neighbours are uncorrelated along each axis, and that no step is repeated."""
    standardized = (samples - samples.mean()) / samples.std()
    for axis in range(samples.ndim):
        moved = np.moveaxis(standardized, axis, 0)
        products = moved[1:] * moved[:-1]
        assert abs(products.mean()) < 4 / np.sqrt(products.size)
    distinct_steps = {step.tobytes() for replicate in samples for step in replicate}
    assert len(distinct_steps) == samples.shape[0] * samples.shape[1]


def test_dropout_masks_are_independent_across_replicates_steps_examples_and_units():
    masks = sample_dropout_masks(make_run_config({"dropout": 0.3}), DATA, (12, 10), 600)
    assert set(masks.unique().tolist()) == {0, 1 / 0.7}
    assert (masks == 0).double().mean() == pytest.approx(0.3, abs=4 * np.sqrt(0.21 / masks.numel()))
    assert_independent_samples(masks.numpy())


def collect_batches(regularizers, data, steps, classes=0, **training):
    """Return the first batches' x and y, each of shape (replicates, steps, examples, …)."""
    trainer = build_trainer(make_run_config(regularizers, **training), data, classes)
    x, y = zip(*islice(trainer.create_batch_iterator(), steps), strict=True)
    return torch.stack(x, 1).numpy(), torch.stack(y, 1).numpy()


def test_input_noise_is_normal_and_independent():
    data = make_toy_data()
    x, y = collect_batches({"input_noise": 0.2}, data, 600)
    noise = x - data["x_train"]
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.2).cdf).pvalue > 1e-3
    assert_independent_samples(noise)
    assert (y[..., 0] == data["y_train"]).all()


def test_mirrored_points_stay_on_the_sine():
    x = np.linspace(0.01, 0.4, 12)[None]
    batch_x, batch_y = collect_batches(
        {"mirror": 0.3}, {"x_train": x[..., None], "y_train": np.sin(2 * np.pi * x)}, 500
    )
    np.testing.assert_allclose(batch_y, np.sin(2 * np.pi * batch_x), atol=1e-12)
    assert (batch_x > 0.5).mean() == pytest.approx(0.3, abs=0.02)


def test_mixup_mixes_inputs_and_targets_with_one_beta_distributed_coefficient():
    y = np.random.default_rng(0).normal(size=(1, 12))
    batch_x, batch_y = collect_batches(
        {"mixup": 0.4}, {"x_train": np.eye(12)[None], "y_train": y}, 300
    )
    np.testing.assert_allclose(batch_y[..., 0], batch_x @ y[0], atol=1e-12)
    assert ((batch_x != 0).sum(-1) <= 2).all()
    coefficients = np.einsum("stii->sti", batch_x)[(batch_x != 0).sum(-1) == 2]
    assert stats.kstest(coefficients, stats.beta(0.4, 0.4).cdf).pvalue > 1e-3


def test_shifts_are_circular_and_uniform_up_to_the_strength():
    data = make_toy_data(inputs=9, classes=3)
    x, _ = collect_batches({"shift": 2}, data, 50, classes=3)
    matches = np.array(
        [(x == np.roll(data["x_train"], offset, -1)).all(-1) for offset in range(-2, 3)]
    )
    assert (matches.sum(0) == 1).all()
    assert stats.chisquare(matches.sum((1, 2, 3))).pvalue > 1e-3


def test_bagging_trains_each_replicate_on_a_separate_fixed_bootstrap_sample():
    data = make_toy_data(size=400)
    x, y = collect_batches({"bagging": 1}, data, 2)
    assert (x[:, 0] == x[:, 1]).all()
    assert (x[0] != x[1]).any()
    assert len(np.unique(y[0])) / 400 == pytest.approx(1 - 1 / np.e, abs=0.06)
    sample = data | {"x_train": x[1, :1], "y_train": y[1, :1, :, 0]}
    bagged = run_training(make_run_config({"bagging": 1}), data)
    expected = run_training(make_run_config(), sample)
    np.testing.assert_allclose(bagged["weight_0"][1], expected["weight_0"][1], atol=1e-10)


def test_each_epoch_is_a_new_permutation_of_the_valid_rows():
    y = np.tile(np.arange(10.0), (2, 1))
    y[1, 7:] = np.nan  # padding
    _, targets = collect_batches(
        {}, {"x_train": np.zeros((2, 10, 1)), "y_train": y}, 700, batch_size=3
    )
    for rows, row_count in zip(targets, (10, 7), strict=True):
        epochs = rows.reshape(-1, row_count)
        assert (np.sort(epochs) == np.arange(row_count)).all()
        assert len(np.unique(epochs, axis=0)) > 0.9 * len(epochs)


def test_early_stopping_stops_and_restores_the_best_weights():
    data = make_toy_data()
    config = make_run_config({"early_stopping": 4}, steps=10_000_000, check_every=3)
    result = run_training(config, data)
    x, y = get_tensors(data)
    validation = get_tensors(data, "validation")
    for index, seed in enumerate((3, 8)):
        network = build_reference_mlp(seed, [3, 7, 5, 1])
        best = build_reference_mlp(seed, [3, 7, 5, 1])
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        best_loss, failed_checks, step = (compute_mse(network, *validation), 0, 0)
        while failed_checks < 4:
            for _ in range(3):
                step_optimizer(optimizer, compute_mse(network, x, y))
            step, failed_checks = step + 3, failed_checks + 1
            if (loss := compute_mse(network, *validation)) < best_loss:
                best_loss, failed_checks = loss, 0
                best.load_state_dict(network.state_dict())
        assert_same_weights(result, index, best)
        assert (result["last_step"][index], result["best_step"][index]) == (step, step - 12)
        assert result["validation_loss"][index, -1] == pytest.approx(best_loss.item())


def test_a_replicate_is_independent_of_its_seed_batch():
    strengths = {"dropout": 0.2, "input_noise": 0.1, "mixup": 0.3}
    strengths |= {"bagging": 1, "early_stopping": 5}
    single, batched = (
        run_training(make_run_config(strengths, seeds=seeds, batch_size=5), DATA)
        for seeds in ([4], [2, 4, 6])
    )
    np.testing.assert_allclose(single["weight_1"][0], batched["weight_1"][1], atol=1e-10)


def test_full_batches_of_different_sizes_match_plain_loops():
    data = {name: np.repeat(values, 3, axis=0) for name, values in DATA.items()}
    data["y_train"][1, 9:] = np.nan  # padding
    result = run_training(make_run_config(seeds=[3, 8, 5], steps=10), data)
    x, y = get_tensors(data)
    assert result["seed"].tolist() == [3, 8, 5]
    for index, (seed, size) in enumerate([(3, 12), (8, 9), (5, 12)]):
        network = build_reference_mlp(seed, [3, 7, 5, 1])
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(10):
            step_optimizer(optimizer, compute_mse(network, x[:size], y[:size]))
        assert_same_weights(result, index, network)


def test_the_best_step_and_its_losses_match_the_article():
    config = make_run_config(
        hidden=(64, 64), seeds=[0], steps=30_000, records=80, learning_rate=0.003
    )
    result = train_on_sine(config)
    best_index = result["validation_loss"].values[0].argmin()
    assert (len(result["step"].values), result["step"].values[best_index]) == (71, 312)
    assert round(result["train_loss"].values[0, best_index], 4) == 0.0327
    assert round(result["validation_loss"].values[0, best_index], 4) == 0.0925


def test_l2_lowers_the_lipschitz_bound_without_flattening_the_fit():
    bounds = []
    for strengths in ({}, {"l2": 0.003}):
        result = train_on_sine(make_run_config(strengths, hidden=(16, 16), steps=1500))
        assert (np.abs(np.diff(result["fit"].values) * 200).max(1) > 1).all()
        norms = [np.linalg.norm(result[f"weight_{k}"].values, 2, axis=(1, 2)) for k in range(3)]
        bounds.append(np.prod(norms, axis=0))
    assert bounds[1].max() < bounds[0].min()


def test_the_margin_converges_with_label_smoothing_and_grows_without_it():
    data = make_toy_data(classes=3)
    baseline, smoothed = (
        run_training(make_run_config(strengths, hidden=(32,), steps=2000), data, 3)["train_margin"]
        for strengths in ({}, {"label_smoothing": 0.1})
    )
    assert smoothed[:, -1] == pytest.approx(compute_smoothed_margin(3, 0.1), rel=0.02)
    assert (np.diff(baseline[:, -10:]) > 0).all()
    assert (baseline[:, -1] > 2 * smoothed[:, -1]).all()


@pytest.mark.parametrize("strengths", [{}, {"early_stopping": 3}])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_divergence_is_flagged(strengths, precision):
    for learning_rate, expected in ((1e6, True), (0.01, False)):
        config = make_run_config(strengths, learning_rate=learning_rate, precision=precision)
        result = run_training(config, DATA)
        assert (result["diverged"] == expected).all()


def test_large_targets_are_not_flagged_as_divergence():
    data = {name: values * 1e5 if name[0] == "y" else values for name, values in DATA.items()}
    assert not run_training(make_run_config(), data)["diverged"].any()


class ReferenceCnn(nn.Module):
    """The built-in CNN with batch norm and a skip connection, written with stock modules."""

    def __init__(self, activation):
        super().__init__()
        self.activation = activation
        self.convolutions = nn.ModuleList([nn.Conv1d(1, 4, 5, 2, 1), nn.Conv1d(4, 4, 3, 2, 1)])
        self.dense = nn.ModuleList([nn.Linear(12, 6), nn.Linear(6, 6), nn.Linear(6, 3)])
        self.norms = nn.ModuleList(map(nn.BatchNorm1d, (4, 4, 6, 6)))

    def forward(self, x):
        h = self.activation(self.norms[0](self.convolutions[0](x[:, None])))
        h = self.activation(self.norms[1](self.convolutions[1](h))).flatten(1)
        h = self.activation(self.norms[2](self.dense[0](h)))
        return self.dense[2](h + self.activation(self.norms[3](self.dense[1](h))))


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu", "silu", "sigmoid"])
def test_convolutions_batch_norm_and_skips_match_torch(activation, tmp_path):
    model = {"kernels": [5, 3], "channels": 4, "hidden": [6, 6], "batch_norm": True, "skip": True}
    config = make_run_config(
        {"l2": 0.01}, model=model | {"activation": activation}, optimizer="sgd"
    )
    data = make_toy_data(14, classes=3)
    network = ReferenceCnn(getattr(functional, activation)).double()
    network.load_state_dict(
        {name: values[1] for name, values in build_trainer(config, data, 3).networks.state.items()}
    )
    (x, y), optimizer = get_tensors(data), torch.optim.SGD(network.parameters(), lr=0.01)
    for _ in range(40):
        penalty = sum(
            layer.weight.square().sum() for layer in (*network.convolutions, *network.dense)
        )
        step_optimizer(optimizer, functional.cross_entropy(network(x), y.long()) + 0.01 * penalty)
    loaded = load_network(run_job(tmp_path, config, data, 3), seed=8)
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())
    torch.testing.assert_close(loaded(x), network.eval()(x))
    expected = functional.cross_entropy(network(x), y.long()).item()
    assert run_training(config, data, 3)["train_loss"][1, -1] == pytest.approx(expected)


def test_a_warm_start_loads_stored_networks_and_reinitializes_the_last_layer(tmp_path):
    pretrained = [
        run_job(tmp_path / str(seed), make_run_config(seeds=[seed]), make_toy_data(classes=4), 4)
        for seed in (1, 0)
    ]
    data = make_toy_data()
    config = make_run_config(seeds=[4, 7])
    finetuned = run_job(tmp_path, config, data, start=pretrained, origins=[0, 1])
    for seed, source in ((4, pretrained[1]), (7, pretrained[0])):
        network, (x, y) = build_reference_mlp(seed, [3, 7, 5, 1]), get_tensors(data)
        for layer, stored in zip(network[:-1:2], load_network(source).dense, strict=False):
            layer.load_state_dict(stored.state_dict())
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for _ in range(40):
            step_optimizer(optimizer, compute_mse(network, x, y))
        torch.testing.assert_close(load_network(finetuned, seed)(x), network(x))
    with pytest.raises(UserError, match=r"dense.0.weight is \(7, 3\) in the file and \(9, 3\)"):
        run_job(tmp_path, make_run_config(hidden=(9, 5)), data, start=pretrained, origins=[0, 1])
    with pytest.raises(UserError, match=r"holds no seed 5. It has: 4, 7"):
        load_network(finetuned, 5)


def test_a_module_excludes_the_built_in_keys():
    with pytest.raises(ValueError, match="hidden is for built-in networks"):
        ModelConfig(module="mine.py:Net", hidden=[3])
    with pytest.raises(ValueError, match="arguments are for a module"):
        ModelConfig(arguments={"width": 3})


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_every_tensor_of_a_step_is_on_the_device(optimizer):
    """The meta device computes nothing, and like a GPU rejects tensors on another device."""
    strengths = dict.fromkeys(["l1", "l2", "adamw", "dropout", "input_noise", "mixup"], 0.1)
    strengths |= {"label_smoothing": 0.1, "mirror": 0.5, "shift": 1, "bagging": 1}
    model = {"kernels": [3], "hidden": [4], "batch_norm": True}
    # The meta device has no fused Adam kernel for a tensor learning rate.
    training = {"schedule": "cosine" if optimizer == "sgd" else "constant", "clip_norm": 1}
    config = make_run_config(strengths, model=model, batch_size=5, optimizer=optimizer, **training)
    trainer = build_trainer(
        config.model_copy(update={"device": "meta"}), make_toy_data(classes=3), 3
    )
    list(trainer.train_until([4]))
    tensors = [*trainer.kept.state.values(), trainer.mean_loss(trainer.kept, "validation")]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_device_cuda_without_a_gpu_raises_a_user_error():
    with pytest.raises(UserError, match="Use device=cpu"):
        prepare_device("cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(
    "strengths", [{"l2": 0.01}, {"dropout": 0.2, "mixup": 0.3, "early_stopping": 5}]
)
def test_the_gpu_agrees_with_the_cpu(strengths, classes):
    data = make_toy_data(classes=classes)
    cpu, gpu = (
        run_training(make_run_config(strengths, device=device, batch_size=5), data, classes)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu["validation_loss"], cpu["validation_loss"], rtol=1e-5)
