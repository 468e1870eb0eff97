"""Trained networks in files: loading, verification, and warm starts from another study."""

import copy
import os
from collections.abc import Container, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.rng import preserve_rng_state
from fitless.models import ModelConfig
from fitless.models.building import build_module
from fitless.models.parameters import get_named_tensors
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable
from fitless.training.metadata import BEST_STEP_PREFIX
from fitless.training.probes import has_probes, matches_probes
from fitless.training.serialization import deserialize_state

MODEL_CHANGED = (
    "{module} has changed since the file was written: {cause}. Restore the code "
    "and the files that it reads, or train it again."
)
STATE_NOT_STORED = (
    "model.module: {module} cannot be saved and loaded: {cause}. Only parameters and buffers are "
    "stored, and restored by early stopping. Keep every other value that training changes, such "
    "as a step counter, in a buffer: self.register_buffer(name, tensor)."
)


def load_network(path: str | Path, seed: int | None = None, row: str | None = None) -> nn.Module:
    """Return the trained network of the replicate `seed`, by default the first, in evaluation mode.

    From a comparison.nc it is that of the method `row`, by default the recommended one, at its
    selected setting. From that file and from a table's model.nc, a classifier includes its
    temperature scaling. From a run it returns raw logits.
    """
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    variables, attrs = netcdf.read_file(path)
    if "technique" in variables and "run" in variables:
        return _load_from_comparison(path, variables, seed, row or attrs["recommended"])
    if row:
        raise UserError(f"row={row!r} needs a study's comparison.nc, and {path} is not one.")
    if "step" in variables:
        variables.pop("temperature", None)
    index = _find_seed_index(path, variables, seed)
    return restore_calibrated_network(variables, attrs, index, path)


def _load_from_comparison(
    path: Path, comparison: Mapping[str, Variable], seed: int | None, row: str
) -> nn.Module:
    methods = comparison["technique"].values.tolist()
    run_names = comparison["run"].values[:, _find_seed_index(path, comparison, seed)]
    runs = {method: name for method, name in zip(methods, run_names, strict=True) if name}
    if row not in runs:
        raise UserError(
            f"row={row!r} is not a trained network of {path}. Those are: {', '.join(runs)}."
        )
    run_path = _normalize_path(path).parents[2] / runs[row]  # from data/results/<study>/
    if not run_path.is_file():
        raise UserError(f"{path} names the missing run {run_path}. Run the workflow again.")
    variables, attrs = netcdf.read_file(run_path)
    if row == "best_step":
        variables = {"seed": variables["seed"]} | {
            name.removeprefix(BEST_STEP_PREFIX): variable
            for name, variable in variables.items()
            if name.startswith(BEST_STEP_PREFIX)
        }
    index = _find_seed_index(run_path, variables, seed)
    return restore_calibrated_network(variables, attrs, index, run_path)


def _normalize_path(path: Path) -> Path:
    """Symbolic links stay, since a run may link into the shared cache."""
    return Path(os.path.normpath(path.absolute()))


def _find_working_directory(path: Path | None, model: ModelConfig) -> Path:
    """Return the directory in which the file at `path` was built, or else the current one."""
    if path and model.module:
        source = user_code.get_reference_path(model.module)
        for directory in _normalize_path(path).parents:
            if directory.name == "data" and (directory.parent / source).is_file():
                return directory.parent
    return Path.cwd()


def _find_seed_index(path: Path, variables: Mapping[str, Variable], seed: int | None) -> int:
    if seed is None:
        return 0
    seeds = variables["seed"].values.tolist() if "seed" in variables else [0]
    if seed not in seeds:
        raise UserError(f"{path} holds no seed {seed}. It has: {', '.join(map(str, seeds))}.")
    return seeds.index(seed)


def _find_mismatch(
    module: nn.Module, state: dict[str, Tensor], skip: Container[str] = ()
) -> str | None:
    """Describe the first tensor that has another shape in `state` than in `module`."""
    tensors = get_named_tensors(module)
    for name in [*tensors, *state]:
        built, stored = (tuple(s[name].shape) if name in s else "absent" for s in (tensors, state))
        if built != stored and name not in skip:
            return f"{name} is {stored} in the file and {built} in the model"
    return None


class ModelSpec(BaseModel):
    """The attributes of a file from which its networks are rebuilt."""

    model: ModelConfig = ModelConfig()
    input_shape: list[int] = []
    tokens: bool = False


class Temperature:
    """A forward hook that divides a classifier's logits. Unlike a lambda, it can be pickled."""

    def __init__(self, value: float):
        self.value = value

    def __call__(self, module: nn.Module, inputs: Any, logits: Tensor) -> Tensor:
        return logits / self.value


def _build_untrained(
    variables: Mapping[str, Variable], spec: ModelSpec, index: int
) -> tuple[nn.Module, Tensor]:
    """Return the module as training built it for the replicate at `index`, and an example input."""
    model, input_shape, output_count = spec.model, spec.input_shape, 0
    arrays = [v.values for v in variables.values() if "parameter" in v.attrs]
    if not model.module:  # the weights' shapes give the layer sizes, also of a linear model
        state = deserialize_state(variables, index)
        names = [f"dense.{layer}.weight" for layer in range(len(state))]
        arrays = [state[name].numpy() for name in names if name in state]
        if arrays:
            hidden = list(map(len, arrays[:-1]))
            model = model.model_copy(update={"hidden": hidden, "width": None})
            output_count, input_shape = len(arrays[-1]), input_shape or [arrays[0].shape[1]]
    if not arrays:
        raise UserError(
            "The file holds no networks. Name a comparison.nc, a model.nc or a run in data/runs/."
        )
    dtype = torch.float64 if arrays[0].dtype == float else torch.float32  # that of a parameter
    example_input = torch.zeros(2, *input_shape, dtype=torch.int64 if spec.tokens else dtype)
    seed = int(variables["seed"].values[index]) if "seed" in variables else 0
    user_code.unload_user_modules()  # resets any module-level generator in the user's file
    with user_code.wrap_user_errors(), preserve_rng_state():
        return build_module(model, seed, example_input, output_count, dtype), example_input


def _restore_network(
    variables: Mapping[str, Variable], spec: ModelSpec, index: int, error_template: str
) -> nn.Module:
    module, example_input = _build_untrained(variables, spec, index)
    state, is_verifiable = deserialize_state(variables, index), has_probes(variables, index)
    for name, parameter in module.named_parameters():
        # See `omit_frozen_parameters`. Joined with other replicates, an omitted one is NaN.
        may_be_omitted = is_verifiable and not parameter.requires_grad
        if may_be_omitted and (name not in state or state[name].isnan().all()):
            state[name] = parameter.detach()
    cause = _find_mismatch(module, state)
    if not cause:
        for name, tensor in get_named_tensors(module).items():
            if state[name].is_floating_point() and state[name].dtype != tensor.dtype:
                tensor.data = state[name]  # before format 4, every buffer was cast
            tensor.detach().copy_(state[name])
        module.eval()
        with user_code.wrap_user_errors(spec.model.module or ""):
            if is_verifiable and not matches_probes(module, variables, index, example_input):
                cause = "the loaded network gives other outputs than the trained one"
    if cause:
        name = spec.model.module or "The built-in network"
        raise UserError(error_template.format(module=name, cause=cause))
    return module


def restore_calibrated_network(
    variables: Mapping[str, Variable],
    attrs: Mapping[str, Any],
    index: int,
    path: Path | None = None,
) -> nn.Module:
    """Return the network at `index` of a file, in evaluation mode, with its temperature if any.

    The file's `path` locates the user's code, and the files that it opens by relative paths.
    """
    spec = ModelSpec.model_validate(attrs)
    with chdir(_find_working_directory(path, spec.model)):
        module = _restore_network(variables, spec, index, MODEL_CHANGED)
    if "temperature" in variables:
        module.register_forward_hook(Temperature(float(variables["temperature"].values[index])))
    return module


def verify_reload(variables: Mapping[str, Variable], attrs: Mapping[str, Any]) -> None:
    """Require that a new run's first verifiable network of a user's module can be loaded."""
    spec = ModelSpec.model_validate(attrs)
    indices = [i for i in range(len(variables["seed"].values)) if has_probes(variables, i)]
    if spec.model.module and indices:
        _restore_network(variables, spec, indices[0], STATE_NOT_STORED)


def omit_frozen_parameters(variables: dict[str, Variable], attrs: Mapping[str, Any]) -> None:
    """Remove the frozen parameters that building the module again reproduces, bit for bit.

    Those are typically pretrained, and would be repeated in every replicate of every candidate.
    """
    spec = ModelSpec.model_validate(attrs)
    keys = [key for key, variable in variables.items() if "parameter" in variable.attrs]
    for index in range(len(variables["seed"].values)):
        if not has_probes(variables, index):
            return
        module, _ = _build_untrained(variables, spec, index)
        frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
        keys = [
            key
            for key in keys
            if (parameter := frozen.get(variables[key].attrs["parameter"])) is not None
            and np.array_equal(variables[key].values[index], parameter.numpy())
        ]
    for key in keys:
        del variables[key]


class WarmStart:
    """Loads a stored network into a new module, except for its last layer.

    `origins` maps each new seed to the seed of its stored network in `run_paths`.
    """

    def __init__(self, run_paths: Sequence[Path], origins: dict[int, int]):
        states = {}
        for path in run_paths:
            variables, attrs = netcdf.read_file(path)
            spec = ModelSpec.model_validate(attrs)
            for index, seed in enumerate(variables["seed"].values.tolist()):
                if seed in origins.values():
                    network = _restore_network(variables, spec, index, MODEL_CHANGED)
                    states[seed] = get_named_tensors(network)
        self._states = {seed: states[origin] for seed, origin in origins.items()}

    def __call__(self, module: nn.Module, seed: int, x: Tensor) -> None:
        state, last_layer = self._states[seed], _find_last_layer(module, x)
        if cause := _find_mismatch(module, state, skip=last_layer):
            raise UserError(
                f"start_from: the networks do not match: {cause}. Use the same model in both."
            )
        for name, tensor in get_named_tensors(module).items():
            if name not in last_layer:
                tensor.detach().copy_(state[name].detach())


def _find_last_layer(module: nn.Module, x: Tensor) -> list[str]:
    """Return the names of the parameters of the layer that a forward pass calls last."""
    called, duplicate = [], copy.deepcopy(module).eval()
    for prefix, layer in duplicate.named_modules():
        if names := [name for name, _ in layer.named_parameters(prefix, recurse=False)]:
            layer.register_forward_pre_hook(lambda *_, names=names: called.append(names))
    with preserve_rng_state():
        duplicate(x.clone())
    return called[-1] if called else []
