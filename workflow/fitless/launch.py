"""The entry point of every job: python -P launch.py [FILE]

FILE, or else standard input, holds lines of JSON that are merged into the fields of a `JobSpec` and
the rule's named `input` and `output`. The inputs, the outputs and the spec's `settings` are passed
to the job module's `run` as keyword arguments, and validated against its annotations.

With `--serve`, this is the process of pipeline/fork_server.py.
"""

import errno
import fileinput
import gc
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

lazy from pydantic import validate_call

# These must not resolve before `import_enclosing_package` has run.
lazy from fitless.core.errors import UserError
lazy from fitless.core.import_scanner import is_user_file
lazy from fitless.core.input_checks import register_input_check
lazy from fitless.pipeline.fork_server import serve_jobs, submit_job
lazy from fitless.pipeline.gpus import reserve_gpu
lazy from fitless.pipeline.job_spec import JobSpec
lazy from fitless.pipeline.staleness import StalenessCheck
lazy from fitless.storage.files import flush_file, write_atomically

PACKAGE = Path(__file__).parent


def import_enclosing_package() -> None:
    """Import the package that contains this file, even if another version is installed."""
    spec = importlib.util.spec_from_file_location("fitless", PACKAGE / "__init__.py")
    assert spec and spec.loader
    sys.modules["fitless"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["fitless"])


def disable_bytecode_cache(is_editable: Callable[[str], bool]) -> None:
    """Compile the files whose path passes `is_editable` from source. Calls are cumulative.

    Python accepts stale bytecode after an edit that kept a file's size and its mtime's second.
    """
    get_cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        if not is_editable(loader.path):
            return get_cached_code(loader, name)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment]


def report_debugger(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. This status stops the progress line from overwriting the debugger's prompt."""
    if event == "pdb.Pdb":
        print("\nfitless-progress: in the debugger", file=sys.stderr, flush=True)


def import_job_module(name: str) -> Callable[..., None]:
    """Return its `run`. Garbage collection during the imports, and later, would cost 1 s."""
    gc.disable()
    try:
        return validate_call(importlib.import_module(f"fitless.{name}").run)
    finally:
        gc.freeze()
        gc.enable()


def preload_job(job: dict[str, Any]) -> None:
    with suppress(Exception):  # the job repeats the import, and reports the error in its log
        importlib.import_module("fitless.pipeline.staleness")
        import_job_module(job["module"])
        importlib.import_module("netCDF4")  # every job imports it lazily


def receive_job() -> dict[str, Any]:
    """Return the job that this process runs. Exit instead if the fork server has run it."""
    if sys.argv[1:2] == ["--serve"]:
        return serve_jobs(int(sys.argv[2]), sys.argv[3], preload_job)
    job: dict[str, Any] = {}
    with fileinput.input(encoding="utf-8") as lines:
        for line in lines:
            job |= json.loads(line)
    if (status := submit_job(job)) is not None:
        os._exit(status)
    return job


def execute_job(job: dict[str, Any]) -> None:
    inputs, outputs = job.pop("input"), job.pop("output")
    spec, stamp = JobSpec(**job), inputs.pop("stamp", None)
    input_lists = [[value] if isinstance(value, str) else value for value in inputs.values()]
    staleness_check = StalenessCheck(
        spec, [Path(name) for names in input_lists for name in names], stamp and Path(stamp)
    )
    register_input_check(staleness_check.check_before_commit)

    if spec.user_source_files:
        sys.addaudithook(report_debugger)
    reserve_gpu()  # before torch reads CUDA_VISIBLE_DEVICES

    run = import_job_module(spec.module)
    with write_atomically([Path(name) for name in outputs.values()]) as temporary_paths:
        output_paths = dict(zip(outputs, temporary_paths, strict=True))
        try:
            run(out=output_paths.get("", output_paths), **inputs, **spec.settings)
        finally:
            staleness_check.raise_violation()
        for path in temporary_paths:
            flush_file(path)
        staleness_check.check_before_commit()


def main() -> None:
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # plugin discovery reads every package's metadata
    disable_bytecode_cache(lambda path: Path(path).is_relative_to(PACKAGE))
    import_enclosing_package()
    job = receive_job()
    disable_bytecode_cache(is_user_file)
    output = next(iter(job["output"].values()))
    try:
        execute_job(job)
    except UserError as error:
        sys.exit(f"fitless: {error}")
    except MemoryError:
        sys.exit(f"fitless: {output} ran out of memory. Lower draws_per_job or seeds_per_job.")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            hint = "If the disk is full, free some space and run again."
        elif error.errno in (errno.EACCES, errno.EROFS):
            hint = f"Check the permissions of {error.filename}."
        else:
            raise
        sys.exit(f"fitless: Could not write {output} ({error.strerror}). {hint}")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # module teardown is slow


if __name__ == "__main__":
    main()
