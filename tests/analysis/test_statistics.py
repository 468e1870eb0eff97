"""Check the confidence intervals against SciPy, and their error rates by simulation."""

import numpy as np
import pytest
from scipy import stats

from fitless.analysis.hyperparameter_selection import select_by_example, select_by_replicate
from fitless.analysis.intervals import (
    SIGNIFICANCE_LEVEL,
    Interval,
    PerExampleErrors,
    RatioEstimate,
    clamp_to_observed_ratios,
    classify_ratio,
    compute_t_interval,
    compute_wilcoxon_interval,
    estimate_additional_replicates,
    estimate_ratio_by_example,
    estimate_ratio_by_replicate,
)

STUDY_COUNT, METHOD_COUNT = 1000, 12
#: 5%, plus three standard errors of a rate that is estimated from `STUDY_COUNT` studies.
MAX_FALSE_POSITIVE_RATE = 0.05 + 3 * np.sqrt(0.05 * 0.95 / STUDY_COUNT)
NO_DIFFERENCE = "no detectable difference"


def estimate_ratio(*arguments):
    return estimate_ratio_by_replicate(*arguments).interval


def compute_verdict(*arguments):
    return classify_ratio(estimate_ratio(*arguments))


def compute_verdicts(errors, overlap=0):
    """`errors` has the shape (method, replicate), with the baseline first."""
    baseline, *methods = errors
    bonferroni_level = SIGNIFICANCE_LEVEL / len(methods)
    return [compute_verdict(method, baseline, overlap, bonferroni_level) for method in methods]


def has_significant_verdict(errors, overlap=0):
    return set(compute_verdicts(errors, overlap)) != {NO_DIFFERENCE}


def test_t_intervals_match_scipy_and_the_corrected_t_test():
    values = np.random.default_rng(0).normal(size=9)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_t_interval(values)[1:] == pytest.approx(expected)
    half_width = stats.t.ppf(0.975, 8) * np.sqrt((1 / 9 + 0.25) * values.var(ddof=1))
    assert compute_t_interval(values, 0.25).high == pytest.approx(values.mean() + half_width)


@pytest.mark.parametrize("count", [15, 20, 33])
@pytest.mark.parametrize("significance_level", [0.05, 0.002])
def test_the_wilcoxon_interval_inverts_the_signed_rank_test(count, significance_level):
    values = np.random.default_rng(count).lognormal(size=count)
    _, low, high = compute_wilcoxon_interval(values, significance_level)
    shifts = np.array([low - 1e-9, low + 1e-9, high - 1e-9, high + 1e-9])
    p_values = [stats.wilcoxon(values - shift, method="exact").pvalue for shift in shifts]
    assert [p_value > significance_level for p_value in p_values] == [False, True, True, False]


@pytest.mark.parametrize("count", [5, 20])
def test_a_ratio_is_scale_invariant_and_inverts_when_its_arguments_are_swapped(count):
    a, b = np.random.default_rng(count).lognormal(size=(2, count))
    assert estimate_ratio(1000 * a, 1000 * b) == pytest.approx(estimate_ratio(a, b))
    estimate, low, high = estimate_ratio(b, a)
    assert (1 / estimate, 1 / high, 1 / low) == pytest.approx(estimate_ratio(a, b))
    assert [compute_verdict(a * factor, b) for factor in (1e-3, 1e3)] == ["better", "worse"]
    assert compute_verdict(a, a) == compute_verdict(0 * a, 0 * a) == NO_DIFFERENCE


def test_the_false_positive_rate_of_one_test_is_five_percent():
    studies = np.random.default_rng(0).lognormal(size=(4000, 2, 10))
    false_positive_rate = np.mean([has_significant_verdict(errors) for errors in studies])
    assert false_positive_rate == pytest.approx(0.05, abs=0.012)


def sample_heavy_tailed_errors(rng, replicate_count):
    """Return a noise floor plus a term with lognormal factors per replicate and per network."""
    replicate_effects = 0.055 * rng.lognormal(0, 1.1, replicate_count)
    return 0.0625 + replicate_effects * rng.lognormal(0, 0.6, (1 + METHOD_COUNT, replicate_count))


@pytest.mark.parametrize("replicate_count", [10, 20])
def test_the_family_wise_error_rate_is_controlled_for_independent_replicates(replicate_count):
    rng = np.random.default_rng(replicate_count)
    studies = (sample_heavy_tailed_errors(rng, replicate_count) for _ in range(STUDY_COUNT))
    assert np.mean(list(map(has_significant_verdict, studies))) <= MAX_FALSE_POSITIVE_RATE


def test_the_family_wise_error_rate_is_controlled_for_overlapping_splits():
    """Equally good methods with per-example errors, tested on ten subsets of 40 of 200 examples."""
    rng, corrected, uncorrected = np.random.default_rng(0), [], []
    for _ in range(STUDY_COUNT):
        squared_errors = (rng.normal(size=200) + rng.normal(0, 0.5, (1 + METHOD_COUNT, 200))) ** 2
        test_indices = rng.permuted(np.tile(np.arange(200), (10, 1)), axis=1)[:, :40]
        errors = squared_errors[:, test_indices].mean(-1) ** 0.5
        corrected.append(has_significant_verdict(errors, overlap=0.25))
        uncorrected.append(has_significant_verdict(errors))
    assert np.mean(corrected) <= MAX_FALSE_POSITIVE_RATE < np.mean(uncorrected)


def test_the_power_is_at_least_90_percent_at_the_effect_size_of_l2():
    """On the sine, L2 wins about 39 of 40 replicates, with a heavy-tailed ratio of median 0.72."""
    rng, detections, ratios = np.random.default_rng(0), [], []
    for _ in range(STUDY_COUNT):
        errors = sample_heavy_tailed_errors(rng, 20)
        errors[1] = errors[0] * np.exp(0.05 - rng.lognormal(np.log(0.38), 1, 20))
        ratios.append(errors[1] / errors[0])
        detections.append(compute_verdicts(errors)[0] == "better")
    win_rate = np.mean(np.less(ratios, 1))
    assert (np.median(ratios), win_rate) == pytest.approx((0.72, 0.975), abs=0.01)
    assert np.mean(detections) >= 0.9


def sample_folds(rng, example_count):
    """Return the test indices of two repeats of 5-fold cross-validation, as (fold, example)."""
    return np.concatenate([rng.permutation(example_count).reshape(5, -1) for _ in range(2)])


def test_the_interval_by_example_combines_two_variances_with_welch_degrees_of_freedom():
    rng = np.random.default_rng(0)
    ids, errors = sample_folds(rng, 50), rng.exponential(size=(2, 10, 10))
    a, b = (np.array([method[ids == index].mean() for index in range(50)]) for method in errors)
    relative_means = errors.mean(2) / errors.mean((1, 2))[:, None]
    data_variance = 1.5 * np.var(a / a.mean() - b / b.mean(), ddof=1) / 50
    training_variance = np.var(relative_means[0] - relative_means[1], ddof=1) / 10
    variance = data_variance + training_variance
    degrees_of_freedom = variance**2 / (data_variance**2 / 49 + training_variance**2 / 9)
    log_ratio = np.log(a.mean() / b.mean())
    log_bounds = stats.t.interval(0.99, degrees_of_freedom, log_ratio, np.sqrt(variance))
    pair = (PerExampleErrors(method, ids) for method in errors)
    actual = estimate_ratio_by_example(*pair, 1.5, 0, 0.01)
    assert actual.interval[1:] == pytest.approx(np.exp(log_bounds))
    assert actual.irreducible_fraction == pytest.approx(data_variance / variance)

    # Neither duplicates within a group nor padding change the interval.
    padded_ids = np.c_[np.tile(ids, 3), np.full(10, -1)]
    padded_errors = (np.c_[np.tile(method, 3), np.full(10, np.nan)] for method in errors)
    pair = (PerExampleErrors(method, padded_ids) for method in padded_errors)
    padded = estimate_ratio_by_example(*pair, 1.5, 0, 0.01)
    assert padded.interval == pytest.approx(actual.interval)


def test_an_incomplete_repeat_of_folds_does_not_widen_the_interval():
    rng = np.random.default_rng(0)
    ids = np.concatenate([sample_folds(rng, 500) for _ in range(2)])
    residuals = (
        rng.normal(size=500) + rng.normal(0, 0.3, (2, 1, 500)) + rng.normal(0, 0.2, (2, 20, 500))
    )
    errors, widths = np.take_along_axis(residuals**2, ids[None], 2), []
    for count in range(10, 16):
        pair = (PerExampleErrors(method[:count], ids[:count]) for method in errors)
        _, low, high = estimate_ratio_by_example(*pair, 1.5, 0, SIGNIFICANCE_LEVEL).interval
        widths.append(np.log(high / low))
    assert max(widths) < 1.05 * widths[0]


def test_a_fixed_test_set_needs_the_interval_by_example_to_control_false_positives():
    """Equally good methods, each with a per-example error term that all its replicates share."""
    rng, ids = np.random.default_rng(0), np.tile(np.arange(200), (10, 1))
    by_example, by_replicate = [], []
    for _ in range(300):
        residuals = rng.normal(size=200) + rng.normal(0, 0.3, (5, 1, 200))
        squared_errors = (residuals + rng.normal(0, 0.1, (5, 10, 200))) ** 2
        baseline, *methods = (PerExampleErrors(errors, ids) for errors in squared_errors)
        ratios = [
            estimate_ratio_by_example(method, baseline, 1, 0, SIGNIFICANCE_LEVEL / 4).interval
            for method in methods
        ]
        by_example.append(set(map(classify_ratio, ratios)) != {NO_DIFFERENCE})
        by_replicate.append(has_significant_verdict(squared_errors.mean(2)))
    assert np.mean(by_example) <= MAX_FALSE_POSITIVE_RATE < 0.8 < np.mean(by_replicate)


@pytest.mark.parametrize(("error_count", "expected"), [(5, NO_DIFFERENCE), (25, "better")])
def test_zero_errors_are_significantly_better_only_than_many_errors(error_count, expected):
    ids = sample_folds(np.random.default_rng(0), 500)
    perfect = PerExampleErrors(np.zeros(ids.shape), ids)
    baseline = PerExampleErrors(ids < error_count, ids)
    ratio = estimate_ratio_by_example(perfect, baseline, 1.5, 0.5, SIGNIFICANCE_LEVEL)
    assert classify_ratio(ratio.interval) == expected


def test_an_interval_is_clamped_only_if_every_replicate_differs_by_a_large_factor():
    model = np.array([1e-9, 1e-7, 1e-8, 0.01, 0.02, 0.03, 0.02, 0.04, 0.01, 0.02])
    constant = np.full(10, 1.05)
    ratio = estimate_ratio(constant, model, 0.25, 0.005)
    assert classify_ratio(ratio) == NO_DIFFERENCE
    assert clamp_to_observed_ratios(ratio, constant, model).low == pytest.approx(1.05 / 0.04)
    model[-1] = 0.5
    assert clamp_to_observed_ratios(ratio, constant, model) == ratio


def test_a_consistent_change_below_the_minimum_effect_size_is_no_difference():
    errors = np.random.default_rng(0).lognormal(size=20)
    assert compute_verdict(errors * (1 - 1e-5), errors) == NO_DIFFERENCE
    assert compute_verdict(errors * 0.99, errors) == "better"


@pytest.mark.parametrize("effect_size", [0.1, 0.01])
def test_the_estimate_of_additional_replicates_is_the_smallest_conclusive_count(effect_size):
    def compute_ratio(count):
        log_ratios = stats.zscore(np.arange(count), ddof=1) * 0.3 - effect_size
        return Interval(*np.exp(compute_t_interval(log_ratios)))

    def is_conclusive(count):
        ratio = compute_ratio(count)
        return ratio.high < 1 or np.abs(np.log(ratio)).max() < np.log(1.05)

    ratio = RatioEstimate(compute_ratio(10))
    additional_count = estimate_additional_replicates(ratio, 10, SIGNIFICANCE_LEVEL)
    assert is_conclusive(10 + additional_count) and not is_conclusive(9 + additional_count)
    data_limited = ratio._replace(irreducible_fraction=0.8)
    assert estimate_additional_replicates(data_limited, 10, SIGNIFICANCE_LEVEL) is None


def test_selection_for_a_replicate_uses_only_the_other_replicates():
    rng = np.random.default_rng(0)
    errors, diverged = rng.lognormal(size=(4, 6)), np.zeros((4, 6), dtype=bool)
    selection = select_by_replicate(errors, diverged)
    assert selection.best == stats.gmean(errors, axis=1).argmin()
    for replicate in range(6):
        expected = stats.gmean(np.delete(errors, replicate, 1), axis=1).argmin()
        assert selection.chosen[replicate] == expected
    diverged[selection.best, 2] = True
    assert selection.best not in select_by_replicate(errors, diverged).chosen


def test_selection_for_a_fold_excludes_its_networks_and_test_examples():
    rng = np.random.default_rng(0)
    test_ids = sample_folds(rng, 50)
    ids = np.array([rng.permutation(np.setdiff1d(range(50), fold))[:8] for fold in test_ids])
    errors = rng.exponential(size=(4, 10, 8))
    selection = select_by_example(errors, ids, test_ids, np.zeros((4, 10), dtype=bool))
    assert len(set(selection.chosen)) > 1
    for fold in range(10):
        allowed_mask = ~np.isin(ids, test_ids[fold])
        allowed_mask[fold] = False
        assert selection.chosen[fold] == errors[:, allowed_mask].mean(1).argmin()
