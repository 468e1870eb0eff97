"""Detect rows that are a time series, from the autocorrelation of a linear model's residuals.

Sorting independent rows correlates their residuals too, so the effect of each sort key is removed:
a sorted input enters the model as a flexible curve, and a group's rows are compared with each
other. Sorted targets reveal nothing, so the inputs' residuals given the target are tested instead.
"""

import math
from collections.abc import Sequence

import numpy as np

from fitless.datasets.splitting import encode_by_first_occurrence

#: An autocorrelation counts if it exceeds this value, and this many standard errors.
MIN_AUTOCORRELATION, MIN_Z_SCORE = 0.3, 3.5
#: A column is sorted if this fraction of its changes have the same direction.
MIN_SORTED_FRACTION = 0.9
#: If no input has more distinct values, the rows are taken for a designed experiment.
MAX_DESIGN_LEVELS = 20
#: The model has at most one coefficient for this many rows, and as many for each sorted column.
ROWS_PER_COEFFICIENT = 10
#: These bound the cost. Callers pass the first `MAX_ROWS` rows.
MAX_FEATURES, MAX_KNOTS, MAX_ROWS = 200, 30, 20_000
CAUSE = "A linear model's residuals are correlated in row order"


def subsample_features(inputs: np.ndarray) -> np.ndarray:
    return inputs[:, :: math.ceil(inputs.shape[1] / MAX_FEATURES)]


def is_sorted(values: np.ndarray) -> bool:
    """Whether `values` are monotonic, apart from a few restarts."""
    differences = np.diff(values.astype(float))
    increases, decreases = np.sum(differences > 0), np.sum(differences < 0)
    return bool(max(increases, decreases) >= MIN_SORTED_FRACTION * max(increases + decreases, 1))


def _get_run_ids(values: np.ndarray) -> np.ndarray:
    """Number the runs of equal adjacent `values`, from 0."""
    return np.r_[0, np.cumsum(values[1:] != values[:-1])]


def _is_grouped(values: np.ndarray) -> bool:
    """Whether equal `values` are adjacent, in runs long enough to measure a correlation in."""
    run_count = _get_run_ids(values)[-1] + 1
    return 1 < run_count <= min(2 * len(np.unique(values)), len(values) / 3)


def _standardize(columns: np.ndarray) -> np.ndarray:
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def _build_spline_basis(values: np.ndarray) -> np.ndarray:
    """Return piecewise linear functions of the rank of `values`, of shape (row, knot)."""
    ranks = np.searchsorted(np.sort(values), values) / len(values)
    knot_count = min(max(len(values) // ROWS_PER_COEFFICIENT, 3), MAX_KNOTS)
    return np.maximum(ranks[:, None] - np.arange(knot_count) / knot_count, 0)


def _compute_residuals(responses: np.ndarray, predictors: Sequence[np.ndarray]) -> np.ndarray:
    """Regress `responses` on `predictors`. Columns that are fitted exactly are left out."""
    design, responses = np.c_[np.ones(len(responses)), *predictors], _standardize(responses)
    residuals = responses - design @ np.linalg.lstsq(design, responses, rcond=1e-8)[0]
    return residuals[:, residuals.std(axis=0) > 1e-3]


def _compute_principal_components(features: np.ndarray) -> np.ndarray:
    components, singular_values, _ = np.linalg.svd(_standardize(features), full_matrices=False)
    return components[:, singular_values > 1e-6][:, : len(features) // ROWS_PER_COEFFICIENT]


def _average_by_code(residuals: np.ndarray, codes: np.ndarray) -> np.ndarray:
    sums = np.zeros((codes.max() + 1, residuals.shape[1]))
    np.add.at(sums, codes, residuals)
    return sums / np.bincount(codes)[:, None]


def _is_autocorrelated(residuals: np.ndarray, run_ids: np.ndarray | None = None) -> bool:
    """Test the median column's Durbin-Watson statistic, within the runs `run_ids` if given."""
    run_ids = np.zeros(len(residuals), int) if run_ids is None else run_ids
    differences = np.diff(residuals, axis=0)[np.diff(run_ids) == 0]
    variation = np.square(residuals - _average_by_code(residuals, run_ids)[run_ids]).sum(axis=0)
    varies = variation > 1e-9
    if not varies.any():
        return False
    correlation = np.median(1 - np.square(differences).sum(axis=0)[varies] / variation[varies] / 2)
    return bool(correlation > max(MIN_AUTOCORRELATION, MIN_Z_SCORE / math.sqrt(len(differences))))


def is_time_series(
    inputs: np.ndarray,
    y: np.ndarray,
    has_classes: bool,
    labels: Sequence[np.ndarray] = (),
    time_codes: np.ndarray | None = None,
) -> bool:
    """Whether the residuals are correlated in row order, or in the order of `time_codes`.

    `inputs` has the shape (row, input), and `y` (row,) or (row, output). `labels` are the codes of
    further columns by which the rows may be grouped. `time_codes` are the ranks of the rows' dates.
    """
    inputs = subsample_features(inputs).astype(float)
    continuous = [column for column in inputs.T if len(np.unique(column)) > MAX_DESIGN_LEVELS]
    if not continuous and time_codes is None:
        return False
    group_keys = [column for column in (*inputs.T, *labels) if _is_grouped(column)]

    if has_classes:
        frequent_classes = np.argsort(-np.bincount(y), kind="stable")[:MAX_FEATURES]
        responses = (y[:, None] == frequent_classes).astype(float)
        is_target_sorted = _is_grouped(y) or is_sorted(encode_by_first_occurrence(y))
    else:
        responses = y.reshape(len(y), -1)[:, :MAX_FEATURES].astype(float)
        is_target_sorted = is_sorted(responses[:, 0])
    if is_target_sorted and not continuous:
        return False
    if is_target_sorted:
        predictors = [responses if has_classes else _build_spline_basis(responses[:, 0])]
        responses = np.stack(continuous, axis=1)
    else:
        predictors = [_compute_principal_components(inputs)]
        sort_key = next(filter(is_sorted, inputs.T), None)
        if sort_key is not None and time_codes is None:  # in dated rows, a sorted input is a trend
            predictors.append(_build_spline_basis(sort_key))
    residuals = _compute_residuals(responses, predictors)

    if time_codes is not None:
        codes = np.unique(time_codes, return_inverse=True)[1]
        if _is_autocorrelated(_average_by_code(residuals, codes)):
            return True
    # Unless an input drifts, a model cannot identify a row's neighbours, so nothing can leak.
    has_drift = any(_is_autocorrelated(column[:, None]) for column in continuous)
    if not (has_drift and _is_autocorrelated(residuals)):
        return False
    return all(
        _is_autocorrelated(residuals, run_ids)
        or _is_autocorrelated(_average_by_code(residuals, run_ids))
        for run_ids in map(_get_run_ids, group_keys)
    )
