"""Confidence intervals for ratios of paired errors, and their verdicts, as pure functions."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

#: The family-wise error rate: the probability of any false verdict in one summary.
SIGNIFICANCE_LEVEL = 0.05
#: Replicate counts that use the signed-rank interval. With fewer, ranks are too coarse for a
#: Bonferroni-corrected level. With more, the t interval is as good.
WILCOXON_REPLICATE_COUNTS = range(15, 1001)
#: A smaller relative change is never reported as a difference, since a negligibly weak
#: regularizer can still shift every replicate in the same direction.
MIN_EFFECT_SIZE = 0.001
#: Two methods are equivalent if the whole interval of their ratio is within this distance of 1.
EQUIVALENCE_MARGIN = 0.05
#: Scales the test examples' variance, which omits that folds share training examples. Empirical.
FOLD_VARIANCE_INFLATION = 1.5
#: The largest total that `estimate_additional_replicates` considers.
MAX_REPLICATE_COUNT = 10_000
#: The lower bound on errors, which keeps their logarithms finite.
TINY = float(np.finfo(np.float32).tiny)


class Verdict(StrEnum):
    """The outcome of testing a method against its baseline."""

    BETTER = "better"
    WORSE = "worse"
    NO_DIFFERENCE = "no detectable difference"
    #: The errors on every split equal the baseline's bit for bit.
    NO_EFFECT = "no effect on training"
    TOO_FEW_REPLICATES = "too few seeds"
    DIVERGED = "diverged"
    BASELINE_DIVERGED = "the reference diverged"
    #: The method is itself the baseline.
    BASELINE = "reference"


class Interval(NamedTuple):
    """A point estimate and the bounds of its confidence interval."""

    estimate: float
    low: float
    high: float


NAN_INTERVAL = Interval(np.nan, np.nan, np.nan)


class RatioEstimate(NamedTuple):
    """The ratio of a method's errors to its baseline's. Below 1 is an improvement."""

    interval: Interval
    #: The fraction of the variance that is due to the finite dataset. More replicates leave it.
    irreducible_fraction: float = 0

    def take_root(self) -> RatioEstimate:
        return self._replace(interval=Interval(*np.sqrt(self.interval).tolist()))


class PerExampleErrors(NamedTuple):
    """The error on each test example. Both arrays have the shape (replicate, example)."""

    errors: np.ndarray
    #: The ID of each example's group, consistent across replicates. -1 is padding.
    group_ids: np.ndarray


def list_group_ids(padded_ids: np.ndarray) -> np.ndarray:
    """Return the distinct IDs in ascending order. `np.unique` is slow once it misses the cache."""
    return np.flatnonzero(np.bincount(padded_ids.ravel() + 1)[1:])


def compute_t_interval(
    values: np.ndarray, extra_variance: float = 0, significance_level: float = SIGNIFICANCE_LEVEL
) -> Interval:
    """Return Student's t interval with the variance s² (1/n + `extra_variance`). NaN propagates.

    `extra_variance` is 0 for the mean of independent values, and 1 for a prediction interval. For
    overlapping splits it is the ratio of test to non-test examples (Nadeau and Bengio).
    """
    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Interval(mean, np.nan, np.nan)
    standard_error = np.std(values, ddof=1) * np.sqrt(1 / count + extra_variance)
    half_width = float(stdtrit(count - 1, 1 - significance_level / 2) * standard_error)
    return Interval(mean, mean - half_width, mean + half_width)


@cache
def _compute_signed_rank_cdf(count: int) -> np.ndarray:
    """Return the null CDF of the sum of positive ranks among `count` values, at 0, 1, 2, …."""
    pmf = np.ones(1)
    for rank in range(1, count + 1):
        pmf = (np.pad(pmf, (0, rank)) + np.pad(pmf, (rank, 0))) / 2
    return pmf.cumsum()


def compute_wilcoxon_interval(
    values: np.ndarray, significance_level: float = SIGNIFICANCE_LEVEL
) -> Interval:
    """Return the Hodges-Lehmann estimate, with the exact Wilcoxon signed-rank interval."""
    walsh_averages = np.sort(np.add.outer(values, values)[np.triu_indices(len(values))]) / 2
    cdf = _compute_signed_rank_cdf(len(values))
    critical_rank = np.searchsorted(cdf, significance_level / 2, side="right")
    low, high = np.r_[-np.inf, walsh_averages, np.inf][[critical_rank, -1 - critical_rank]]
    return Interval(float(np.median(walsh_averages)), low, high)


def compute_log_ratios(errors: np.ndarray, baseline_errors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(errors, TINY)) - np.log(np.maximum(baseline_errors, TINY))


def _to_ratio_scale(log_interval: Interval) -> Interval:
    with np.errstate(over="ignore"):  # two replicates can give an extremely wide interval
        return Interval(*np.exp(log_interval).tolist())


def estimate_ratio_by_replicate(
    errors: np.ndarray,
    baseline_errors: np.ndarray,
    overlap: float = 0,
    significance_level: float = SIGNIFICANCE_LEVEL,
) -> RatioEstimate:
    """Estimate the central ratio of paired errors, each of shape (replicate,).

    Logarithms and ranks make it robust to heavy tails. `overlap` is 0 for independent replicates,
    and otherwise the `extra_variance` of `compute_t_interval`.
    """
    log_ratios = compute_log_ratios(errors, baseline_errors)
    count = len(log_ratios)
    if not overlap and count in WILCOXON_REPLICATE_COUNTS and np.isfinite(log_ratios).all():
        log_interval = compute_wilcoxon_interval(log_ratios, significance_level)
    else:
        log_interval = compute_t_interval(log_ratios, overlap, significance_level)
    return RatioEstimate(_to_ratio_scale(log_interval), overlap / (overlap + 1 / count))


def estimate_ratio_by_example(
    method: PerExampleErrors,
    baseline: PerExampleErrors,
    variance_inflation: float,
    pseudocount: float,
    significance_level: float,
) -> RatioEstimate:
    """Estimate the ratio of mean errors, with equal weight on each example that was tested.

    The log ratio's variance (by the delta method) is the variance between groups of examples times
    `variance_inflation`, plus the variance between replicates. `pseudocount` is added to each
    total as one more group, which keeps a ratio of error counts finite.
    """
    group_ids = list_group_ids(np.append(method.group_ids, baseline.group_ids))
    means, group_fractions, relative_means, pseudocount_variance = [], [], [], 0.0
    for padded_errors, ids in (method, baseline):
        valid_mask = ids >= 0
        errors = np.where(valid_mask, padded_errors, 0).astype(float)
        # A group is tested whole, by as many replicates as contain it.
        test_counts = np.bincount(np.concatenate(list(map(list_group_ids, ids))))
        weights = 1 / test_counts[ids[valid_mask]]
        sums_by_id = np.bincount(ids[valid_mask], errors[valid_mask] * weights, group_ids[-1] + 1)
        group_totals = sums_by_id[group_ids]
        total = max(group_totals.sum() + pseudocount, TINY)
        example_count = weights.sum()
        replicate_means = errors.sum(1) / valid_mask.sum(1) + pseudocount / example_count
        replicate_means = np.maximum(replicate_means, TINY)
        means.append(total / example_count)
        group_fractions.append(group_totals / total)
        relative_means.append(replicate_means / replicate_means.mean())
        pseudocount_variance += (pseudocount / total) ** 2
    log_ratio = float(np.log(means[0] / means[1]))
    group_count, replicate_count = len(group_ids), len(method.errors)
    if replicate_count < 2:
        return RatioEstimate(_to_ratio_scale(Interval(log_ratio, np.nan, np.nan)))
    group_variance = group_count * np.var(group_fractions[0] - group_fractions[1], ddof=1)
    data_variance = variance_inflation * (group_variance + pseudocount_variance)
    training_variance = np.var(relative_means[0] - relative_means[1], ddof=1) / replicate_count
    variance = data_variance + training_variance
    if variance < TINY:
        return RatioEstimate(_to_ratio_scale(Interval(log_ratio, log_ratio, log_ratio)))
    degrees_of_freedom = variance**2 / (  # Welch-Satterthwaite
        data_variance**2 / (group_count - 1) + training_variance**2 / (replicate_count - 1)
    )
    half_width = float(stdtrit(degrees_of_freedom, 1 - significance_level / 2) * np.sqrt(variance))
    log_interval = Interval(log_ratio, log_ratio - half_width, log_ratio + half_width)
    return RatioEstimate(_to_ratio_scale(log_interval), float(data_variance / variance))


def clamp_to_observed_ratios(
    ratio: Interval, errors: np.ndarray, baseline_errors: np.ndarray
) -> Interval:
    """Exclude 1 from `ratio` if every replicate differs at least five-fold in the same direction.

    A few extreme ratios can widen an interval until it contains 1. Its inner bound then becomes
    the observed ratio closest to 1. Fewer than five replicates need a larger factor.
    """
    log_ratios = compute_log_ratios(errors, baseline_errors)
    threshold = max(np.log(5), np.log(1000) / len(log_ratios))
    if ratio.low <= 1 and log_ratios.min() >= threshold:
        return ratio._replace(low=min(float(np.exp(log_ratios.min())), ratio.estimate))
    if ratio.high >= 1 and log_ratios.max() <= -threshold:
        return ratio._replace(high=max(float(np.exp(log_ratios.max())), ratio.estimate))
    return ratio


def classify_ratio(ratio: Interval) -> Verdict:
    """Return the verdict for a ratio of errors, which is significant if its interval excludes 1."""
    if np.isnan(ratio.estimate):
        return Verdict.DIVERGED
    if np.isnan(ratio.low):
        return Verdict.TOO_FEW_REPLICATES
    if abs(ratio.estimate - 1) < MIN_EFFECT_SIZE:
        return Verdict.NO_DIFFERENCE
    if ratio.high < 1:
        return Verdict.BETTER
    if ratio.low > 1:
        return Verdict.WORSE
    return Verdict.NO_DIFFERENCE


def is_equivalent(ratio: Interval) -> bool:
    return ratio.low >= 1 - EQUIVALENCE_MARGIN and ratio.high <= 1 + EQUIVALENCE_MARGIN


def estimate_additional_replicates(
    ratio: RatioEstimate, replicate_count: int, significance_level: float
) -> int | None:
    """Estimate how many more replicates would show either a difference or equivalence.

    The point estimate is assumed not to change. Return None if `MAX_REPLICATE_COUNT` is too few.
    """
    with np.errstate(divide="ignore"):
        log_ratio, low, high = np.log(ratio.interval)
    required_half_width = max(abs(log_ratio), np.log1p(EQUIVALENCE_MARGIN) - abs(log_ratio))

    def compute_relative_width(count: np.ndarray | int) -> np.ndarray:
        reducible_variance = (1 - ratio.irreducible_fraction) * replicate_count / count
        variance = ratio.irreducible_fraction + reducible_variance
        with np.errstate(divide="ignore"):
            degrees_of_freedom = (count - 1) * np.divide(variance, reducible_variance) ** 2
        quantile = stdtrit(np.minimum(degrees_of_freedom, 1e6), 1 - significance_level / 2)
        return quantile * np.sqrt(variance)

    counts = np.arange(replicate_count + 1, MAX_REPLICATE_COUNT + 1)
    half_widths = (
        (high - low) / 2 * compute_relative_width(counts) / compute_relative_width(replicate_count)
    )
    sufficient_counts = counts[half_widths < required_half_width]
    return int(sufficient_counts[0]) - replicate_count if len(sufficient_counts) else None
