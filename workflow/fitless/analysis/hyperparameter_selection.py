"""Leave-one-replicate-out hyperparameter selection, as pure functions from errors to indices.

Selecting on a replicate's own validation error would also select the best of several random
initializations, so a method without any effect would beat its baseline. To avoid this selection
bias, each replicate is scored with the candidate that is best on the other replicates.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fitless.analysis.intervals import TINY, list_group_ids


class Selection(NamedTuple):
    #: The index of the best candidate over all replicates.
    best: int
    #: For each replicate, the index of the candidate that it is scored with.
    chosen: np.ndarray


@dataclass(frozen=True)
class ValidationErrors:
    """All that selection may see of one method's candidates. It holds no test error."""

    #: Shape (candidate, replicate, example). Without `group_ids`, the last axis holds one mean.
    errors: np.ndarray
    #: Shape (candidate, replicate).
    diverged: np.ndarray
    #: Added to each mean, so that its logarithm is finite.
    pseudocount: float = 0
    #: If replicates are splits of one dataset: as for `select_by_example`.
    group_ids: np.ndarray | None = None
    test_group_ids: np.ndarray | None = None

    def select_candidates(self) -> Selection:
        if self.group_ids is None or self.test_group_ids is None:
            return select_by_replicate(self.errors[..., 0] + self.pseudocount, self.diverged)
        return select_by_example(self.errors, self.group_ids, self.test_group_ids, self.diverged)

    def compute_selected_means(self) -> np.ndarray:
        """Return each replicate's mean error at the candidate that the other replicates select."""
        chosen = self.select_candidates().chosen
        errors = self.errors[chosen, np.arange(len(chosen))]
        valid_mask = np.ones(errors.shape, bool) if self.group_ids is None else self.group_ids >= 0
        return errors.sum(1, where=valid_mask) / valid_mask.sum(1).clip(min=1) + self.pseudocount

    def exclude_replicate(self, index: int) -> ValidationErrors:
        """Remove the replicate at `index`, and its test examples from all other replicates."""
        kept = np.arange(self.diverged.shape[1]) != index
        others = replace(self, errors=self.errors[:, kept], diverged=self.diverged[:, kept])
        if self.group_ids is None or self.test_group_ids is None:
            return others
        group_ids = np.where(
            np.isin(self.group_ids, self.test_group_ids[index]), -1, self.group_ids
        )
        return replace(others, group_ids=group_ids[kept], test_group_ids=self.test_group_ids[kept])


def select_by_replicate(validation_errors: np.ndarray, diverged: np.ndarray) -> Selection:
    """Minimize the mean log error. Both arguments have the shape (candidate, replicate)."""
    log_errors = np.where(diverged, 0, np.log(np.maximum(validation_errors, TINY)))
    totals = log_errors.sum(1)
    return _select_minimum(totals, totals[:, None] - log_errors, diverged)


def select_by_example(
    validation_errors: np.ndarray,
    group_ids: np.ndarray,
    test_group_ids: np.ndarray,
    diverged: np.ndarray,
) -> Selection:
    """Minimize the summed per-example error, for replicates that are splits of one dataset.

    `validation_errors` has the shape (candidate, replicate, example). `group_ids` and
    `test_group_ids` identify the validation and test examples, with the shape (replicate, example)
    and -1 as padding. Other replicates validate on some of a replicate's test examples, so those
    examples are excluded from its selection.
    """
    valid_mask = group_ids >= 0
    group_count = max(group_ids.max(), test_group_ids.max()) + 1
    errors = np.where(valid_mask & ~diverged[..., None], validation_errors, np.float64(0))
    bins = group_ids.clip(min=0).ravel()  # padding adds 0 to the first group
    group_totals = np.array([np.bincount(bins, weights.ravel(), group_count) for weights in errors])
    totals = group_totals.sum(1)
    leaked = [group_totals[:, list_group_ids(ids)].sum(1) for ids in test_group_ids]
    return _select_minimum(totals, totals[:, None] - errors.sum(2) - np.transpose(leaked), diverged)


def _select_minimum(
    totals: np.ndarray, leave_one_out_totals: np.ndarray, diverged: np.ndarray
) -> Selection:
    """Take the argmin over the candidates with the fewest divergences. The first wins a tie.

    `totals` has the shape (candidate,), and the other arguments (candidate, replicate).
    """
    divergence_counts = diverged.sum(1)
    penalties = np.where(divergence_counts == divergence_counts.min(), 0, np.inf)
    best = int(np.argmin(totals + penalties))
    if leave_one_out_totals.shape[1] == 1:  # biased, but a single replicate gets no verdict
        return Selection(best, np.array([best]))
    return Selection(best, np.argmin(leave_one_out_totals + penalties[:, None], axis=0))
