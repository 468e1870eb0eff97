"""State a comparison's result with two templates: a recommendation, and an effect."""

import math

from fitless.analysis.intervals import Verdict
from fitless.analysis.records import Comparison, Contrast, GroupType, MethodRecord, Recommendation
from fitless.core.enums import DatasetCapability
from fitless.core.text import format_percent_change
from fitless.reporting.text import labels, ranking


def list_findings(comparison: Comparison) -> list[str]:
    """Return one line for each recommendation, and one for each level that none of them covers.

    Without a recommendation, each method of the main groups gets a line, the largest effect first.
    """
    findings = [describe_recommendation(comparison, item) for item in comparison.recommendations]
    tested_keys = {item.tested for item in comparison.recommendations}

    def get_effect_size(record: MethodRecord) -> float:
        ratio = record.contrasts[comparison.measures[0]].ratio.estimate
        return abs(math.log(ratio)) if ratio > 0 else 0

    for group in ranking.get_main_groups(comparison):
        if not tested_keys or group.question == GroupType.LEVELS:
            records = [comparison.rows[key] for key in group.rows if key not in tested_keys]
            records.sort(key=get_effect_size, reverse=True)
            findings += [describe_effect(comparison, record) for record in records]
    return findings or ["There is nothing to compare: add a sweep or a second level."]


def describe_recommendation(comparison: Comparison, recommendation: Recommendation) -> str:
    """Return "Use …", and the effect of the tested method."""
    tested = comparison.rows[recommendation.tested]
    baseline = comparison.rows[recommendation.baseline]
    condition, name, baseline_name = _get_names(comparison, tested, baseline)
    if recommendation.recommended == tested.key:
        text = f"use {_append_configuration(comparison, tested, name)}. It"
    else:
        text = (
            f"use {_append_configuration(comparison, baseline, baseline_name)}: no alternative is "
            f"better on validation by more than one standard error. The best alternative, {name},"
        )
    predicate = _describe_change(comparison, recommendation.contrast, baseline_name)
    return labels.capitalize_first(f"{condition}{text} {predicate}.")


def describe_effect(comparison: Comparison, record: MethodRecord) -> str:
    """Return the effect of `record` against the baseline of its table."""
    baseline = comparison.rows[record.reference]
    condition, name, baseline_name = _get_names(comparison, record, baseline)
    if record.level != baseline.level:  # a level may also set other keys
        name = _append_configuration(comparison, record, name)
    contrast = record.contrasts[comparison.measures[0]]
    predicate = _describe_change(comparison, contrast, baseline_name)
    return labels.capitalize_first(f"{condition}{name} {predicate}.")


def build_statistics(comparison: Comparison) -> dict[str, str]:
    """Return the estimates that qualify the recommendations, by label."""
    if DatasetCapability.VALIDATION not in comparison.facts.traits:
        return {"Recommendation": "none, since there is no validation set"}
    statistics = {}
    for item in comparison.recommendations:
        name = labels.describe_method_and_level(comparison, comparison.rows[item.tested])
        if item.nested_ratio is not None:
            label = f"Change for {name}, corrected for selecting it among the methods"
            statistics[label] = format_percent_change(item.nested_ratio)
        if item.best_step_contrast:
            label = f"Change for {name}, against stopping at the best recorded step"
            statistics[label] = " ".join(ranking.format_ratio(item.best_step_contrast.ratio))
    return statistics


def _get_names(
    comparison: Comparison, record: MethodRecord, baseline: MethodRecord
) -> tuple[str, str, str]:
    """Return any data level that both share, as in "with train size 50, ", and their names."""
    metadata, records = comparison.facts, (record, baseline)
    condition, names = "", [labels.describe_method_and_level(comparison, r) for r in records]
    if record.result == baseline.result:
        names = [labels.describe_level(metadata, r.level) for r in records]
    elif metadata.vary and metadata.vary.is_data_key:
        condition = f"with {labels.describe_level(metadata, record.level)}, "
        names = [labels.get_method_phrase(comparison, r) for r in records]
    return condition, names[0], names[1]


def _append_configuration(comparison: Comparison, record: MethodRecord, name: str) -> str:
    configuration = labels.format_configuration(comparison, record)
    return f"{name} ({configuration})" if configuration else name


def _describe_change(comparison: Comparison, contrast: Contrast, baseline_name: str) -> str:
    """Return a predicate, all of whose numbers come from the ratio of `contrast`."""
    if contrast.verdict == Verdict.DIVERGED:
        return "diverged"
    if contrast.verdict == Verdict.BASELINE_DIVERGED:
        return f"cannot be compared with {baseline_name}, which diverged"
    change, low, high = map(format_percent_change, contrast.ratio)
    significance = "" if contrast.verdict in ranking.SIGNIFICANT_VERDICTS else "not "
    evidence = (
        f"{labels.describe_confidence(comparison)} confidence interval {low} to {high}, "
        f"{significance}significant"
    )
    if len(comparison.draws) == 1:
        evidence = "one replicate, so no confidence interval"
    metric_name = labels.get_metric_name(comparison, comparison.measures[0])
    return f"changes the test {metric_name} by {change} against {baseline_name} ({evidence})"
