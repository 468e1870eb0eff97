"""Estimate the memory and time that jobs request, and reject configs that exceed the limits."""

import math
from typing import NamedTuple

from fitless.analysis.formulas import count_mlp_parameters
from fitless.config.study import ResourceOverrides, Study
from fitless.config.sweeps import MAX_JOBS
from fitless.core.errors import UserError
from fitless.core.fields import MAX_STEPS
from fitless.datasets import DatasetSize, DataSource
from fitless.pipeline.run_groups import RunGroup, SeedBatch
from fitless.training.profiles import ReplicateCost
from fitless.training.settings import RunConfig, TrainingConfig

MAX_JOB_MB = 64_000

#: A small job peaks at 710 MB with PyPI's torch, which is built for CUDA and takes 300 MB more.
LIBRARIES_MB = 800
#: The Slurm plugin runs two Snakemake processes of 140 MB inside each job.
SNAKEMAKE_MB = 300
BASE_MB = LIBRARIES_MB + SNAKEMAKE_MB
#: Allowances for the CUDA context and kernels, on the host and on the GPU. Neither is measured.
CUDA_HOST_MB, CUDA_DEVICE_MB = 3000, 1000
#: Fixed requests, because the model's size is unknown before its smoke test.
SMOKE_TEST_MB, SMOKE_TEST_SECONDS = 4000, 900
#: The allowance per network for vectorized training, which is used only for small networks.
VECTORIZED_NETWORK_MB = 20

#: A fifth of what one core of a 2021 server reaches, so that a slow node still finishes in time.
FLOPS = 8e9
SECONDS_PER_STEP = 3e-4
#: The additional time per network, if the step runs in Python.
SECONDS_PER_EAGER_STEP = 3e-3
#: Factors on the profiled time and memory, for slower nodes and for unprofiled settings.
TIME_MARGIN, MEMORY_MARGIN = 3, 1.25
#: The hidden sizes that are assumed for a custom module until its smoke test has run.
ASSUMED_HIDDEN_SIZES = [256, 256]

_size_cache: dict[str, DatasetSize] = {}


class Resources(NamedTuple):
    mem_mb: int
    #: The compute time on a slow core.
    seconds: float
    gpu_mb: int = 0
    #: The study's `resources.runtime`, which takes precedence over `seconds`.
    runtime_override: int | None = None

    @property
    def runtime(self) -> int:
        """The time limit to request, in minutes."""
        return self.runtime_override or 5 + math.ceil(self.seconds / 60)

    def apply_overrides(self, overrides: ResourceOverrides | None) -> Resources:
        if overrides is None:
            return self
        mem_mb = overrides.mem_mb or self.mem_mb
        return self._replace(mem_mb=mem_mb, runtime_override=overrides.runtime)


def _get_dataset_size(data: DataSource) -> DatasetSize:
    """Cache `data.estimate_size()`, which may read a file and is needed for every job."""
    key = repr([data, [path.stat() for path in data.files if path.exists()]])
    if key not in _size_cache:
        _size_cache[key] = data.estimate_size()
    return _size_cache[key]


def _to_megabytes(byte_count: float) -> int:
    return math.ceil(byte_count / 1e6)


def _check_memory(study_name: str, mem_mb: int, keys_to_lower: str) -> None:
    if mem_mb > MAX_JOB_MB:
        raise UserError(
            f"config: studies.{study_name}: a job would need about {mem_mb // 1000:,} GB, "
            f"which exceeds the limit of {MAX_JOB_MB // 1000} GB; lower {keys_to_lower}"
        )


def estimate_dataset_job(study_name: str, data: DataSource, sample_count: int) -> Resources:
    size = _get_dataset_size(data)
    cell_count = size.example_count * size.input_count
    # Before it is encoded, a table's cell is a Python string of about 60 bytes.
    byte_count = 3 * size.shared_bytes or cell_count * (60 + 8 * sample_count)
    mem_mb = BASE_MB + _to_megabytes(byte_count)
    _check_memory(study_name, mem_mb, "seeds_per_job")
    return Resources(mem_mb, seconds=6e-7 * cell_count * sample_count)


def _estimate_layer_sizes(run: RunConfig, size: DatasetSize) -> list[int]:
    """Return the layer sizes of an MLP that approximates the model's cost."""
    model = run.model
    feature_map_sizes = [
        model.channels * size.input_count // 2**depth for depth, _ in enumerate(model.kernels, 1)
    ]
    hidden_sizes = ASSUMED_HIDDEN_SIZES if model.module else model.hidden_sizes
    return [size.input_count, *feature_map_sizes, *hidden_sizes, size.output_count]


def _estimate_tensor_bytes(run: RunConfig, size: DatasetSize, sample_count: int) -> int:
    layer_sizes, training = _estimate_layer_sizes(run, size), run.training
    item_bytes = 8 if training.precision == "float64" else 4
    weights = 10 * count_mlp_parameters(layer_sizes)  # with the gradient, Adam's moments and copies
    activations = 8 * max(training.get_batch_size(size.train_count), 256) * sum(layer_sizes)
    metrics = 500 * training.records + 8 * size.example_count * size.output_count
    data_bytes = (
        size.shared_bytes or sample_count * size.example_count * size.input_count * item_bytes
    )
    return (weights + activations + metrics) * item_bytes * len(run.seeds) + 2 * data_bytes


def _count_forward_passes(training: TrainingConfig, size: DatasetSize) -> int:
    """Count single-example forward passes per network. Training on an example counts as four."""
    trained = training.get_step_count(size.train_count) * training.get_batch_size(size.train_count)
    return 4 * trained + training.records * size.example_count


def _get_cuda_host_mb(run: RunConfig) -> int:
    return CUDA_HOST_MB if run.device == "cuda" else 0


def estimate_run(group: RunGroup, data: DataSource, run: RunConfig, batch: SeedBatch) -> Resources:
    """Estimate a training job's resources from the config, without a profile."""
    size, network_count = _get_dataset_size(data), len(run.seeds)
    step_count = run.training.get_step_count(size.train_count)
    if step_count > MAX_STEPS:
        raise UserError(
            f"config: studies.{group.study_name}.training.epochs: {run.training.epochs:,} epochs "
            f"are {step_count:,} steps, which exceeds the limit of {MAX_STEPS:,}"
        )
    sample_count = len(batch.replicates) if batch.replicates else 1
    tensors_mb = _to_megabytes(_estimate_tensor_bytes(run, size, sample_count))
    if not (group.study.resources and group.study.resources.mem_mb):
        keys_to_lower = "seeds_per_job or draws_per_job, training.batch_size or the model's widths"
        _check_memory(group.study_name, BASE_MB + tensors_mb, keys_to_lower)

    parameter_count = count_mlp_parameters(_estimate_layer_sizes(run, size))
    flop_count = 2 * _count_forward_passes(run.training, size) * parameter_count
    seconds = step_count * SECONDS_PER_STEP + network_count * flop_count / FLOPS
    if run.training_code or not run.training.static:
        seconds += network_count * step_count * SECONDS_PER_EAGER_STEP
    mem_mb = BASE_MB + _get_cuda_host_mb(run) + tensors_mb
    return Resources(mem_mb, seconds, CUDA_DEVICE_MB + tensors_mb)


def estimate_smoke_test(run: RunConfig, largest_run_mb: int) -> Resources:
    return Resources(
        max(SMOKE_TEST_MB + _get_cuda_host_mb(run), largest_run_mb), SMOKE_TEST_SECONDS
    )


def estimate_profiled_run(
    data: DataSource, run: RunConfig, peak_mb: int, cost: ReplicateCost
) -> Resources:
    """Estimate a training job's resources from its smoke test's `peak_mb` and `cost`.

    Large networks train sequentially, so only their results add up, and not their peak memory.
    """
    size, network_count = _get_dataset_size(data), len(run.seeds)
    # A result is in memory three times: as returned, when concatenated, and while it is written.
    results_mb = network_count * (VECTORIZED_NETWORK_MB + _to_megabytes(3 * cost.stored_bytes))
    mem_mb = round(MEMORY_MARGIN * peak_mb) + results_mb + SNAKEMAKE_MB
    batch_size = run.training.get_batch_size(size.train_count)
    step_count = _count_forward_passes(run.training, size) / (4 * batch_size)
    return Resources(mem_mb, TIME_MARGIN * network_count * step_count * cost.seconds_per_step)


def check_double_descent(study_name: str, study: Study) -> None:
    if settings := study.double_descent:
        size = _get_dataset_size(study.data)
        byte_count = settings.estimate_bytes(size.train_count, size.example_count)
        mem_mb = BASE_MB + _to_megabytes(byte_count)
        _check_memory(study_name, mem_mb, "double_descent.units or the sizes under data")


def check_job_count(groups: list[RunGroup]) -> None:
    job_count = sum(
        len(group.list_candidates(result)) * len(group.split_seeds(group.count_members(result)))
        for group in groups
        for result in group.gathered_results
    )
    if job_count > MAX_JOBS:
        raise UserError(
            f"config: {job_count:,} training jobs exceed the limit of {MAX_JOBS:,}; "
            "raise seeds_per_job or draws_per_job, or use fewer seeds, draws or strengths"
        )
