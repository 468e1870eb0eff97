"""Studies with user code: the smoke test, the debugger, and GPU sharing."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from fitless.config import load_config
from fitless.pipeline.plan import Plan
from support import DEFAULT_CONFIG, Checkout, make_sine_config, plan_jobs, run_jobs_in_process

MODEL_CODE = """
import os, signal, torch
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        if os.getenv("".join(["KI", "LL"])):
            os.kill(os.getpid(), signal.SIGKILL)
"""
SIZED_MODEL_CODE = """
import torch
class Net(torch.nn.Linear):
    def __init__(self, spare):
        super().__init__(2, 2)
        self.register_buffer("spare", torch.zeros(spare))
"""
#: Replaces the launcher. It logs "(" when a training job starts and ")" when it ends.
MOCK_LAUNCHER = """
import json, pathlib, sys, time
job, files = map(json.loads, open(sys.argv[1]))
if job["module"] == "training.job":
    print("(", end="", file=open("events", "a"))
    time.sleep(0.7)
    print(")", end="", file=open("events", "a"))
for path in files["output"].values():
    pathlib.Path(path).write_text('{"peak_mb": 1, "costs": {}}')
"""
BASELINE, L2 = "data/results/sine/baseline.nc", "data/results/sine/l2.nc"
CUSTOM_MODEL_CONFIG = make_sine_config(
    model={"hidden": None, "module": "mine.py:Net"}, training={"steps": 5}, draws=1
)


@pytest.fixture
def project(tmp_path):
    checkout = Checkout(tmp_path / "own")
    (checkout / "mine.py").write_text(MODEL_CODE)
    checkout.write_config(CUSTOM_MODEL_CONFIG)
    return checkout


def test_an_error_is_reported_before_training_and_retrains_no_completed_run(project):
    project.write_config(CUSTOM_MODEL_CONFIG, make_sine_config(sweeps={"l2": None}))
    jobs = project.build(BASELINE)
    assert (jobs["Testing"], jobs["Training"]) == ({"sine"}, {"sine/baseline/seeds-0-1"})

    # Rerunning the smoke test must hide neither a new run nor a stale result.
    project.write_config(CUSTOM_MODEL_CONFIG, make_sine_config(sweeps={"l2": [0.1]}))
    project.edit_source("analysis/gather.py")
    assert project.list_pending_jobs(BASELINE, L2) == {
        "Testing": {"sine"},
        "Training": {"sine/l2=0.1/seeds-0-1"},
        "Gathering": {"sine/baseline", "sine/l2"},
    }
    # With nothing to train, the smoke test is not rerun, although its stamp is new.
    project.write_config(CUSTOM_MODEL_CONFIG, make_sine_config(sweeps={"l2": None}))
    shutil.rmtree(project / ".snakemake")
    assert project.list_pending_jobs(BASELINE) == {"Gathering": {"sine/baseline"}}

    (project / "more.py").write_text("def bad(model, x, y):\n    return model(x).summ()\n")
    project.write_config(
        CUSTOM_MODEL_CONFIG,
        {"regularizers": {"bad": "more.py:bad"}},
        make_sine_config(sweeps={"bad": [0.1]}),
    )
    output = project.run_snakemake(L2, succeeds=False)
    assert output.splitlines()[-1].startswith("fitless: more.py, line 2: AttributeError")
    assert ": Training " not in project.read_log()

    # The failed smoke test has removed its output, which is an input of the completed run.
    project.write_config(CUSTOM_MODEL_CONFIG, make_sine_config(sweeps={"l2": [0.1]}))
    assert project.list_pending_jobs(BASELINE, L2)["Training"] == {"sine/l2=0.1/seeds-0-1"}
    (project / "mine.py").write_text(f"{MODEL_CODE}EDITED = True")
    assert project.list_pending_jobs(BASELINE)["Training"] == {"sine/baseline/seeds-0-1"}


@pytest.mark.parametrize(
    "data",
    [
        {"arrays": "rows.npz"},
        {"table": "rows.csv", "target": "y"},
        {"source": "circle", "noise": 0, "train_size": 300, "validation_size": 300, "test_size": 9},
    ],
)
def test_each_model_is_profiled_separately(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(1500, 2))
    y = (x[:, 0] > 0).astype(int)
    np.savez("rows.npz", x=x, y=y, group=np.arange(1500) // 3)
    np.savetxt("rows.csv", np.c_[x, y], delimiter=",", header="a,b,y", comments="")
    (tmp_path / "mine.py").write_text(SIZED_MODEL_CODE)
    sweeps = dict.fromkeys(DEFAULT_CONFIG["table_defaults"]["sweeps"])
    study = {
        "data": data,
        "model": {"module": "mine.py:Net", "arguments": {"spare": 1}},
        "training": {"steps": 5, "epochs": None, "batch_size": 8, "learning_rate": 0.1},
        "sweeps": sweeps | {"large": {"model.arguments.spare": [10**6]}},
        "seeds": 5,
    }
    config = {"studies": {"own": study}, "only": "own"}
    run_jobs_in_process(tmp_path, plan_jobs(tmp_path, config, targets=["data/runs/own/trial.json"]))

    plan, profile_path = Plan(load_config(config)), tmp_path / "data/runs/own/trial.json"
    small, large = (plan.list_runs("own", name)[0] for name in ("baseline", "large"))
    assert large.estimate == small.estimate
    extra_mb = (
        plan.get_resources(large, profile_path).mem_mb
        - plan.get_resources(small, profile_path).mem_mb
    )
    assert extra_mb >= 5 * 4  # five networks, each with a million more float32 values


def test_a_killed_job_is_reported(project):
    output = project.run_snakemake(BASELINE, variables={"KILL": "1"}, succeeds=False)
    last_line = output.splitlines()[-1]
    assert last_line.startswith(
        "fitless: Testing sine: this job was killed, most likely for lack of"
    )


def test_a_breakpoint_gets_the_terminal(project):
    (project / "mine.py").write_text(f"{MODEL_CODE}        breakpoint()\n        pass\n")
    process = subprocess.run(
        project.build_command(BASELINE, "--cores", "1"),
        cwd=project.directory,
        input="p 1000 + self.in_features\nquit\n",
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "(Pdb) 1001" in process.stdout
    assert not project.get_run_mtimes()


@pytest.mark.parametrize(
    ("config", "options", "concurrency"),
    [({}, [], 2), (CUSTOM_MODEL_CONFIG, [], 1), ({}, ["--resources", "gpu=3"], 3)],
)
def test_local_jobs_share_a_gpu_up_to_its_free_memory(
    project, tmp_path, config, options, concurrency
):
    """The mock nvidia-smi reports enough free memory for two small jobs."""
    mocks = {
        tmp_path / "nvidia-smi": "#!/bin/sh\necho GPU-a, 3000, 4000\n",
        project / "workflow/fitless/launch.py": MOCK_LAUNCHER,
    }
    for path, text in mocks.items():
        path.write_text(text)
        path.chmod(0o755)
    project.write_config(
        config, make_sine_config(sweeps={"l2": [0.1, 0.2, 0.3]}), {"device": "cuda"}
    )
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    project.run_snakemake(L2, "--cores", "4", *options, variables=path)
    assert max(map(len, re.findall(r"\(+", (project / "events").read_text()))) == concurrency
