"""Each closed form against a simulation, and the solvers against exact arithmetic."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional

from fitless.article import double_descent, polynomial
from fitless.config import load_config
from fitless.exact import equations
from support import build_in_process, load_result, make_sine_config


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run_gradient_descent(compute_loss, start, learning_rate, steps):
    w = torch.tensor(start, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=learning_rate)
    for _ in range(steps):
        optimizer.zero_grad()
        compute_loss(w).backward()
        optimizer.step()
    return w.detach().numpy()


def test_parameter_count_matches_torch():
    layers = torch.nn.Sequential(torch.nn.Linear(3, 7), torch.nn.Linear(7, 2))
    assert equations.count_mlp_parameters([3, 7, 2]) == sum(
        power.numel() for power in layers.parameters()
    )


def test_decay_factor_matches_gradient_descent():
    decayed = run_gradient_descent(lambda w: 0.03 * w.square().sum(), np.ones(1), 0.2, 25)
    assert decayed[0] == pytest.approx(equations.compute_decay_factor(0.2, 0.03) ** 25)


def test_shrinkage_factors_match_gradient_descent_on_a_quadratic(rng):
    curvature, (axes, _) = np.array([0.02, 0.3, 2.0]), np.linalg.qr(rng.normal(size=(3, 3)))
    hessian, optimum = torch.tensor(axes * curvature @ axes.T), torch.tensor(rng.normal(size=3))

    def compute_loss(w):
        return (w - optimum) @ hessian @ (w - optimum) / 2

    stopped = run_gradient_descent(compute_loss, np.zeros(3), 0.1, 30)
    penalized = run_gradient_descent(lambda w: compute_loss(w) + 0.1 * w @ w, np.zeros(3), 0.4, 300)
    rotated_optimum = optimum.numpy() @ axes
    assert stopped @ axes / rotated_optimum == pytest.approx(
        equations.compute_descent_shrinkage(curvature, 0.1, 30)
    )
    assert penalized @ axes / rotated_optimum == pytest.approx(
        equations.compute_penalty_shrinkage(curvature, 0.1)
    )


def test_equivalent_steps_match_the_penalty_at_low_curvature():
    steps = equations.compute_equivalent_steps(0.02, 0.05)
    assert equations.compute_descent_shrinkage(1e-6, 0.02, steps) == pytest.approx(
        equations.compute_penalty_shrinkage(1e-6, 0.05), 1e-4
    )


def test_map_penalty_gives_the_posterior_mode(rng):
    x, y = rng.normal(size=(15, 3)), rng.normal(size=15)
    # The posterior of a linear model with noise SD 0.5 and prior SD 0.2.
    mode = np.linalg.solve(x.T @ x / 0.5**2 + np.eye(3) / 0.2**2, x.T @ y / 0.5**2)
    penalty, x, y = equations.compute_map_penalty(0.5, 0.2, 15), torch.tensor(x), torch.tensor(y)
    actual = run_gradient_descent(
        lambda w: (x @ w - y).square().mean() + penalty * w @ w, np.zeros(3), 0.1, 300
    )
    assert actual == pytest.approx(mode)


def test_ensemble_variance_matches_simulation(rng):
    errors = rng.multivariate_normal(np.zeros(4), 0.35 + 0.65 * np.eye(4), 200_000)
    assert errors.mean(1).var() == pytest.approx(
        equations.compute_ensemble_variance(0.35, 4), rel=0.01
    )


def test_dropout_preserves_the_mean_and_its_expected_loss_matches_enumeration(rng):
    w, x = rng.normal(size=(2, 4))
    masks = np.array(list(product([0, 1], repeat=4)))
    probabilities = np.where(masks, 0.7, 0.3).prod(1)
    dropped = equations.apply_inverted_dropout(x, masks, 0.3)
    assert probabilities @ dropped == pytest.approx(x)
    assert probabilities @ (dropped @ w - 0.8) ** 2 == pytest.approx(
        equations.compute_dropout_loss(w, x, 0.8, 0.3)
    )


def test_input_noise_loss_matches_simulation(rng):
    w, x = rng.normal(size=(2, 4))
    sampled = np.mean(((x + rng.normal(0, 0.6, (400_000, 4))) @ w - 0.8) ** 2)
    assert sampled == pytest.approx(equations.compute_input_noise_loss(w, x, 0.8, 0.6), rel=0.01)


def test_label_smoothing_matches_autograd(rng):
    def compute_loss(logits):
        return functional.cross_entropy(logits, torch.tensor(2), label_smoothing=0.2)

    logits = rng.normal(size=5)
    gradient = logits - run_gradient_descent(compute_loss, logits, 1, 1)
    assert equations.compute_smoothed_gradient(logits, 2, 0.2) == pytest.approx(gradient)
    optimum = run_gradient_descent(compute_loss, logits, 2, 500)
    assert equations.compute_softmax(optimum) == pytest.approx(
        equations.compute_smoothed_target(2, 5, 0.2)
    )
    assert equations.compute_min_smoothed_loss(5, 0.2) == pytest.approx(
        compute_loss(torch.tensor(optimum)).item()
    )
    assert equations.compute_smoothed_margin(5, 0.2) == pytest.approx(optimum[2] - optimum[0])


def test_descent_from_zero_reaches_the_minimum_norm_fit(rng):
    features = double_descent.compute_cosine_features(np.linspace(0, 1, 6), 40, 1, 40)
    y = rng.normal(size=6)
    design, target = torch.tensor(np.column_stack([np.ones(6), features])), torch.tensor(y)
    reached = run_gradient_descent(
        lambda w: (design @ w - target).square().mean(), np.zeros(41), 0.1, 500
    )
    assert np.append(*double_descent.fit_output_layer(features, y, 0)) == pytest.approx(reached)


@pytest.mark.parametrize("units", [3, 19, 200])
def test_penalized_cosine_fit_matches_ridge(rng, units):
    features = double_descent.compute_cosine_features(rng.random(20), units, 1, 40)
    y = rng.normal(size=20)
    ridge = Ridge(alpha=20 * 0.01).fit(features, y)
    expected = [ridge.intercept_, *ridge.coef_]
    assert np.append(*double_descent.fit_output_layer(features, y, 0.01)) == pytest.approx(expected)


def test_double_descent_follows_the_sample_size(tmp_path):
    data = {"train_size": 50, "validation_size": 100, "seed": 1}
    config = make_sine_config(data=data, double_descent={"draws": 15, "penalties": [0]})
    build_in_process(tmp_path, config, targets=["figures/fig_9_3.png"])
    medians = load_result(tmp_path, "sine/double_descent").validation_loss[0].median("draw")
    peak_units = int(medians.idxmax())
    assert peak_units == pytest.approx(49, abs=1)
    assert medians[-1] < medians.max() / 10
    caption = (tmp_path / "figures/fig_9_3.txt").read_text(encoding="utf-8")
    assert f"ends at {float(medians[-1]):.3f} at N = 3,000" in caption
    assert caption.endswith(f" at N = {peak_units}.\n")


def test_double_descent_does_not_depend_on_the_curves_offset(tmp_path):
    source = "def low(x):\n    return x**2\ndef high(x):\n    return x**2 + 5\n"
    results = []
    for name in ("low", "high"):
        config = make_sine_config(
            data={"curve": f"parabolas.py:{name}"}, double_descent={"units": [5, 300], "draws": 2}
        )
        (directory := tmp_path / name).mkdir()
        (directory / "parabolas.py").write_text(source)
        build_in_process(directory, config, targets=["data/results/sine/double_descent.nc"])
        results.append(load_result(directory, "sine/double_descent"))
    low, high = results
    np.testing.assert_allclose(high.validation_loss, low.validation_loss, rtol=1e-5)
    np.testing.assert_allclose(high.fit, low.fit + 5, atol=1e-5)


def test_the_default_grid_has_the_articles_unit_counts_and_can_be_overridden():
    settings = load_config({}).studies["sine"].double_descent
    assert {2, 8, 19, 60, 1000, 3000} < set(settings.get_unit_counts(20))
    settings = settings.model_copy(update={"units": [7], "frequency_sd": 3})
    assert (settings.get_unit_counts(50), settings.get_frequency_sd(50)) == ([7], 3)


def test_double_descent_medians_match_the_article(tmp_path):
    units = [2, 8, 19, 60, 1000, 3000]
    config = make_sine_config(double_descent={"units": units})
    build_in_process(tmp_path, config, targets=["data/results/sine/double_descent.nc"])
    loss = load_result(tmp_path, "sine/double_descent").validation_loss
    assert loss.dims == ("penalty", "units", "draw")
    unpenalized, penalized = loss.median("draw").values
    digits = [2, 2, 0, 2, 3, 3]
    assert list(map(round, unpenalized, digits, strict=True)) == [
        0.70,
        0.45,
        5533,
        2.74,
        0.304,
        0.297,
    ]
    assert penalized.max() < 1


def fit_with_fractions(x, y, degree, penalty):
    """Solve the normal equations of the course page's objective in rational arithmetic."""
    design = np.array([[Fraction(value) ** power for power in range(degree + 1)] for value in x])
    system = np.column_stack(
        [design.T @ design, design.T @ np.array([Fraction(value) for value in y])]
    )
    for pivot in range(1, degree + 1):
        system[pivot, pivot] += len(x) * Fraction(penalty) / 2
    for pivot in range(degree + 1):
        system[pivot] /= system[pivot, pivot]
        other_rows = np.arange(degree + 1) != pivot
        system[other_rows] -= np.outer(system[other_rows, pivot], system[pivot])
    return system[:, -1].astype(float)


@pytest.mark.parametrize(
    ("low", "high", "point_count", "degree", "penalty"),
    [(-9, -3, 60, 10, 0), (1e5, 3e6, 30, 2, 0), (0, 6.3, 10, 9, 0), (0, 6.3, 10, 12, 1e-4)],
)
def test_ill_conditioned_polynomial_fits_are_accurate_to_seven_digits(
    rng, low, high, point_count, degree, penalty
):
    x = np.linspace(low, high, point_count)
    y = np.sin(6 * (x - low) / (high - low)) + rng.normal(0, 0.1, point_count)
    expected = fit_with_fractions(x, y, degree, penalty)
    assert polynomial.fit_polynomial(x, y, degree, penalty) == pytest.approx(
        expected, rel=1e-7, abs=0
    )


def test_every_polynomial_fit_matches_rational_arithmetic(small):
    fits = load_result(small, "polynomial")
    x, y = fits.x_train.values, fits.y_train.values
    for degree, penalty in product(fits.degree.values.tolist(), fits.penalty.values[::3]):
        # Above the interpolating degree, the minimum-norm fit is the limit of a vanishing penalty.
        exact = np.polynomial.Polynomial(fit_with_fractions(x, y, degree, penalty or 1e-40))
        actual = fits.fit.sel(degree=degree, penalty=penalty)
        np.testing.assert_allclose(actual, exact(fits.x_grid.values), atol=1e-5)


def test_polynomial_fit_matches_ridge(rng):
    x, y = rng.random(10), rng.normal(size=10)
    ridge = Ridge(alpha=10 * 0.02 / 2).fit(x[:, None] ** np.arange(1, 6), y)
    assert polynomial.fit_polynomial(x, y, 5, 0.02) == pytest.approx(
        [ridge.intercept_, *ridge.coef_]
    )
