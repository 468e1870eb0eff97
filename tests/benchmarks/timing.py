"""Time commands and contenders, and print the results as Markdown tables."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

BENCHMARK_DIRECTORY = Path(__file__).parent
ROOT = BENCHMARK_DIRECTORY.parents[1]


class Timing(NamedTuple):
    seconds: float
    #: The peak resident memory of the largest single process.
    peak_mb: float
    output: str

    @property
    def report(self):
        """The last line of the output, parsed as JSON."""
        return json.loads(self.output.splitlines()[-1])


def time_command(command, core=None, root=ROOT, cwd=None):
    """Run `command` with imports from the checkout `root`, pinned to the CPU with index `core`."""
    command = [sys.executable, "-I", "-S", BENCHMARK_DIRECTORY / "measure_command.py", *command]
    if core is not None:
        command = ["taskset", "--cpu-list", sorted(os.sched_getaffinity(0))[core], *command]
    python_path = os.pathsep.join([str(root / "workflow"), str(root / "tests")])
    process = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": python_path},
        capture_output=True,
        encoding="utf-8",
    )
    if process.returncode:
        sys.exit(process.stdout + process.stderr)
    *lines, usage = process.stdout.splitlines()
    seconds, peak_mb = map(float, usage.split())
    return Timing(seconds, peak_mb, "\n".join(lines).strip())


class Cost(NamedTuple):
    #: Per step of one replicate.
    microseconds: float
    #: The process's wall time outside its steps.
    startup_seconds: float
    #: The first replicate's final training loss.
    loss: float


def measure_contender(name, case, replicate_count, steps, device="cpu", core=0, root=ROOT):
    """Run the contender `name` of the checkout `root` in a separate process."""
    command = [
        sys.executable,
        root / "tests/benchmarks/contenders.py",
        name,
        case,
        replicate_count,
        steps,
    ]
    if device != "cpu":
        command.append(device)
        core = None  # a GPU's host code may use all cores
    timing = time_command(command, core, root)
    seconds, loss = timing.report
    return Cost(seconds / replicate_count / steps * 1e6, timing.seconds - seconds, loss)


def print_blas_kernel():
    """OpenBLAS selects its kernel for the processor, unless OPENBLAS_CORETYPE is set."""
    kernels = {pool.get("architecture", "") for pool in threadpool_info()} - {""}
    print(f"NumPy {np.__version__}, with the BLAS kernel {', '.join(kernels) or 'unknown'}")


def print_table(title, header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    print(f"\n## {title}\n", *lines, sep="\n", flush=True)
