"""The rules that compare a claim's `printed` value with the `actual` one and give a verdict."""

import math
from decimal import Decimal

import numpy as np
from scipy.special import expit, logit

from fitless.analysis.intervals import SIGNIFICANCE_LEVEL, compute_t_interval
from fitless.article.claims.records import Claim, ClaimCheck, ClaimType, ClaimVerdict

#: With fewer replicates, the prediction interval is so wide that almost any number would pass.
MIN_REPLICATES = 10
#: An interval whose high / low exceeds this ratio is too wide to confirm a claim.
MAX_INTERVAL_RATIO = 3


def _parse_numbers(printed: str) -> tuple[np.ndarray, float]:
    """Return the comma-separated numbers, and the finest resolution among their last digits."""
    expected = [Decimal(text) for text in printed.split(",")]
    resolution = 10.0 ** min(int(number.as_tuple().exponent) for number in expected)
    return np.array(expected, dtype=float), resolution


def check_exact(printed: str, actual: np.ndarray, precision: float = math.nan) -> ClaimCheck:
    expected, resolution = _parse_numbers(printed)
    rounding = resolution if math.isnan(precision) else precision
    # The tolerance of 1e-9 only absorbs floating-point error, for a value exactly half-way.
    is_close = np.abs(actual - expected) <= rounding * (0.5 + 1e-9)
    return ClaimCheck(
        ClaimVerdict.AGREES if is_close.all() else ClaimVerdict.DIFFERS, actual.tolist()
    )


def check_extremum(printed: str, actual: np.ndarray) -> ClaimCheck:
    """Check the location of an extremum. `actual[1:]` holds its bootstrap resamples."""
    location, resampled = actual[0], actual[1:]
    fraction = float(np.mean(resampled == float(printed)))
    if location == float(printed):
        verdict = ClaimVerdict.AGREES
    elif fraction >= SIGNIFICANCE_LEVEL:
        verdict = ClaimVerdict.WITHIN_NOISE
    else:
        verdict = ClaimVerdict.DIFFERS
    return ClaimCheck(verdict, [location], share=fraction)


def check_chaotic(printed: str, actual: np.ndarray, below_one: bool = False) -> ClaimCheck:
    """Check that `printed` lies in the 95% prediction interval for a new replicate.

    `actual` has one value per replicate. Errors and norms are skewed, so the interval is computed
    on their logarithms, or on their logits if `below_one`.
    """
    expected, resolution = _parse_numbers(printed)
    first_values, replicate_count = actual[: len(expected)].tolist(), len(actual)
    if replicate_count < MIN_REPLICATES:
        return ClaimCheck(ClaimVerdict.NOT_APPLICABLE, first_values, seeds=replicate_count)
    if np.isnan(actual).any():
        return ClaimCheck(ClaimVerdict.DIVERGED, first_values, seeds=replicate_count)
    transform, inverse = (logit, expit) if below_one else (np.log, np.exp)
    _, low, high = inverse(np.array(compute_t_interval(transform(actual), extra_variance=1)))
    if np.any((expected + resolution / 2 < low) | (high < expected - resolution / 2)):
        verdict = ClaimVerdict.OUTSIDE_SPREAD
    elif high > MAX_INTERVAL_RATIO * low:
        verdict = ClaimVerdict.TOO_VARIABLE
    else:
        verdict = ClaimVerdict.WITHIN_SPREAD
    return ClaimCheck(verdict, first_values, low, high, replicate_count)


def check_statement(actual: np.ndarray) -> ClaimCheck:
    """Check that the statement is true for more than half of the replicates."""
    verdict = ClaimVerdict.HOLDS if actual.mean() > 0.5 else ClaimVerdict.DOES_NOT_HOLD
    return ClaimCheck(verdict, [actual[0]], seeds=len(actual), share=actual.mean())


def check_claim(claim: Claim, actual: np.ndarray) -> ClaimCheck:
    if actual.dtype == bool:
        return check_statement(actual.astype(float))
    if claim.kind == ClaimType.EXTREMUM:
        return check_extremum(claim.printed, actual.astype(float))
    if claim.kind == ClaimType.CHAOTIC:
        return check_chaotic(claim.printed, actual.astype(float), claim.below_one)
    return check_exact(claim.printed, actual.astype(float), claim.unit)
