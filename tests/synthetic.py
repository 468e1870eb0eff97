"""Gathered results with prescribed errors, so that reports can be tested without training."""

import numpy as np
import xarray as xr

from fitless.analysis import comparison
from fitless.analysis.axes import Sweep
from fitless.analysis.records import MethodDescription, ResultMetadata
from fitless.analysis.results import write_result
from fitless.storage import netcdf
from fitless.tabular import comparison as tabular_comparison

SPLITS = ("train", "validation", "test")
RESULT_TYPES = {"baseline": "plain"} | {name: name for name in ("constant", "linear", "scratch")}


def make_result(name, errors, *, settings=None, variables=(), diverged=False, **fields):
    """Return the data and metadata of a result whose loss and error rate are both `errors`.

    `errors` has the shape (replicate,), or (strength, replicate) for a sweep, or maps each split to
    such an array. `settings` are those that a sweep holds fixed. `fields` override the metadata.
    """
    by_split = errors if isinstance(errors, dict) else dict.fromkeys(SPLITS, errors)
    *grid_shape, replicate_count = shape = np.shape(by_split["test"])
    dims = ("strength", "seed")[-len(shape) :]
    data = xr.Dataset(coords={"seed": range(replicate_count), "step": [1, 100]})
    data["diverged"] = dims, np.broadcast_to(diverged, shape).astype(int)
    data["run"] = dims, np.full(shape, "run.nc")
    for metric in ("loss", "error") if fields.get("classes") else ("loss",):
        for split, values in by_split.items():
            data[f"final_{split}_{metric}"] = dims, np.array(values, float)
    data["epoch"] = "step", [1.0, 100.0]
    for split in by_split:
        curves = data[f"final_{split}_loss"] * xr.DataArray([1, 1], dims="step")
        data[f"{split}_loss"] = curves
    for key, values in dict(variables).items():
        data[key] = "seed", np.broadcast_to(values, replicate_count)
    if name == "baseline" and "stopped_step" not in data:  # its last step is its best
        best_step = {f"stopped_{key}": data[key] for key in data if key.startswith("final_")}
        data = data.assign(best_step).assign(stopped_step=xr.full_like(data.diverged, 100))
    defaults = {
        "study": "mine",
        "name": name,
        "kind": RESULT_TYPES.get(name, "sweep"),
        "method": MethodDescription(
            title={"baseline": "No regularization"}.get(name, name.capitalize()), symbol="λ"
        ),
        "source_title": "Synthetic",
        "loss": "log loss" if fields.get("classes") else "mean squared error",
        "sampling": "draws",
        "epoch_size": 100,
        "test_size": 1000,
        "data": {"seed": 0, "validation_size": 1000},
        "traits": ["validation"] if "validation" in by_split else [],
        "model": {"hidden": [8]},
        "training": {"steps": 100, "learning_rate": 0.01},
    }
    if grid_shape:
        data.coords["strength"] = strengths = [0.1 * 2**index for index in range(grid_shape[0])]
        defaults["sweep"] = Sweep(name=name, swept=name, strengths=strengths, fixed=settings or {})
    return data, ResultMetadata(**defaults | fields)


def make_table_fields(class_counts):
    """Return the metadata fields of a table with one input. No `class_counts` means regression."""
    table = {"file": "t.csv", "target": "y", "rows": 100, "decimal": ".", "inputs": []}
    table["columns"] = [{"name": "x", "kind": "excluded"}]
    table |= {"classes": list("abcdef")[: len(class_counts)], "class_counts": class_counts}
    return {"table": table, "data": {"table": "t.csv"}, "reliance": {"x": 1}}


def write_comparison(directory, results, baseline_names=None):
    """Store `results`, of which the first is the baseline, and return their comparison's path."""
    paths = []
    for data, metadata in results:
        paths.append(directory / f"{metadata.name}.nc")
        arrays = {key: (array, key) for key, array in data.items()}
        write_result(paths[-1], arrays, netcdf.to_attributes(metadata))
    job = tabular_comparison if results[0][1].table else comparison
    job.run(directory / "comparison.nc", paths[0], paths[1:], [], baseline_names or {})
    return directory / "comparison.nc"
