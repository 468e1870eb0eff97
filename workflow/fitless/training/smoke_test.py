"""The `trial` job: a few steps of each type of run with user code, before any long job starts.

It reports an error in that code within seconds, and profiles it for the jobs' resource requests.
"""

import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fitless.datasets.metadata import read_dataset
from fitless.execution.device import prepare_device
from fitless.storage import netcdf
from fitless.storage.files import OutputPaths, write_text
from fitless.training.job import train_task
from fitless.training.profiles import ProfileRequest, ProfileResult, ReplicateCost
from fitless.training.stored import verify_reload
from fitless.training.task import TrainingTask

#: Two, since some errors show only between replicates.
REPLICATE_COUNT = 2
#: For each split, unless a batch is larger.
EXAMPLE_COUNT = 256
WARMUP_STEPS = 4
#: The timed run lasts about this many seconds, within these step counts.
TIMED_SECONDS, MIN_TIMED_STEPS, MAX_TIMED_STEPS = 5, 10, 100


def run(out: OutputPaths, data: list[Path], requests: list[ProfileRequest]) -> None:
    """`out["passed"]` is empty, so that a run's key in the shared cache depends on no timing."""
    prepare_device(requests[0].run.device)
    costs: dict[str, ReplicateCost] = {}
    for request in requests:
        _profile_request(request, data[request.dataset_index], costs)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    result = ProfileResult(peak_mb=peak_bytes // 10**6, costs=costs)
    write_text(out["findings"], result.model_dump_json())
    write_text(out["passed"], "")


def _profile_request(
    request: ProfileRequest, dataset_path: Path, costs: dict[str, ReplicateCost]
) -> None:
    task = TrainingTask(request.run, *read_dataset(dataset_path))
    step_count = request.run.training.get_step_count(task.metadata.epoch_size)
    task = _truncate_task(task)
    warmup_cost = _measure_cost(task, min(WARMUP_STEPS, step_count))
    if request.cost_key not in costs:  # timed in a second run, after torch's lazy imports
        affordable_steps = round(TIMED_SECONDS / (REPLICATE_COUNT * warmup_cost.seconds_per_step))
        timed_steps = min(max(affordable_steps, MIN_TIMED_STEPS), MAX_TIMED_STEPS, step_count)
        costs[request.cost_key] = _measure_cost(task, timed_steps)


def _truncate_task(task: TrainingTask) -> TrainingTask:
    """Keep the first replicates and examples. All inputs stay in memory, as they do in a job."""
    metadata, examples = task.metadata, task.examples
    sizes = dict.fromkeys(examples.rows, EXAMPLE_COUNT)
    sizes["train"] = max(EXAMPLE_COUNT, task.run.training.get_batch_size(metadata.epoch_size))
    slices = {"draw": slice(REPLICATE_COUNT)}
    slices |= {f"{split}_example": slice(size) for split, size in sizes.items()}

    dataset = {}
    for name, variable in task.dataset.items():
        index = tuple(slices.get(dim, slice(None)) for dim in variable.dims)
        dataset[name] = variable._replace(values=variable.values[index])
    rows = {split: rows[:REPLICATE_COUNT, : sizes[split]] for split, rows in examples.rows.items()}
    split_sizes = {
        "epoch_size": min(metadata.epoch_size, sizes["train"]),
        "test_size": min(metadata.test_size, EXAMPLE_COUNT),
    }
    return TrainingTask(
        task.run.model_copy(update={"seeds": task.run.seeds[:REPLICATE_COUNT], "origins": []}),
        dataset,
        examples._replace(rows=rows),
        metadata.model_copy(update=split_sizes),
    )


def _measure_cost(task: TrainingTask, step_count: int) -> ReplicateCost:
    """Construction and evaluation count towards the steps, so the cost is an overestimate."""
    training, replicate_count = task.run.training, len(task.run.seeds)
    changes = {"steps": step_count, "epochs": None, "records": 2, "warmup": min(training.warmup, 1)}
    config = task.run.model_copy(update={"training": training.model_copy(update=changes)})
    start_time = time.perf_counter()
    variables, attrs = train_task(replace(task, run=config))
    seconds = time.perf_counter() - start_time
    with TemporaryDirectory() as directory:
        netcdf.write_file(path := Path(directory, "run.nc"), variables, attrs)
        verify_reload(*netcdf.read_file(path))
    stored_bytes = sum(variable.values.nbytes for variable in variables.values())
    return ReplicateCost(
        seconds_per_step=seconds / step_count / replicate_count,
        stored_bytes=stored_bytes // replicate_count,
    )
