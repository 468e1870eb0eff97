"""Running a job during planning, without importing user code into Snakemake's process."""

import json
import os
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fitless.core.errors import UserError
from fitless.pipeline.fork_server import LAUNCHER_COMMAND, SINGLE_THREAD_ENVIRONMENT
from fitless.pipeline.job_spec import JobSpec


def run_in_subprocess(spec: JobSpec, output_path: Path, subject: str) -> None:
    """Run a job without inputs. If it crashes, the `UserError` starts with `subject`."""
    process = subprocess.run(
        LAUNCHER_COMMAND,
        input=json.dumps(asdict(spec) | {"input": {}, "output": {"": str(output_path)}}),
        env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONBREAKPOINT": "0"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if output_path.exists():
        return
    _, user_error_prefix, message = process.stderr.strip().rpartition("fitless: ")
    if user_error_prefix:
        raise UserError(message)
    last_line = message.rpartition("\n")[2]
    raise UserError(f"{subject} exited with status {process.returncode}. {last_line}")


def compute_in_subprocess(spec: JobSpec, subject: str) -> Any:
    """Return the output of a job that writes JSON."""
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess(spec, output_path := Path(directory, "out.json"), subject)
        return json.loads(output_path.read_text())
