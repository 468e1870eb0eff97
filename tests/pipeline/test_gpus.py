"""Assigning jobs to a machine's GPUs, with a mock nvidia-smi."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from fitless.pipeline import gpus

MOCK_NVIDIA_SMI = """#!/bin/sh
case "$3" in
  --id=*) sed -n "$((${3#--id=} + 1))p" "$0.csv" ;;
  *) cat "$0.csv" ;;
esac
"""
#: It prints its GPU, and holds the reservation until its standard input closes.
JOB_CODE = """
import os, sys
from fitless.pipeline import gpus
gpus.reserve_gpu()
print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("free_mb", "visible_ids", "expected"),
    [
        ([9000, 8000], None, (["GPU-0", "GPU-1"], 6400)),
        ([100, 9000, 8000], None, (["GPU-1", "GPU-2"], 6400)),
        ([100, 2000], None, (["GPU-1"], 1600)),
        ([100, 9000, 8000], "0,2", (["2"], 6400)),
        ([9000], "3", None),
        (["[N/A]"], None, None),
    ],
)
def test_the_pool_has_the_idle_visible_gpus(free_mb, visible_ids, expected, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(MOCK_NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    lines = [f"GPU-{index}, {free}, 10000\n" for index, free in enumerate(free_mb)]
    (tmp_path / "nvidia-smi.csv").write_text("".join(lines))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_ids:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_ids)
    assert gpus.find_gpu_pool() == expected


@pytest.fixture
def start_job(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv(gpus.POOL_VARIABLE, "")  # restores it after `publish_gpu_pool`
    with ExitStack() as stack:

        def start_process(request_mb):
            process = subprocess.Popen(
                [sys.executable, "-c", JOB_CODE],
                env=os.environ | {gpus.REQUEST_VARIABLE: str(request_mb)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


def read_device_id(job):
    return job.stdout.readline().strip()


@pytest.mark.parametrize(("limits_memory", "request_mb"), [(True, 450), (False, 10**9)])
def test_jobs_are_spread_over_the_gpus(limits_memory, request_mb, start_job):
    gpus.publish_gpu_pool(gpus.GpuPool(["a", "b"], 1000), limits_memory)
    assert [read_device_id(start_job(request_mb)) for _ in range(4)] == ["a", "b", "a", "b"]


def test_a_job_waits_for_memory_that_a_killed_job_releases(start_job):
    gpus.publish_gpu_pool(gpus.GpuPool(["a", "b"], 1000), limits_memory=True)
    assert read_device_id(start_job(1000)) == "a"
    killed = start_job(1000)
    assert read_device_id(killed) == "b"
    waiting = start_job(300)
    killed.kill()
    assert read_device_id(waiting) == "b"
