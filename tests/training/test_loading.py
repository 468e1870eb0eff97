"""A loaded network equals the trained one, or is rejected."""

from pathlib import Path

import numpy as np
import pytest

from fitless.core.errors import UserError
from fitless.storage import netcdf
from fitless.training import smoke_test
from fitless.training.profiles import ProfileRequest
from fitless.training.stored import load_network
from plain import compute_mse, get_tensors, make_run_config, make_toy_data, run_job

DATA = make_toy_data()
SOURCE = """
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 8), nn.Linear(8, 1)
        {members}

    def forward(self, x):
        h = self.first(x).relu()
        {transform}
        return self.last(h)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)


def write_model(members="", transform="", regularizers=None, **training):
    Path("mine.py").write_text(SOURCE.format(members=members, transform=transform))
    training = {"steps": 6, "records": 2} | training
    return make_run_config(regularizers, model={"module": "mine.py:Net"}, **training)


def train_model(*code, **options):
    return run_job(Path("data"), write_model(*code, **options), DATA)


def assert_loads_with_stored_loss(path, **tolerances):
    network, (x, y) = load_network(path, seed=8), get_tensors(DATA, "test")
    actual = compute_mse(network, x.to(network.last.weight.dtype), y).item()
    expected = netcdf.read_file(path)[0]["final_test_loss"].values[1]
    assert actual == pytest.approx(expected, **tolerances)


@pytest.mark.parametrize("transform", ["h = h.sigmoid()", "h = 1.02 * h", "h = h.flip(1)"])
def test_edited_code_is_rejected_and_a_new_comment_is_not(transform):
    path = train_model()
    write_model("# a comment", "unused = 1")
    assert_loads_with_stored_loss(path)
    write_model("", transform)
    with pytest.raises(UserError, match=r"mine\.py:Net has changed .* other outputs"):
        load_network(path)


RAMP = "self.count += self.training; h = h * self.count / 50"


@pytest.mark.parametrize("regularizers", [{}, {"early_stopping": 2}])
def test_python_state_is_rejected_and_a_buffer_is_restored(regularizers):
    members = "self.register_buffer('count', torch.tensor(0))"
    assert_loads_with_stored_loss(train_model(members, RAMP, regularizers=regularizers))
    with pytest.raises(UserError, match=r"cannot be saved and loaded.*register_buffer"):
        train_model("self.count = 0", RAMP, regularizers=regularizers)


def test_the_smoke_test_rejects_python_state():
    train_model()
    request = ProfileRequest(run=write_model("self.count = 0", RAMP), dataset_index=0, cost_key="")
    with pytest.raises(UserError, match="cannot be saved and loaded"):
        smoke_test.run({}, [Path("data/data.nc")], [request])


@pytest.mark.parametrize(
    ("members", "transform"),
    [
        ("self.heads = nn.ModuleDict({'a/b c ': nn.Linear(8, 8)})", "h = self.heads['a/b c '](h)"),
        ("self.register_buffer('z', torch.randn(8, dtype=torch.cfloat))", "h = (h * self.z).imag"),
        ("self.register_buffer('t', torch.tensor(1e9 + 1).double())", "h = h * self.t.sin()"),
        ("self.calls = 0", "self.calls += 1"),
        ("", "assert len(x) == 12"),  # rejects the synthetic inputs
    ],
)
def test_an_unusual_model_is_stored_and_loaded(members, transform):
    assert_loads_with_stored_loss(train_model(members, transform, precision="float32"), rel=1e-5)


def test_a_model_that_samples_in_evaluation_mode_is_verified():
    path = train_model("", "h = h + torch.randn_like(h)")
    assert not load_network(path).training
    write_model("", "h = h - torch.randn_like(h)")
    with pytest.raises(UserError, match="other outputs"):
        load_network(path)


@pytest.mark.parametrize(
    ("transform", "precision", "relative_error"),
    [("", "float32", 1e-4), ("", "bfloat16", 1e-4), ("h = h.bfloat16().float()", "float32", 1e-2)],
)
def test_rounding_does_not_prevent_loading(transform, precision, relative_error):
    path = train_model("", transform, precision=precision)
    variables, attrs = netcdf.read_file(path)
    variables["probe_output"].values[...] *= 1 + relative_error
    netcdf.write_file(path, variables, attrs)
    assert_loads_with_stored_loss(path, rel=0.02)


def test_a_network_loads_from_another_directory(monkeypatch):
    np.save("scale.npy", 2.0)
    path = train_model("self.scale = np.load('scale.npy').item()", "h = h * self.scale")
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    assert_loads_with_stored_loss(".." / path)


BACKBONE = "self.table = nn.Parameter(torch.tensor({}), requires_grad=False)"
USE_BACKBONE = "h = h @ self.table[:8]"


def test_frozen_parameters_that_the_code_rebuilds_are_not_stored():
    np.save("pretrained.npy", table := np.random.default_rng(0).normal(size=(50_000, 8)))
    config = write_model(BACKBONE.format("np.load('pretrained.npy')"), USE_BACKBONE)
    path = run_job(Path("data"), config, DATA)
    assert path.stat().st_size < table.nbytes / 4
    assert_loads_with_stored_loss(path)
    finetuned = run_job(Path("finetuned"), config, DATA, start=[path], origins=[3, 8])
    assert_loads_with_stored_loss(finetuned)
    np.save("pretrained.npy", -table)
    with pytest.raises(UserError, match="has changed"):
        load_network(path)


@pytest.mark.parametrize(
    ("values", "transform"),
    [
        ("np.random.default_rng().normal(size=(50_000, 8))", ""),
        # Only the second replicate changes it.
        ("np.ones((50_000, 8))", "self.table.mul_(0.9 if self.training and self.seed == 8 else 1)"),
    ],
)
def test_frozen_parameters_that_the_code_does_not_rebuild_are_stored(values, transform):
    members = f"{BACKBONE.format(values)}; self.seed = torch.initial_seed()"
    path = train_model(members, f"{transform or 'pass'}; {USE_BACKBONE}", static=False)
    assert_loads_with_stored_loss(path)
    assert load_network(path, seed=3).table.isfinite().all()
