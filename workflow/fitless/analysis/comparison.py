"""The `compare` job: score a study's methods, test each against its baseline, and recommend one."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fitless.analysis import comparison_file, results
from fitless.analysis.axes import BASELINE, MEMBERS, SCRATCH
from fitless.analysis.intervals import SIGNIFICANCE_LEVEL, compute_t_interval
from fitless.analysis.method_scores import (
    GatheredResult,
    ScoredMethod,
    average_member_errors,
    extract_best_step,
    list_candidates,
    select_and_score,
)
from fitless.analysis.paired_tests import PairedTest
from fitless.analysis.recommendation import recommend_method
from fitless.analysis.records import (
    Comparison,
    Divergence,
    GroupType,
    Recommendation,
    ResultMetadata,
    SplitScores,
)
from fitless.core import user_code
from fitless.core.enums import DatasetCapability, MetricType, ResultType
from fitless.training.metadata import LossType, get_primary_metric

type ResultsByName = dict[str, GatheredResult]


class GroupSpec(NamedTuple):
    """The methods to test against one baseline."""

    group_type: GroupType
    baseline: ScoredMethod
    methods: list[ScoredMethod]


def run(
    out: Path,
    baseline: Path,
    sweeps: list[Path],
    others: list[Path],
    references: dict[str, str],
    tables: int = 1,
) -> None:
    """`tables` is the number of comparisons that share one summary and its significance level."""
    gathered = read_results([baseline, *sweeps, *others])
    comparison, methods = compare_methods(gathered, references, SIGNIFICANCE_LEVEL / tables)
    comparison_file.write_comparison(out, comparison, methods)


def read_results(paths: list[Path]) -> ResultsByName:
    loaded = [GatheredResult(*results.read_result(path)) for path in paths]
    return {result.metadata.name: result for result in loaded}


def compare_methods(
    gathered: ResultsByName,
    baseline_names: dict[str, str],
    significance_level: float = SIGNIFICANCE_LEVEL,
    *,
    report_root_loss: bool = False,
    include_best_step: bool = True,
) -> tuple[Comparison, list[ScoredMethod]]:
    """Return the comparison of `gathered`, and its methods with their per-replicate arrays.

    `baseline_names` maps a sweep to its baseline, if that is not the result `BASELINE`.
    `significance_level` is the family-wise error rate. `report_root_loss` reports the square root
    of the loss. `include_best_step` adds the unregularized networks at their best recorded step.
    """
    gathered = _propagate_metric_scale(gathered)
    unregularized = gathered[BASELINE]
    metadata = unregularized.metadata.model_copy(deep=True)
    # Only runs that validate during training store `check_every`.
    periods = [result.metadata.training.get("check_every", 1) for result in gathered.values()]
    metadata.training["check_every"] = max(periods)
    seeds = unregularized.data.seed.values.tolist()
    primary_metric = get_primary_metric(metadata.metric, metadata)

    derived = {}
    if include_best_step and DatasetCapability.VALIDATION in metadata.traits and not metadata.vary:
        derived["best_step"] = extract_best_step(unregularized)
    methods, specs = _score_and_group(derived | gathered, baseline_names, primary_metric)
    if not specs:  # the study has only its baseline
        specs = [GroupSpec(GroupType.METHODS, methods[0], [])]
    metrics = _list_tested_metrics(methods, primary_metric)
    for method in methods:
        attach_scores(method, report_root_loss, metadata.overlap)

    test_count = len(metrics) * sum(len(spec.methods) for spec in specs)
    bonferroni_level = significance_level / max(test_count, 1)
    test = PairedTest(metadata, len(seeds), report_root_loss, bonferroni_level)
    groups = [test.compare_group(*spec, metrics) for spec in specs]
    recommendations = _recommend_methods(methods, test, primary_metric)

    records = {method.record.key: method.record for method in methods}
    metric_names = _get_metric_names(metadata, report_root_loss)
    comparison = Comparison(
        facts=metadata,
        draws=seeds,
        measures=metrics,
        names={metric: metric_names[metric] for metric in methods[0].errors},
        rooted=report_root_loss,
        calibrated="temperature" in unregularized.data,
        risk=significance_level,
        rows=records,
        lists=groups,
        recommended=recommendations[0].recommended if recommendations else groups[0].reference,
        recommendations=recommendations,
        estimator=test.describe_estimator(),
        divergences=_list_divergences(gathered),
        nondeterministic=any(np.any(data.get("nondeterministic")) for data, _ in gathered.values()),
    )
    return comparison, methods


def _propagate_metric_scale(gathered: ResultsByName) -> ResultsByName:
    """Give all results the baseline's median `metric_mistake`, so that they share a pseudocount."""
    baseline = gathered[BASELINE].data
    if "metric_mistake" not in baseline or not np.isfinite(baseline.metric_mistake).any():
        return gathered
    changes = {"metric_mistake": float(baseline.metric_mistake.median())}
    return {
        name: GatheredResult(data, metadata.model_copy(update=changes))
        for name, (data, metadata) in gathered.items()
    }


def _score_and_group(
    gathered: ResultsByName, baseline_names: dict[str, str], primary_metric: MetricType
) -> tuple[list[ScoredMethod], list[GroupSpec]]:
    """Return the methods and groups of all levels of the varied key, with the main group first."""
    vary = gathered[BASELINE].metadata.vary
    if not vary:
        methods = _score_methods(gathered, primary_metric)
        return methods, _group_by_baseline(methods, baseline_names)
    methods, specs, controls = [], [], {}
    for level in vary.levels:
        level_results = {
            name: GatheredResult(data.sel({vary.dimension: level}, drop=True), metadata)
            for name, (data, metadata) in gathered.items()
        }
        level_methods = _score_methods(level_results, primary_metric)
        for method in level_methods:
            method.record.level, method.record.key = str(level), f"{method.record.result}@{level}"
        methods += level_methods
        specs += _group_by_baseline(level_methods, baseline_names)
        controls[level] = level_methods[0]
    baseline = controls.pop(vary.reference)
    if not controls:
        return methods, specs
    across_levels = GroupSpec(GroupType.LEVELS, baseline, list(controls.values()))
    # The level of a data key is not a choice, so the main question is what helps at each level.
    return methods, [*specs, across_levels] if vary.is_data_key else [across_levels, *specs]


def _score_methods(gathered: ResultsByName, primary_metric: MetricType) -> list[ScoredMethod]:
    """Score the results of one level. The first is the control: no regularizer or warm start."""
    ordered = [gathered[name] for name in (SCRATCH, BASELINE) if name in gathered]
    for name, result in gathered.items():
        if result.metadata.kind is ResultType.MEMBERS:
            ordered.append(average_member_errors(result, gathered["ensemble"].metadata.size))
        elif name not in (BASELINE, SCRATCH):
            ordered.append(result)
    return [select_and_score(list_candidates(result), primary_metric) for result in ordered]


def _group_by_baseline(
    methods: list[ScoredMethod], baseline_names: dict[str, str]
) -> list[GroupSpec]:
    """Group the methods of one level, with the main group first."""
    by_name = {method.record.result: method for method in methods}
    specs = []
    if transferred := _filter_by_type(methods, ResultType.TRANSFERRED):
        specs.append(GroupSpec(GroupType.METHODS, by_name[SCRATCH], transferred))
    for shared in dict.fromkeys(baseline_names.values()):
        combined = [m for m in methods if baseline_names.get(m.record.result) == shared]
        specs.append(GroupSpec(GroupType.METHODS, by_name[shared], combined))
    remaining = [method for method in methods if method.record.result not in baseline_names]
    if regularized := _filter_by_type(remaining, ResultType.BEST_STEP, ResultType.SWEEP):
        specs.append(GroupSpec(GroupType.METHODS, by_name[BASELINE], regularized))
    if ensembles := _filter_by_type(remaining, ResultType.ENSEMBLE):
        specs.append(GroupSpec(GroupType.ENSEMBLES, by_name[MEMBERS], ensembles))
    return specs


def _filter_by_type(methods: list[ScoredMethod], *result_types: ResultType) -> list[ScoredMethod]:
    return [method for method in methods if method.record.kind in result_types]


def _list_tested_metrics(
    methods: list[ScoredMethod], primary_metric: MetricType
) -> list[MetricType]:
    """Return the primary metric, then each other metric whose test values are all non-negative.

    A custom loss may be negative if it is not the primary metric. Its ratios are then undefined.
    """
    secondary_metrics = [
        metric
        for metric in methods[0].errors
        if metric is not primary_metric
        and not any((method.errors[metric]["test"] < 0).any() for method in methods)
    ]
    return [primary_metric, *secondary_metrics]


def attach_scores(method: ScoredMethod, report_root_loss: bool, overlap: float) -> None:
    """Set `method.record.scores`: the per-replicate errors and their mean, by metric and split."""
    for metric, errors_by_split in method.errors.items():
        exponent = 0.5 if report_root_loss and metric is MetricType.LOSS else 1
        if method.has_variable(name := f"constant_test_{metric}"):
            method.record.constant_scores[metric] = (method.get_values(name) ** exponent).tolist()
        method.record.scores[metric] = {}
        for split, stored_errors in errors_by_split.items():
            errors = stored_errors**exponent
            mean = compute_t_interval(errors, overlap)
            if mean.low < 0 <= errors.min():
                mean = mean._replace(low=0)
            method.record.scores[metric][split] = SplitScores(each=errors.tolist(), mean=mean)


def _recommend_methods(
    methods: list[ScoredMethod], test: PairedTest, primary_metric: MetricType
) -> list[Recommendation]:
    """Recommend one single network, or one per level if the levels are conditions of the data."""
    vary = test.metadata.vary
    is_per_level = bool(vary and vary.is_data_key)
    baseline_level = str(vary.reference) if vary else ""
    pools: dict[str, list[ScoredMethod]] = {}
    for method in sorted(methods, key=lambda method: method.record.level != baseline_level):
        if method.record.has_network:
            pools.setdefault(method.record.level if is_per_level else "", []).append(method)
    recommendations = (
        recommend_method(pool, [_count_changes(m, pool[0]) for m in pool], test, primary_metric)
        for pool in pools.values()
    )
    return [recommendation for recommendation in recommendations if recommendation]


def _count_changes(method: ScoredMethod, control: ScoredMethod) -> int:
    """Return the complexity of `method`: the number of settings that differ from `control`."""
    record, sweep = method.record, method.record.sweep
    count = len(sweep.regularizers) + len(sweep.keys) if sweep else 0
    count += record.kind is ResultType.BEST_STEP
    count += control.record.kind is ResultType.SCRATCH and record.kind is not ResultType.SCRATCH
    return count + (record.level != control.record.level)


def _get_metric_names(metadata: ResultMetadata, report_root_loss: bool) -> dict[MetricType, str]:
    loss_name = metadata.loss.value
    if report_root_loss:
        loss_name = f"root {loss_name}"
    elif metadata.loss is LossType.CUSTOM:
        loss_name = user_code.get_reference_name(metadata.training["loss"])
        if "loss" not in loss_name.lower():
            loss_name += " loss"
    return {
        MetricType.LOSS: loss_name,
        MetricType.ERROR: "error rate",
        MetricType.METRIC: user_code.get_reference_name(metadata.metric),
    }


def _list_divergences(gathered: ResultsByName) -> list[Divergence]:
    divergences = []
    for data, metadata in gathered.values():
        if metadata.kind is ResultType.MEMBERS:  # the ensemble's result reports these
            continue
        counts = data.diverged.sum("seed")
        for index in np.argwhere(counts.values):
            count = counts[tuple(index)]
            coordinates = {
                value.long_name if "strength_" in str(dim) else str(dim): value.item()
                for dim, value in count.coords.items()
            }
            divergences.append(
                Divergence(title=metadata.method.title, place=coordinates, count=int(count))
            )
    return divergences
