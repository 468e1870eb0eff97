"""Linear least squares that stays accurate when the columns differ by many orders of magnitude."""

import numpy as np


def fit_ridge(features: np.ndarray, y: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
    """Return the bias and the weights w that minimize mean squared error + `penalty` Σw².

    The bias is not penalized. If the minimizer is not unique, w has minimum norm.
    """
    weights = solve_min_norm(
        _remove_constant_direction(features), _remove_constant_direction(y), len(y) * penalty
    )
    return float(np.mean(y - features @ weights)), weights


def solve_min_norm(matrix: np.ndarray, targets: np.ndarray, alpha: float = 0) -> np.ndarray:
    """Return the minimum-norm w minimizing ‖matrix·w − targets‖² + α‖w‖², assuming full rank."""
    row_count, column_count = matrix.shape
    if column_count > row_count:
        # The solution is in the row space. QR is accurate for small columns if they come last.
        order = np.argsort(-np.linalg.norm(matrix, axis=0))
        q, r = np.linalg.qr(matrix[:, order].T)
        return (q @ solve_min_norm(r.T, targets, alpha))[np.argsort(order)]
    # The normal equations would square the condition number; stacking and scaling does not.
    stacked = np.vstack([matrix, np.sqrt(alpha) * np.eye(column_count)])
    scale = np.linalg.norm(stacked, axis=0)
    return (
        np.linalg.lstsq(stacked / scale, np.append(targets, np.zeros(column_count)), rcond=1e-16)[0]
        / scale
    )


def _remove_constant_direction(values: np.ndarray) -> np.ndarray:
    """Reflect the constant direction onto the first row (Householder), and drop that row.

    Subtracting the mean gives the same fit, but leaves the rows linearly dependent.
    """
    sqrt_count = np.sqrt(len(values))
    return values[1:] - (sqrt_count * values.mean(axis=0) + values[0]) / (sqrt_count + 1)
