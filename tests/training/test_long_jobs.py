"""Progress lines and resumption. This file also serves as the user's file."""

import re

import pytest
from torch import nn

from fitless.training import job, progress
from plain import get_reference, make_run_config, make_toy_data, run_job

DATA = make_toy_data()


def build_sequential_network():
    """`RReLU` draws from the global generator, and is not vectorized."""
    return nn.Sequential(nn.Linear(3, 8), nn.RReLU(), nn.Linear(8, 1))


def make_config(reference=None, **options):
    model = {"module": reference or get_reference(build_sequential_network)}
    return make_run_config(model=model, **{"steps": 6, "records": 2} | options)


@pytest.mark.parametrize(
    ("config", "replicates"),
    [(make_run_config(steps=6), "replicates 3 to 8"), (make_config(), "replicate 8")],
)
def test_progress_lines_do_not_change_the_run(config, replicates, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine").mkdir()
    expected = run_job(tmp_path / "mine/baseline", config, DATA).read_bytes()
    assert "fitless-progress" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "INTERVAL_SECONDS", 0)
    assert run_job(tmp_path / "mine/baseline", config, DATA).read_bytes() == expected
    pattern = rf"(?m)^fitless-progress: mine/baseline, {replicates}, step (\d) of 6, loss (\S+)$"
    steps, losses = zip(*re.findall(pattern, capsys.readouterr().err), strict=True)
    assert steps == tuple("123456")
    assert all(0.1 < float(loss) < 100 for loss in losses)


def run_until_seed(directory, config, monkeypatch, interrupted_seed=None):
    """Return the seeds that the job has trained."""
    trained_seeds, train_group = [], job._train_group

    def train_or_interrupt(task, mode):
        if task.run.seeds == [interrupted_seed]:
            raise KeyboardInterrupt
        trained_seeds.extend(task.run.seeds)
        return train_group(task, mode)

    with monkeypatch.context() as patch:
        patch.setattr(job, "_train_group", train_or_interrupt)
        try:
            run_job(directory, config, DATA)
        except KeyboardInterrupt:
            assert not (directory / "run.nc").exists()
    return trained_seeds


def test_an_interrupted_job_resumes_and_writes_the_same_file(tmp_path, monkeypatch):
    config, directory = make_config(seeds=range(5)), tmp_path / "resumed"
    expected = run_job(tmp_path / "undisturbed", config, DATA).read_bytes()
    assert run_until_seed(directory, config, monkeypatch, 3) == [0, 1, 2]
    next(directory.glob(".run.nc.replicates/1-*")).write_bytes(b"damaged")
    assert run_until_seed(directory, config, monkeypatch) == [1, 3, 4]
    assert (directory / "run.nc").read_bytes() == expected
    assert {path.name for path in directory.iterdir()} == {"data.nc", "run.nc"}
