"""Suggest one follow-up: longer training, a wider grid, or a confirmation on new data."""

from collections.abc import Iterator
from typing import Any

from fitless.analysis.axes import SHARED_SWEEP
from fitless.analysis.intervals import Verdict
from fitless.analysis.records import (
    Comparison,
    ConvergenceStatus,
    EquivalenceStatus,
    GridEdge,
    MethodRecord,
    Recommendation,
)
from fitless.core.enums import Sampling
from fitless.core.yaml_scalars import format_yaml
from fitless.reporting.text import labels
from fitless.reporting.text.experiment_setup import Snippet

#: The largest number of replicates that a confirmation is advised to have.
MAX_CONFIRMATION_REPLICATES = 200


def suggest_next_step(comparison: Comparison) -> Snippet | None:
    """Return the most urgent step. Its `code`, if any, is YAML to merge into the config."""
    if any(comparison.rows[group.reference].diverged for group in comparison.lists):
        return Snippet("Lower the learning rate, since a baseline diverged.")
    steps: list[Snippet | None] = []
    for recommendation in comparison.recommendations:
        steps += _suggest_tuning(comparison, comparison.rows[recommendation.recommended])
    steps += [suggest_confirmation(comparison, item) for item in comparison.recommendations]
    return next(filter(None, steps), None)


def _suggest_tuning(comparison: Comparison, record: MethodRecord) -> Iterator[Snippet]:
    if not (record.has_network or record.winner):  # other models have fixed grids
        return
    name = labels.describe_method_and_level(comparison, record)
    if record.learning and record.learning.course == ConvergenceStatus.STILL_IMPROVING:
        yield Snippet(
            f"Train for longer: with {name}, the median validation loss was still falling at step "
            f"{record.learning.steps[-1]:,}."
        )
    excluded = record.sweep.not_compared if record.sweep else []
    for index, tuned in enumerate(record.tuned):
        if not tuned.edge:
            continue
        sign, direction = (-1, "below") if tuned.edge == GridEdge.SMALLEST else (1, "above")
        if index or not any(sign * (value - float(tuned.best)) > 0 for value in excluded):
            assignment = labels.format_assignment(tuned.symbol, tuned.best)
            yield Snippet(f"Extend the grid {direction} {assignment}, the best value for {name}.")


def suggest_confirmation(comparison: Comparison, recommendation: Recommendation) -> Snippet | None:
    """Never advise adding replicates to a study that has been tested: that is optional stopping."""
    metadata, contrast = comparison.facts, recommendation.contrast
    if contrast.verdict == Verdict.TOO_FEW_REPLICATES:
        key = "draws" if metadata.sampling == Sampling.INDEPENDENT_SAMPLES else "seeds"
        return Snippet(f"Set the study's “{key}” to 10 or more, to get confidence intervals.")
    if contrast.evidence != EquivalenceStatus.INCONCLUSIVE or contrast.ratio.estimate >= 1:
        return None
    name = labels.describe_method_and_level(comparison, comparison.rows[recommendation.tested])
    if metadata.sampling in (Sampling.SPLITS, Sampling.TEST_SET):
        return Snippet(
            f"Test {name} on new examples: {contrast.irreducible_fraction:.0%} of the variance of "
            "its change is due to the examples, and more replicates reduce only the rest."
        )
    if config := build_confirmation_config(comparison, recommendation):
        text = f"Test {name} once more, on new data alone, and report that outcome:"
        return Snippet(text, format_yaml({"studies": {metadata.study: config}}))
    return None


def build_confirmation_config(
    comparison: Comparison, recommendation: Recommendation
) -> dict[str, Any]:
    """Return the study keys that test one candidate on new samples, or none for a final study.

    A study with no more than one candidate is final, and a confirmation is such a study. So there
    are at most two tests, and a false gain uses only one tail of each test's significance level.
    """
    metadata, tested = comparison.facts, comparison.rows[recommendation.tested]
    sweeps = [record.sweep for record in comparison.rows.values() if record.sweep]
    if metadata.vary or sum(len(sweep.points) for sweep in sweeps) <= 1:
        return {}
    # The estimated count has a power of about 50%, and twice that count of about 80%.
    count = len(comparison.draws)
    estimated_count = count + (recommendation.contrast.more_draws or MAX_CONFIRMATION_REPLICATES)
    config: dict[str, Any] = {
        "data": {"seed": metadata.data["seed"] + 1},
        "draws": max(count, min(2 * estimated_count, MAX_CONFIRMATION_REPLICATES)),
        "sweeps": {sweep.name: None for sweep in sweeps if sweep.name != SHARED_SWEEP},
    }
    config["sweeps"] |= tested.config.get("sweeps", {})
    if "combine_with" in tested.config:
        config["sweeps"]["combination"] = tested.config["combine_with"]
    baselines = [comparison.rows[group.reference] for group in comparison.lists]
    if any(record.sweep for record in baselines):
        config |= {"combine_with": None, "leave_one_out": False}
    if any(record.size for record in baselines):
        config["ensemble_size"] = None
    return config
