"""The fingerprint IDs of a build's runs, which put the inputs of user code into cache keys."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest
from fitless.pipeline.fingerprint import get_current_path, read_fingerprint
from fitless.pipeline.plan import DatasetJob, Plan, RunJob
from fitless.pipeline.probe_request import ProbeRequest, build_probe_config
from fitless.pipeline.subprocess_jobs import compute_in_subprocess, run_in_subprocess

TASK_DIRECTORY = Path(".snakemake/fitless/examples")


class Fingerprinter:
    """Fingerprints the user code of all selected studies in one subprocess, on first use.

    `apply_module_prefix` maps a planned path to its location. `cache_directories` has the shared
    cache, if one is used, so that checkouts on different processors agree on their IDs.
    """

    def __init__(
        self,
        plan: Plan,
        apply_module_prefix: Callable[[str], str],
        cache_directories: Sequence[Path] = (),
    ):
        self._plan, self._builder = plan, plan.spec_builder
        self._apply_module_prefix = apply_module_prefix
        self._reference_directories = [
            Path(apply_module_prefix("data/fingerprints")),
            *(directory / "fitless-fingerprints" for directory in cache_directories),
        ]
        self._ids: dict[str, str | None] = {}
        self._get_key = cache(_compute_key)

    def get_ids(self, job: RunJob) -> list[str]:
        """Return one ID, or none if the call crashed. The job may then read only declared files."""
        key = self._get_key(job)

        def compute_id() -> str | None:
            if key not in self._ids:
                self._probe_studies([*self._plan.config.selected_studies, job.study_name])
            return self._ids[key]

        fingerprint_id = self._builder.compute_once(key, compute_id)
        return [fingerprint_id] if fingerprint_id else []

    def _probe_studies(self, study_names: list[str]) -> None:
        spec = self._builder.build_spec("pipeline.probe", {})
        probe_digest = compute_digest(asdict(spec))
        studies = []
        for name in dict.fromkeys(study_names):
            requests = []
            for job in self._plan.expand_study(name):
                if job.uses_user_code and (key := self._get_key(job)) not in self._ids:
                    self._ids[key] = None
                    with suppress(UserError):  # the rule for the dataset reports it
                        requests.append(self._build_request(job, probe_digest))
            # A regularizer's file must not affect the fingerprint of a run without it.
            studies.append(sorted(requests, key=lambda request: len(request.run.definitions)))
        if studies := [requests for requests in studies if requests]:
            spec = self._builder.build_spec("pipeline.probe", {"studies": studies})
            self._ids |= compute_in_subprocess(spec, "The call of your code during planning")
            self._warn_of_failures([request for requests in studies for request in requests])

    def _build_request(self, job: RunJob, probe_digest: str) -> ProbeRequest:
        run = build_probe_config(job.settings)
        request = ProbeRequest(
            key=self._get_key(job),
            run=run,
            code_digest=compute_digest([run.model_dump(mode="json"), job.base_spec.user_files]),
            dataset_path=Path(self._apply_module_prefix(job.dataset.path)),
            task_path=TASK_DIRECTORY / f"{compute_digest([job.dataset.path, probe_digest])}.pickle",
            reference_directories=self._reference_directories,
        )
        if not request.task_path.exists():
            self._prepare_dataset(job.dataset)
        return request

    def _prepare_dataset(self, dataset: DatasetJob) -> None:
        """Run the job now, since the model cannot be called without examples."""
        path = Path(self._apply_module_prefix(dataset.path))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            run_in_subprocess(dataset.spec, path, dataset.label)

    def _warn_of_failures(self, requests: list[ProbeRequest]) -> None:
        ids = [self._ids[request.key] for request in requests]
        errors = {
            read_fingerprint(get_current_path(name)).error if name else "the process was killed"
            for name in ids
        }
        for error in sorted(errors - {""}):
            print(f"Warning: your code failed when called on the CPU: {error}", file=sys.stderr)


def _compute_key(job: RunJob) -> str:
    config = build_probe_config(job.settings).model_dump(mode="json")
    return compute_digest([job.study_name, repr(job.data), config, job.base_spec.user_files])
