"""The inputs of user code are in the cache key however it reads them, and rounding is not."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

from fitless.config import load_config
from fitless.core.paths import PACKAGE
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.fingerprint import Fingerprint
from fitless.pipeline.fingerprinter import Fingerprinter
from fitless.pipeline.plan import Plan
from fitless.storage import netcdf
from fitless.training.fingerprint import summarize_tensor

#: A library that reads `value.txt` from its cache. In `query` that is invisible to Python.
HUB_SOURCE = """
import os, pathlib, subprocess
def load(): return float(pathlib.Path(os.environ["HUB_HOME"], "value.txt").read_text())
def query(): return float(subprocess.check_output('cat "$HUB_HOME/value.txt"', shell=True))
"""
USER_SOURCE = """
import os, pathlib, hub, netCDF4, numpy as np, torch
from fitless.regularizers import Regularizer

class Net(torch.nn.Linear):
    def __init__(self, construct="1", late="1"):
        super().__init__(2, 1)
        self.bias.data *= eval(construct)
        self.late, self.calls = late, 0
    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (eval(self.late) if self.calls > 20 else 1)

def loss(output, y): return (output[:, 0] - y).square() * hub.query()
def augment(x, y): return x * hub.query(), y
def penalty(model, x, y): return model(x).square().mean() * hub.query()
def optimizer(model, rate): return torch.optim.SGD(model.parameters(), rate, hub.query() / 10)
class Hook(Regularizer):
    def revise_gradient(self): self.trainer.gradient.flat.mul_(hub.query())
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    libraries = tmp_path / "libraries"
    (info := libraries / "hub-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: hub\nVersion: 1\n")
    (info / "RECORD").write_text("hub.py,,\n")
    (libraries / "hub.py").write_text(HUB_SOURCE)
    monkeypatch.syspath_prepend(libraries)
    monkeypatch.setenv("PYTHONPATH", str(libraries))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HUB_HOME", str(tmp_path / "hub"))
    for name in ("hub", ".cache", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("mine.py").write_text(USER_SOURCE)
    x = np.random.default_rng(0).normal(size=(60, 2))
    np.savez("rows.npz", x=x, y=x[:, 0] * x[:, 1])
    write_hub_value(1)


def write_hub_value(value):
    Path(os.environ["HUB_HOME"], "value.txt").write_text(str(value))


def make_study(training=(), **settings):
    training = {"steps": 30, "learning_rate": 0.01, "records": 2, "static": False, **dict(training)}
    study = {"data": {"arrays": "rows.npz"}, "model": {"hidden": [2]}, "training": training}
    return study | {"seeds": 2} | settings


def make_model_study(**arguments):
    return make_study(model={"module": "mine.py:Net", "arguments": arguments})


def plan_last_runs(studies, remote=False, cache_directories=()):
    """Return the last run of each study, as a build would plan it."""
    regularizers = {"mine": "mine.py:penalty", "hook": "mine.py:Hook"}
    config = load_config({"studies": studies, "only": list(studies), "regularizers": regularizers})
    plan = Plan(config, JobSpecBuilder(remote=remote))
    fingerprinter = Fingerprinter(plan, str, cache_directories)
    plan.get_fingerprint_ids = fingerprinter.get_ids
    return {name: plan.list_study_runs(name)[-1] for name in studies}


def plan_digests(studies, **options):
    return {name: job.digest for name, job in plan_last_runs(studies, **options).items()}


def launch_run(job):
    files = {"input": {"data": job.dataset.path}, "output": {"": "run.nc"}}
    command = [sys.executable, "-P", PACKAGE / "launch.py"]
    text = json.dumps(asdict(job.spec) | files)
    process = subprocess.run(command, input=text, capture_output=True, text=True)
    return process.stderr if process.returncode else ""


def test_changed_input_changes_the_key_and_restored_input_restores_it(capsys):
    def write_inputs(value):
        write_hub_value(value)
        Path("~/.cache/a1.txt").expanduser().write_text(str(value))
        netcdf.write_file(Path("a1.nc"), {}, {"value": value})
        Path("appears.txt").unlink(missing_ok=True)
        if value == 2:
            Path("appears.txt").touch()

    studies = {
        "library_cache": make_model_study(construct="hub.load()"),
        "subprocess": make_model_study(construct="hub.query()"),
        # These three change no tensor, as a value that takes effect in a later step does not.
        "home": make_model_study(construct="bool(open(os.path.expanduser('~/.cache/a1.txt')))"),
        "native": make_model_study(construct="bool(netCDF4.Dataset(f'a{1}.nc'))"),
        "appears": make_model_study(construct="os.path.exists('appears.txt') or 1"),
        "loss": make_study({"loss": "mine.py:loss"}),
        "augment": make_study({"augment": "mine.py:augment"}),
        "optimizer": make_study({"optimizer": "mine.py:optimizer"}),
        "metric": make_study(metric="mine.py:loss"),
        "penalty": make_study(sweeps={"mine": [0.1]}),
        "hook": make_study(sweeps={"hook": [0.1]}),
        "unaffected": make_model_study(),
    }
    write_inputs(1)
    first = plan_digests(studies)
    write_inputs(2)
    second = plan_digests(studies)
    assert [name for name in studies if first[name] == second[name]] == ["unaffected"]
    write_inputs(1)
    assert plan_digests(studies, remote=True) == second  # a cluster job keeps its build's IDs
    for directory in (".snakemake", "data/fingerprints"):
        shutil.rmtree(directory)
    assert plan_digests(studies) == first
    assert not capsys.readouterr().err


def test_rounding_changes_no_key_even_in_another_checkout(tmp_path, monkeypatch):
    studies = {"own": make_model_study(construct="hub.query()")}
    options = {"cache_directories": [tmp_path / "cache"]}
    shutil.copytree(".", tmp_path / "second")
    expected = plan_digests(studies, **options)
    monkeypatch.chdir(tmp_path / "second")
    write_hub_value(1 + 2e-6)
    assert plan_digests(studies, **options) == expected
    assert plan_digests(studies) == expected  # the reference has been copied from the cache


def test_side_effects_and_unseeded_randomness_change_no_key_and_no_log():
    for name in ("old.log", "last.pt"):
        Path(name).write_text("from training")
    download = "pathlib.Path('w.txt').exists() or pathlib.Path('w.txt').write_text('1')"
    studies = {
        "log": make_model_study(construct="open('old.log', 'w').write(str(os.getpid())) > 0"),
        "save": make_model_study(construct="torch.save(self.state_dict(), 'last.pt') or 1"),
        "download": make_model_study(construct=f"({download}) * float(open('w.txt').read())"),
        "random": make_model_study(construct="np.random.default_rng().random() * 1e6"),
    }
    assert plan_digests(studies) == plan_digests(studies)
    assert Path("old.log").read_text() == Path("last.pt").read_text() == "from training"


def test_failed_call_warns_and_leaves_the_error_to_the_job(capsys):
    studies = {
        "raises": make_model_study(construct="1 / 0"),
        "crashes": make_model_study(construct="os._exit(1)"),
    }
    jobs = plan_last_runs(studies)
    warnings = capsys.readouterr().err
    assert "ZeroDivisionError" in warnings and "killed" in warnings
    assert not jobs["crashes"].spec.fingerprints


def test_job_rejects_inputs_that_planning_has_not_seen():
    Path("late.txt").write_text("1")
    jobs = plan_last_runs(
        {
            "cached": make_model_study(construct="hub.load()"),
            "late": make_model_study(late="float(open('late.txt').read())"),
        }
    )
    assert "reads late.txt, which is an undeclared input" in launch_run(jobs["late"])
    assert launch_run(jobs["cached"]) == ""
    write_hub_value(2)
    assert "The weights that hub loaded differ" in launch_run(jobs["cached"])
    assert not list(Path().glob(".*.replicates/*"))  # from which a later job would resume


def test_built_in_study_starts_no_subprocess(monkeypatch):
    monkeypatch.delattr(subprocess, "run")
    assert not plan_last_runs({"plain": make_study()})["plain"].spec.fingerprints


@pytest.mark.parametrize("size", [2, 1000, 1_100_000])
def test_summary_tolerates_rounding_and_detects_small_changes(size):
    def compute_fingerprint(values):
        return Fingerprint(summaries={"state weight": summarize_tensor(values)})

    generator = torch.Generator().manual_seed(size)
    for _ in range(5):
        values, noise = torch.randn(2, size, generator=generator)
        reference = compute_fingerprint(values)
        assert reference.matches(compute_fingerprint(values * (1 + 1e-6 * noise)))
        edited = values.clone()
        edited[-1] += 2e-3 * values.norm()
        for changed in (edited, values.flip(0), values.where(values < values.max(), torch.nan)):
            assert not reference.matches(compute_fingerprint(changed))
