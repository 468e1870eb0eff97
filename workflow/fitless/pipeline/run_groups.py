"""Expand a study into run groups, their candidates, and the batches of seeds that jobs train."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from fitless.analysis.axes import (
    BASELINE,
    LEARNING_RATE_DIM,
    MEMBER_SEED_STRIDE,
    MEMBERS,
    SCRATCH,
    CandidateCoordinates,
    Sweep,
    SweepPoint,
    get_last_component,
)
from fitless.config import Config
from fitless.config.experiment import ExperimentConfig, parse_number
from fitless.config.study import Study
from fitless.config.sweeps import get_regularizer_class
from fitless.config.vary import Level, make_slug
from fitless.core.enums import DatasetCapability
from fitless.core.errors import UserError
from fitless.datasets import DataSource, GeneratedSource


class SeedBatch(NamedTuple):
    """The networks that one job trains."""

    seeds: range
    #: The index of each network's data sample, or None if all share the source's fixed sample.
    replicates: range | None


class CandidateSpec(NamedTuple):
    """One hyperparameter setting of a result: a level, a sweep point and a learning rate."""

    coordinates: CandidateCoordinates
    #: The directory name of its runs, as in `dropout=0.1+l2=0.001`.
    label: str
    experiment: ExperimentConfig
    learning_rate: float
    regularizers: dict[str, float]
    #: Whether it has no regularizer, and no swept key that differs from its level's config.
    is_baseline: bool


@dataclass
class RunGroup:
    """A study's runs under one sampling scheme: on its fixed sample, or on one per replicate."""

    study_name: str
    study: Study
    #: The directory of its results, relative to data/results.
    directory: str
    uses_fixed_sample: bool
    replicate_count: int
    replicates_per_job: int
    #: The size of the seed batches of additional ensemble members, on the fixed sample.
    members_per_job: int
    #: The group whose baseline networks initialize this one's, for `start_from`.
    pretraining_group: RunGroup | None = None

    @cached_property
    def sweeps(self) -> dict[str, Sweep]:
        """The study's sweeps. On independent samples, they lack the `not_compared` strengths."""
        sweeps = dict(self.study.sweeps)
        if self.uses_fixed_sample or not self.study.keep_sample:
            return sweeps
        for name, excluded in (self.study.not_compared or {}).items():
            sweep = sweeps.get(name)
            # If an excluded strength is absent, the user replaced the list, so all are compared.
            if sweep and not sweep.values and set(excluded) < set(sweep.strengths):
                compared = [strength for strength in sweep.strengths if strength not in excluded]
                sweeps[name] = sweep.model_copy(
                    update={"strengths": compared, "not_compared": excluded}
                )
        return sweeps

    @property
    def gathered_results(self) -> list[str]:
        """The names of the results that the rule `gather` builds from runs."""
        names = [BASELINE, *self.sweeps]
        if self.study.ensemble_size:
            names.append(MEMBERS)
        if self.pretraining_group:
            names.append(SCRATCH)
        return names

    @property
    def ensemble_results(self) -> dict[str, str]:
        """For each result that the rule `average` builds, the result that holds its members."""
        ensembles = {
            f"{name}_ensemble": name
            for name, sweep in self.sweeps.items()
            if any(
                get_regularizer_class(regularizer).averaged for regularizer in sweep.regularizers
            )
        }
        if self.study.ensemble_size:
            ensembles["ensemble"] = MEMBERS
        return ensembles

    @property
    def all_results(self) -> list[str]:
        return [*self.gathered_results, *self.ensemble_results]

    @property
    def compared_results(self) -> dict[str, str]:
        """For each sweep, the result that is compared: its ensemble if it has one, else itself."""
        ensembles = {members: name for name, members in self.ensemble_results.items()}
        return {name: ensembles.get(name, name) for name in self.sweeps}

    def contains_members(self, result: str) -> bool:
        return result in self.ensemble_results.values()

    def count_members(self, result: str) -> int:
        """Return the number of networks per replicate in `result`."""
        return (self.study.ensemble_size or 1) if self.contains_members(result) else 1

    def split_seeds(self, member_count: int = 1, isolate_first: bool = False) -> list[SeedBatch]:
        """Partition the seeds into jobs. With `isolate_first`, seed 0 gets a job of its own.

        Batches end at multiples of `replicates_per_job`, so adding seeds retrains no full batch.
        """
        count = self.replicate_count
        boundaries = {*range(0, count, self.replicates_per_job), count}
        if isolate_first:
            boundaries.add(1)
        ranges = [range(start, stop) for start, stop in pairwise(sorted(boundaries))]
        if self.uses_fixed_sample:
            extra, size = range(count, count * member_count), self.members_per_job
            ranges += [extra[start : start + size] for start in range(0, len(extra), size)]
            return [SeedBatch(seeds, None) for seeds in ranges]
        return [
            SeedBatch(range(replicates.start + offset, replicates.stop + offset), replicates)
            for offset in range(0, member_count * MEMBER_SEED_STRIDE, MEMBER_SEED_STRIDE)
            for replicates in ranges
        ]

    def list_candidates(self, result: str) -> list[CandidateSpec]:
        """Return one candidate for each level, sweep point and learning rate of `result`."""
        sweep = self.sweeps.get(result)
        points = sweep.points if sweep else [()]
        return [
            candidate
            for level in self.study.levels
            for point in points
            for candidate in self._expand_learning_rates(result, level, point)
        ]

    def _expand_learning_rates(
        self, result: str, level: Level, point: SweepPoint
    ) -> list[CandidateSpec]:
        experiment, regularizers, overrides = level.experiment, {}, {}
        if point:
            sweep = self.sweeps[result]
            experiment, settings = level.apply_sweep(sweep, point), sweep.get_settings(point)
            regularizers = sweep.get_regularizer_strengths(point)
            # A swept value that equals the study's own setting reuses the baseline's runs.
            if sweep.keys and not experiment.has_same_settings(level.experiment):
                overrides = {get_last_component(key): settings[key] for key in sorted(sweep.keys)}

        candidates = []
        for learning_rate in experiment.training.learning_rate:
            is_tuned = bool(experiment.tuned_learning_rates)
            terms = [f"{name}={regularizers[name]}" for name in sorted(regularizers)]
            if not terms:
                terms.append(SCRATCH if result == SCRATCH else BASELINE)
            terms += [_format_label_term(key, value) for key, value in overrides.items()]
            if is_tuned:
                terms.append(_format_label_term(LEARNING_RATE_DIM, learning_rate))
            if self.study.varied_key:
                terms.append(_format_label_term(self.study.varied_key.dimension, level.name))
            coordinates = CandidateCoordinates(
                strengths=point,
                learning_rate=learning_rate if is_tuned else None,
                level=level.name,
            )
            label, is_baseline = "+".join(terms), not (regularizers or overrides)
            candidates.append(
                CandidateSpec(
                    coordinates, label, experiment, learning_rate, regularizers, is_baseline
                )
            )
        return candidates


def _format_label_term(key: str, value: object) -> str:
    number = parse_number(value)
    return f"{make_slug(key)}={make_slug(value)[:60] if number is None else number}"


def _count_resampled_replicates(study: Study, config: Config) -> tuple[int, int] | None:
    """Return (total, per job) for replicates with their own sample, or None if there are none."""
    capabilities = study.data.capabilities
    if study.has_comparison and DatasetCapability.SPLITS not in capabilities:
        # Verdicts are based on independent samples, unless the config sets `draws: 1`.
        count = study.draws or config.draws
        if count == 1:
            return None
        # Without `keep_sample`, there is no fixed sample for the study's `seeds` to apply to.
        if study.seeds and not (study.draws or study.keep_sample):
            count = study.seeds
        return count, config.draws_per_job
    # Without verdicts, networks share the source's fixed sample, if any, unless `draws` is set.
    if DatasetCapability.ONE_SAMPLE in capabilities and study.draws in (None, 1):
        return None
    return study.draws or study.seeds or config.seeds, config.seeds_per_job


def _build_study_groups(name: str, config: Config) -> list[RunGroup]:
    study, members_per_job = config.studies[name], config.draws_per_job
    seed_count = study.seeds or config.seeds
    fixed = RunGroup(name, study, name, True, seed_count, config.seeds_per_job, members_per_job)
    counts = _count_resampled_replicates(study, config)
    if counts is None:
        return [fixed]
    if study.keep_sample:
        return [fixed, RunGroup(name, study, f"{name}/draws", False, *counts, members_per_job)]
    return [RunGroup(name, study, name, False, *counts, members_per_job)]


def _identify_examples(data: DataSource) -> list[object]:
    """Return a value that is equal for two `data` sections that may share labelled examples."""
    settings = data.model_dump()
    identity = [data.source, settings.get(data.source), settings.get("target")]
    return [*identity, data.seed] if isinstance(data, GeneratedSource) else identity


def validate_pretraining(group: RunGroup) -> None:
    """Reject a `start_from` whose networks may have trained on the group's held-out examples."""
    if not (pretraining := group.pretraining_group):
        return
    pretraining_data = pretraining.study.data
    for data in (level.experiment.data for level in group.study.levels):
        if _identify_examples(data) != _identify_examples(pretraining_data):
            continue
        is_same_data = data.model_dump() == pretraining_data.model_dump()
        if isinstance(data, GeneratedSource):
            is_safe, hint = is_same_data, f"set a data.seed other than {data.seed}"
        else:
            is_safe = is_same_data and pretraining.replicate_count >= group.replicate_count
            hint = f"give it the same data section, and at least {group.replicate_count} seeds"
        if not is_safe:
            raise UserError(
                f"config: studies.{group.study_name}.start_from: {pretraining.study_name} may "
                f"train on this study's validation and test examples; {hint}"
            )


def build_run_groups(config: Config) -> dict[str, RunGroup]:
    """Return all run groups by directory. A study with `keep_sample` also has `<study>/draws`."""
    groups = {
        group.directory: group
        for name in config.studies
        for group in _build_study_groups(name, config)
    }
    for group in groups.values():
        if name := group.study.start_from:
            is_resampled = not group.uses_fixed_sample and f"{name}/draws" in groups
            group.pretraining_group = groups[f"{name}/draws" if is_resampled else name]
    return groups
