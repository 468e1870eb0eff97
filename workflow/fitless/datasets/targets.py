"""Determine the task of a user's targets `y`, and convert them to what training expects.

`origin` names the file or function in error messages.
"""

from typing import Literal

import numpy as np

from fitless.core.enums import DatasetCapability
from fitless.core.errors import UserError
from fitless.core.fields import CaseInsensitive

MAX_CLASSES = 1000
#: The per-position label that no loss or metric counts, as in torch's `cross_entropy`.
IGNORED_LABEL = -100
#: Integers are ambiguous if, apart from one, a larger fraction of their range from 0 is unused.
MAX_UNUSED_FRACTION = 0.1
#: Two sets have different classes if a random division would differ as much less often than this.
CLASS_MISMATCH_PROBABILITY = 1e-4

#: The config key `data.task`. If it is None, the targets determine the task.
Task = CaseInsensitive[Literal["regression", "classification"]] | None


def get_task_capabilities(task: Task) -> set[DatasetCapability]:
    if task is None:
        return {DatasetCapability.MAYBE_CLASSES}
    return {DatasetCapability.CLASSES} if task == "classification" else set()


def _is_one_hot(y: np.ndarray) -> bool:
    return y.ndim == 2 and bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())


def _list_labels(y: np.ndarray) -> np.ndarray:
    """Return the sorted, distinct values of `y`, without `IGNORED_LABEL` if it is per position."""
    values = np.unique(y)
    return values[values != IGNORED_LABEL] if y.ndim == 2 else values


def _describe_ambiguity(y: np.ndarray, labels: np.ndarray) -> str | None:
    """Describe `y` if it could hold both classes and quantities, and otherwise return None."""
    if _is_one_hot(y):
        return "one-hot rows"
    low, high = int(labels[0]), int(labels[-1])
    is_binary_matrix = y.ndim == 2 and low >= 0 and high <= 1 and IGNORED_LABEL not in y
    if y.dtype.kind == "f":
        could_be_labels = low >= -1 and high < MAX_CLASSES and not (labels % 1).any()
        if could_be_labels and not is_binary_matrix:
            return f"floats that are all whole, from {low} to {high}"
    elif is_binary_matrix and y.dtype != bool:
        return "rows of the integers 0 and 1"
    elif low < 0 or high - len(labels) > MAX_UNUSED_FRACTION * high:
        return f"{len(labels)} distinct integers from {low} to {high}"
    return None


def count_classes(y: np.ndarray, task: Task, origin: str) -> int:
    """Return the number of classes, or 0 for regression. `y` holds the targets of all sets."""
    if task == "regression":
        return 0
    labels = _list_labels(y)
    if not labels.size:
        raise UserError(f"{origin} gives only the ignored label {IGNORED_LABEL} in y.")
    if task is None:
        if description := _describe_ambiguity(y, labels):
            raise UserError(
                f"{origin} gives {description} in y, which could be classes or quantities. "
                "Set data.task: classification or data.task: regression."
            )
        if y.dtype.kind == "f" or (y.dtype == bool and y.ndim == 2):
            return 0
    if _is_one_hot(y):
        return y.shape[1]
    if labels[0] < 0 or labels[-1] >= MAX_CLASSES or (labels % 1).any():
        raise UserError(
            f"{origin} gives values from {labels[0]} to {labels[-1]} in y, but class indices are "
            f"whole numbers from 0 to at most {MAX_CLASSES - 1}. Renumber the classes, or set "
            "data.task: regression."
        )
    if y.ndim == 2 and (empty_rows := np.flatnonzero((y == IGNORED_LABEL).all(axis=1))).size:
        raise UserError(
            f"{origin} gives {IGNORED_LABEL} at every position of y, at example {empty_rows[0]}. "
            "Leave out the examples that have no label."
        )
    return max(int(labels[-1]) + 1, 2)


def convert_targets(y: np.ndarray, class_count: int) -> np.ndarray:
    """Return class indices, or floats if `class_count` is 0."""
    if class_count and _is_one_hot(y):
        return y.argmax(axis=1)
    if class_count:
        return y if y.dtype.kind in "iu" else y.astype(np.int16)
    return y if y.dtype.kind == "f" else y.astype(np.promote_types(y.dtype, np.float32))


def count_positions(y: np.ndarray, class_count: int) -> int:
    """Return the number of labels of one example of the converted `y`, or 0 if it has one."""
    return y.shape[1] if class_count and y.ndim == 2 else 0


def check_same_classes(train_y: np.ndarray, other_y: np.ndarray, split: str, origin: str) -> None:
    """Reject a class that occurs in only one set, unless it is rare enough for that to be chance.

    `other_y` holds the class indices of the set `split`.
    """
    sets = {"training": train_y, split: other_y}
    counts = {name: np.bincount(y[y >= 0], minlength=MAX_CLASSES) for name, y in sets.items()}
    class_count = np.count_nonzero(sum(counts.values()))
    for present, absent in ((split, "training"), ("training", split)):
        exclusive_counts = np.where(counts[absent], 0, counts[present])
        label = exclusive_counts.argmax()
        # The labels of one example are not independent, so together they count once.
        example_count = exclusive_counts[label] / train_y[0].size
        fraction = len(sets[present]) / (len(train_y) + len(other_y))
        if class_count * fraction**example_count < CLASS_MISMATCH_PROBABILITY:
            raise UserError(
                f"{origin}: the training and {split} sets have different classes. Class {label} "
                f"occurs {exclusive_counts[label]:,} times in the {present} set's y, and never in "
                f"the {absent} set's. Give all sets the same classes, numbered in the same way."
            )
