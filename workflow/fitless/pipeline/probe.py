"""The subprocess that fingerprints user code during planning, and assigns the fingerprints' IDs.

A fingerprint that matches a stored one, within the tolerances, takes its ID. Any other is stored
under its own digest. So rounding changes no cache key, and a restored input has its old key.
"""

import json
import multiprocessing
import pickle
import shutil
import tempfile
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.import_scanner import format_relative_path, is_file
from fitless.pipeline.file_access import FileAccessTracer, resolve_path
from fitless.pipeline.fingerprint import PRESENT, Fingerprint, get_current_path, read_fingerprint
from fitless.pipeline.probe_request import ProbeRequest
from fitless.storage.files import compute_file_digest, write_atomically, write_once
from fitless.training.fingerprint import build_probe_task, iterate_summaries
from fitless.training.task import TrainingTask


class RestoringTracer(FileAccessTracer):
    """Backs up the named files that user code overwrites, so that planning destroys no output."""

    def __init__(self, backup_directory: Path):
        super().__init__()
        self._backup_directory = backup_directory
        self._backups: dict[Path, Path] = {}
        save = torch.save  # which writes in native code

        def record_and_save(obj: Any, f: Any, *arguments: Any, **options: Any) -> None:
            if isinstance(f, str | Path):
                self.record_write(resolve_path(f))
            save(obj, f, *arguments, **options)

        torch.save = record_and_save

    def record_write(self, path: Path) -> None:
        if path not in self.written_paths and is_file(path):
            self._backups[path] = self._backup_directory / str(len(self._backups))
            with self.pause_tracing():
                shutil.copy2(path, self._backups[path])
        super().record_write(path)

    def restore_files(self) -> None:
        for path, backup in self._backups.items():
            if path.exists():
                shutil.copy2(backup, path)
        self._backups.clear()


def run(out: Path, studies: list[list[ProbeRequest]]) -> None:
    """Write the ID for each request's `key`. Each study runs in a fork, which isolates its code."""
    ids: dict[str, str] = {}
    for requests in studies:
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
            suppress(BrokenExecutor),
        ):
            ids |= pool.submit(_identify_requests, requests, Path(directory)).result()
    out.write_text(json.dumps(ids))


def _identify_requests(requests: list[ProbeRequest], backup_directory: Path) -> dict[str, str]:
    tracer = RestoringTracer(backup_directory)
    return {request.key: _identify_request(request, tracer) for request in requests}


def _identify_request(request: ProbeRequest, tracer: RestoringTracer) -> str:
    fingerprint = _compute_fingerprint(request, tracer)
    if not (match := _find_reference(request, fingerprint)):
        # The first call may have filled a cache, such as by a download.
        previous, fingerprint = fingerprint, _compute_fingerprint(request, tracer)
        if not fingerprint.matches(previous):
            previous, fingerprint = fingerprint, _compute_fingerprint(request, tracer)
        fingerprint.summaries |= dict.fromkeys(fingerprint.list_differences(previous))
        match = _find_reference(request, fingerprint)
    fingerprint_id, reference = match or (fingerprint.compute_id(request.code_digest), fingerprint)

    text = reference.model_dump_json(include={"summaries", "files"})
    for directory in request.reference_directories:
        with suppress(PermissionError):  # a shared cache may be read-only
            write_once(directory / request.code_digest / f"{fingerprint_id}.json", text)
    fingerprint.summaries = reference.summaries
    write_once(get_current_path(fingerprint_id), fingerprint.model_dump_json())
    return fingerprint_id


def _find_reference(
    request: ProbeRequest, fingerprint: Fingerprint
) -> tuple[str, Fingerprint] | None:
    for directory in request.reference_directories:
        for path in sorted(directory.glob(f"{request.code_digest}/*.json")):
            with suppress(OSError, ValueError):  # an unreadable reference is a cache miss
                if (reference := read_fingerprint(path)).matches(fingerprint):
                    return path.stem, reference
    return None


def _compute_fingerprint(request: ProbeRequest, tracer: RestoringTracer) -> Fingerprint:
    """An error ends the call early. The smoke test reports it, where a debugger is available."""
    task = _load_task(request)
    fingerprint = Fingerprint(request=request.model_dump(mode="json"))
    tracer.clear_records()
    try:
        with user_code.wrap_user_errors(" with ".join(request.run.training_code) or "metric"):
            for name, summary in iterate_summaries(task):
                fingerprint.summaries[name] = summary
    except (UserError, SystemExit) as error:
        fingerprint.error = str(error)

    for path in sorted(tracer.read_paths | tracer.checked_paths):
        name = format_relative_path(path)
        if tracer.is_output(path) or not is_file(path):
            fingerprint.other_files.append(name)
        else:
            is_read = path in tracer.read_paths
            fingerprint.files[name] = compute_file_digest(path) if is_read else PRESENT
    if fingerprint.summaries:  # otherwise nothing covers the files that they read
        fingerprint.libraries = sorted(tracer.libraries)
    tracer.restore_files()
    return fingerprint


def _load_task(request: ProbeRequest) -> TrainingTask:
    """Cache the few examples, so that later builds read no dataset."""
    if not request.task_path.exists():
        request.task_path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically([request.task_path]) as (path,):
            path.write_bytes(pickle.dumps(build_probe_task(request.run, request.dataset_path)))
    return replace(pickle.loads(request.task_path.read_bytes()), run=request.run)


def has_same_initial_state(expected: Fingerprint) -> bool:
    """Build the model again, in a job, and compare it with the one that was planned."""
    summaries = iterate_summaries(_load_task(ProbeRequest.model_validate(expected.request)))
    state = dict(takewhile(lambda item: item[0].startswith("state "), summaries))
    return state.keys() <= expected.summaries.keys() and not expected.list_differences(
        Fingerprint(summaries={**state})
    )
