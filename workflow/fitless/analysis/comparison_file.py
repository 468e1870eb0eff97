"""comparison.nc: a `Comparison` in the attribute `record`, and its values as arrays for xarray."""

from pathlib import Path
from typing import Any

import numpy as np

from fitless.analysis.axes import LEARNING_RATE_DIM
from fitless.analysis.intervals import NAN_INTERVAL, Verdict, compute_t_interval
from fitless.analysis.method_scores import Candidate, ScoredMethod
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import MetricType, ResultType
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable, make_variable

#: The metric and split behind each coordinate of the dimension `quantity`.
QUANTITIES = {
    "train": (MetricType.LOSS, "train"),
    "validation": (MetricType.LOSS, "validation"),
    "test": (MetricType.LOSS, "test"),
    "test_error": (MetricType.ERROR, "test"),
    "test_metric": (MetricType.METRIC, "test"),
}
#: The prefix of each metric's netCDF variables and CSV columns, as in `error_ratio`.
METRIC_PREFIXES = {MetricType.LOSS: "", MetricType.ERROR: "error_", MetricType.METRIC: "metric_"}

#: By variable name: the values and their `long_name`.
type DescribedValues = dict[str, tuple[Any, str]]


def write_comparison(path: Path, comparison: Comparison, methods: list[ScoredMethod]) -> None:
    variables = _build_selection_variables(methods) | _build_score_variables(comparison)
    for metric in comparison.measures:
        variables |= _build_verdict_variables(comparison, metric)
    attrs = netcdf.to_attributes(comparison.facts) | {
        "name": "comparison",
        "title": f"{comparison.facts.study}: comparison of methods",
        "recommended": comparison.recommended,
        "record": netcdf.to_attributes(comparison),
    }
    netcdf.write_file(path, variables, attrs)


def read_comparison(path: Path) -> Comparison:
    return Comparison.model_validate(netcdf.read_file(path, variable_names=())[1]["record"])


def get_verdict(record: MethodRecord, metric: MetricType) -> Verdict:
    if metric in record.contrasts:
        return record.contrasts[metric].verdict
    return Verdict.DIVERGED if record.diverged else Verdict.BASELINE


def _build_verdict_variables(comparison: Comparison, metric: MetricType) -> dict[str, Variable]:
    records = list(comparison.rows.values())
    contrasts = [record.contrasts.get(metric) for record in records]
    estimate, low, high = np.transpose([c.ratio if c else NAN_INTERVAL for c in contrasts])
    rank_flags = [_get_rank_flags(comparison, record, metric) for record in records]
    is_best, ties_best = zip(*rank_flags, strict=True)
    verdicts = [get_verdict(record, metric).value for record in records]
    columns: DescribedValues = {
        "ratio": (estimate, "estimated ratio to the baseline"),
        "ratio_low": (low, "lower bound of its simultaneous confidence interval"),
        "ratio_high": (high, "upper bound of its simultaneous confidence interval"),
        "wins": ([c.wins if c else np.nan for c in contrasts], "replicates won"),
        "ties": ([c.ties if c else np.nan for c in contrasts], "replicates tied"),
        "verdict": (verdicts, "against the baseline"),
        "is_best": (is_best, "1 for the lowest error among the methods with one baseline"),
        "ties_best": (ties_best, "1 if not significantly different from the lowest error"),
    }
    return {
        METRIC_PREFIXES[metric] + name: make_variable("technique", values, f"test {metric}: {text}")
        for name, (values, text) in columns.items()
    }


def _get_rank_flags(
    comparison: Comparison, record: MethodRecord, metric: MetricType
) -> tuple[bool, bool]:
    """Return whether `record` ranks first in its group, and whether it is first or tied for first.

    Its group is the one in which it is tested, or else the first of which it is the baseline.
    """
    groups = [group for group in comparison.lists if record.key in group.rows]
    groups += [group for group in comparison.lists if record.key == group.reference]
    if not groups or record.diverged:
        return False, False
    ranking = groups[0].standings[metric]
    is_best = record.key == ranking.order[0]
    return is_best, is_best or record.key in ranking.tied


def _build_score_variables(comparison: Comparison) -> dict[str, Variable]:
    available = next(iter(comparison.rows.values())).scores
    quantities = {
        name: (metric, split)
        for name, (metric, split) in QUANTITIES.items()
        if split in available.get(metric, {})
    }
    values, means = [], []
    for record in comparison.rows.values():
        scores = [record.scores[metric][split] for metric, split in quantities.values()]
        differences = _subtract_baseline_loss(comparison, record)
        mean_difference = compute_t_interval(differences, comparison.facts.overlap)
        values.append([*(score.each for score in scores), differences.tolist()])
        means.append([*(score.mean for score in scores), mean_difference])
    average, low, high = np.moveaxis(np.array(means), -1, 0)
    long_name = "a set's loss, another test metric, or the test loss minus the baseline's"
    loss_name = comparison.names[MetricType.LOSS]
    return {
        "quantity": make_variable("quantity", [*quantities, "difference"], long_name),
        "seed": make_variable("seed", comparison.draws, "replicate"),
        "score": make_variable("technique quantity seed", values, loss_name),
        "average": make_variable("technique quantity", average, "mean; NaN after a divergence"),
        "low": make_variable("technique quantity", low, "lower 95% confidence limit"),
        "high": make_variable("technique quantity", high, "upper 95% confidence limit"),
    }


def _subtract_baseline_loss(comparison: Comparison, record: MethodRecord) -> np.ndarray:
    """Return each replicate's test loss minus the baseline's. Zero if `record` has no baseline."""
    baseline = comparison.rows.get(record.reference, record)
    losses, baseline_losses = (r.scores[MetricType.LOSS]["test"].each for r in (record, baseline))
    return np.subtract(losses, baseline_losses)


def _get_numeric_coordinate(candidate: Candidate, axis: str) -> float:
    """Return NaN if `candidate` lacks `axis` or its coordinate is a string."""
    value = candidate.get_coordinate(axis) if axis in candidate.indices else None
    return value if isinstance(value, int | float) else np.nan


def _build_selection_variables(methods: list[ScoredMethod]) -> dict[str, Variable]:
    """Describe each method, its best candidate, and the candidate selected for each replicate."""
    records, replicate_count = [m.record for m in methods], len(methods[0].chosen)
    strengths, learning_rates = (
        [_get_numeric_coordinate(method.best, axis) for method in methods]
        for axis in ("strength", LEARNING_RATE_DIM)
    )
    by_method: DescribedValues = {
        "technique": ([record.key for record in records], "key of the method"),
        "result": ([record.result for record in records], "key of the method, without its level"),
        "level": ([record.level for record in records], "value of the varied key"),
        "reference": ([record.reference for record in records], "key of the baseline"),
        "title": ([record.method.title for record in records], "name of the method"),
        "strength": (strengths, "best value over all replicates"),
        LEARNING_RATE_DIM: (learning_rates, "best learning rate, if it was tuned"),
    }
    missing = np.full(replicate_count, np.nan)
    best_steps, sparsities = (
        [method.get_values(name) if method.has_variable(name) else missing for method in methods]
        for name in ("best_step", "sparsity")
    )
    chosen = [
        steps
        if method.record.kind is ResultType.BEST_STEP
        else [_get_numeric_coordinate(candidate, "strength") for candidate in method.chosen]
        for method, steps in zip(methods, best_steps, strict=True)
    ]
    result_names = [[c.result.metadata.name for c in method.chosen] for method in methods]
    runs = [
        method.best.get_values("run") if method.record.has_network else [""] * replicate_count
        for method in methods
    ]
    by_replicate: DescribedValues = {
        "chosen": (chosen, "the strength, or the step, at which this replicate was scored"),
        "chosen_result": (result_names, "the result that contains that network"),
        "best_step": (best_steps, "step whose weights were kept"),
        "sparsity": (sparsities, "fraction of weights near zero"),
        "run": (runs, "the file below data/ that holds this replicate's best network"),
    }
    return {
        name: make_variable(dims, *column)
        for dims, columns in (("technique", by_method), ("technique seed", by_replicate))
        for name, column in columns.items()
    }
