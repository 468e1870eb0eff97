"""A stale output is never treated as up to date. These tests run real Snakemake."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import xarray as xr

from support import load_result, make_sine_config

L2_RESULT = "data/results/sine/l2.nc"
#: Creates the file `paused`, and blocks the job until that file is deleted.
PAUSE = """
import functools, os, pathlib, time
@functools.wraps(run)
def run(*arguments, **options):
    if os.environ.get("PAUSE"):
        pathlib.Path("paused").touch()
        while os.path.exists("paused"):
            time.sleep(0.02)
    run.__wrapped__(*arguments, **options)
"""


def start_paused_build(checkout, module, *arguments):
    """Start a build, and return when a job has entered the `run` of `module`."""
    with (checkout / "workflow/fitless" / module).open("a") as file:
        file.write(PAUSE)
    process = subprocess.Popen(
        checkout.build_command(*arguments),
        cwd=checkout.directory,
        env=os.environ | {"PAUSE": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while not (checkout / "paused").exists():
        assert process.poll() is None
        time.sleep(0.02)
    return process


@pytest.mark.parametrize("disabled_by", ["--rerun-triggers", "metadata"])
def test_config_change_is_detected_without_the_params_trigger(checkout, built, disabled_by):
    figure = "figures/fig_9_1.png"

    def build_figure():
        if disabled_by == "metadata":
            shutil.rmtree(checkout / ".snakemake/metadata")
            checkout.run_snakemake(figure)
        else:
            checkout.run_snakemake(figure, "--rerun-triggers", "mtime")
        strengths = list(load_result(checkout.directory, "sine/l2").strength)
        return strengths, (checkout / figure).read_bytes()

    checkout.write_config(make_sine_config(sweeps={"l2": [0.001]}))
    strengths, image = build_figure()
    assert strengths == [0.001]
    assert image != (built / figure).read_bytes()
    checkout.write_config()
    assert build_figure() == ([0.001, 0.01], (built / figure).read_bytes())


@pytest.mark.parametrize(
    ("module", "target"),
    [("analysis/gather.py", L2_RESULT), ("article/figures/fig_9_1.py", "figures/fig_9_1.png")],
)
def test_orphaned_job_cannot_overwrite_a_later_result(checkout, module, target):
    checkout.write_config(make_sine_config(sweeps={"l2": [0.001]}))
    process = start_paused_build(checkout, module, target)
    orphans = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGKILL)
    process.wait()

    checkout.write_config()
    shutil.rmtree(checkout / ".snakemake/locks")
    checkout.run_snakemake(target)
    expected = (checkout / target).stat().st_ino, (checkout / target).read_bytes()
    (checkout / "paused").unlink()
    while any(
        orphan.is_running() and orphan.status() != psutil.STATUS_ZOMBIE for orphan in orphans
    ):
        time.sleep(0.02)
    assert ((checkout / target).stat().st_ino, (checkout / target).read_bytes()) == expected
    assert list(load_result(checkout.directory, "sine/l2").strength) == [0.001, 0.01]


@pytest.mark.parametrize(
    ("module", "edited_file", "target"),
    [
        ("training/job.py", "regularizers/l2.py", "data/results/circle/l2.nc"),
        ("article/claims/job.py", "../../data/claims.yaml", "data/results/claims.nc"),
    ],
)
def test_editing_a_file_during_a_job_leaves_no_output(checkout, module, edited_file, target):
    runs, file = checkout.get_run_mtimes(), checkout / "workflow/fitless" / edited_file
    process, original = start_paused_build(checkout, module, target), file.read_bytes()
    checkout.edit_source(edited_file)
    (checkout / "paused").unlink()
    assert process.wait(timeout=120)
    file.write_bytes(original)
    assert checkout.get_run_mtimes() == runs
    logs = "".join(log.read_text() for log in (checkout / "data/logs").rglob("*.log"))
    assert f"{file.name} was edited during the build" in logs
    assert checkout.list_pending_jobs(target)


def test_module_imported_from_outside_the_package_is_in_the_key(checkout, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/lab_settings.py").write_text("RADIUS = 5.0")
    checkout.edit_source("datasets/circle.py", "RADIUS = 5.0", "from lab_settings import RADIUS")
    options = {"variables": {"PYTHONPATH": tmp_path / "lab"}, "fresh": True}
    target = "circle/baseline"
    before = load_result(checkout.directory, target).drop_vars("run")
    checkout.run_snakemake(f"data/results/{target}.nc", **options)
    xr.testing.assert_equal(load_result(checkout.directory, target).drop_vars("run"), before)
    (tmp_path / "lab/lab_settings.py").write_text("RADIUS = 4.0")
    pending = checkout.list_pending_jobs(f"data/results/{target}.nc", **options)
    assert pending["Training"] == {"circle/baseline/seeds-0-1"}


def test_comments_and_docstrings_in_the_package_rebuild_nothing(checkout):
    for path in (checkout / "workflow/fitless").rglob("*.py"):
        source = path.read_text(encoding="utf-8").replace('"""', '"""import torch\n', 1)
        path.write_text(f"# import scipy\n{source}", encoding="utf-8")
    assert not checkout.list_pending_jobs()


def test_comments_and_docstrings_in_user_code_rebuild_nothing(checkout):
    source = (
        "def draw(rng, size):\n    return rng.random((size, 2)), rng.random(size)\n"
        "def absolute(output, y):\n    return (output - y).abs().mean(-1)\n"
    )
    (checkout / "mine.py").write_text(source)
    sizes = {"train_size": 8, "validation_size": 8, "test_size": 8}
    study = {"data": {"function": "mine.py:draw", **sizes}, "model": {"hidden": [2]}, "seeds": 2}
    study["training"] = {"steps": 2, "learning_rate": 0.1, "loss": "mine.py:absolute"}
    checkout.write_config({"only": "mine", "studies": {"mine": study}})
    target = "data/results/mine/baseline.nc"
    assert checkout.build(target)["Training"]
    documented_source = source.replace(":\n", ':  # comment\n    """Docstring."""\n')
    (checkout / "mine.py").write_text(documented_source)
    assert not checkout.list_pending_jobs(target)
    (checkout / "mine.py").write_text(documented_source.replace("abs()", "square()"))
    assert checkout.list_pending_jobs(target)["Training"]
