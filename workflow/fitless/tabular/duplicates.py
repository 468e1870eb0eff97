"""Assign group IDs, so that no split separates duplicate rows or the rows of a user's group."""

import math

import numpy as np
import pandas as pd

from fitless.core.errors import UserError
from fitless.datasets import splitting
from fitless.tabular.limits import MIN_GROUPS

#: A numeric column with more distinct values counts as continuous.
MAX_DISCRETE_LEVELS = 20
#: A shorter sequence of rows may repeat by design, so its repetitions are not duplicates.
MIN_PERIOD = 20


def _assign_row_ids(frame: pd.DataFrame) -> np.ndarray:
    """Return an ID from 0 for each row. Equal rows get the same ID."""
    return frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()


def identify_rows(inputs: pd.DataFrame, target: np.ndarray) -> np.ndarray:
    """Return an ID from 0 for each row. Rows with equal inputs and targets get the same ID."""
    return _assign_row_ids(pd.DataFrame({"inputs": _assign_row_ids(inputs), "target": target}))


def _find_period(ids: np.ndarray) -> int:
    """Return the length of the shortest prefix whose repetition equals `ids`."""
    divisors = (length for length in range(1, len(ids) + 1) if len(ids) % length == 0)
    return next(period for period in divisors if np.array_equal(ids[period:], ids[:-period]))


def _are_collisions_expected(inputs: pd.DataFrame, distinct_count: int) -> bool:
    """Whether `inputs` have so few possible combinations that rows must be equal by chance."""
    if (inputs.select_dtypes(float).nunique() > MAX_DISCRETE_LEVELS).any():
        return False
    combination_count = math.prod(inputs.nunique(dropna=False).tolist())
    return combination_count <= len(inputs) or 5 * distinct_count <= len(inputs)


def group_duplicates(inputs: pd.DataFrame, target: np.ndarray) -> np.ndarray:
    """Return a group ID from 0 for each row. The duplicates of one observation share an ID."""
    row_count = len(target)
    row_ids = identify_rows(inputs, target)
    if row_ids.max() + 1 == row_count:
        return row_ids
    period = _find_period(row_ids)
    if MIN_PERIOD <= period < row_count:  # the table was concatenated with itself
        return np.tile(group_duplicates(inputs[:period], target[:period]), row_count // period)

    input_ids = _assign_row_ids(inputs)
    # Grouping rows that are equal by chance would leave only unseen inputs in the test set.
    if _are_collisions_expected(inputs, distinct_count=input_ids.max() + 1):
        return np.arange(row_count)
    if len(np.unique(target)) > MAX_DISCRETE_LEVELS:
        return row_ids
    targets_per_input = pd.Series(target).groupby(input_ids).transform("nunique")
    if (targets_per_input > 1).mean() > 0.5:  # the inputs do not identify an observation
        return np.arange(row_count)
    # Grouping by a discrete target too would train on one label of an input and test on another.
    return input_ids


def merge_user_groups(group_ids: np.ndarray, labels: pd.Series | None) -> np.ndarray:
    """Merge the groups that share one of `labels`, and require `MIN_GROUPS` groups to remain.

    `labels` is the column that the option `group` names. A missing label merges nothing.
    """
    if labels is not None:
        group_ids = splitting.merge_groups(group_ids, pd.factorize(labels)[0])
    group_count = group_ids.max() + 1
    if group_count < MIN_GROUPS:
        hint = "add input columns that distinguish the rows"
        if labels is not None:
            hint = "set group= to a column with more distinct values"
        raise UserError(
            f"Duplicate and grouped rows stay in the same split, which leaves {group_count} groups "
            f"where at least {MIN_GROUPS} are required; {hint}"
        )
    return group_ids
