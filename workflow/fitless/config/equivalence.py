"""Reject candidates and levels that differ in the config, but would train the same networks."""

from typing import Any

from fitless.analysis.axes import Sweep, SweepPoint
from fitless.config.experiment import ExperimentConfig
from fitless.config.sweeps import get_regularizer_class
from fitless.config.vary import Level
from fitless.core.hashing import compute_digest
from fitless.core.yaml_scalars import format_yaml
from fitless.datasets import GeneratedSource
from fitless.regularizers import Regularizer


def _resolve_settings(experiment: ExperimentConfig, strengths: dict[str, float]) -> dict[str, Any]:
    """Return a candidate's settings in canonical form, without those that cannot affect it."""
    model, training = experiment.model.model_dump(), experiment.training.model_dump()
    classes = {name: get_regularizer_class(name) for name in strengths}

    model |= {"hidden": experiment.model.hidden_sizes, "width": None}
    if not model["kernels"]:
        del model["channels"]
    if not model["hidden"]:
        del model["skip"]
    if not (model["module"] or model["hidden"] or model["kernels"]):
        del model["activation"], model["batch_norm"]
        strengths = {
            name: value
            for name, value in strengths.items()
            if not classes[name].overrides_hook("hidden")
        }

    del training["records"]
    # A custom regularizer's class is not loaded here, so it may check.
    if not any(cls.checks or cls is Regularizer for cls in classes.values()):
        del training["check_every"]
    if isinstance(experiment.data, GeneratedSource):  # other sizes are unknown before a job runs
        train_size = experiment.data.train_size
        training["steps"], training["epochs"] = experiment.training.get_step_count(train_size), None
        training["batch_size"] = experiment.training.get_batch_size(train_size)
    return {"data": experiment.data.model_dump(), "model": model, "training": training} | strengths


def _compute_candidate_digest(level: Level, sweep: Sweep | None, point: SweepPoint = ()) -> str:
    if sweep is None:
        return compute_digest(_resolve_settings(level.experiment, {}))
    experiment = level.apply_sweep(sweep, point)
    return compute_digest(_resolve_settings(experiment, sweep.get_regularizer_strengths(point)))


def find_baseline_point(
    levels: list[Level], sweep: Sweep, baseline: Sweep | None
) -> SweepPoint | None:
    """Return the point of `sweep` that equals its baseline at every level, if there is one.

    `baseline` has one point, or is None for the unregularized network. Raise `ValueError` if that
    point is the sweep's only one, or if two points are equivalent.
    """
    points: dict[tuple[str, ...], SweepPoint] = {}
    for point in sweep.points:
        digests = tuple(_compute_candidate_digest(level, sweep, point) for level in levels)
        if digests in points:
            first, second = (format_yaml(sweep.get_settings(p)) for p in (points[digests], point))
            raise ValueError(
                f"{first} and {second} train the same network, since their difference has no "
                "effect with this study's model and training; remove one of the values"
            )
        points[digests] = point

    only_point = baseline.points[0] if baseline else ()
    baseline_point = points.get(
        tuple(_compute_candidate_digest(level, baseline, only_point) for level in levels)
    )
    if baseline_point and len(points) == 1:
        raise ValueError(
            f"{format_yaml(sweep.get_settings(baseline_point))} trains the same network as its "
            "baseline, since it has no effect with this study's model and training; change the "
            "value, or remove the sweep with null"
        )
    return baseline_point


def validate_distinct_levels(levels: list[Level], sweeps: list[Sweep]) -> None:
    """Reject two levels of `vary` at which the baseline and every candidate are equivalent."""
    levels_by_digests: dict[tuple[str, ...], Level] = {}
    for level in levels:
        digests = [_compute_candidate_digest(level, None)]
        digests += [_compute_candidate_digest(level, s, p) for s in sweeps for p in s.points]
        if (first := levels_by_digests.setdefault(tuple(digests), level)) is not level:
            raise ValueError(
                f"vary: {format_yaml(first.overrides)} and {format_yaml(level.overrides)} train "
                "the same networks, since their difference has no effect with this study's model "
                "and training; remove one of the levels"
            )
