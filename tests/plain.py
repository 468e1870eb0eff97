"""Toy datasets, helpers that train on them with fitless, and the parts of a plain torch loop."""

import inspect
import random

import numpy as np
import torch
from torch.nn import functional

from fitless.datasets.metadata import DatasetMetadata, collect_examples
from fitless.execution.executor import Executor
from fitless.storage import netcdf
from fitless.training import job
from fitless.training.mode_selection import select_execution_mode
from fitless.training.settings import RunConfig
from fitless.training.task import TrainingTask
from fitless.training.trainer import Trainer

torch.set_num_threads(1)

#: Prefixes of a run's execution mode, which a fallback reason may follow.
VECTORIZED_TRACED = "vectorized, traced"
SEQUENTIAL_TRACED = "sequential, traced"
SEQUENTIAL_EAGER = "sequential, eager"


def make_run_config(
    regularizers=None,
    hidden=(7, 5),
    seeds=(3, 8),
    model=None,
    definitions=None,
    device="cpu",
    **training,
):
    return RunConfig(
        device=device,
        seeds=list(seeds),
        model=model or {"hidden": list(hidden)},
        training={"steps": 40, "learning_rate": 0.01, "precision": "float64", "records": 20}
        | training,
        regularizers=regularizers or {},
        definitions=definitions or {},
        predictions=True,
    )


def get_reference(definition):
    """Return the `file.py:name` by which a config refers to a function or class."""
    return f"{inspect.getfile(definition)}:{definition.__name__}"


def make_toy_data(inputs=3, classes=0, size=12):
    """Return x and y for each split, of shape (1, size, …). `inputs` is one example's shape."""
    rng, data = np.random.default_rng(0), {}
    for split in ("train", "validation", "test"):
        x = data[f"x_{split}"] = rng.normal(size=(1, size, *np.atleast_1d(inputs)))
        total = x.reshape(1, size, -1).sum(2)
        y = rng.integers(classes, size=(1, size)) if classes else total + rng.normal(size=size)
        data[f"y_{split}"] = y.astype(float)
    return data


def _make_attributes(data, classes):
    constants = {"traits": ["signals", "mirror_symmetry"], "sampling": "one sample"}
    _, epoch_size, *label_shape = data["y_train"].shape
    positions = label_shape[0] if classes and label_shape else 0
    return constants | {"classes": classes, "epoch_size": epoch_size, "positions": positions}


def _make_dataset(data):
    dataset = {}
    for name, values in data.items():
        dims = ["draw", *(f"{name}{axis}" for axis in range(1, values.ndim))]
        dataset[name] = netcdf.make_variable(" ".join(dims), values, "")
    return dataset


def _make_task(config, data, classes):
    dataset, metadata = _make_dataset(data), DatasetMetadata(**_make_attributes(data, classes))
    return TrainingTask(config, dataset, collect_examples(dataset), metadata)


def build_trainer(config, data, classes=0):
    """Use the mode that a job tries first. A sequential trainer has only the first replicate."""
    task = _make_task(config, data, classes)
    mode = select_execution_mode(task)
    if not mode.vectorized:
        task = task.select_replicates([0])
    return Trainer(task, Executor(mode, task.has_user_code))


def run_training(config, data, classes=0):
    """Return the run's variables as arrays, and its execution mode under the key "mode"."""
    variables, attrs = job.train_task(_make_task(config, data, classes))
    return {name: variable.values for name, variable in variables.items()} | {"mode": attrs["way"]}


def run_job(directory, config, data, classes=0, start=(), origins=()):
    """Write `data` to `directory`, run the training job on it, and return the run's path."""
    directory.mkdir(exist_ok=True)
    netcdf.write_file(directory / "data.nc", _make_dataset(data), _make_attributes(data, classes))
    config = config.model_copy(update={"origins": list(origins)})
    job.run(directory / "run.nc", directory / "data.nc", config, list(start))
    return directory / "run.nc"


def get_tensors(data, split="train"):
    return torch.tensor(data[f"x_{split}"][0]), torch.tensor(data[f"y_{split}"][0])


def step_optimizer(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def build_seeded_network(build_module, seed, dtype=torch.float64):
    """Seed the global generators as fitless does for a custom model, and call `build_module`."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    return build_module().to(dtype)


def compute_mse(network, x, y):
    return functional.mse_loss(network(x)[:, 0], y)


def train_plainly(network, optimizer, data, step_count):
    """Minimize the mean squared error on the whole training set."""
    x, y = get_tensors(data)
    dtype = next(network.parameters()).dtype
    x = x.to(dtype) if x.is_floating_point() else x
    for _ in range(step_count):
        step_optimizer(optimizer, compute_mse(network, x, y.to(dtype)))
    return network


def sum_squared_weights(network):
    return sum(p.square().sum() for p in network.parameters() if p.ndim > 1 and p.requires_grad)


def assert_same_state(result, index, network, atol=1e-7):
    """Assert that replicate `index` of `result` has the parameters and buffers of `network`."""
    for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
        np.testing.assert_allclose(result[f"state.{name}"][index], tensor.detach(), atol=atol)
