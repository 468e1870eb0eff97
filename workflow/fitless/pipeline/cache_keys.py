"""Building a job's `JobSpec`, whose digest is its cache key.

Snakemake tracks neither imported modules nor library versions, so each spec includes them. A Python
file is hashed by its syntax tree, unless the job may use its docstrings or its text as data.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from fitless.core import import_scanner, syntax, user_code
from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest
from fitless.core.import_scanner import find_dependencies, format_relative_path, get_library_version
from fitless.core.paths import PACKAGE
from fitless.pipeline.job_spec import JobSpec
from fitless.storage.files import compute_file_digest, list_files, write_text_atomically

#: Where `compute_once` stores its results for cluster jobs.
COMPUTED_VALUES_DIRECTORY = Path(".snakemake/fitless/observed")


def _list_regular_files(path: Path) -> list[str]:
    names = list_files(path)
    for name in filterfalse(os.path.isfile, names):
        raise UserError(f"config: there is no file {Path(name).absolute()}")
    return names


class JobSpecBuilder:
    """Builds the job specs of one build, and hashes each file once.

    `libraries`, if given, replaces the library versions, for jobs that run in a conda environment.
    `remote` is true in a cluster job, which parses the Snakefile again.
    """

    def __init__(self, libraries: str = "", remote: bool = False):
        import_scanner.clear_caches()
        with suppress(OSError):
            syntax.CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        self.libraries, self.remote = libraries, remote
        self._get_file_digest = cache(compute_file_digest)
        self._list_files = cache(_list_regular_files)
        self._get_summary = cache(syntax.summarize_file)
        self._get_code_spec = cache(self._build_code_spec)
        self._computed_values: dict[str, Any] = {}

    def build_spec(
        self,
        module: str,
        settings: dict[str, Any],
        plugins: Sequence[str] = (),
        files: Sequence[Path | str] = (),
        code: Sequence[str] = (),
        is_fingerprinted: bool = False,
    ) -> JobSpec:
        """Build the spec of a job that calls `fitless.<module>.run(**settings)`.

        `plugins` are the modules that it imports dynamically, `files` the user files that it reads,
        and `code` the references to the user code that it calls, such as `mine.py:Net`.
        """
        spec = self._get_code_spec(
            module, tuple(plugins), tuple(files), tuple(code), is_fingerprinted
        )
        return replace(spec, settings=to_jsonable_python(settings))

    def compute_once(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return the JSON-serializable result of `compute`, which is called once a build per `key`.

        A cluster job does not call it, and gets the submitting process's result or None.
        """
        digest = compute_digest(key)
        if digest not in self._computed_values:
            path = COMPUTED_VALUES_DIRECTORY / f"{digest}.json"
            if not self.remote:
                write_text_atomically(path, json.dumps(compute()))
            self._computed_values[digest] = json.loads(path.read_text()) if path.exists() else None
        return self._computed_values[digest]

    def _build_code_spec(
        self,
        module: str,
        plugins: tuple[str, ...],
        files: tuple[Path | str, ...],
        code: tuple[str, ...],
        is_fingerprinted: bool,
    ) -> JobSpec:
        """Build the spec without its `settings`. Many jobs share the result."""
        user_paths = [*map(Path, files), *map(user_code.get_reference_path, code)]
        names = [name for path in user_paths for name in self._list_files(path)]
        scripts = [Path(name) for name in names if name.endswith(".py")]
        modules = [f"fitless.{name}" for name in ("launch", module, *plugins)]
        dependencies = find_dependencies(modules, scripts)
        paths = sorted(dependencies.files | {path.absolute() for path in user_paths})
        package_files = {
            path.relative_to(PACKAGE).as_posix(): self._hash_package_file(path)
            for path in paths
            if path.is_relative_to(PACKAGE)
        }
        user_files = self._hash_user_files(
            [path for path in paths if not path.is_relative_to(PACKAGE)],
            data_paths={Path(name).absolute() for name in files},
        )
        libraries = self.libraries or {
            name: get_library_version(name) or "" for name in dependencies.libraries
        }
        spec = JobSpec(module, {}, package_files, user_files, libraries)
        if is_fingerprinted:
            return replace(spec, is_fingerprinted=True)
        return self._add_named_variables(spec)

    def _hash_package_file(self, path: Path) -> str:
        if path.suffix == ".py":
            return self._get_summary(path).code_digest
        return self._get_file_digest(path)

    def _hash_user_files(self, paths: list[Path], data_paths: set[Path]) -> dict[str, str]:
        """Hash code by its syntax tree, and everything else, including `data_paths`, by content."""
        summaries = {path: self._get_summary(path) for path in paths if path.suffix == ".py"}
        # One file can read the docstrings or the source of any other.
        reads_docstrings = any(summary.reads_docstrings for summary in summaries.values())
        reads_source = any(summary.reads_source for summary in summaries.values())

        def hash_file(path: Path) -> str:
            if path not in summaries or path in data_paths or reads_source:
                return self._get_file_digest(path)
            summary = summaries[path]
            return summary.documented_code_digest if reads_docstrings else summary.code_digest

        return {format_relative_path(path): hash_file(path) for path in paths}

    def _add_named_variables(self, spec: JobSpec) -> JobSpec:
        """A fingerprint would miss a variable that takes effect only after the first step."""
        summaries = list(map(self._get_summary, spec.user_source_files))
        if not any(summary.reads_environment for summary in summaries):
            return spec
        names = sorted({name for summary in summaries for name in summary.identifier_strings})

        def hash_variables() -> dict[str, str]:  # so that no secret reaches a log
            return {name: compute_digest(os.environ[name]) for name in names if name in os.environ}

        # Some variables, such as TMPDIR, have different values in a cluster job.
        return replace(spec, named_variables=self.compute_once(names, hash_variables) or {})
