"""The jobs that a config expands to, and the paths of their outputs.

The file name of a dataset or a run contains its digest, so a change of config or code never
overwrites one.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fitless.analysis.axes import (
    BASELINE,
    MEMBER_SEED_STRIDE,
    MEMBERS,
    SCRATCH,
    CandidateCoordinates,
)
from fitless.config import Config
from fitless.config.study import Study
from fitless.config.sweeps import get_regularizer_class
from fitless.core.hashing import compute_digest
from fitless.datasets import DataSource
from fitless.pipeline import resource_estimates
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.dataset_jobs import build_dataset_spec
from fitless.pipeline.job_spec import JobSpec
from fitless.pipeline.resource_estimates import Resources
from fitless.pipeline.run_groups import (
    CandidateSpec,
    RunGroup,
    SeedBatch,
    build_run_groups,
    validate_pretraining,
)
from fitless.training.profiles import ProfileRequest, ProfileResult
from fitless.training.settings import RunConfig, is_code_reference


@dataclass
class DatasetJob:
    label: str
    spec: JobSpec
    resources: Resources

    @cached_property
    def path(self) -> str:
        return f"data/datasets/{self.label}.{compute_digest(asdict(self.spec))}.nc"


@dataclass(eq=False)
class RunJob:
    """A job that trains one candidate on one batch of seeds."""

    study_name: str
    label: str
    #: `spec` without its fingerprints, which are computed for all runs at once.
    base_spec: JobSpec
    get_fingerprint_ids: Callable[[RunJob], list[str]]
    #: Estimated from the config. `Plan.get_resources` refines it with the smoke test's profile.
    estimate: Resources
    data: DataSource
    settings: RunConfig
    coordinates: CandidateCoordinates
    dataset: DatasetJob
    #: The runs whose networks initialize this one's, for `start_from`.
    pretraining_runs: list[RunJob]

    @property
    def uses_user_code(self) -> bool:
        """If true, the job waits for its study's smoke test."""
        return bool(_list_user_code(self.settings))

    @cached_property
    def spec(self) -> JobSpec:
        fingerprints = self.get_fingerprint_ids(self) if self.uses_user_code else []
        return replace(self.base_spec, fingerprints=fingerprints)

    @cached_property
    def inputs(self) -> list[str]:
        return [self.dataset.path, *(job.path for job in self.pretraining_runs)]

    @cached_property
    def cost_key(self) -> str:
        """Equal for runs that differ only in seeds, learning rate and built-in regularizers."""
        run = self.settings
        training = run.training.model_dump(exclude={"learning_rate", "check_every", "precision"})
        return compute_digest([repr(self.data), repr(run.model), training, run.definitions])

    @cached_property
    def digest(self) -> str:
        return compute_digest([asdict(self.spec), self.inputs])

    @property
    def path(self) -> str:
        return f"data/runs/{self.label}.{self.digest}.nc"


@dataclass
class SmokeTestJob:
    spec: JobSpec
    resources: Resources
    dataset_paths: list[str]


def get_smoke_test_path(study_name: str, extension: str) -> str:
    return f"data/runs/{study_name}/trial.{extension}"


def get_result_path(directory: str, result: str) -> str:
    return f"data/results/{directory}/{result}.nc"


class Plan:
    """The jobs of a config. A study is expanded on first use, because that reads its files."""

    def __init__(self, config: Config, spec_builder: JobSpecBuilder | None = None):
        self.config, self.spec_builder = config, spec_builder or JobSpecBuilder()
        #: Returns the `JobSpec.fingerprints` of a run with user code. The Snakefile sets it.
        self.get_fingerprint_ids: Callable[[RunJob], list[str]] = lambda job: []
        #: The run groups of all studies, by their directory below data/results.
        self.groups = build_run_groups(config)
        self._datasets_by_path: dict[str, DatasetJob] = {}
        self._datasets_by_batch: dict[tuple[str, str, range | None], DatasetJob] = {}
        self._runs_by_result: dict[tuple[str, str], list[RunJob]] = {}
        self._runs_by_path: dict[str, RunJob] = {}
        self._smoke_tests: dict[str, SmokeTestJob] = {}

    def validate_selected_studies(self) -> None:
        """Raise `UserError` early for a missing file, a data leak or an exceeded limit."""
        resource_estimates.check_job_count(self._selected_groups)
        for group in self._selected_groups:
            validate_pretraining(group)
        for name, study in self.config.selected_studies.items():
            resource_estimates.check_double_descent(name, study)
        self.list_selected_runs()

    @property
    def _selected_groups(self) -> list[RunGroup]:
        selected = self.config.selected_studies
        return [group for group in self.groups.values() if group.study_name in selected]

    # Datasets

    def _get_dataset(
        self, group: RunGroup, data: DataSource, replicates: range | None
    ) -> DatasetJob:
        """The path names the source and not the study, so studies with equal data share it."""
        key = (group.directory, repr(data), replicates)
        if key not in self._datasets_by_batch:
            label = f"draws-{replicates[0]}-{replicates[-1]}" if replicates else "sample"
            sample_count = len(replicates) if replicates else 1
            resources = resource_estimates.estimate_dataset_job(
                group.study_name, data, sample_count
            )
            if data.code:  # the estimate is a guess
                resources = resources.apply_overrides(group.study.resources)
            spec = build_dataset_spec(
                self.spec_builder, data, replicates, group.replicate_count, group.study.files
            )
            job = DatasetJob(f"{data.source}/{label}", spec, resources)
            self._datasets_by_batch[key] = self._datasets_by_path[job.path] = job
        return self._datasets_by_batch[key]

    def list_datasets(self, directory: str) -> list[DatasetJob]:
        """Return the dataset of each seed batch, for a run group whose study has no `vary`."""
        group = self.groups[directory]
        batches = group.split_seeds()
        return [self._get_dataset(group, group.study.data, batch.replicates) for batch in batches]

    def get_fixed_sample(self, study_name: str) -> DatasetJob:
        group = self.groups[study_name]
        return self._get_dataset(group, group.study.data, None)

    def find_dataset(self, path: str) -> DatasetJob | None:
        """Expand run groups, the selected ones first, until one has a dataset at `path`."""
        for group in [*self._selected_groups, *self.groups.values()]:
            if path in self._datasets_by_path:
                break
            self._list_group_runs(group)
        return self._datasets_by_path.get(path)

    # Runs

    def list_runs(self, directory: str, result: str) -> list[RunJob]:
        """Return the runs that are gathered into `result` of the run group in `directory`."""
        if (directory, result) not in self._runs_by_result:
            group = self.groups[directory]
            self._runs_by_result[directory, result] = [
                job
                for candidate in group.list_candidates(result)
                for job in self._build_run_jobs(group, result, candidate)
            ]
        return self._runs_by_result[directory, result]

    def _list_group_runs(self, group: RunGroup) -> list[RunJob]:
        results = group.gathered_results
        return [job for result in results for job in self.list_runs(group.directory, result)]

    def expand_study(self, study_name: str) -> list[RunJob]:
        """Return the runs of each of its results, without computing their fingerprints."""
        groups = [group for group in self.groups.values() if group.study_name == study_name]
        return [job for group in groups for job in self._list_group_runs(group)]

    def list_study_runs(self, study_name: str) -> list[RunJob]:
        """Return each run once, even if several results share it."""
        return list({job.path: job for job in self.expand_study(study_name)}.values())

    def list_selected_runs(self) -> list[RunJob]:
        """Return the runs of the selected studies, and their pretraining runs."""
        jobs = [job for name in self.config.selected_studies for job in self.list_study_runs(name)]
        return jobs + [pretraining for job in jobs for pretraining in job.pretraining_runs]

    def find_run(self, study_name: str, path: str) -> RunJob | None:
        if path not in self._runs_by_path:
            self._runs_by_path |= {job.path: job for job in self.expand_study(study_name)}
        return self._runs_by_path.get(path)

    def _build_run_jobs(
        self, group: RunGroup, result: str, candidate: CandidateSpec
    ) -> Iterator[RunJob]:
        study, data = group.study, candidate.experiment.data
        member_count = group.count_members(result)
        pretraining = group.pretraining_group if result != SCRATCH else None
        pretraining_runs = self.list_runs(pretraining.directory, BASELINE) if pretraining else []
        for batch in group.split_seeds(member_count, _uses_baseline_precision(group, candidate)):
            settings = self._build_run_config(group, candidate, batch)
            # Ensembles average their members' predictions, and the baseline is the first member.
            is_first_member = bool(study.ensemble_size and candidate.is_baseline)
            settings.predictions = member_count > 1 or is_first_member
            if pretraining:
                settings.origins = [
                    seed % MEMBER_SEED_STRIDE % pretraining.replicate_count for seed in batch.seeds
                ]
            origins = set(settings.origins)
            spec = self._build_spec("training.job", {"settings": settings}, study, [settings])
            yield RunJob(
                study_name=group.study_name,
                label=f"{group.directory}/{candidate.label}/seeds-{batch.seeds[0]}-{batch.seeds[-1]}",
                base_spec=spec,
                get_fingerprint_ids=self.get_fingerprint_ids,
                estimate=resource_estimates.estimate_run(group, data, settings, batch),
                data=data,
                settings=settings,
                coordinates=candidate.coordinates,
                dataset=self._get_dataset(group, data, batch.replicates),
                pretraining_runs=[
                    job for job in pretraining_runs if origins.intersection(job.settings.seeds)
                ],
            )

    def _build_spec(
        self, module: str, settings: dict[str, Any], study: Study, runs: list[RunConfig]
    ) -> JobSpec:
        """Describe a job that trains `runs`, and so imports their regularizers and user code."""
        built_in = {
            name for run in runs for name in run.regularizers if name not in run.definitions
        }
        plugins = [f"regularizers.{name}" for name in sorted(built_in)]
        code = sorted({reference for run in runs for reference in _list_user_code(run)})
        files = study.files if code else []
        return self.spec_builder.build_spec(module, settings, plugins, files, code)

    def _build_run_config(
        self, group: RunGroup, candidate: CandidateSpec, batch: SeedBatch
    ) -> RunConfig:
        """Reset the settings that cannot affect this run, so that they do not change its digest."""
        regularizers, metric = candidate.regularizers, group.study.metric
        definitions = {
            name: code for name, code in self.config.regularizers.items() if name in regularizers
        }
        checks_validation = bool(definitions) or any(
            get_regularizer_class(name).checks for name in regularizers
        )

        training = candidate.experiment.training.select_learning_rate(candidate.learning_rate)
        if _uses_baseline_precision(group, candidate) and batch.seeds[0] == 0:
            training.precision = training.baseline_precision or training.precision
        training.baseline_precision = None
        if not checks_validation:
            training.check_every = 1
        # Loss and error are both recorded. The primary metric matters only for selecting a step.
        if regularizers and not checks_validation and not is_code_reference(metric):
            metric = None
        return RunConfig(
            model=candidate.experiment.model,
            training=training,
            seeds=list(batch.seeds),
            regularizers=regularizers,
            definitions=definitions,
            metric=metric,
            device=self.config.device,
        )

    # Smoke tests and resources

    def get_smoke_test(self, study_name: str) -> SmokeTestJob:
        if study_name not in self._smoke_tests:
            self._smoke_tests[study_name] = self._build_smoke_test(study_name)
        return self._smoke_tests[study_name]

    def _build_smoke_test(self, study_name: str) -> SmokeTestJob:
        """Profile one run with user code for each `cost_key` and set of regularizers."""
        representatives: dict[tuple[str, ...], RunJob] = {}
        for job in self.list_study_runs(study_name):
            if job.uses_user_code:
                representatives.setdefault((job.cost_key, *sorted(job.settings.regularizers)), job)
        jobs, study = list(representatives.values()), self.config.studies[study_name]
        dataset_paths = sorted({job.dataset.path for job in jobs})
        requests = [
            ProfileRequest(
                run=job.settings,
                dataset_index=dataset_paths.index(job.dataset.path),
                cost_key=job.cost_key,
            )
            for job in jobs
        ]
        runs = [job.settings for job in jobs]
        spec = self._build_spec("training.smoke_test", {"requests": requests}, study, runs)
        fingerprints = sorted({name for job in jobs for name in job.spec.fingerprints})
        spec = replace(spec, fingerprints=fingerprints)
        resources = resource_estimates.estimate_smoke_test(
            runs[0], max(job.estimate.mem_mb for job in jobs)
        )
        return SmokeTestJob(spec, resources.apply_overrides(study.resources), dataset_paths)

    def get_resources(self, job: RunJob, profile_path: Path, input_mb: float = 0) -> Resources:
        """Use the study's `resources`, else the smoke test's profile, else `job.estimate`."""
        # The size of a user's dataset is only an estimate until its file, of `input_mb`, exists.
        minimum_mb = round(resource_estimates.BASE_MB + 2.5 * input_mb)
        resources = job.estimate._replace(mem_mb=max(job.estimate.mem_mb, minimum_mb))
        if job.uses_user_code and profile_path.exists():
            profile = ProfileResult.model_validate_json(profile_path.read_bytes())
            if job.cost_key in profile.costs:  # otherwise the profile is stale
                resources = resource_estimates.estimate_profiled_run(
                    job.data, job.settings, profile.peak_mb, profile.costs[job.cost_key]
                )
        return resources.apply_overrides(self.config.studies[job.study_name].resources)

    # Results

    def get_compared_group(self, study_name: str) -> RunGroup:
        """Return the run group on which the study's verdicts are based."""
        return self.groups.get(f"{study_name}/draws") or self.groups[study_name]

    def get_compared_path(self, study_name: str, result: str) -> str:
        return get_result_path(self.get_compared_group(study_name).directory, result)

    def list_sweep_paths(self, study_name: str) -> list[str]:
        """Return the path of the result that represents each sweep in the comparison."""
        results = self.get_compared_group(study_name).compared_results.values()
        return [self.get_compared_path(study_name, result) for result in results]

    def list_single_network_paths(self, study_name: str) -> list[str]:
        """As `list_sweep_paths`, but without ensembles, which have no learning curves."""
        group = self.get_compared_group(study_name)
        results = [name for name in group.sweeps if name in group.compared_results.values()]
        return [get_result_path(group.directory, result) for result in results]

    def list_extra_method_paths(self, study_name: str) -> list[str]:
        """Return the paths of the compared results that are neither a sweep nor the baseline."""
        group, results = self.get_compared_group(study_name), []
        if group.study.ensemble_size:
            results += [MEMBERS, "ensemble"]
        if group.pretraining_group:
            results.append(SCRATCH)
        return [get_result_path(group.directory, result) for result in results]

    def list_method_paths(self, study_name: str) -> list[str]:
        """Return the paths of the compared group's results, except those of ensemble members."""
        group = self.get_compared_group(study_name)
        results = [result for result in group.all_results if not group.contains_members(result)]
        return [get_result_path(group.directory, result) for result in results]

    def get_baseline_overrides(self, study_name: str) -> dict[str, str]:
        """Map each result that adds to or omits from `combine_with` to its baseline's result."""
        group = self.get_compared_group(study_name)
        results, pairs = group.compared_results, group.study.baseline_sweeps.items()
        return {results[sweep]: results[baseline] for sweep, baseline in pairs}

    def list_result_targets(self, study_name: str) -> list[str]:
        """Return the results that a study's target builds. `keep_sample`'s are built on demand."""
        group = self.get_compared_group(study_name)
        paths = [get_result_path(group.directory, result) for result in group.all_results]
        if group.study.has_comparison:
            paths.append(get_result_path(study_name, "comparison"))
        return paths


def _uses_baseline_precision(group: RunGroup, candidate: CandidateSpec) -> bool:
    """Whether `baseline_precision` applies to seed 0, which then trains in a job of its own."""
    is_set = candidate.experiment.training.baseline_precision is not None
    return is_set and group.uses_fixed_sample and candidate.is_baseline


def _list_user_code(run: RunConfig) -> list[str]:
    """Return the references to user code that `run` calls, such as `mine.py:Net`."""
    if run.metric and is_code_reference(run.metric):
        return [*run.training_code, run.metric]
    return run.training_code


def list_scoring_code(study: Study) -> list[str]:
    """Return the references to a custom loss and metric, for jobs that score predictions."""
    return [
        name for name in (study.training.loss, study.metric) if name and is_code_reference(name)
    ]


def list_scoring_files(study: Study) -> list[str]:
    """Return the study's `files` if it has a custom loss or metric, which may read them."""
    return study.files if list_scoring_code(study) else []
