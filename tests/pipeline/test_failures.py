"""Signals, full disks, corrupt files and invalid configs. These tests run real Snakemake."""

import ctypes
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest
import torch
import xarray as xr

import forked
from support import ROOT, Checkout, load_result, make_sine_config, read_directory

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


@pytest.mark.parametrize(
    ("signal_number", "trigger_glob"),
    [
        (signal.SIGKILL, "data/runs/**/*.nc"),
        (signal.SIGKILL, "figures/*.png"),
        (signal.SIGINT, "data/runs/**/*.nc"),
    ],
)
def test_interrupted_build_resumes(checkout, built, signal_number, trigger_glob):
    deleted_globs = ["figures/index.html", "figures/circle.*"]
    deleted_globs += (
        ["data/runs/circle/*/*.nc", "data/results/circle/*.nc"] if "runs" in trigger_glob else []
    )
    for path in [path for pattern in deleted_globs for path in checkout.directory.glob(pattern)]:
        path.unlink()
    before = set(checkout.directory.glob(trigger_glob))
    process = subprocess.Popen(
        checkout.build_command(),
        cwd=checkout.directory,
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
    )
    while set(checkout.directory.glob(trigger_glob)) == before:
        assert process.poll() is None
        time.sleep(0.005)
    time.sleep(0.5 * ("runs" in trigger_glob))
    finished = checkout.get_run_mtimes()
    os.killpg(process.pid, signal_number)
    process.communicate(timeout=120)
    assert not (checkout / "figures/index.html").exists()

    if signal_number == signal.SIGKILL:
        checkout.run_snakemake("--unlock")
    checkout.run_snakemake()
    visible = {
        path: content
        for path, content in read_directory(checkout / "figures").items()
        if path.suffix != ".partial"
    }
    assert visible == read_directory(built / "figures")
    # Only the two jobs that Snakemake had not yet marked as done may have run again.
    assert len(finished.items() - checkout.get_run_mtimes().items()) <= 2 * ("runs" in trigger_glob)


def test_full_disk_leaves_no_partial_file(checkout, built):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    shutil.rmtree(checkout / "data/runs/sine/l2=0.01")
    run_mtimes, target = checkout.get_run_mtimes(), "data/results/sine/l2.nc"
    (checkout / target).unlink()
    output = checkout.run_snakemake(target, succeeds=False, preexec_fn=limit_file_size)
    assert "free some space" in output
    assert not list((checkout / "data/runs/sine/l2=0.01").glob("*"))
    checkout.run_snakemake(target)
    assert run_mtimes.items() <= checkout.get_run_mtimes().items()
    xr.testing.assert_identical(
        load_result(checkout.directory, "sine/l2"), load_result(built.directory, "sine/l2")
    )


def test_corrupt_run_is_reported_with_a_hint(checkout):
    (run,) = (checkout / "data/runs/sine/l2=0.01").glob("*.nc")
    run.write_bytes(run.read_bytes()[:5000])
    output = checkout.run_snakemake(succeeds=False)
    assert f"{run.relative_to(checkout.directory)} is damaged" in output.rpartition("fitless: ")[2]
    assert "Delete it" in output
    assert "Traceback" not in output
    run.unlink()
    assert checkout.list_pending_jobs()["Training"] == {"sine/l2=0.01/seeds-0-1"}


def test_invalid_config_fails_before_any_job_without_a_traceback(checkout):
    checkout.write_config(make_sine_config(sweeps={"dropout": [1.5]}))
    output = checkout.run_snakemake(succeeds=False)
    assert output.splitlines()[-1].startswith("fitless: config: studies.sine.sweeps.dropout: 1.5")
    assert "Traceback" not in output
    assert "jobs done" not in output


@pytest.mark.parametrize("options", [[], ["--configfile", "config.yaml"]])
def test_tab_in_the_config_is_reported_with_its_line(tmp_path, options):
    (tmp_path / "config.yaml").write_text("studies:\n  sine:\n\tseeds: 3\n")
    status, output = forked.run_snakemake(tmp_path, ["-s", str(ROOT / "Snakefile"), "-n", *options])
    assert status
    assert output.splitlines()[-1].startswith(r"fitless: config.yaml, line 3: '\tseeds")
    assert "Traceback" not in output


def test_read_only_directory_is_reported(tmp_path):
    def enforce_permissions():  # root bypasses them unless CAP_DAC_OVERRIDE is dropped
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0)

    checkout = Checkout(tmp_path / "project")
    checkout.directory.chmod(0o555)
    output = checkout.run_snakemake(succeeds=False, preexec_fn=enforce_permissions)
    checkout.directory.chmod(0o755)
    assert output.splitlines()[-1].startswith(f"fitless: {checkout.directory} is read-only")
    assert "Traceback" not in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_fails_in_the_first_job_and_keeps_existing_outputs(checkout, built):
    runs = checkout.get_run_mtimes()
    output = checkout.run_snakemake("--config", "device=cuda", succeeds=False)
    assert "fitless: device is cuda, but torch" in output
    assert checkout.read_log().count(": Training ") == 1  # two cores, but one GPU
    assert checkout.get_run_mtimes() == runs
    assert read_directory(checkout / "figures") == read_directory(built / "figures")
