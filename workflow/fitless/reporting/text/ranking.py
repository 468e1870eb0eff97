"""Format each `ComparisonGroup` as a table of strings, which all output formats then render."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitless.analysis.intervals import EQUIVALENCE_MARGIN, Interval, Verdict
from fitless.analysis.records import (
    Comparison,
    ComparisonGroup,
    Contrast,
    EquivalenceStatus,
    GroupType,
    MethodRecord,
)
from fitless.core.enums import MetricType
from fitless.core.text import format_percent_change
from fitless.reporting.text import labels

RECOMMENDED_MARK, TIED_MARK = "●", "○"
SIGNIFICANT_VERDICTS = (Verdict.BETTER, Verdict.WORSE)
#: The verdicts whose stored values are not shown as they are.
VERDICT_LABELS = {
    Verdict.NO_DIFFERENCE: "not significant",
    Verdict.TOO_FEW_REPLICATES: "too few replicates",
    Verdict.BASELINE: "baseline",
    Verdict.BASELINE_DIVERGED: "the baseline diverged",
}


class RankingRow(NamedTuple):
    """The formatted cells of one method, by one metric."""

    record: MethodRecord
    name: str
    hyperparameters: str
    #: The mean error, by split.
    means: dict[str, str]
    verdict: Verdict
    verdict_label: str
    #: `RECOMMENDED_MARK`, `TIED_MARK` or empty.
    mark: str
    #: The remaining fields are empty for the baseline, and if the method or baseline diverged.
    contrast: Contrast | None = None
    #: The ratio to the baseline and its confidence interval, as percent changes.
    change: str = ""
    bounds: str = ""
    #: Wins and any ties, as in "7/10 (2)".
    wins: str = ""


class RankingTable(NamedTuple):
    """One group by one metric. All changes are relative to the group's baseline."""

    group: ComparisonGroup
    metric: MetricType
    #: Text such as "test error rate".
    metric_name: str
    #: Text such as "With train size 50, against no regularization".
    heading: str
    #: Including the baseline. Methods are sorted best first, and levels keep their own order.
    rows: list[RankingRow]
    #: The mean test error of the constant prediction, with that label. May be empty.
    constant: str

    def get_row(self, key: str) -> RankingRow:
        return next(row for row in self.rows if row.record.key == key)

    @property
    def baseline(self) -> RankingRow:
        return self.get_row(self.group.reference)

    @property
    def caption(self) -> str:
        text = f"{self.heading}, by {self.metric_name}"
        return f"{text} ({self.constant})" if self.constant else text

    @property
    def alternatives(self) -> list[RankingRow]:
        return [row for row in self.rows if row is not self.baseline]


def build_tables(comparison: Comparison, metric: MetricType) -> list[RankingTable]:
    return [build_table(comparison, group, metric) for group in comparison.lists]


def build_table(comparison: Comparison, group: ComparisonGroup, metric: MetricType) -> RankingTable:
    keys = group.standings[metric].order
    if group.question == GroupType.LEVELS:
        keys = [key for key in comparison.rows if key in keys]
    rows = [_build_row(comparison, group, metric, key) for key in keys]
    baseline = comparison.rows[group.reference]
    metric_name = f"test {labels.get_metric_name(comparison, metric)}"
    constant = ""
    if scores := labels.get_constant_scores(comparison, baseline, metric):
        constant = f"constant prediction: {labels.format_score(float(np.mean(scores)), metric)}"
    return RankingTable(
        group, metric, metric_name, _format_heading(comparison, group), rows, constant
    )


def _format_heading(comparison: Comparison, group: ComparisonGroup) -> str:
    baseline = comparison.rows[group.reference]
    method = labels.get_method_phrase(comparison, baseline)
    if baseline.level:
        level = labels.describe_level(comparison.facts, baseline.level)
        if group.question != GroupType.LEVELS:
            return f"With {level}, against {method}"
        if labels.has_several_methods(comparison):
            return f"With {method}, against {level}"
        return f"Against {level}"
    if comparison.lists[0].question == GroupType.MODEL_FAMILIES != group.question:
        return f"Among networks, against {method}"
    return f"Against {method}"


def format_ratio(ratio: Interval) -> tuple[str, str]:
    """Return the change and its interval, as in ("−20%", "[−30%, −10%]")."""
    change, low, high = map(format_percent_change, ratio)
    return change, "" if math.isnan(ratio.low) else f"[{low}, {high}]"


def _build_row(
    comparison: Comparison, group: ComparisonGroup, metric: MetricType, key: str
) -> RankingRow:
    record = comparison.rows[key]
    name = labels.get_method_title(comparison, record)
    if group.question == GroupType.LEVELS:
        name = labels.capitalize_first(labels.describe_level(comparison.facts, record.level))
    if record.diverged:
        verdict = Verdict.DIVERGED
    elif key == group.reference:  # it may have a contrast from another group
        verdict = Verdict.BASELINE
    else:
        verdict = record.contrasts[metric].verdict
    scores = record.scores[metric]
    row = RankingRow(
        record,
        name,
        hyperparameters=labels.format_configuration(comparison, record, mark_edges=True),
        means={
            split: labels.format_score(scores[split].mean.estimate, metric)
            for split in labels.SPLIT_LABELS
            if split in scores
        },
        verdict=verdict,
        verdict_label=VERDICT_LABELS.get(verdict, verdict),
        mark=_get_mark(comparison, group, metric, key),
    )
    if verdict == Verdict.DIVERGED:
        return row._replace(verdict_label=f"{record.diverged} of {len(comparison.draws)} diverged")
    if verdict in (Verdict.BASELINE, Verdict.BASELINE_DIVERGED):
        return row

    contrast = record.contrasts[metric]
    if contrast.evidence == EquivalenceStatus.EQUIVALENT:
        row = row._replace(verdict_label=f"equivalent within {EQUIVALENCE_MARGIN:.0%}")
    change, bounds = format_ratio(contrast.ratio)
    ties = f" ({contrast.ties})" if contrast.ties else ""
    wins = f"{contrast.wins}/{len(comparison.draws)}{ties}"
    return row._replace(contrast=contrast, change=change, bounds=bounds, wins=wins)


def _get_mark(comparison: Comparison, group: ComparisonGroup, metric: MetricType, key: str) -> str:
    if metric != comparison.measures[0] or comparison.rows[key].diverged:
        return ""
    if key in get_recommended_keys(comparison):
        return RECOMMENDED_MARK
    ranking = group.standings[metric]
    is_ranked = comparison.recommendations and group in get_main_groups(comparison)
    is_tied_with_best = len(comparison.draws) > 1 and key in (ranking.order[0], *ranking.tied)
    return TIED_MARK if is_ranked and is_tied_with_best else ""


def get_main_groups(comparison: Comparison) -> list[ComparisonGroup]:
    """Return the first group, and its counterpart at each other level of a varied key."""

    def get_signature(group: ComparisonGroup) -> tuple[GroupType, str]:
        return group.question, comparison.rows[group.reference].result

    main_signature = get_signature(comparison.lists[0])
    return [group for group in comparison.lists if get_signature(group) == main_signature]


def get_recommended_keys(comparison: Comparison) -> list[str]:
    return [recommendation.recommended for recommendation in comparison.recommendations]


def compute_axis_limits(
    ratios: Sequence[Interval], extra_values: Sequence[float] = ()
) -> tuple[float, float]:
    """Return the limits of a log axis that includes 1, the point estimates and `extra_values`.

    An interval can be practically unbounded, so those far wider than the median are clipped.
    """
    log_ratios = np.log(np.reshape(ratios, (-1, 3)).clip(1e-300, 1e300))
    points = np.concatenate([log_ratios[:, 0], np.log([0.99, 1.01, *extra_values])])
    low, high = points.min(), points.max()
    bounded = log_ratios[np.isfinite(log_ratios[:, 1])]
    if len(bounded):
        median_width = np.median(bounded[:, 2] - bounded[:, 1])
        max_extension = min(max(median_width, high - low), np.log(100))
        low = max(min(low, bounded.min()), low - max_extension)
        high = min(max(high, bounded.max()), high + max_extension)
    margin = (high - low) / 20
    return float(np.exp(low - margin)), float(np.exp(high + margin))
