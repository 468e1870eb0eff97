"""The convergence status must agree with the median curve, which figures plot."""

from collections import Counter

import numpy as np
import pytest
import xarray as xr

from fitless.analysis.convergence import summarize_learning_curves


def summarize_losses(steps, losses):
    """`losses` has the shape (replicate, step)."""
    variables = {f"{split}_loss": (("seed", "step"), losses) for split in ("train", "validation")}
    return summarize_learning_curves(
        xr.Dataset(variables | {"epoch": ("step", steps)}, {"step": steps})
    )


def make_steps(count):
    return np.unique(np.geomspace(1, 10_000, count).astype(int))


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        (lambda step: 1 + 10 / step, "converged"),
        (lambda step: step**-0.2, "still improving"),
        (lambda step: 10 / step + step**0.1, "overfitted"),
        (lambda step: np.where((step > 100) & (step < step[-1]), 2, 1), "not converged"),
    ],
)
@pytest.mark.parametrize("record_count", [12, 80])
def test_typical_curves_get_their_status(curve, expected, record_count):
    steps = make_steps(record_count)
    assert summarize_losses(steps, curve(steps) * np.array([[1], [3], [10]])).course == expected


def test_a_median_that_doubles_is_overfitted_even_if_replicates_disagree():
    losses = np.array([[3, 1, 2]] * 6 + [[3, 1, 0.9]] * 4)
    assert summarize_losses(np.array([1, 100, 1000]), losses).course == "overfitted"


def test_a_noisy_constant_curve_is_usually_converged():
    steps = make_steps(60)
    studies = np.random.default_rng(0).lognormal(0, 0.02, (100, 10, len(steps)))
    assert [summarize_losses(steps, losses).course for losses in studies].count("converged") > 90


def test_the_status_agrees_with_the_median_of_random_curves():
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(300):
        steps = make_steps(rng.choice([5, 12, 80]))
        increments = rng.normal(rng.normal(0, 0.02), rng.uniform(0, 0.2), (7, len(steps)))
        losses = np.exp(increments.cumsum(1))
        curves, median = summarize_losses(steps, losses), np.median(losses, axis=0)
        assert curves.validation == median.tolist()
        assert (curves.course == "overfitted") == (median[-1] > 1.05 * median.min())
        if curves.course == "converged":
            assert median[steps >= 8000] == pytest.approx(median[-1], rel=0.05)
        if curves.course == "still improving":
            assert median[-1] == median.min() < median[steps <= 8000].min()
        counts[curves.course] += 1
    assert len(counts) == 4
