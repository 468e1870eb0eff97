"""Files from earlier releases stay readable, and corruption of any file is detected."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from fitless.analysis import results
from fitless.core.errors import UserError
from fitless.storage import netcdf
from fitless.tabular.predict import predict
from fitless.training.stored import load_network

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
FORMAT_1_DIRECTORY = STORED_DIRECTORY / "1"
every_format = pytest.mark.parametrize(
    "directory", sorted(STORED_DIRECTORY.iterdir()), ids=lambda path: path.name
)


@every_format
@pytest.mark.parametrize("name", ["price", "grade"])
def test_released_model_reproduces_its_stored_predictions(directory, name):
    actual, notes = predict(directory / f"{name}.nc", directory / "new.csv")
    expected = pd.read_csv(directory / f"{name}.csv").drop(columns="made up", errors="ignore")
    pd.testing.assert_frame_equal(actual[list(expected)], expected, rtol=1e-5)
    assert actual.set_index("line")["made up"][7] == "empty: size"
    assert notes[0].startswith("'size' is empty in 1 of 12 rows")


@every_format
@pytest.mark.parametrize("name", ["run", "l2", "comparison", "price", "grade"])
def test_released_file_loads_all_variables_and_attributes(directory, name):
    actual, expected = (
        results.load_dataset(directory / f"{name}.nc"),
        xr.load_dataset(directory / f"{name}.nc"),
    )
    xr.testing.assert_equal(actual, expected)
    assert actual.attrs.keys() == expected.attrs.keys() - {"json_attributes"}
    for key, value in actual.attrs.items():
        stored = expected.attrs[key]
        is_json = isinstance(stored, str) and stored.startswith(("{", "["))
        np.testing.assert_equal(value, json.loads(stored) if is_json else stored)


def test_every_format_version_has_stored_files():
    assert {int(path.name) for path in STORED_DIRECTORY.iterdir()} == set(
        range(1, netcdf.FORMAT_VERSION + 1)
    )


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2", [-0.31043085, 0.38268682]),
        ("3", [-0.34408784, 0.45461774]),
        ("4", [-0.34408784, 0.45461774]),
    ],
)
def test_released_run_of_a_custom_model_reproduces_its_outputs(version, expected, monkeypatch):
    monkeypatch.chdir(STORED_DIRECTORY / version)
    (output,) = load_network("run.nc", seed=1)(torch.tensor([[1.0, 2.0]])).tolist()
    assert output == pytest.approx(expected)


@pytest.mark.parametrize("row", [None, "best_step"])
def test_released_comparison_loads_its_run_with_the_temperature(row, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED_DIRECTORY / "3")
    comparison = tmp_path / "results/own/comparison.nc"
    run = tmp_path / "runs/own/baseline/seeds-0-1.821126781e4f81ba.nc"
    for name, path in {"comparison.nc": comparison, "run.nc": run}.items():
        path.parent.mkdir(parents=True)
        shutil.copy(name, path)
    (output,) = load_network(comparison, seed=1, row=row)(torch.tensor([[1.0, 2.0]])).tolist()
    assert output == pytest.approx([-0.06595704, 0.08714414])


@pytest.mark.parametrize("name", ["l2.nc", "new.csv", "absent.nc"])
def test_predict_rejects_a_file_that_is_not_a_model(name):
    with pytest.raises(UserError, match=r"is no model|is damaged"):
        predict(FORMAT_1_DIRECTORY / name, FORMAT_1_DIRECTORY / "new.csv")


@pytest.mark.parametrize("name", ["new.csv", "measurements.nc", "data/runs/measurements.nc"])
def test_deleting_a_foreign_file_is_never_advised(name, tmp_path):
    (tmp_path / "data/runs").mkdir(parents=True)
    (tmp_path / "data/logs").mkdir()
    if name.endswith(".nc"):
        xr.Dataset().to_netcdf(tmp_path / name)
    else:
        (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(UserError, match="not a file that fitless wrote") as error:
        netcdf.read_file(tmp_path / name)
    assert "Delete" not in str(error.value)


def test_write_error_is_not_reported_as_a_full_disk(tmp_path):
    with pytest.raises(RuntimeError, match="illegal characters"):
        netcdf.write_file(tmp_path / "a.nc", {"a": netcdf.make_variable("b/c", [1], "")}, {})


def test_predicting_works_where_file_locks_fail(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    (model := tmp_path / "model.nc").write_bytes((FORMAT_1_DIRECTORY / "price.nc").read_bytes())
    command = [sys.executable, "-c", "from fitless.tabular.predict import main; main()"]
    environment = os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"}
    with model.open("rb") as locked_file:
        fcntl.flock(locked_file, fcntl.LOCK_EX)  # so that any further lock fails
        output = subprocess.check_output(
            [*command, model, FORMAT_1_DIRECTORY / "new.csv"], env=environment
        )
    assert output.startswith(b"line,predicted price,made up\n2,97.389")


def test_flipped_bit_in_a_string_variable_is_detected(tmp_path):
    netcdf.write_file(
        model := tmp_path / "model.nc", *netcdf.read_file(FORMAT_1_DIRECTORY / "price.nc")
    )
    assert len(predict(model, FORMAT_1_DIRECTORY / "new.csv")[0]) == 12
    content = bytearray(model.read_bytes())
    content[content.index(b'"mean": 31.') + len(b'"mean": ')] ^= 1
    model.write_bytes(content)
    with pytest.raises(UserError, match="is damaged"):
        predict(model, FORMAT_1_DIRECTORY / "new.csv")
