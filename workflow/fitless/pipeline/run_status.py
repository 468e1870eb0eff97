"""Which runs are complete, and how the rules keep Snakemake from retraining them.

A run's digest covers its inputs, so an existing run is valid whatever their modification times.
The rules therefore mark the inputs of a complete run as `ancient`. But Snakemake does not inspect
the jobs downstream of an ancient input that it rebuilds, so an input may be ancient only if it will
not be rebuilt. `needs_smoke_test` and `get_completed_run_digests` ensure that.
"""

import re
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from fitless.pipeline.plan import Plan, RunJob, get_smoke_test_path
from fitless.pipeline.resource_estimates import Resources

#: User code is more likely to fail than built-in code, whose priority is 0, so it runs first.
USER_CODE_PRIORITY = 10


def is_rerun_requested(options: Namespace) -> bool:
    """Whether Snakemake's command-line `options` rebuild or delete runs, complete or not."""
    if options.forceall or options.delete_all_output:
        return True
    forced = [*(options.forcerun or []), *(options.targets if options.force else [])]
    return any(re.search(r"(train|trial|dataset)$|data/(runs|datasets)/", name) for name in forced)


def get_job_priority(plan: Plan, job: RunJob, priorities: Mapping[tuple[str, str], int]) -> int:
    """Look `job` up in `priorities`, whose keys are the directory and the name of a result."""
    for (directory, result), priority in priorities.items():
        if any(job.path == other.path for other in plan.list_runs(directory, result)):
            return priority
    return USER_CODE_PRIORITY if job.uses_user_code else 0


class RunStatus:
    """The state of the planned runs on disk.

    `apply_module_prefix` maps a planned path to its location. With `ignore_existing`, no run counts
    as complete, so every run keeps its rule and its dependencies.
    """

    def __init__(
        self, plan: Plan, apply_module_prefix: Callable[[str], str], ignore_existing: bool
    ):
        self._plan, self._apply_module_prefix = plan, apply_module_prefix
        self._ignore_existing = ignore_existing
        # The answer must not change while the build creates files.
        self.needs_smoke_test = cache(self._needs_smoke_test)

    def _resolve_path(self, path: str) -> Path:
        return Path(self._apply_module_prefix(path))

    def _is_on_disk(self, path: str) -> bool:
        return self._resolve_path(path).exists()

    def is_complete(self, job: RunJob) -> bool:
        return not self._ignore_existing and self._is_on_disk(job.path)

    def _needs_smoke_test(self, study_name: str) -> bool:
        """If false, the rule `trial` skips the study, and its last output is a source file."""
        if self._ignore_existing or study_name not in self._plan.config.selected_studies:
            return True
        if not self._is_on_disk(get_smoke_test_path(study_name, "passed")):
            return True
        jobs = self._plan.list_study_runs(study_name)
        return not all(self.is_complete(job) for job in jobs if job.uses_user_code)

    def get_completed_run_digests(self) -> list[str]:
        """Return the digests of complete runs with an input that another run may have rebuilt.

        Snakemake would retrain them. The rule `train` excludes them, so they are source files.
        """
        if self._ignore_existing:  # avoids expanding every study in a cluster job
            return []
        return [
            job.digest
            for job in filter(self.is_complete, self._plan.list_selected_runs())
            if not all(map(self._is_on_disk, job.inputs))
            or (job.uses_user_code and self.needs_smoke_test(job.study_name))
        ]

    def get_resources(self, job: RunJob, input_mb: float = 0) -> Resources:
        """Call `Plan.get_resources` with the current profile of the job's study."""
        profile_path = self._resolve_path(get_smoke_test_path(job.study_name, "json"))
        return self._plan.get_resources(job, profile_path, input_mb)

    def remove_dangling_links(self) -> None:
        """Unlink the runs whose entry in the shared cache was deleted, so that they retrain."""
        for job in self._plan.list_selected_runs():
            path = self._resolve_path(job.path)
            if path.is_symlink() and not path.exists():
                path.unlink()
