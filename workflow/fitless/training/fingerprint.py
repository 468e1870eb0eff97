"""Call a run's user code on a few examples, and summarize the tensors that it produces."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fitless.core.enums import MetricType
from fitless.datasets.metadata import Examples, read_dataset
from fitless.execution.executor import Executor
from fitless.execution.modes import ExecutionMode
from fitless.models.parameters import get_named_tensors
from fitless.training.custom_optimizers import CustomOptimizer
from fitless.training.settings import RunConfig
from fitless.training.task import TrainingTask
from fitless.training.trainer import Trainer

#: Of each split.
EXAMPLE_COUNT = 4
PROJECTION_COUNT = 4
#: A tensor is projected as a matrix with this many columns, in chunks of this many rows.
BLOCK_SIZE = 1024


def build_probe_task(run: RunConfig, dataset_path: Path) -> TrainingTask:
    """Keep the first examples of the first replicate, which further replicates do not change."""
    dataset, examples, metadata = read_dataset(dataset_path)
    rows = {split: rows[0][rows[0] >= 0][:EXAMPLE_COUNT] for split, rows in examples.rows.items()}
    kept_rows = np.unique(np.concatenate(list(rows.values())))
    rows = {split: np.searchsorted(kept_rows, values)[None] for split, values in rows.items()}
    slices = {"draw": slice(1)} | {f"{split}_example": slice(EXAMPLE_COUNT) for split in rows}
    for name, variable in dataset.items():
        index = tuple(slices.get(dim, slice(None)) for dim in variable.dims)
        dataset[name] = variable._replace(values=variable.values[index])
    return TrainingTask(
        run,
        dataset,
        Examples(examples.x[kept_rows], examples.y[kept_rows], rows),
        metadata.model_copy(update={"epoch_size": rows["train"].size}),
    )


def iterate_summaries(task: TrainingTask) -> Iterator[tuple[str, list[float]]]:
    """Yield a name and a summary for each tensor, starting with the model's initial `state`."""
    for name, tensor in _iterate_tensors(task):
        yield f"{name} {tuple(tensor.shape)}", summarize_tensor(tensor)


def _iterate_tensors(task: TrainingTask) -> Iterator[tuple[str, Tensor]]:
    trainer = Trainer(task, Executor(ExecutionMode(vectorized=False, traced=False), True))
    for name, tensor in get_named_tensors(trainer.runner.module).items():
        yield f"state {name}", tensor

    x, y = next(trainer.create_batch_iterator())
    yield from {"result x": x, "result y": y}.items()
    with trainer.hidden_units.enable_hooks():
        results = trainer.runner.run_forward(trainer.forward_replicate, x, y)
    for index, result in enumerate(results):  # the output or the custom loss, then each penalty
        yield f"result training_{index}", result
    outputs = trainer.evaluate_rows(trainer.networks, trainer.rows["train"])
    yield "result evaluation", outputs.output
    if trainer.scorer.metric:
        yield "result metric", trainer.scorer.compute_per_example(MetricType.METRIC, outputs)

    # The updated parameters are omitted, since Adam amplifies a gradient that is rounding noise.
    if task.run.definitions or isinstance(trainer.optimizer, CustomOptimizer):
        list(trainer.train_until([1]))
    if task.run.definitions:
        yield "gradient", trainer.gradient.flat
    if isinstance(trainer.optimizer, CustomOptimizer):
        for index, group in enumerate(trainer.optimizer.optimizer.param_groups):
            for key, value in group.items():
                for position, item in enumerate(value if isinstance(value, tuple) else [value]):
                    if isinstance(item, int | float):
                        yield f"result optimizer_{index}_{key}_{position}", torch.tensor(item)


def summarize_tensor(tensor: Tensor) -> list[float]:
    """Return the norm and some fixed Gaussian projections.

    A change of the tensor by d, a permutation included, moves each projection by about |d|.
    """
    tensor = tensor.detach().to_dense()
    values = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()
    rng = np.random.default_rng(0)
    column_weights = torch.from_numpy(rng.standard_normal((BLOCK_SIZE, PROJECTION_COUNT)))
    squared_norm, projections = 0.0, torch.zeros(PROJECTION_COUNT, dtype=torch.float64)
    for chunk in values.split(BLOCK_SIZE**2):
        chunk = chunk.double().nan_to_num(nan=1, posinf=2, neginf=-2).clamp(-1e100, 1e100)
        matrix = torch.nn.functional.pad(chunk, (0, -len(chunk) % BLOCK_SIZE)).view(-1, BLOCK_SIZE)
        row_weights = torch.from_numpy(rng.standard_normal((len(matrix), PROJECTION_COUNT)))
        squared_norm += float(chunk @ chunk)
        projections += (matrix @ column_weights * row_weights).sum(0)
    return [squared_norm**0.5, *projections.tolist()]
