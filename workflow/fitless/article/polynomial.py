"""The course page's experiment: polynomials fitted to a few noisy points of a sine.

One period spans x from 0 to 1. No power of x then exceeds 1, so the weights have comparable scales
and one λ penalizes them equally.
"""

from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import Polynomial, polyval

from fitless.article.least_squares import fit_ridge
from fitless.datasets.sine import compute_true_curve
from fitless.storage import netcdf
from fitless.storage.netcdf import make_variable

VALIDATION_SIZE = 500


def fit_polynomial(x: np.ndarray, y: np.ndarray, degree: int, penalty: float) -> np.ndarray:
    """Return b, w₁ … w_M that minimize mean squared error + λ · ½‖w‖², as on the course page."""
    if degree == 0 or (penalty == 0 and degree < len(x)):
        # An unpenalized fit is independent of the basis, so NumPy can fit on [−1, 1] and convert.
        return Polynomial.fit(x, y, degree).convert().coef
    return np.append(*fit_ridge(x[:, None] ** np.arange(1, degree + 1), y, penalty / 2))


def run(
    out: Path, seed: int, train_size: int, noise: float, max_degree: int, penalties: list[float]
) -> None:
    rng = np.random.default_rng(seed)
    x = {"train": np.linspace(0, 1, train_size), "validation": rng.uniform(0, 1, VALIDATION_SIZE)}
    y = {
        split: compute_true_curve(inputs) + rng.normal(0, noise, len(inputs))
        for split, inputs in x.items()
    }
    grid = np.linspace(0, 1, 201)

    degrees = np.arange(max_degree + 1)
    weights = np.zeros((len(degrees), len(degrees), len(penalties)))
    for degree, penalty_index in np.ndindex(len(degrees), len(penalties)):
        weights[: degree + 1, degree, penalty_index] = fit_polynomial(
            x["train"], y["train"], degree, penalties[penalty_index]
        )

    variables = {
        "degree": make_variable("degree", degrees, "degree of the polynomial, M"),
        "power": make_variable("power", degrees, "power of x; 0 is the bias"),
        "penalty": make_variable("penalty", penalties, "λ in mean squared error + λ · ½‖w‖²"),
        "weight": make_variable(
            "degree penalty power", np.moveaxis(weights, 0, -1), "coefficients; 0 past the degree"
        ),
        "fit": make_variable(
            "degree penalty grid", polyval(grid, weights), "prediction on the grid"
        ),
        "x_grid": make_variable("grid", grid, "inputs at which fits are drawn"),
        "true_grid": make_variable(
            "grid", compute_true_curve(grid), "the noise-free curve on the grid"
        ),
        "x_train": make_variable("train_example", x["train"], "inputs of the train set"),
        "y_train": make_variable("train_example", y["train"], "targets of the train set"),
    }
    for split in x:
        loss = np.mean((polyval(x[split], weights) - y[split]) ** 2, axis=-1)
        description = f"mean squared error, {split} set"
        variables[f"{split}_loss"] = make_variable("degree penalty", loss, description)
    settings = {"seed": seed, "train_size": train_size, "noise": noise}
    netcdf.write_file(out, variables, {"title": "Polynomial regression", "settings": settings})
