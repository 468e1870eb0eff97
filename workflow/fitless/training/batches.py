"""Training batches. A replicate's batches do not depend on the other replicates of its job."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.training.random_streams import RandomStreams

#: Takes and returns x and y, each of shape (replicates, steps, examples, …).
Augmentation = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class CustomAugmentation:
    """Adapts the function `training.augment`, which takes one batch of one replicate."""

    def __init__(self, reference: str):
        self.reference = reference
        self.function = user_code.load_reference(reference)

    def __call__(self, xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
        input_y = ys[0, 0].squeeze(1)
        with user_code.wrap_user_errors(self.reference):
            batch = self.function(xs[0, 0], input_y)
        match batch:
            case Tensor() as x, Tensor() as y if x.ndim and y.shape == (len(x), *input_y.shape[1:]):
                return x[None, None], y.reshape(1, 1, len(y), *ys.shape[3:]).to(ys.dtype)
        raise UserError(
            f"training.augment: {self.reference} must return two tensors, x and y, with one row "
            f"per example and y shaped like its argument: {tuple(input_y.shape)}."
        )


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`. `index_select` is faster, by far so for rows of one element."""
    return table.squeeze(1).index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])


def iter_batches(
    x: Tensor,
    y: Tensor,
    rows: Sequence[np.ndarray],
    batch_size: int,
    prefetch_steps: int,
    shuffler: RandomStreams | None,
    augmentations: Sequence[Augmentation],
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield batches of shape (replicates, batch_size, …) from each replicate's `rows`, forever.

    Epochs are concatenated, so every batch is full. `shuffler` permutes each epoch anew. The
    batches of `prefetch_steps` steps are gathered and augmented at once.
    """
    generators = shuffler.generators if shuffler else [None] * len(rows)
    index_iterators = [
        _iter_indices(replicate_rows, prefetch_steps * batch_size, rng)
        for replicate_rows, rng in zip(rows, generators, strict=True)
    ]
    while True:
        stacked = np.stack([next(iterator) for iterator in index_iterators])
        indices = torch.from_numpy(stacked).to(x.device).view(-1, prefetch_steps, batch_size)
        xs, ys = gather_rows(x, indices), gather_rows(y, indices)
        for augment in augmentations:
            xs, ys = augment(xs, ys)
        yield from zip(xs.unbind(1), ys.unbind(1), strict=True)


def _iter_indices(
    rows: np.ndarray, count: int, rng: np.random.Generator | None
) -> Iterator[np.ndarray]:
    queue = rows[:0]
    while True:
        if len(queue) < count:
            epochs = np.tile(rows, (count // len(rows) + 1, 1))
            if rng:
                epochs = rng.permuted(epochs, axis=1)
            queue = np.append(queue, epochs)
        yield queue[:count]
        queue = queue[count:]
