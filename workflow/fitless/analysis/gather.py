"""The `gather` job: stack runs into arrays over (strength, learning rate, varied key, seed, …)."""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fitless.analysis.axes import (
    LEARNING_RATE_DIM,
    MEMBER_SEED_STRIDE,
    MEMBERS,
    SCRATCH,
    CandidateCoordinates,
    Sweep,
    VariedKey,
    get_last_component,
)
from fitless.core.enums import ResultType
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable, make_variable
from fitless.training.metadata import LossType
from fitless.training.settings import is_code_reference

#: Fields of `records.MethodDescription`.
DEFAULT_DESCRIPTION = {"symbol": "", "changes": "", "typical": "", "cost": "None", "fixed": []}
#: The name prefixes of the per-example variables that a comparison needs.
PER_EXAMPLE_PREFIXES = ("each_", "unit_", "stopped_", "subset_")

#: A candidate's coordinates along the axes that its result has.
type GridPoint = tuple[int | float | str, ...]
#: Fields of `records.MethodDescription`, by regularizer or config key.
type Descriptions = dict[str, dict[str, str]]


class RunData(NamedTuple):
    """The contents of a run's file that are gathered."""

    variables: dict[str, Variable]
    steps: np.ndarray
    attrs: dict[str, Any]


def run(
    out: Path,
    runs: list[Path],
    places: list[tuple[CandidateCoordinates, str]],
    study: str,
    name: str,
    sweep: Sweep | None = None,
    vary: VariedKey | None = None,
    members: bool = False,
    transferred: bool = False,
) -> None:
    """`places` has each run's coordinates and its path relative to data/.

    `members` keeps the predictions, for ensembles. `transferred` is true for warm-started runs.
    """
    paths = {path.name: path for path in runs}  # equal file names imply equal digests
    runs_by_point: dict[GridPoint, list[RunData]] = defaultdict(list)
    for coordinates, relative_path in places:
        run_data = _read_run(paths[Path(relative_path).name], relative_path, members)
        runs_by_point[_to_grid_point(coordinates)].append(run_data)
    learning_rates = sorted({c.learning_rate for c, _ in places if c.learning_rate})
    run_attrs = [run.attrs for point_runs in runs_by_point.values() for run in point_runs]
    attrs = _merge_attributes(run_attrs, learning_rates)
    descriptions = attrs.pop("words")
    if sweep:
        descriptions = _describe_settings(sweep, descriptions)
        result_type, description = ResultType.SWEEP, _describe_sweep(sweep, descriptions)
    else:
        has_user_code = any(map(_has_user_code, run_attrs))
        result_type, description = _describe_unregularized(name, transferred, has_user_code)
    description = DEFAULT_DESCRIPTION | description
    attrs |= {"study": study, "name": name, "kind": result_type.value, "method": description}

    axes = {}
    if sweep:
        for dim, axis in sweep.axes.items():
            axes[dim] = make_variable(dim, axis.strengths, descriptions[axis.swept]["symbol"])
        attrs["sweep"] = sweep.model_dump()
    if learning_rates:
        axes[LEARNING_RATE_DIM] = make_variable(LEARNING_RATE_DIM, learning_rates, "learning rate")
    if vary:
        axes[vary.dimension] = make_variable(vary.dimension, vary.levels, vary.key)
        attrs["vary"] = vary.model_dump()
    title = f"{study}: {description['title']}"
    netcdf.write_file(out, _stack_candidates(runs_by_point, axes), {"title": title} | attrs)


def _to_grid_point(coordinates: CandidateCoordinates) -> GridPoint:
    values = (*coordinates.strengths, coordinates.learning_rate, coordinates.level)
    return tuple(value for value in values if value is not None)


def _read_run(path: Path, relative_path: str, keep_predictions: bool) -> RunData:
    variables, attrs = netcdf.read_file(path)
    kept = {
        name: variable
        for name, variable in variables.items()
        if _should_gather(name, variable, keep_predictions)
    }
    paths = [relative_path] * len(variables["seed"].values)
    kept["run"] = make_variable("seed", paths, "the file that holds this network, below data/")
    return RunData(kept, variables["step"].values, attrs)


def _should_gather(name: str, variable: Variable, keep_predictions: bool) -> bool:
    """Parameters are never gathered, and predictions only for the members of ensembles."""
    if "parameter" in variable.attrs or name == "step" or "probe_" in name:
        return False
    if keep_predictions:
        return name != "fit_by_step"
    if name.endswith("_prediction"):
        return False
    is_per_example = "validation_example" in variable.dims or "test_example" in variable.dims
    return not is_per_example or name.startswith(PER_EXAMPLE_PREFIXES)


def _stack_candidates(
    runs_by_point: dict[GridPoint, list[RunData]], axes: dict[str, Variable]
) -> dict[str, Variable]:
    """Return the variables that all runs have, with `axes` as their leading dimensions."""
    points = product(*(axis.values.tolist() for axis in axes.values()))
    candidates = [runs_by_point[point] for point in points]
    grid_shape = [len(axis.values) for axis in axes.values()]
    all_runs = [run for runs in candidates for run in runs]
    steps = np.unique(np.concatenate([run.steps for run in all_runs]))
    stacked = axes | {"step": make_variable("step", steps, "updates taken")}
    for name, (dims, _, attrs) in all_runs[0].variables.items():
        if not all(name in run.variables for run in all_runs):
            continue
        arrays = [_concatenate_seed_batches(name, runs, steps) for runs in candidates]
        arrays = _pad_arrays(arrays, name, first_axis=0)
        if name == "seed":
            long_name = "seed of the replicate"
            stacked[name] = make_variable("seed", arrays[0], long_name)
            continue
        values = np.stack(arrays).reshape(*grid_shape, *arrays[0].shape)
        stacked[name] = Variable((*axes, *dims), values, attrs)
        if "seed" not in dims:  # shared by all networks, as the plotting grid is
            stacked[name] = _drop_constant_dims(stacked[name], list(axes))
    return stacked


def _concatenate_seed_batches(name: str, runs: list[RunData], steps: np.ndarray) -> np.ndarray:
    """Concatenate one candidate's variable along `seed`, with each ensemble's members adjacent."""
    arrays = [_reindex_steps(run.variables[name], run.steps, steps) for run in runs]
    if "seed" not in runs[0].variables[name].dims:
        return arrays[0]
    seeds = np.concatenate([run.variables["seed"].values for run in runs])
    order = np.lexsort([seeds, seeds % MEMBER_SEED_STRIDE])
    return np.concatenate(_pad_arrays(arrays, name, first_axis=1))[order]


def _reindex_steps(variable: Variable, run_steps: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the values at `steps`: NaN between `run_steps`, and the final value after them."""
    if "step" not in variable.dims or len(run_steps) == len(steps):
        return variable.values
    axis = variable.dims.index("step")
    indices = np.searchsorted(run_steps, steps).clip(max=len(run_steps) - 1)
    values = variable.values.take(indices, axis).astype(float)
    np.moveaxis(values, axis, 0)[run_steps[indices] > steps] = np.nan
    return values


def _pad_arrays(arrays: list[np.ndarray], name: str, first_axis: int) -> list[np.ndarray]:
    """Pad `arrays` to one shape from `first_axis` on, since example counts can differ.

    Group IDs stay integers and are padded with -1. Other variables are padded with NaN.
    """
    shapes = np.array([array.shape for array in arrays], dtype=int)
    pad_widths = shapes.max(0) - shapes
    pad_widths[:, :first_axis] = 0
    if not pad_widths.any():
        return arrays
    is_group_id = name.startswith("unit_")
    return [
        np.pad(
            array if is_group_id else array.astype(np.promote_types(array.dtype, np.float32)),
            [(0, width) for width in widths],
            constant_values=-1 if is_group_id else np.nan,
        )
        for array, widths in zip(arrays, pad_widths, strict=True)
    ]


def _drop_constant_dims(variable: Variable, grid_dims: list[str]) -> Variable:
    """Remove each of `grid_dims` along which the values of `variable` do not vary."""
    dims, values, attrs = variable
    for dim in grid_dims:
        axis = dims.index(dim)
        first = values.take([0], axis)
        if np.array_equal(values, np.broadcast_to(first, values.shape), equal_nan=True):
            dims, values = dims[:axis] + dims[axis + 1 :], first.squeeze(axis)
    return Variable(dims, values, attrs)


def _describe_settings(sweep: Sweep, regularizer_descriptions: Descriptions) -> Descriptions:
    """Describe each of `sweep.settings`. Where two share a symbol, their names replace it."""
    descriptions = regularizer_descriptions | {
        key: {"symbol": get_last_component(key), "changes": f"{key} is replaced", "cost": "None"}
        for key in sweep.keys
    }
    symbols = [description["symbol"] for description in descriptions.values()]
    return {
        name: description | ({"symbol": name} if symbols.count(description["symbol"]) > 1 else {})
        for name, description in descriptions.items()
    }


def _build_sweep_title(sweep: Sweep, descriptions: Descriptions) -> str:
    """Title a sweep by its regularizers, preceded by its name if it sweeps or sets a key."""
    if sweep.is_ablation:
        titles = [
            re.sub(r"^[A-Z][a-z]+\b", lambda word: word[0].lower(), title)  # but not L2 or AdamW
            for title in sweep.omitted.values()
        ]
        return f"Without {' and '.join(titles)}"
    titles = [descriptions[name]["title"] for name in sweep.regularizers]
    if sweep.keys:
        titles = titles[1:] if sweep.swept in sweep.regularizers else titles
        titles.insert(0, sweep.name.replace("_", " ").capitalize())
    return " + ".join(titles)


def _describe_sweep(sweep: Sweep, descriptions: Descriptions) -> dict[str, Any]:
    components = [descriptions[setting] for setting in sweep.settings]
    costs = [component["cost"] for component in components if component["cost"] != "None"]
    return descriptions[sweep.swept] | {
        "title": _build_sweep_title(sweep, descriptions),
        "changes": ". ".join(component["changes"] for component in components),
        "cost": "; ".join(costs) or "None",
        "fixed": [[descriptions[name]["symbol"], value] for name, value in sweep.fixed.items()],
    }


def _has_user_code(attrs: dict[str, Any]) -> bool:
    references = [attrs["training"].get(key) for key in ("loss", "optimizer", "augment")]
    return any(map(is_code_reference, [attrs["model"].get("module"), *references]))


def _describe_unregularized(
    name: str, is_transferred: bool, has_user_code: bool
) -> tuple[ResultType, dict[str, Any]]:
    # User code may regularize in ways that cannot be detected, such as by functional dropout.
    title = "No added regularization" if has_user_code else "No regularization"
    description = {"title": title, "changes": "Nothing"}
    if name == MEMBERS:
        return ResultType.MEMBERS, description
    if name == SCRATCH:
        return ResultType.SCRATCH, description | {"title": "From scratch"}
    if is_transferred:
        return ResultType.TRANSFERRED, {"title": "Transferred", "changes": "Pretrained weights"}
    return ResultType.BASELINE, description


def _merge_attributes(
    run_attrs: list[dict[str, Any]], learning_rates: list[float]
) -> dict[str, Any]:
    """Return the first run's attributes, with those that differ between runs merged or removed."""
    merged = dict(run_attrs[0])
    merged["device"] = ", ".join(sorted({attrs["device"] for attrs in run_attrs}))
    del merged["regularizers"]
    if learning_rates:
        merged["training"] = merged["training"] | {"learning_rate": learning_rates}
    for key in ("noise_floor", "folds"):
        if len({attrs.get(key) for attrs in run_attrs}) > 1:
            merged.pop(key, None)
    if merged["loss"] == LossType.CUSTOM:  # the noise floor is a mean squared error
        merged.pop("noise_floor", None)
    if "overlap" in merged:  # the maximum gives conservative intervals at every level
        merged["overlap"] = max(attrs["overlap"] for attrs in run_attrs)
    return merged
