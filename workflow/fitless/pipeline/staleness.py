"""Checks, inside a job, that its output was computed from the code and config in its cache key."""

import importlib
import os
from pathlib import Path
from typing import NoReturn

from fitless.core.errors import UserError
from fitless.core.import_scanner import format_relative_path
from fitless.core.paths import PACKAGE
from fitless.core.syntax import summarize_file
from fitless.pipeline.file_access import FileAccessTracer, resolve_path
from fitless.pipeline.job_spec import JobSpec
from fitless.storage.files import compute_file_digest, get_stat_signature, list_files
lazy from fitless.pipeline.fingerprint import (
    PRESENT,
    Fingerprint,
    get_current_path,
    read_fingerprint,
)


def _make_edit_error(subject: object) -> UserError:
    return UserError(f"{subject} was edited during the build. Run the workflow again.")


def _matches_digest(path: Path, digest: str) -> bool:
    if path.suffix == ".py":
        return digest in summarize_file(path).digests
    return digest == compute_file_digest(path)


class StalenessCheck:
    """Raises `UserError` if a job's files differ from `spec`, or are written while it runs.

    Construct it before the job's imports, and call `check_before_commit` just before the outputs
    are renamed to their final paths. Editing a comment does not affect a job that has yet to start.
    Any write fails a running job, which may have imported a version that has since been reverted.
    """

    def __init__(self, spec: JobSpec, inputs: list[Path], stamp: Path | None):
        self.stamp = stamp
        digests = {PACKAGE / name: digest for name, digest in spec.package_files.items()}
        digests |= {Path(name): digest for name, digest in spec.user_files.items()}
        fingerprints = [read_fingerprint(get_current_path(name)) for name in spec.fingerprints]
        for fingerprint in fingerprints:
            files = fingerprint.files.items()
            digests |= {Path(name): digest for name, digest in files if digest != PRESENT}
        # The inputs of a job without a stamp have digests in their names, so they cannot change.
        monitored_paths = [*digests, *inputs] if stamp else list(digests)
        self.signatures = {path: get_stat_signature(path) for path in monitored_paths}
        for path, digest in digests.items():
            if self.signatures[path] is None or not _matches_digest(path, digest):
                raise _make_edit_error(path)
        self._remove_other_stamps()
        self.auditor = FileAccessAuditor(spec, fingerprints) if spec.user_source_files else None

    def _remove_other_stamps(self) -> None:
        """Invalidate any job of an earlier config that still runs, or fail if this is one."""
        if self.stamp:
            if not self.stamp.exists():
                raise _make_edit_error("The config or the code")
            for other_stamp in set(self.stamp.parent.iterdir()) - {self.stamp}:
                other_stamp.unlink(missing_ok=True)

    def raise_violation(self) -> None:
        """Raise a rejected access again, since user code or a library may have caught it."""
        if self.auditor and self.auditor.violation:
            raise self.auditor.violation

    def check_before_commit(self) -> None:
        self.raise_violation()
        for path, signature in self.signatures.items():
            if get_stat_signature(path) != signature:
                raise _make_edit_error(path)
        if self.auditor:
            self.auditor.check_accesses()
        self._remove_other_stamps()


class FileAccessAuditor(FileAccessTracer):
    """Rejects user code's access to a file that neither `spec` nor its fingerprints cover."""

    def __init__(self, spec: JobSpec, fingerprints: list[Fingerprint]):
        self.spec, self.fingerprints = spec, fingerprints
        # The content of these is in the cache key, unlike that of a module with comments.
        input_paths = [
            Path(name).absolute()
            for name, digest in spec.user_files.items()
            if not name.endswith(".py") or digest == compute_file_digest(Path(name))
        ]
        self.directories = [resolve_path(path) for path in input_paths if path.is_dir()]
        #: The other files that planning has accessed, and would notice if they appeared.
        self.known_paths: set[Path] = set()
        for fingerprint in fingerprints:
            self.known_paths.update(map(resolve_path, fingerprint.other_files))
            for name, digest in fingerprint.files.items():
                if digest != PRESENT:
                    input_paths.append(Path(name).absolute())
        spellings = {*input_paths, *map(resolve_path, input_paths)}
        names = {name for path in spellings for name in list_files(path)}
        names.update(map(os.path.realpath, list(filter(os.path.islink, names))))
        self.known_libraries = {name for item in fingerprints for name in item.libraries}
        self.violation: UserError | None = None
        super().__init__(names)

    def _reject_access(self, message: str) -> NoReturn:
        self.violation = UserError(message)
        raise self.violation

    def _is_listed(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.directories))

    def _check_read(self, path: Path) -> None:
        if not (self.spec.is_fingerprinted or str(path) in self.inputs or self.is_output(path)):
            self._reject_access(
                f"Your code reads {format_relative_path(path)}, which is an undeclared input "
                "file. Add it, or its directory, to the study's files: key."
            )

    def record_read(self, path: Path) -> None:
        self._check_read(path)

    def record_library_read(self, library: str, path: Path) -> None:
        if library in self.known_libraries:
            super().record_library_read(library, path)
        else:
            self._check_read(path)

    def record_write(self, path: Path) -> None:
        if str(path) in self.inputs or self._is_listed(path):
            self._reject_access(
                f"Your code writes {format_relative_path(path)}, which is one of its inputs, so "
                "every build would retrain. Write to a path that it does not read, and that is "
                "outside the study's files: key."
            )
        super().record_write(path)

    def check_accesses(self) -> None:
        """Check the accesses that could have been the start of a write."""
        if self.spec.is_fingerprinted:
            return
        for path in sorted(self.read_paths):
            self._check_read(path)
        for path in sorted(self.checked_paths - self.known_paths - self.written_paths):
            if not (path.exists() or self._is_listed(path)):
                hint = ", or look for it at the top level of your file too"
                self._reject_access(
                    f"Your code looks for {format_relative_path(path)}, and creating that file "
                    "would not retrain. Put it in a directory that the study's files: key lists"
                    f"{hint if self.fingerprints else ''}."
                )
        # A library's cache may have changed since planning, or be another one on this machine.
        for fingerprint in self.fingerprints if self.libraries else []:
            probe = importlib.import_module("fitless.pipeline.probe")  # not in the key of every job
            if not probe.has_same_initial_state(fingerprint):
                raise UserError(
                    f"The weights that {' and '.join(sorted(self.libraries))} loaded differ from "
                    "those at the start of the build. Run the workflow again; on a cluster, give "
                    "all nodes the same cache directory, such as HF_HOME."
                )
