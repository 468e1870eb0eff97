"""Figure 9.3's model: output weights fitted exactly over fixed random cosine units."""

from pathlib import Path

import numpy as np

from fitless.article.config import DoubleDescentConfig
from fitless.article.least_squares import fit_ridge, solve_min_norm
from fitless.storage import netcdf
from fitless.storage.netcdf import make_variable


def compute_cosine_features(
    x: np.ndarray, unit_count: int, seed: int, frequency_sd: float
) -> np.ndarray:
    """Return random cosine features of `x`, with shape (len(x), `unit_count`)."""
    # Reseeding for each size and sampling the frequencies first reproduces the article's medians.
    rng = np.random.default_rng(seed)
    frequencies = rng.normal(0, frequency_sd, unit_count)
    phases = rng.uniform(0, 2 * np.pi, unit_count)
    angles = np.outer(frequencies, x)
    angles += phases[:, None]
    return np.cos(angles, out=angles).T


def fit_output_layer(
    features: np.ndarray, y: np.ndarray, penalty: float
) -> tuple[float, np.ndarray]:
    """Return the bias and the weights: ridge regression, or minimum norm if `penalty` is 0.

    Equation 9.2 does not penalize the bias. The minimum norm includes it, as gradient descent does.
    """
    if penalty:
        return fit_ridge(features, y, penalty)
    weights = solve_min_norm(np.column_stack([np.ones(len(y)), features]), y)
    return weights[0], weights[1:]


def run(out: Path, dataset: Path, settings: DoubleDescentConfig) -> None:
    data, attrs = netcdf.read_file(dataset)
    x = {split: data[f"x_{split}"].values.ravel() for split in ("train", "validation", "grid")}
    # Between the points, a wide minimum-norm fit decays to 0, so an uncentred curve would add its
    # squared mean to the error. The sine's mean is 0.
    offset = data["true_grid"].values.mean()
    y = {split: data[f"y_{split}"].values.ravel() - offset for split in ("train", "validation")}
    order = x["validation"].argsort()  # np.cos is a third faster on sorted angles
    x["validation"], y["validation"] = x["validation"][order], y["validation"][order]
    penalties, replicate_count = settings.penalties, settings.draws
    unit_counts = settings.get_unit_counts(len(y["train"]))
    frequency_sd = settings.get_frequency_sd(len(y["train"]))

    losses = {split: np.empty((len(penalties), len(unit_counts), replicate_count)) for split in y}
    curves = np.empty((len(penalties), len(unit_counts), len(x["grid"])))
    for size_index, replicate in np.ndindex(len(unit_counts), replicate_count):
        features = {
            split: compute_cosine_features(
                inputs, unit_counts[size_index], settings.seed + replicate, frequency_sd
            )
            for split, inputs in x.items()
            if split in y or replicate == 0
        }
        for penalty_index, penalty in enumerate(penalties):
            bias, weights = fit_output_layer(features["train"], y["train"], penalty)
            for split in y:
                residuals = features[split] @ weights + bias - y[split]
                losses[split][penalty_index, size_index, replicate] = np.mean(residuals**2)
            if replicate == 0:
                curves[penalty_index, size_index] = features["grid"] @ weights + bias + offset

    variables = {
        "penalty": make_variable("penalty", penalties, "λ of equation 9.2"),
        "units": make_variable("units", unit_counts, "cosine hidden units, N"),
        "draw": make_variable("draw", np.arange(replicate_count), "replicate of the hidden layer"),
        "fit": make_variable(
            "penalty units grid", curves, "the first replicate's prediction on the grid"
        ),
        "x_grid": data["x_grid"],
    }
    for split, values in losses.items():
        description = f"mean squared error, {split} set"
        variables[f"{split}_loss"] = make_variable("penalty units draw", values, description)
    title = "Double descent with random cosine features"
    resolved = settings.model_dump() | {"units": unit_counts, "frequency_sd": frequency_sd}
    metadata = {"title": title, "name": "double_descent", "settings": resolved}
    netcdf.write_file(out, variables, attrs | metadata)
