"""Display names of methods, metrics, levels and replicates, shared by all output formats."""

import math
import re
from pathlib import PurePath
from typing import Any

from fitless.analysis.axes import LEARNING_RATE_KEY
from fitless.analysis.records import Comparison, MethodRecord, ResultMetadata, TunedHyperparameter
from fitless.core.enums import MetricType, ResultType, Sampling
from fitless.core.text import format_count, format_measurement, format_number
from fitless.training.metadata import LossType

#: Marks a hyperparameter at the edge of its grid.
EDGE_MARK = "†"
SPLIT_LABELS = {"train": "Training", "validation": "Validation", "test": "Test"}
#: How the data differ between replicates.
SAMPLING_LABELS = {
    Sampling.ONE_SAMPLE: "on one fixed sample",
    Sampling.INDEPENDENT_SAMPLES: "on independent samples",
    Sampling.SPLITS: "on different splits",
    Sampling.TEST_SET: "on one test set",
}
#: For methods whose titles are ungrammatical inside a sentence.
METHOD_PHRASES = {
    ResultType.SCRATCH: "training from scratch",
    ResultType.TRANSFERRED: "transfer",
    ResultType.MEMBERS: "single networks",
    ResultType.CONSTANT: "the constant prediction",
    ResultType.LINEAR: "the linear model",
}


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def to_midsentence_case(title: str) -> str:
    """Convert "Mixup + Dropout" to "mixup + dropout". Names such as L2 and AdamW are unchanged."""
    return re.sub(r"(?:^|(?<= \+ ))[A-Z][a-z]+\b", lambda match: match[0].lower(), title)


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return format_number(value) if isinstance(value, int | float) else str(value)


def format_assignment(symbol: str, value: Any) -> str:
    """Return text such as "λ = 0.001" or "learning rate = 0.01"."""
    return f"{symbol.replace('_', ' ')} = {format_value(value)}"


def get_replicate_noun(metadata: ResultMetadata) -> str:
    return "fold" if metadata.folds else "replicate"


def format_replicate_count(metadata: ResultMetadata, count: int) -> str:
    """Return text such as "20 replicates on independent samples"."""
    qualifier = "of cross-validation" if metadata.folds else SAMPLING_LABELS[metadata.sampling]
    return f"{format_count(count, get_replicate_noun(metadata))} {qualifier}"


def describe_replicates(comparison: Comparison) -> str:
    return format_replicate_count(comparison.facts, len(comparison.draws))


def describe_confidence(comparison: Comparison) -> str:
    """Return the simultaneous confidence level of the comparison's intervals, such as "95%"."""
    return f"{100 * (1 - comparison.risk):g}%"


def describe_task(metadata: ResultMetadata) -> str:
    task = "classification" if metadata.classes else "regression"
    if target := metadata.named_target:
        return f"{capitalize_first(task)} of {target.column} in {target.file}"
    for key in ("arrays", "function", "dataset"):
        if reference := metadata.data.get(key):
            return f"{capitalize_first(task)} on {PurePath(reference).name}"
    return f"{metadata.source_title} {task}"


def get_constant_scores(
    comparison: Comparison, record: MethodRecord, metric: MetricType
) -> list[float]:
    """Return the constant prediction's test errors on the data of `record`. Empty if unknown."""
    for other in comparison.rows.values():
        if other.kind == ResultType.CONSTANT:
            return other.scores[metric]["test"].each
        if other.level == record.level and metric in other.constant_scores:
            return other.constant_scores[metric]
    return []


def get_metric_name(comparison: Comparison, metric: MetricType) -> str:
    """Name the metric as it is scored, which for a loss may differ from the training loss."""
    name, metadata = comparison.names[metric], comparison.facts
    if metric == MetricType.LOSS and comparison.calibrated:
        return f"{name} after temperature scaling"
    if metric == MetricType.LOSS and metadata.table and not (metadata.classes or comparison.rooted):
        return f"{name} of the standardized target"
    return name


def get_axis_label(comparison: Comparison, metric: MetricType) -> str:
    """Figures plot an error rate as a percentage."""
    return get_metric_name(comparison, metric) + (", %" if metric == MetricType.ERROR else "")


def format_score(value: float, metric: MetricType) -> str:
    if metric == MetricType.ERROR and math.isfinite(value):
        return f"{value:.1%}"
    return format_measurement(value)


def describe_varied_key(metadata: ResultMetadata) -> str:
    """Return text such as "batch size" for the key `training.batch_size`."""
    assert metadata.vary
    return metadata.vary.dimension.replace("_", " ")


def describe_level(metadata: ResultMetadata, level: str) -> str:
    """Return text such as "batch size 4,000", "the tanh activation" or "no batch norm"."""
    key = describe_varied_key(metadata)
    if level == "true":
        return key
    if level == "false":
        return f"no {key}"
    assert metadata.vary
    (value,) = (value for value in metadata.vary.levels if str(value) == level)
    return f"the {value} {key}" if isinstance(value, str) else f"{key} {format_value(value)}"


def get_method_title(comparison: Comparison, record: MethodRecord) -> str:
    """Return the method's title, with its sweep's name if several sweeps share that title."""
    if record.winner:
        return "Best network"
    title = record.method.title
    results_with_title = {
        other.result
        for other in comparison.rows.values()
        if other.method.title == title and not other.winner
    }
    return f"{title} ({record.result})" if len(results_with_title) > 1 else title


def get_method_phrase(comparison: Comparison, record: MethodRecord) -> str:
    """Return the method's name for use inside a sentence."""
    if record.kind == ResultType.ENSEMBLE and not get_swept_hyperparameter(record):
        return "an ensemble"
    if record.winner:
        return "the best network"
    title = get_method_title(comparison, record)
    if record.sweep and record.sweep.is_ablation:
        return f"the combination {to_midsentence_case(title)}"
    return METHOD_PHRASES.get(record.kind) or to_midsentence_case(title)


def has_several_methods(comparison: Comparison) -> bool:
    return len({record.result for record in comparison.rows.values()}) > 1


def describe_method_and_level(comparison: Comparison, record: MethodRecord) -> str:
    """Return text such as "dropout and batch norm"."""
    phrase = get_method_phrase(comparison, record)
    if not record.level:
        return phrase
    level = describe_level(comparison.facts, record.level)
    return f"{phrase} and {level}" if has_several_methods(comparison) else level


def get_swept_hyperparameter(record: MethodRecord) -> TunedHyperparameter | None:
    """Return the hyperparameter of the method's sweep, not the learning rate that all tune."""
    if record.tuned and (
        record.tuned[0].name != LEARNING_RATE_KEY or record.kind == ResultType.SWEEP
    ):
        return record.tuned[0]
    return None


def format_hyperparameters(record: MethodRecord, *, mark_edges: bool = False) -> str:
    """List the best hyperparameters. `mark_edges` appends `EDGE_MARK` to those at a grid's edge."""
    entries = [record.method.title] if record.winner else []
    for tuned in record.tuned:
        mark = EDGE_MARK if mark_edges and tuned.edge else ""
        entries.append(format_assignment(tuned.symbol, tuned.best) + mark)
    entries += [format_assignment(symbol, value) for symbol, value in record.method.fixed]
    if record.kind == ResultType.BEST_STEP and record.stopped_at is not None:
        entries.append(f"near step {record.stopped_at:,}")
    if record.kind == ResultType.MEMBERS:
        entries.append(f"geometric mean of {record.size}")
    elif record.size:
        entries.append(f"{record.size} networks")
    return ", ".join(entries)


def get_loss_name(metadata: ResultMetadata) -> str:
    """Return the name of the training loss, short enough for an axis label."""
    names = {LossType.PLAYGROUND: "½ mean squared error", LossType.CUSTOM: "custom loss"}
    return names.get(metadata.loss, str(metadata.loss))


def format_configuration(
    comparison: Comparison, record: MethodRecord, *, mark_edges: bool = False
) -> str:
    """List the best hyperparameters, and then the other keys that the method's level sets."""
    vary = comparison.facts.vary
    overrides = vary.also.get(record.level, {}) if vary else {}
    entries = [format_hyperparameters(record, mark_edges=mark_edges)]
    entries += [format_assignment(*item) for item in overrides.items()]
    return ", ".join(filter(None, entries))
