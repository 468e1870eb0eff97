"""Reduce a gathered result to one method: selected hyperparameters and per-replicate errors."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fitless.analysis.axes import (
    LEARNING_RATE_DIM,
    LEARNING_RATE_KEY,
    STRENGTH_DIM,
    build_study_config,
    list_tuned_dims,
)
from fitless.analysis.convergence import summarize_learning_curves
from fitless.analysis.hyperparameter_selection import ValidationErrors
from fitless.analysis.intervals import TINY, PerExampleErrors, list_group_ids
from fitless.analysis.records import (
    GridEdge,
    MethodDescription,
    MethodRecord,
    ResultMetadata,
    TunedHyperparameter,
)
from fitless.analysis.results import group_members
from fitless.core.enums import MetricType, ResultType, Sampling
from fitless.datasets.metadata import SPLITS
from fitless.training.metadata import BEST_STEP_PREFIX

BEST_STEP_DESCRIPTION = MethodDescription(
    title="Stopping at the best recorded step",
    symbol="step",
    changes="Training stops at the recorded step with the lowest validation error",
    typical="The step is read off the validation curve",
    cost="Regular validation",
)
MEMBERS_DESCRIPTION = MethodDescription(
    title="Single networks",
    changes="Nothing. This is the geometric mean of the errors of the ensemble's members",
)
#: The result types that have exactly one stored network per replicate.
SINGLE_NETWORK_TYPES = (
    ResultType.BASELINE,
    ResultType.SWEEP,
    ResultType.SCRATCH,
    ResultType.TRANSFERRED,
    ResultType.BEST_STEP,
)


class GatheredResult(NamedTuple):
    """The output of `gather` or `ensembles`, or its slice at one level of the varied key.

    `data` has `final_<split>_<metric>` per replicate. If replicates share examples, it also has the
    per-example errors `each_<split>_<metric>` and the examples' group IDs `unit_<split>`.
    """

    data: xr.Dataset
    metadata: ResultMetadata


class Candidate(NamedTuple):
    """One point of a result's hyperparameter grid."""

    result: GatheredResult
    #: The index along each of the `TUNED_DIMS` that the result has.
    indices: dict[str, int]

    def get_values(self, name: str) -> np.ndarray:
        """Return the variable `name`, with the shape (replicate, …)."""
        variable = self.result.data[name].variable
        return variable.isel(self.indices, missing_dims="ignore").transpose("seed", ...).values

    def get_coordinate(self, dim: str) -> Any:
        return self.result.data[dim].values.tolist()[self.indices[dim]]

    def has_variable(self, name: str) -> bool:
        return name in self.result.data


@dataclass
class ScoredMethod:
    """A method's record, with the arrays that its paired tests need."""

    record: MethodRecord
    #: The best candidate over all replicates, which is the one to recommend.
    best: Candidate
    #: For each replicate, the candidate that it is scored with.
    chosen: list[Candidate]
    #: Of all candidates, by the primary metric. None without a validation set.
    validation: ValidationErrors | None = None
    #: By metric and split, with the shape (replicate,). NaN where a network diverged.
    errors: dict[MetricType, dict[str, np.ndarray]] = field(default_factory=dict)
    #: The test errors by metric. Empty unless the replicates share examples.
    per_example_errors: dict[MetricType, PerExampleErrors] = field(default_factory=dict)

    def get_values(self, name: str) -> np.ndarray:
        """Return each replicate's value of `name` at its chosen candidate and the last step."""
        cache = {}
        for candidate in self.chosen:
            if id(candidate) not in cache:
                values = candidate.get_values(name)
                is_curve = "step" in candidate.result.data[name].dims
                cache[id(candidate)] = values[:, -1] if is_curve else values
        return np.array([cache[id(c)][replicate] for replicate, c in enumerate(self.chosen)])

    def has_variable(self, name: str) -> bool:
        return all(candidate.has_variable(name) for candidate in self.chosen)


def get_mean_pseudocount(metric: MetricType, metadata: ResultMetadata) -> float:
    """Return the pseudocount's contribution to a mean over the test set."""
    return metadata.get_pseudocount(metric) / metadata.test_size


def extract_best_step(baseline: GatheredResult) -> GatheredResult:
    """Return the result of the `baseline` networks at their best recorded steps."""
    data = baseline.data
    new_names = {
        name: str(name).removeprefix(BEST_STEP_PREFIX)
        for name in data
        if BEST_STEP_PREFIX in str(name)
    }
    new_names[f"{BEST_STEP_PREFIX}step"] = "best_step"
    shared = [name for name in ("diverged", "run", "unit_validation", "unit_test") if name in data]
    changes = {"name": "best_step", "kind": ResultType.BEST_STEP, "method": BEST_STEP_DESCRIPTION}
    renamed = data[[*new_names, *shared]].rename(new_names)
    return GatheredResult(renamed, baseline.metadata.model_copy(update=changes))


def average_member_errors(members: GatheredResult, size: int) -> GatheredResult:
    """Return the ensembles' baseline: the geometric mean of the errors of each `size` members.

    Under a convex loss, an ensemble could never be worse than their arithmetic mean.
    """
    data, averaged = members.data, xr.Dataset()
    averaged["diverged"] = group_members(data.diverged, size).max("member")
    for metric, split in product(MetricType, SPLITS):
        final_name, per_example_name = f"final_{split}_{metric}", f"each_{split}_{metric}"
        if final_name not in data:
            continue
        errors = group_members(data[final_name], size)
        pseudocount = get_mean_pseudocount(metric, members.metadata)
        mean_log = xr.ufuncs.log((errors + pseudocount).clip(min=TINY)).mean("member", skipna=False)
        averaged[final_name] = (xr.ufuncs.exp(mean_log) - pseudocount).clip(min=0)
        if per_example_name in data:  # rescaled so that they average to the geometric mean
            scale = averaged[final_name] / errors.mean("member").clip(min=TINY)
            example_errors = group_members(data[per_example_name], size)
            averaged[per_example_name] = example_errors.mean("member", skipna=False) * scale
            averaged[f"unit_{split}"] = group_members(data[f"unit_{split}"], size).isel(member=0)
    changes = {"kind": ResultType.MEMBERS, "method": MEMBERS_DESCRIPTION, "size": size}
    return GatheredResult(averaged, members.metadata.model_copy(update=changes))


def list_candidates(result: GatheredResult) -> list[Candidate]:
    """List the grid points from the center outwards, so that ties favor the center."""
    dims = list_tuned_dims(result.data.dims)
    orders = []
    for dim in dims:
        size = result.data.sizes[dim]
        orders.append(np.abs(np.arange(size) - (size - 1) / 2).argsort(kind="stable").tolist())
    return [Candidate(result, dict(zip(dims, index, strict=True))) for index in product(*orders)]


def select_and_score(candidates: list[Candidate], primary_metric: MetricType) -> ScoredMethod:
    """Select among `candidates` by validation error, and collect the errors of those selected.

    `comparison.attach_scores` later fills in the record's `scores`, and `PairedTest.compare_group`
    its `contrasts`.
    """
    validation = _collect_validation_errors(candidates, primary_metric)
    best = candidates[0]  # the only one, without a validation set
    chosen = [best] * len(best.get_values("diverged"))
    if validation:
        selection = validation.select_candidates()
        best, chosen = candidates[selection.best], [candidates[i] for i in selection.chosen]
    metadata = best.result.metadata
    record = MethodRecord(
        key=metadata.name,
        result=metadata.name,
        kind=metadata.kind,
        method=metadata.method,
        tuned=[_summarize_tuning(dim, best, chosen) for dim in best.indices],
        size=metadata.size,
        sweep=metadata.sweep,
        config=_build_config(best),
        has_network=metadata.kind in SINGLE_NETWORK_TYPES,
        scores={},
    )
    method = ScoredMethod(record, best, chosen, validation)
    diverged = method.get_values("diverged").astype(bool)
    record.diverged = int(diverged.sum())
    for metric, split in product(MetricType, SPLITS):
        if method.has_variable(name := f"final_{split}_{metric}"):
            errors = np.where(diverged, np.nan, method.get_values(name))
            method.errors.setdefault(metric, {})[split] = errors
        if split == "test" and method.has_variable(name := f"each_test_{metric}"):
            errors, group_ids = method.get_values(name), method.get_values("unit_test")
            method.per_example_errors[metric] = PerExampleErrors(errors, group_ids)
    if not record.diverged:
        _attach_diagnostics(method)
    return method


def _collect_validation_errors(
    candidates: list[Candidate], metric: MetricType
) -> ValidationErrors | None:
    first, metadata = candidates[0], candidates[0].result.metadata
    if not first.has_variable(f"final_validation_{metric}"):
        return None
    group_ids = test_group_ids = None
    prefix, example_count = "final", metadata.data.get("validation_size")
    if first.has_variable("unit_validation"):
        example_count = len(list_group_ids(first.get_values("unit_validation")[0]))
    if metadata.sampling is Sampling.SPLITS:
        prefix = "each"
        group_ids, test_group_ids = map(first.get_values, ("unit_validation", "unit_test"))

    def read_errors(candidate: Candidate) -> np.ndarray:
        errors = candidate.get_values(f"{prefix}_validation_{metric}").astype(float)
        if metric is MetricType.ERROR:  # equal error rates are common, so the loss breaks ties
            errors += 1e-7 * candidate.get_values(f"{prefix}_validation_loss")
        if example_count and (parameter_count := _count_validation_parameters(candidate, metric)):
            # Akaike's correction of the optimism from each parameter that was fitted on these
            # examples: a relative 2/n, and one more error where errors are counted.
            optimism = 2 * (errors + metadata.get_pseudocount(metric)) / example_count
            errors += parameter_count * optimism
        return errors.reshape(len(errors), -1)

    return ValidationErrors(
        np.array([read_errors(candidate) for candidate in candidates]),
        np.array([candidate.get_values("diverged") for candidate in candidates], bool),
        get_mean_pseudocount(metric, metadata),
        group_ids,
        test_group_ids,
    )


def _count_validation_parameters(candidate: Candidate, metric: MetricType) -> int:
    """Count the stopping step and the temperature, if they were fitted to `metric` on validation.

    A constant gains nothing from its temperature, since splits are stratified by class.
    """
    is_calibrated = metric is MetricType.LOSS and candidate.has_variable("temperature")
    is_constant = candidate.result.metadata.kind is ResultType.CONSTANT
    return candidate.has_variable("best_step") + (is_calibrated and not is_constant)


def _summarize_tuning(dim: str, best: Candidate, chosen: list[Candidate]) -> TunedHyperparameter:
    metadata, grid = best.result.metadata, best.result.data[dim].values.tolist()
    if dim == LEARNING_RATE_DIM:
        name, symbol = LEARNING_RATE_KEY, "learning rate"
    elif metadata.sweep and dim != STRENGTH_DIM:
        name, symbol = metadata.sweep.axes[dim].swept, best.result.data[dim].attrs["long_name"]
    else:
        name = metadata.sweep.swept if metadata.sweep else metadata.name
        symbol = metadata.method.symbol
    edge = None
    if len(grid) > 1 and not isinstance(grid[0], str):
        edge = {0: GridEdge.SMALLEST, len(grid) - 1: GridEdge.LARGEST}.get(best.indices[dim])
    if edge is GridEdge.LARGEST and name == "early_stopping" and _has_run_all_steps(best):
        edge = None  # a larger patience would give the same result
    return TunedHyperparameter(
        name=name,
        symbol=symbol,
        grid=grid,
        best=best.get_coordinate(dim),
        chosen=[c.get_coordinate(dim) for c in chosen if c.result is best.result],
        edge=edge,
    )


def _has_run_all_steps(candidate: Candidate) -> bool:
    if not candidate.has_variable("last_step"):
        return False
    return bool((candidate.get_values("last_step") == candidate.result.data.step.values[-1]).all())


def _build_config(best: Candidate) -> dict[str, Any]:
    """Return the study config keys that train only the candidate `best`."""
    metadata = best.result.metadata
    coordinates = {dim: best.get_coordinate(dim) for dim in best.indices}
    config = build_study_config(metadata.sweep, coordinates)
    if metadata.kind is ResultType.ENSEMBLE:
        config["ensemble_size"] = metadata.size
    return config


def _attach_diagnostics(method: ScoredMethod) -> None:
    record, best = method.record, method.best
    if method.has_variable("sparsity"):
        record.sparsity = float(method.get_values("sparsity").mean())
    if method.has_variable("each_test_class"):
        labels, predicted = map(method.get_values, ("each_test_class", "each_test_predicted_class"))
        correct_counts, counts = (
            np.bincount(labels[mask].astype(int), minlength=best.result.metadata.classes)
            for mask in (labels == predicted, np.isfinite(labels))
        )
        record.recalls = (correct_counts / np.where(counts, counts, np.nan)).tolist()
    if best.has_variable("best_step"):
        record.stopped_at = int(np.median(best.get_values("best_step")))
    if best.has_variable("epoch") and best.has_variable("validation_loss"):
        record.learning = summarize_learning_curves(best.result.data.isel(best.indices))
