"""One training job of each study in docs/examples.md against a plain loop, on random data."""

import json
import resource
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import ROOT

from doc_examples import write_example
from support import plan_jobs, run_jobs_in_process

#: By the section's title: the number of examples, and of steps.
SIZES = {"A character language model": (3000, 400), "Fine-tuning a pretrained network": (200, 40)}
RECORD_COUNT = 4
#: The minimum subsets of the three splits, which the curves of such a short run use.
CURVE_SIZE = 500


def write_arrays(path, count):
    rng = np.random.default_rng(0)
    if path == "text.npz":
        x, y = rng.integers(65, size=(2, count, 64), dtype=np.int16)
    else:
        x, y = rng.integers(256, size=(count, 3, 96, 96), dtype=np.uint8), np.arange(count) % 2
    np.savez(path, x=x, y=y)


def measure_script(script, *arguments, stdin=""):
    """Return the CPU seconds and the peak memory in MB."""
    command = [sys.executable, ROOT / "tests/benchmarks/measure_command.py", sys.executable, "-P"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output([*command, script, *arguments], input=stdin, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, float(output.split()[-1])


def compare_example(title, count, step_count):
    config = write_example(title) | {"seeds": 1}
    ((name, study),) = config["studies"].items()
    study["training"] |= {"steps": step_count, "records": RECORD_COUNT}
    study["sweeps"] = {"adamw": [0.1]}
    write_arrays(arrays_path := study["data"]["arrays"], count)
    jobs = plan_jobs(Path.cwd(), config, targets=[f"data/results/{name}/adamw.nc"])
    run_jobs_in_process(Path.cwd(), [job for job in jobs if job["module"] == "datasets"])
    (job,) = (job for job in jobs if job["module"] == "training.job")
    Path(job["output"][""]).parent.mkdir(parents=True)
    actual = measure_script(ROOT / "workflow/fitless/launch.py", stdin=json.dumps(job))
    arguments = json.dumps(study), arrays_path, str(min(count, CURVE_SIZE))
    plain = measure_script(ROOT / "tests/benchmarks/plain_example.py", *arguments)
    cells = [f"{a:.0f} / {b:.0f} = {a / b:.2f}" for a, b in zip(actual, plain, strict=True)]
    print(f"{title}, {count} examples: CPU seconds {cells[0]}, MB {cells[1]}", flush=True)


def main(options):
    for title, (count, step_count) in SIZES.items():
        for factor in (1,) if options.brief else (1, 10):
            with TemporaryDirectory() as directory, chdir(directory):
                compare_example(
                    title, factor * count, RECORD_COUNT if options.brief else step_count
                )
