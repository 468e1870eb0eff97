"""The sentences that precede a report's findings, since they limit how far it can be trusted."""

import numpy as np

from fitless.analysis import diagnostics
from fitless.analysis.intervals import Verdict
from fitless.analysis.method_scores import get_mean_pseudocount
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import ResultType, Sampling
from fitless.core.text import join_words
from fitless.reporting.text import labels
from fitless.reporting.text.labels import capitalize_first


def build_alerts(comparison: Comparison, checked: list[MethodRecord]) -> list[str]:
    """`checked` are the methods that must beat the constant prediction."""
    alerts = [text for record in checked for text in _check_constant(comparison, record)]
    alerts += comparison.facts.notices + _list_ineffective_methods(comparison)
    if comparison.facts.sampling == Sampling.ONE_SAMPLE:
        alerts.append(
            "All replicates share one fixed sample, so other data may reverse the result."
        )
    return alerts + _list_training_failures(comparison)


def list_controls(comparison: Comparison) -> list[MethodRecord]:
    """Return the unregularized method at the first level, or at each level of a data key."""
    controls: dict[str, MethodRecord] = {}
    for record in comparison.rows.values():
        controls.setdefault(record.level, record)
    vary = comparison.facts.vary
    if vary and not vary.is_data_key:
        return [controls[str(vary.reference)]]
    return list(controls.values())


def _check_constant(comparison: Comparison, record: MethodRecord) -> list[str]:
    metric = comparison.measures[0]
    constant_scores = labels.get_constant_scores(comparison, record, metric)
    if not constant_scores or record.diverged:
        return []
    errors, constant_errors = np.array([record.scores[metric]["test"].each, constant_scores])
    if diagnostics.is_better_than_constant(errors, constant_errors, comparison.facts.overlap):
        return []
    mean, constant_mean = (labels.format_score(e.mean(), metric) for e in (errors, constant_errors))
    return [
        f"With {labels.describe_method_and_level(comparison, record)}, the model does not beat a "
        f"constant prediction: its test {labels.get_metric_name(comparison, metric)} averages "
        f"{mean}, and the constant's {constant_mean}."
    ]


def _list_ineffective_methods(comparison: Comparison) -> list[str]:
    """The best recorded step is no setting, and equals its baseline whenever it is the last."""
    return [
        capitalize_first(
            f"{labels.describe_method_and_level(comparison, record)} has no effect on training: "
            "the errors equal its baseline's bit for bit."
        )
        for record in comparison.rows.values()
        if record.kind != ResultType.BEST_STEP
        and any(contrast.verdict == Verdict.NO_EFFECT for contrast in record.contrasts.values())
    ]


def _list_training_failures(comparison: Comparison) -> list[str]:
    metric, sentences = comparison.measures[0], []
    pseudocount = get_mean_pseudocount(metric, comparison.facts)
    for record in comparison.rows.values():
        # The best step of a network that trains well can be early, at a large training error.
        if record.kind == ResultType.BEST_STEP or not record.has_network or record.diverged:
            continue
        train, test = (np.array(record.scores[metric][split].each) for split in ("train", "test"))
        if indices := diagnostics.find_failed_replicates(train, test, pseudocount):
            seeds = join_words(f"seed {comparison.draws[index]}" for index in indices)
            error, median = (
                labels.format_score(value, metric)
                for value in (min(train[indices]), np.median(train))
            )
            sentences.append(
                f"With {labels.describe_method_and_level(comparison, record)}, {seeds} failed to "
                f"train: the training {labels.get_metric_name(comparison, metric)} is at least "
                f"{error}, and the median is {median}. The results include all seeds."
            )
    return sentences
