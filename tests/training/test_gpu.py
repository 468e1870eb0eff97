"""A small job of every type on a device, compared with the CPU and with a second run.

`pytest -m gpu` runs them on a GPU. The other tests include the same cases with device=cpu.
"""

import contextlib
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
lazy import contenders  # its test puts tests/benchmarks on the path

from devices import DEVICES
from fitless import regularizers
from support import TINY_CONFIG, Checkout, build_in_process, plan_runs

#: A GPU rounds differently. On the CPU, float32 and float64 differ by under 1e-6 in these cases.
TOLERANCE = 1e-4

MODELS = """
from torch import nn

def cnn():
    return nn.Sequential(
        nn.Unflatten(1, (1, 6)), nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(),
        nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2),
    )

class Gru(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.last = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, x):
        return self.last(self.gru(x)[0][:, -1])

def transformer():
    # No dropout, since a GPU draws other masks than the CPU.
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.Sequential(nn.Linear(4, 8), layer, nn.Flatten(), nn.Linear(48, 2))
"""
TRAINING = {"steps": 20, "batch_size": 16, "learning_rate": 0.01, "records": 8}
SCHEDULED_TRAINING = TRAINING | {"schedule": "cosine", "warmup": 3, "clip_norm": 1}
SIZES = {"train_size": 40, "validation_size": 20, "test_size": 20}
SIGNALS = {
    "data": {"source": "mnist1d", **SIZES},
    "model": {"kernels": [5, 3], "channels": 4},
    "training": TRAINING,
}
#: Regularizers are combined, as every job takes seconds to start. A fault in one moves the result.
SINE_REGULARIZERS = {"l1": 1e-3, "adamw": 0.1, "dropout": 0.1, "input_noise": 0.02, "mirror": 0.5}
SINE_REGULARIZERS |= {"mixup": 0.1, "early_stopping": 3, "bagging": 1}
STUDIES = {
    "curve": {
        "data": {"source": "sine", "noise": 0.2, **SIZES},
        "model": {"hidden": [8, 8]},
        "training": TRAINING,
        "ensemble_size": 2,
        "sweeps": {"all": {"l2": [1e-3], **SINE_REGULARIZERS}},
    },
    "rows": {
        "data": {"table": "rows.csv", "target": "y"},
        "model": {"hidden": [8], "batch_norm": True},
        "training": SCHEDULED_TRAINING | {"optimizer": "sgd", "momentum": 0.9, "epochs": 1},
    },
    "first": SIGNALS,
    "second": SIGNALS
    | {"start_from": "first", "sweeps": {"all": {"shift": [2], "label_smoothing": 0.1}}},
}
for name in ("cnn", "Gru", "transformer"):
    STUDIES[name.lower()] = {
        "data": {"arrays": "sequences.npz"},
        "model": {"module": f"mine.py:{name}"},
        "training": SCHEDULED_TRAINING,
    }


def write_files(directory):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 6, 4)).astype(np.float32)
    np.savez(directory / "sequences.npz", x=x, y=(x[:, -1].sum(1) > 0).astype(int))
    table = pd.DataFrame({"a": x[:, 0, 0], "kind": rng.choice(["p", "q"], 80)})
    table.assign(y=2 * table.a + x[:, 0, 1]).to_csv(directory / "rows.csv", index=False)
    (directory / "mine.py").write_text(MODELS, encoding="utf-8")


def train_studies(directory, device, through_snakemake):
    """Run the job with the most regularizers of each study, and return the runs."""
    config = {"device": device, "only": list(STUDIES), "studies": STUDIES}
    write_files(directory)
    with contextlib.chdir(directory):
        runs = plan_runs(TINY_CONFIG, config, with_fingerprints=True)
    paths = {}
    for study in STUDIES:
        candidates = [run for label, run in runs.items() if label.startswith(f"{study}/")]
        paths[study] = max(candidates, key=lambda run: len(run.settings.regularizers)).path
    if through_snakemake:
        checkout = Checkout(directory)
        checkout.write_config(config)
        checkout.run_snakemake(*paths.values())
    else:
        build_in_process(directory, TINY_CONFIG, config, targets=paths.values())
    return {study: xr.load_dataset(directory / path) for study, path in paths.items()}


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def snakemake_runs(device, tmp_path_factory):
    return train_studies(tmp_path_factory.mktemp(device), device, through_snakemake=True)


@pytest.fixture(scope="module")
def train_in_process(tmp_path_factory):
    """Trains the same jobs in this process, once for each device."""
    return functools.cache(
        lambda device: train_studies(tmp_path_factory.mktemp(device), device, False)
    )


def test_the_cases_use_the_device_and_every_built_in_regularizer(device, snakemake_runs):
    runs = snakemake_runs.values()
    assert all(run.attrs["device"].startswith(device) for run in runs)
    used = {name for run in runs for name in json.loads(run.attrs["regularizers"])}
    assert used == set(regularizers.list_names())


@pytest.mark.parametrize("study", STUDIES)
def test_a_job_agrees_with_the_cpu(study, snakemake_runs, train_in_process):
    actual, expected = snakemake_runs[study], train_in_process("cpu")[study]
    for curve in ("train_loss", "validation_loss", "test_loss", "sum_squared_weights"):
        np.testing.assert_allclose(actual[curve], expected[curve], rtol=TOLERANCE, err_msg=curve)
    # Measuring stale weights would leave the curve flat, which must be far out of tolerance.
    losses = expected.train_loss
    assert (losses.max("step") / losses.min("step") > 1 + 100 * TOLERANCE).any()


@pytest.mark.parametrize("study", STUDIES)
def test_a_second_run_gives_identical_values(study, device, snakemake_runs, train_in_process):
    xr.testing.assert_equal(snakemake_runs[study], train_in_process(device)[study])


def test_the_benchmark_does_the_same_work_as_its_plain_loop(device, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    actual, expected = (
        contenders.run_contender(name, "L2", 2, 10, device) for name in ("fitless", "plain loop")
    )
    assert actual[1] == pytest.approx(expected[1], rel=TOLERANCE)
