"""The `train` job: train one candidate for one batch of seeds, and store the run."""

import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
lazy import netCDF4  # must resolve after `store` has configured HDF5

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.datasets.metadata import read_dataset
from fitless.execution.device import is_deterministic, prepare_device, run_deterministically
from fitless.execution.errors import is_out_of_memory
from fitless.execution.executor import Executor
from fitless.execution.modes import ExecutionMode, run_with_fallback
from fitless.models.parameters import SHAPE_DEPENDS_ON_SEED
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable, make_variable
from fitless.training.metadata import RunMetadata
from fitless.training.mode_selection import select_execution_mode
from fitless.training.progress import ProgressReporter
from fitless.training.recorder import Recorder
from fitless.training.resumption import ReplicateStore
from fitless.training.settings import RunConfig
from fitless.training.stored import WarmStart, omit_frozen_parameters, verify_reload
from fitless.training.task import TrainingTask
from fitless.training.trainer import Trainer

#: Frozen parameters up to this total size are always stored, so that a small run is complete.
MAX_STORED_FROZEN_BYTES = 10**6


class RunResult(NamedTuple):
    """The contents of a run's file."""

    variables: dict[str, Variable]
    attrs: dict[str, Any]


def run(out: Path, data: Path, settings: RunConfig, start: list[Path] = []) -> None:  # noqa: B006
    """`data` is the dataset's file, and `start` has the runs that hold pretrained networks."""
    device = prepare_device(settings.device)
    origins = dict(zip(settings.seeds, settings.origins, strict=False))
    store, progress = ReplicateStore(out), ProgressReporter("/".join(out.parent.parts[-2:]))
    warm_start = WarmStart(start, origins) if start else None
    task = TrainingTask(settings, *read_dataset(data), warm_start, progress)
    variables, attrs = train_task(task, store)
    verify_reload(variables, attrs)
    if settings.device == "cuda":
        flags = [not is_deterministic()] * len(settings.seeds)
        description = "1 if another build may give other bits, due to a nondeterministic operator"
        variables["nondeterministic"] = make_variable("seed", flags, description)
    libraries = {module.__name__: module.__version__ for module in (torch, np, netCDF4)}
    netcdf.write_file(out, variables, attrs | {"device": device, "libraries": libraries})
    store.remove_directory()
    if settings.training_code or not settings.training.static:
        subject = " with ".join(settings.training_code) or "The built-in network"
        print(f"fitless: {subject}: execution mode: {attrs['way']}", file=sys.stderr)


def train_task(task: TrainingTask, store: ReplicateStore | None = None) -> RunResult:
    """Train in the fastest execution mode that passes its guards."""
    try:
        # An error in the backward pass has no user frame, and is attributed to all user code.
        with user_code.wrap_user_errors(" with ".join(task.run.training_code)):
            return run_deterministically(partial(_train_with_fallback, task, store))
    except Exception as error:
        if is_out_of_memory(error):  # the launcher then names the keys to lower
            raise MemoryError(str(error)) from error
        raise


def _train_with_fallback(task: TrainingTask, store: ReplicateStore | None) -> RunResult:
    result, mode = run_with_fallback(
        partial(_train_groups, task, store),
        select_execution_mode(task),
        task.has_user_code_in_network,
    )
    sys.stderr.write(mode.tracebacks)  # only now is it known that the mode caused them
    return RunResult(result.variables, result.attrs | {"way": str(mode)})


def _train_groups(
    task: TrainingTask, store: ReplicateStore | None, mode: ExecutionMode
) -> RunResult:
    """Train each group of replicates to its end, so that no two share memory or state."""
    groups = task.group_replicates(mode.vectorized)
    results: list[RunResult] = []
    for indices in groups:
        # A resumed job tries the same modes in the same order, and so ends in the same one.
        key = f"{indices[0]}-{mode.vectorized:d}{mode.traced:d}{is_deterministic():d}"
        if saved := store and store.read_result(key):
            results.append(RunResult(*saved))
        else:
            results.append(_train_group(task.select_replicates(indices), mode))
            if store and indices != groups[-1]:
                store.write_result(key, *results[-1])
        if not _have_same_shapes(results[0], results[-1]):
            raise UserError(SHAPE_DEPENDS_ON_SEED)
    if len(results) == 1:
        return results[0]

    variables = results[0].variables | {
        name: v for result in results[::-1] for name, v in result.variables.items()
    }
    order = np.argsort(np.concatenate(groups))
    for name, first in variables.items():
        if first.dims[:1] == ("seed",):
            arrays = [
                result.variables[name].values
                if name in result.variables  # a frozen parameter may be omitted
                else np.full((len(indices), *first.values.shape[1:]), np.nan, first.values.dtype)
                for indices, result in zip(groups, results, strict=True)
            ]
            variables[name] = first._replace(values=np.concatenate(arrays)[order])
    return RunResult(variables, results[-1].attrs)


def _train_group(task: TrainingTask, mode: ExecutionMode) -> RunResult:
    trainer = Trainer(task, Executor(mode, task.has_user_code))
    recorder = Recorder(trainer)
    for step in trainer.train_until(recorder.steps):
        with trainer.isolate_scoring():
            recorder.record_step(step)

    config = task.run
    metadata = RunMetadata(
        **dict(task.metadata),
        loss=trainer.loss.type,
        model=config.model.model_dump(),
        training=config.training.model_dump(),
        metric=config.metric or "",
        parameters=trainer.networks.flat.numel() // len(config.seeds),
        input_shape=list(trainer.example_input.shape[1:]),
        tokens=int(not trainer.example_input.is_floating_point()),
    )
    attrs = netcdf.to_attributes(metadata) | {
        "regularizers": config.regularizers,
        "definitions": config.definitions,
        "words": {name: method.get_labels() for name, method in trainer.regularizers.items()},
    }
    variables = recorder.collect_results()
    frozen_bytes = sum(p.nbytes for p in trainer.runner.module.parameters() if not p.requires_grad)
    if frozen_bytes > MAX_STORED_FROZEN_BYTES:
        omit_frozen_parameters(variables, attrs)
    return RunResult(variables, attrs)


def _have_same_shapes(first: RunResult, other: RunResult) -> bool:
    return first.attrs["parameters"] == other.attrs["parameters"] and all(
        variable.values.shape[1:] == other.variables[name].values.shape[1:]
        for name, variable in first.variables.items()
        if "parameter" in variable.attrs and name in other.variables
    )
