"""Helpers that run the workflow, either through Snakemake or job by job in this process."""

import contextlib
import copy
import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import xarray as xr
import yaml
from pydantic import validate_call
from snakemake import api
from snakemake.utils import update_config

import forked
from fitless.config import load_config
from fitless.pipeline.fingerprinter import Fingerprinter
from fitless.pipeline.plan import Plan
from fitless.pipeline.run_groups import build_run_groups
from fitless.reporting.figures import plotting

ROOT = Path(__file__).parents[1]
DEFAULT_CONFIG = yaml.safe_load((ROOT / "config.yaml").read_text(encoding="utf-8"))


def merge_configs(*configs):
    merged = {}
    for config in configs:
        update_config(merged, copy.deepcopy(config))
    return merged


def make_sine_config(**settings):
    return {"studies": {"sine": settings}}


#: Every experiment of the default build, with short runs.
SMALL_CONFIG = {
    "seeds": 2,
    "seeds_per_job": 4,
    "draws": 3,
    "studies": {
        "sine": {
            "data": {"test_size": 100},
            "model": {"hidden": [16, 16]},
            "training": {"steps": 200, "records": 20},
            "sweeps": {"l2": [0.001, 0.01], "l1": [0.001], "adamw": [1], "dropout": [0.1]}
            | {"early_stopping": [3], "input_noise": [0.1], "mixup": [0.2]}
            | {"l2_dropout": {"l2": [0.001]}}
            | {"lower_learning_rate": {"training.learning_rate": [0.001]}},
            "ensemble_size": 2,
            "double_descent": {"units": [2, 8, 19, 60], "draws": 3},
        },
        "circle": {"training": {"epochs": 20, "records": 20}},
        "smoothing": {
            "training": {"steps": 50, "records": 20},
            "sweeps": {"label_smoothing": [0.1]},
        },
    },
}
#: Two studies with few jobs, for tests that build many times.
TINY_CONFIG = merge_configs(
    SMALL_CONFIG,
    make_sine_config(
        sweeps=dict.fromkeys(DEFAULT_CONFIG["studies"]["sine"]["sweeps"]), ensemble_size=None
    ),
    make_sine_config(sweeps={"l2": [0.001, 0.01]}),
    {"seeds_per_job": 2, "draws": 2, "draws_per_job": 2, "polynomial": None},
    make_sine_config(training={"baseline_precision": None}),
    {"studies": {"circle": {"sweeps": {"l2": [0.03]}}, "smoothing": None}},
)


def plan_run_groups(*configs):
    return build_run_groups(load_config(merge_configs(*configs)))


def plan_runs(*configs, with_fingerprints=False):
    """Return every run of the merged `configs`, by label.

    Only `with_fingerprints`, which calls user code, do its runs have the paths of a real build.
    """
    plan = Plan(load_config(merge_configs(*configs)))
    if with_fingerprints:
        plan.get_fingerprint_ids = Fingerprinter(plan, str).get_ids
    plan.validate_selected_studies()
    return {job.label: job for job in plan.list_selected_runs()}


def plan_jobs(directory, *configs, targets=("all",)):
    """Return the jobs that Snakemake would run, in topological order, as the launcher gets them."""
    with api.SnakemakeApi(api.OutputSettings(enable_file_logging=False)) as snakemake:
        workflow = snakemake.workflow(
            api.ResourceSettings(cores=1),
            api.ConfigSettings(merge_configs(*configs)),
            snakefile=ROOT / "Snakefile",
            workdir=directory,
        )
        with contextlib.redirect_stdout(io.StringIO()):
            workflow.dag(api.DAGSettings(targets=list(map(str, targets)))).printrulegraph()
        dag = workflow._workflow.dag
        jobs = [job for level in dag.toposorted() for job in level if dag.needrun(job)]
        return [
            json.loads(job.params.job) | json.loads(job.params.files)
            for job in jobs
            if job.params.get("job")
        ]


def build_in_process(directory, *configs, targets=("all",)):
    """Build `targets` without the smoke tests, which only set the other jobs' resources."""
    jobs = plan_jobs(directory, *configs, targets=targets)
    run_jobs_in_process(directory, [job for job in jobs if job["module"] != "training.smoke_test"])


def run_jobs_in_process(directory, jobs):
    """Run the jobs in this process, which is many times faster than launching them."""
    # Embedding TrueType takes a quarter of a figure's time, and the real builds cover that.
    with (
        contextlib.chdir(directory),
        mock.patch.dict(plotting.FIXED_RC_PARAMS, {"pdf.fonttype": 3}),
    ):
        for job in jobs:
            job["input"].pop("stamp", None)
            for path in job["output"].values():
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            run = validate_call(importlib.import_module(f"fitless.{job['module']}").run)
            run(out=job["output"].get("", job["output"]), **job["input"], **job["settings"])


def load_result(directory, name):
    return xr.load_dataset(directory / "data" / "results" / f"{name}.nc")


def read_directory(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    }


class Checkout:
    """A copy of the project that a test may edit and build."""

    def __init__(self, directory, source=None):
        self.directory = directory
        if (directory / "Snakefile").exists():
            return
        if source:
            shutil.copytree(source.directory, directory, symlinks=True)
            return
        for name in ("workflow", "envs", "profiles"):
            shutil.copytree(ROOT / name, directory / name)
        (directory / "data").mkdir(exist_ok=True)
        for name in ("Snakefile", "config.yaml", "data/claims.yaml"):
            shutil.copy(ROOT / name, directory / name)
        self.write_config()

    def __truediv__(self, path):
        return self.directory / path

    def write_config(self, *changes):
        (self / "test.yaml").write_text(
            yaml.safe_dump(merge_configs(TINY_CONFIG, *changes), sort_keys=False)
        )

    def edit_source(self, path, old=None, new=None):
        """Replace `old` with `new` in a package file, or by default change only its cache key."""
        file = self / "workflow" / "fitless" / path
        text = file.read_text(encoding="utf-8")
        if old is None:
            # The key of a Python file hashes its syntax tree, which ignores a blank line.
            text += "EDITED = True\n" if file.suffix == ".py" else "\n"
        else:
            assert old in text
            text = text.replace(old, new, 1)
        file.write_text(text, encoding="utf-8")

    def read_log(self):
        """Return Snakemake's log of the last build, which is more complete than its output."""
        return max((self / ".snakemake/log").iterdir()).read_text(encoding="utf-8")

    def build_command(self, *arguments):
        options = ["--configfile", "test.yaml", "--cores", "2"]
        return [sys.executable, "-m", "snakemake", *options, *arguments]

    def run_snakemake(self, *arguments, succeeds=True, variables=(), fresh=False, preexec_fn=None):
        """Return the output. Environment `variables` that Python reads at startup need `fresh`."""
        command = self.build_command(*arguments)
        if fresh or preexec_fn:
            options = {"env": os.environ | dict(variables), "preexec_fn": preexec_fn}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
            process = subprocess.run(command, cwd=self.directory, timeout=900, **pipes, **options)
            status, output = process.returncode, process.stdout
        else:
            status, output = forked.run_snakemake(self.directory, command[3:], variables)
        assert (status == 0) == succeeds, output
        return output

    def build(self, *arguments, **options):
        """Return the jobs that ran, as {"Training": {"sine/baseline/seeds-0-1", …}, …}."""
        jobs = {}
        output = self.run_snakemake(*arguments, **options)
        output = output if "--dry-run" in arguments else self.read_log()
        message = r"(?m)^Job \d+: (\w+) (?:the dataset |figures/)?(.+?)(?:\.(?:png|md|html))?$"
        for verb, name in re.findall(message, output):
            jobs.setdefault(verb, set()).add(name)
        return jobs

    def list_pending_jobs(self, *arguments, **options):
        return self.build("--dry-run", *arguments, **options)

    def get_run_mtimes(self):
        return {path: path.stat().st_mtime_ns for path in (self / "data" / "runs").rglob("*.nc")}
