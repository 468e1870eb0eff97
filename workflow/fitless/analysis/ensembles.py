"""The `average` job: ensemble the predictions of disjoint groups of networks (section 4).

The output has the layout of a gathered result. Its `seed` k is the ensemble of replicate k or, if
all networks share one sample, the ensemble of networks k × size to (k + 1) × size − 1.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from fitless.analysis.formulas import compute_ensemble_variance
from fitless.analysis.records import MethodDescription, ResultMetadata
from fitless.analysis.results import (
    DescribedArrays,
    group_members,
    mask_diverged,
    read_result,
    write_result,
)
from fitless.core.enums import ResultType, Sampling
from fitless.datasets.metadata import SPLITS
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable, make_variable
from fitless.training.metrics import Outputs, Scorer, TargetScaling

#: The dimension `size` runs up to this or to the configured ensemble size, whichever is larger.
SIZE_AXIS_LIMIT = 10
ENSEMBLE_DESCRIPTION = MethodDescription(
    title="Ensemble",
    changes="The predictions of several networks are averaged",
    typical="3 to 10 networks",
    cost="One training and prediction per member",
)


def run(out: Path, members: Path, name: str, size: int) -> None:
    torch.set_num_threads(1)  # results must not depend on the core count
    data, metadata = read_result(members)
    arrays = _score_all_candidates(data, size, metadata)
    diverged = group_members(data.diverged, size).max("member")
    arrays["diverged"] = diverged, "1 if any member diverged"
    for key in ("unit_validation", "unit_test"):
        if key in data:
            arrays[key] = _take_first_member(data[key], size), data[key].long_name
    if "fit" in data:
        arrays["fit"] = _average_members(mask_diverged(data, "fit"), size), "prediction on the grid"
    if "true_validation" in data and metadata.sampling is Sampling.ONE_SAMPLE:
        arrays |= _compare_with_true_curve(data, size)
    description = metadata.method if metadata.sweep else ENSEMBLE_DESCRIPTION
    changes = {"name": name, "kind": ResultType.ENSEMBLE, "method": description, "size": size}
    title = f"{metadata.study}: {metadata.method.title}, in ensembles of {size}"
    attrs = netcdf.to_attributes(metadata.model_copy(update=changes)) | {"title": title}
    write_result(out, arrays, attrs)


def _average_members(values: xr.DataArray, size: int) -> xr.DataArray:
    if "seed" not in values.dims:
        return values
    return group_members(values, size).mean("member", skipna=False)


def _take_first_member(values: xr.DataArray, size: int) -> xr.DataArray:
    """Reduce `values` that are equal for all members of an ensemble, such as their targets."""
    return group_members(values, size).isel(member=0) if "seed" in values.dims else values


def _average_predictions(members: xr.Dataset, split: str, size: int) -> xr.DataArray:
    return _average_members(mask_diverged(members, f"{split}_prediction"), size)


def _score_all_candidates(
    members: xr.Dataset, size: int, metadata: ResultMetadata
) -> DescribedArrays:
    """Score the ensembles at each point of the hyperparameter grid of `members`."""
    grid = members.diverged.isel(seed=0, drop=True)
    variables_by_name: dict[str, list[Variable]] = defaultdict(list)
    for index in np.ndindex(grid.shape):
        candidate = members.isel(dict(zip(grid.dims, index, strict=True)))
        for name, variable in _score_candidate(candidate, size, metadata).items():
            variables_by_name[name].append(variable)
    arrays = {}
    for name, variables in variables_by_name.items():
        dims, first_values, attrs = variables[0]
        shape = grid.shape + first_values.shape
        values = np.reshape([variable.values for variable in variables], shape)
        array = xr.DataArray(values, dims=(*grid.dims, *dims), coords=grid.coords)
        if "step" in dims:
            array = array.assign_coords(step=members.step[-1:])
        arrays[name] = array, f"the ensemble's {attrs['long_name']}"
    return arrays


def _score_candidate(
    members: xr.Dataset, size: int, metadata: ResultMetadata
) -> dict[str, Variable]:
    """Return the metrics of one candidate's ensembles, as the variables that a run would store."""
    scaling = None
    if "target_scale" in members:
        mean = _take_first_member(members.target_mean, size).values
        scale = _take_first_member(members.target_scale, size).values
        scaling = TargetScaling(mean, scale)
    scorer = Scorer(metadata, metadata.training["loss"], metadata.metric, scaling)
    splits = [split for split in SPLITS if f"{split}_prediction" in members]
    return scorer.score_fixed_model(
        {split: _build_outputs(members, split, size, scorer) for split in splits}
    )


def _build_outputs(members: xr.Dataset, split: str, size: int, scorer: Scorer) -> Outputs:
    """Convert the mean predictions and the targets of `split` to the inputs of `scorer`."""
    predictions = _average_predictions(members, split, size).transpose("seed", ...)
    ensemble_count, example_count = predictions.shape[:2]
    shape = (ensemble_count, example_count * (scorer.positions or 1), -1)
    output = scorer.loss.from_prediction(torch.tensor(predictions.values).double().reshape(shape))
    targets = _take_first_member(members[f"y_{split}"], size)
    if "seed" not in targets.dims:
        targets = targets.expand_dims(seed=ensemble_count)
    y = torch.tensor(targets.transpose("seed", ...).values).flatten(0, 1)
    valid_mask = ~y.reshape(shape)[..., :1].isnan()
    target = scorer.loss.encode_targets(y).reshape(shape)
    # A custom loss may reject NaN, so padding is replaced by the replicate's first example.
    output, target = (tensor.where(valid_mask, tensor[:, :1]) for tensor in (output, target))
    return Outputs(output, target, valid_mask[..., 0])


def _compare_with_true_curve(members: xr.Dataset, size: int) -> DescribedArrays:
    """Return the errors against the true curve, both measured and as equation 9.7 predicts them.

    All networks in `members` must have been trained on the same sample.
    """
    sizes = range(1, min(max(SIZE_AXIS_LIMIT, size), members.sizes["seed"]) + 1)
    axis = xr.Dataset({"size": make_variable("size", sizes, "members of the ensemble")})["size"]

    def compute_mse(split: str, target_prefix: str, member_count: int) -> xr.DataArray:
        predictions = _average_predictions(members, split, member_count)
        residuals = predictions - members[f"{target_prefix}_{split}"]
        return (residuals**2).mean(f"{split}_example", skipna=False)

    def compute_mse_by_size(split: str, target_prefix: str) -> xr.DataArray:
        errors = [compute_mse(split, target_prefix, n).rename(seed="group") for n in sizes]
        return xr.concat(errors, axis, join="outer")

    residuals = mask_diverged(members, "validation_prediction") - members.true_validation
    member_mse = (residuals**2).mean("validation_example", skipna=False)
    correlation = _compute_mean_correlation(residuals, "seed")
    long_name = "mean squared deviation from the true curve"
    return {
        "deviation": (compute_mse("validation", "true", size), long_name),
        "member_deviation": (_average_members(member_mse, size), f"the members' own {long_name}"),
        "correlation": (
            _compute_mean_correlation(group_members(residuals, size), "member"),
            "mean correlation between the members' deviations from the true curve",
        ),
        "overall_correlation": (correlation, "the same over all pairs of networks"),
        "test_by_size": (
            compute_mse_by_size("test", "y"),
            "test error; NaN past the last whole group",
        ),
        "deviation_by_size": (compute_mse_by_size("validation", "true"), long_name),
        "predicted_deviation": (
            compute_ensemble_variance(correlation, axis) * member_mse.mean("seed", skipna=False),
            "the deviation that equation 9.7 predicts",
        ),
    }


def _compute_mean_correlation(residuals: xr.DataArray, dim: str) -> xr.DataArray:
    """Return the mean correlation over all pairs along `dim`, in time linear in its length."""
    example_dim, count = "validation_example", residuals.sizes[dim]
    z_scores = (residuals - residuals.mean(example_dim)) / residuals.std(example_dim)
    square_of_sum = (z_scores.sum(dim, skipna=False) ** 2).mean(example_dim)
    return (square_of_sum - count) / (count * (count - 1))
