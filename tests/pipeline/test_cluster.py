"""A build through a real Slurm, private to this test and listening on loopback only."""

import contextlib
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from fitless.config import load_config
from support import DEFAULT_CONFIG, Checkout, load_result, make_sine_config

L2_RESULT = "data/results/sine/l2.nc"
PATH = os.environ["PATH"] + ":/usr/sbin"
DAEMONS = {
    name: shutil.which(name, path=PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch")
}
pytestmark = pytest.mark.skipif(
    not all(DAEMONS.values()), reason="needs Slurm: apt install slurmctld slurmd slurm-client munge"
)

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={state_directory}/munge.socket
StateSaveLocation={state_directory}
SlurmdSpoolDir={state_directory}/spool
SlurmctldPidFile={state_directory}/slurmctld.pid
SlurmdPidFile={state_directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=localhost Default=YES State=UP
"""
# Without an accounting database, only squeue knows how a job ended.
SUBMIT_OPTIONS = [
    *("--profile", "profiles/slurm", "--retries", "0", "--latency-wait", "5"),
    *("--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", "1"),
    *("--seconds-between-status-checks", "1"),
]


#: A regularizer that allocates 700 MB, for long enough that Slurm's polling detects it.
LARGE_MEMORY_CODE = """
import time, torch
if not hasattr(torch, "ballast"):
    torch.ballast = torch.ones(175_000_000)
    time.sleep(1.5)
def size(model, x, y):
    return model(x).square().mean()
"""


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "Timed out after 60 s waiting for Slurm"
        time.sleep(0.2)


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as stack:
        state_directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory())
        )  # a short path for sockets
        conf = state_directory / "slurm.conf"
        conf.write_text(
            SLURM_CONFIG.format(
                state_directory=state_directory, user=getpass.getuser(), ports=find_free_ports(2)
            )
        )
        (state_directory / "gpu").symlink_to("/dev/null")
        (state_directory / "gres.conf").write_text(f"Name=gpu File={state_directory}/gpu\n")
        (state_directory / "key").write_bytes(os.urandom(64))
        (state_directory / "bin").mkdir()
        preambles = dict.fromkeys(("srun", "sinfo", "scancel", "scontrol", "sacct", "sacctmgr"), "")
        preambles["sbatch"] = f'echo "$*" >> {state_directory}/submitted'
        # Whenever the plugin sees no job end, it sleeps ten seconds longer.
        preambles["squeue"] = f'while [ -n "$({shutil.which("squeue")} -h)" ]; do sleep 0.5; done'
        for name, line in preambles.items():
            # A job step drops SLURM_CONF, and srun would then look for a controller in DNS.
            wrapper = state_directory / "bin" / name
            wrapper.write_text(
                f'#!/bin/sh\nexport SLURM_CONF={conf}\n{line}\nexec {shutil.which(name)} "$@"\n'
            )
            wrapper.chmod(0o755)
        environment = os.environ | {
            "SLURM_CONF": str(conf),
            "PATH": f"{state_directory}/bin:{PATH}",
        }

        def start_daemon(name, *arguments):
            daemon = subprocess.Popen([DAEMONS[name], *arguments], env=environment)
            stack.callback(daemon.wait, 60)
            stack.callback(daemon.terminate)

        def get_node_state():
            return subprocess.run(["sinfo", "-ho%t"], env=environment, capture_output=True).stdout

        files = {
            "socket": "munge.socket",
            "key-file": "key",
            "pid-file": "pid",
            "seed-file": "seed",
        }
        start_daemon(
            "munged",
            "--foreground",
            "--force",
            *(f"--{key}={state_directory}/{name}" for key, name in files.items()),
        )
        wait_until((state_directory / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: get_node_state().strip() == b"idle")
        stack.callback(subprocess.run, ["scancel", "--partition=main"], env=environment)
        yield environment, state_directory / "submitted"


@pytest.fixture
def slurm(cluster):
    """The environment of a running cluster, and the file that logs the sbatch calls."""
    cluster[1].write_text("")
    return cluster


def test_a_cluster_build_equals_a_local_one_and_fills_the_cache(slurm, built, tmp_path):
    (environment, submitted), checkout = slurm, Checkout(tmp_path / "cluster")
    (tmp_path / "cache").mkdir()
    environment = environment | {"SNAKEMAKE_OUTPUT_CACHE": str(tmp_path / "cache")}
    checkout.run_snakemake(L2_RESULT, *SUBMIT_OPTIONS, "--cache", variables=environment)
    xr.testing.assert_identical(
        load_result(checkout.directory, "sine/l2"), load_result(built.directory, "sine/l2")
    )
    calls = submitted.read_text().splitlines()
    assert len(calls) == 2
    for call in calls:
        assert "rule_train" in call
        assert re.search(r" --mem 11\d\d ", call)
        assert " -t 6 " in call
        assert "--gpus" not in call

    entries = {path: path.stat().st_ino for path in (tmp_path / "cache").glob("*.nc")}
    second = Checkout(tmp_path / "second")
    second.run_snakemake(
        L2_RESULT, *SUBMIT_OPTIONS, "--cache", "--slurm-keep-successful-logs", variables=environment
    )
    assert {run.resolve(): run.stat().st_ino for run in second.get_run_mtimes()} == entries
    assert len(entries) == 2
    logs = "".join(log.read_text() for log in (second / ".snakemake/slurm_logs").rglob("*.log"))
    assert "Symlinking output file" in logs
    assert "Moving output file" not in logs


def test_a_group_job_runs_combinations_widths_and_user_code(slurm, tmp_path):
    (environment, submitted), checkout = slurm, Checkout(tmp_path / "cluster")
    (checkout / "mine.py").write_text(LARGE_MEMORY_CODE)
    sweeps = {"both": {"own": [0.1], "dropout": 0.1}}
    changes = make_sine_config(widths=[3, 5], sweeps=sweeps, training={"steps": 10})
    checkout.write_config(changes, {"regularizers": {"own": "mine.py:size"}})
    grouping = ["--groups", "train=batch", "--group-components", "batch=2"]
    checkout.run_snakemake(
        "data/results/sine/both.nc", *SUBMIT_OPTIONS, *grouping, variables=environment
    )
    result = load_result(checkout.directory, "sine/both")
    assert result.test_loss.dims == ("strength", "width", "seed", "step")
    assert (result.sum_squared_weights.diff("width") != 0).all()
    smoke_test, group = submitted.read_text().splitlines()
    assert "rule_trial" in smoke_test and "group_batch" in group
    # Both jobs request the memory that the smoke test measured, and Slurm enforces it.
    assert 2 * 1400 < int(re.search(r" --mem (\d+) ", group)[1]) < 2 * 2500


def test_a_job_that_exceeds_its_memory_request_is_reported_as_killed(slurm, tmp_path):
    (environment, _), checkout = slurm, Checkout(tmp_path / "cluster")
    checkout.write_config(make_sine_config(training={"steps": 10**6}, resources={"mem_mb": 300}))
    target = "data/results/sine/baseline.nc"
    output = checkout.run_snakemake(target, *SUBMIT_OPTIONS, variables=environment, succeeds=False)
    assert re.match(
        "fitless: .* sine.*killed, most likely for lack of memory", output.splitlines()[-1]
    )


def test_a_target_column_with_shell_metacharacters_reaches_the_jobs(slurm, tmp_path):
    (environment, submitted), checkout = slurm, Checkout(tmp_path / "cluster")
    name, x = "cost in $HOME's `id`", np.random.default_rng(0).normal(size=40)
    pd.DataFrame({"x": x, name: x**2}).to_csv(checkout / "t.csv", index=False)
    sweeps = dict.fromkeys(DEFAULT_CONFIG["table_defaults"]["sweeps"]) | {"l2": [0.01]}
    checkout.write_config({"table_defaults": {"sweeps": sweeps, "training": {"steps": 30}}})
    (study,) = load_config({"table": "t.csv", "target": name}).studies
    options = ["--config", "table=t.csv", f"target={name}"]
    targets = [f"data/results/{study}/{result}.nc" for result in ("l2", "linear")]
    checkout.run_snakemake(*targets, *SUBMIT_OPTIONS, *options, variables=environment)
    assert (
        json.loads(load_result(checkout.directory, f"{study}/l2").attrs["data"])["target"] == name
    )
    rules = re.findall(r"slurm_logs/rule_(\w+)", submitted.read_text())
    assert sorted(rules) == ["simple_model", "train", "user_dataset"]


def test_a_job_reports_a_config_edit_after_submission(slurm, tmp_path):
    (environment, submitted), checkout = slurm, Checkout(tmp_path / "cluster")
    command = checkout.build_command("data/results/sine/baseline.nc", *SUBMIT_OPTIONS)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(command, cwd=checkout.directory, env=environment, **pipes)
    wait_until(submitted.read_text)
    checkout.write_config(make_sine_config(training={"steps": 201}))
    message = process.communicate(timeout=120)[0].rpartition("fitless: ")[2]
    assert message.startswith("The config or the code was edited after jobs were submitted")
    assert not checkout.get_run_mtimes()


@pytest.mark.parametrize("has_login_gpu", [False, True])
def test_a_group_requests_one_gpu_a_job_on_any_login_node(has_login_gpu, slurm, tmp_path):
    (environment, submitted), checkout = slurm, Checkout(tmp_path / "cluster")
    if has_login_gpu:
        (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a, 1500, 2000\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    variables = environment | {"PATH": f"{tmp_path}:{environment['PATH']}"}
    options = ["--config", "device=cuda", "--groups", "train=all", "--group-components", "all=2"]
    target = "data/results/sine/l2.nc"
    checkout.run_snakemake(target, *SUBMIT_OPTIONS, *options, variables=variables, succeeds=False)
    assert "--gpus=2" in submitted.read_text()  # which this cluster of one GPU rejects


@pytest.mark.parametrize(
    ("resources", "expected"),
    [([], ["--gpus=1"]), (["--set-resources", "train:gres=gpu:1"], ["--gres=gpu:1"])],
)
def test_only_training_requests_a_gpu(resources, expected, slurm, tmp_path):
    (environment, submitted), checkout = slurm, Checkout(tmp_path / "cluster")
    targets = [f"data/results/sine/{name}.nc" for name in ("baseline", "double_descent")]
    options = ["--keep-going", *resources, "--config", "device=cuda"]
    has_gpu = torch.cuda.is_available()  # the cluster's GPU is a link to /dev/null
    output = checkout.run_snakemake(
        *targets, *SUBMIT_OPTIONS, *options, variables=environment, succeeds=has_gpu
    )
    assert (checkout / targets[1]).exists()
    (call,) = submitted.read_text().splitlines()
    assert "rule_train" in call
    assert re.findall(r"--(?:gpus|gres)=\S+", call) == expected
    assert ("fitless: device is cuda" in output) != has_gpu
