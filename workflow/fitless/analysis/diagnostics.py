"""Sanity checks of a method's per-replicate errors, as pure functions."""

import numpy as np

from fitless.analysis.intervals import Verdict, classify_ratio, estimate_ratio_by_replicate

#: A replicate failed to train if its training error is this many times the typical held-out error.
FAILURE_FACTOR = 3


def is_better_than_constant(
    errors: np.ndarray, constant_errors: np.ndarray, overlap: float
) -> bool:
    """Return whether `errors` are lower in every replicate, or else significantly lower.

    The first condition serves studies with too few replicates for a narrow interval.
    """
    ratio = estimate_ratio_by_replicate(errors, constant_errors, overlap).interval
    return bool((errors < constant_errors).all()) or classify_ratio(ratio) is Verdict.BETTER


def find_failed_replicates(
    train_errors: np.ndarray, test_errors: np.ndarray, pseudocount: float
) -> list[int]:
    """Return the indices of the replicates that do not even fit their training set.

    A large test error alone is no such failure, since overfitting causes that too.
    """
    typical_error = max(np.median(train_errors), np.median(test_errors)) + pseudocount
    return np.flatnonzero(train_errors > FAILURE_FACTOR * typical_error).tolist()
