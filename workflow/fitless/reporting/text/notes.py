"""The definitions and footnotes of a comparison's tables."""

from fitless.analysis.records import Comparison
from fitless.core.enums import ResultType
from fitless.reporting.text import labels
from fitless.reporting.text.ranking import RECOMMENDED_MARK, TIED_MARK
from fitless.training.metadata import LossType

DEFINITIONS = {
    "Replicate (or fold)": "one repetition of the experiment",
    "Baseline": "the method that a change is relative to",
    "Confidence interval": "the plausible range of a change; significant if it excludes 0",
}
MARK_LEGEND = (
    f"{RECOMMENDED_MARK} recommended, selected on validation. "
    f"{TIED_MARK} not significantly different from the lowest test error."
)
EDGE_LEGEND = f"{labels.EDGE_MARK} at the edge of its grid."


def explain_changes(comparison: Comparison) -> str:
    text = f"Change is relative to the baseline: {comparison.estimator}"
    if len(comparison.draws) == 1:
        return f"{text}. One replicate gives no confidence interval."
    confidence = labels.describe_confidence(comparison)
    return f"{text}, with simultaneous {confidence} confidence intervals (Bonferroni) in brackets."


def describe_divergences(comparison: Comparison) -> list[str]:
    """Return a sentence for each candidate with a diverged network, selected or not."""
    sentences = []
    for divergence in comparison.divergences:
        coordinates = [labels.format_assignment(*item) for item in divergence.place.items()]
        candidate = ", ".join([divergence.title, *coordinates])
        sentences.append(f"{candidate}: {divergence.count} of {len(comparison.draws)} diverged.")
    return sentences


def build_notes(comparison: Comparison) -> list[str]:
    notes = [
        explain_changes(comparison),
        "The errors are arithmetic means over the replicates, which one outlier can dominate. "
        "Wins counts the replicates in which a method has a lower test error than the baseline.",
    ]
    if comparison.recommendations:
        notes.append(
            f"{MARK_LEGEND} {EDGE_LEGEND} The recommended method is the simplest within one "
            "standard error of the best on validation. To avoid selection bias, each replicate's "
            "hyperparameters are selected on the other replicates' validation sets."
        )
    if comparison.calibrated:
        notes.append("Temperature scaling divides the logits by one number, fitted on validation.")
    elif comparison.facts.loss == LossType.LOG_LOSS:
        notes.append("Without temperature scaling, the log loss also measures overconfidence.")
    if any(record.kind == ResultType.MEMBERS for record in comparison.rows.values()):
        notes.append("Single networks are the unregularized ensemble's members, taken one by one.")
    if noise_floor := comparison.facts.noise_floor:
        notes.append(
            f"The noise floor, {noise_floor:.3g}, is the mean squared error of the true function, "
            "so no method can expect less."
        )
    if comparison.nondeterministic:
        notes.append(
            "These results are not bit-reproducible: a model uses an operator that has no "
            "deterministic form on a GPU, so another build may differ by rounding."
        )
    return notes + describe_divergences(comparison)
