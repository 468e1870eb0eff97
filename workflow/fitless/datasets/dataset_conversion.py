"""Read a map-style torch `Dataset` into arrays, and check that they can replace it.

A job audits the files that are opened below this module, as it does below user code.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.rng import preserve_rng_state
from fitless.datasets.metadata import SPLITS

#: This many examples of each split are read a second time.
REREAD_COUNT = 256


def _list_datasets(return_value: Any, reference: str) -> dict[str, Any]:
    datasets = return_value if isinstance(return_value, Mapping) else {"train": return_value}
    if isinstance(return_value, Mapping) and not {"train", "test"} <= set(datasets) <= set(SPLITS):
        raise UserError(
            f"{reference} returns the keys {list(datasets)}; they must be train, test and "
            "optionally validation."
        )
    for split, dataset in datasets.items():
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
            raise UserError(
                f"{reference} must return a nonempty map-style Dataset, with __len__ and "
                f"__getitem__; got {type(dataset).__name__} for {split}."
            )
    return {split: datasets[split] for split in SPLITS if split in datasets}


def _read_example(dataset: Any, index: int, origin: str) -> list[np.ndarray]:
    example = dataset[index]
    if not (isinstance(example, tuple | list) and len(example) == 2):
        raise UserError(f"{origin} must give a pair (x, y); example {index} is not one.")
    arrays = list(map(np.asarray, example))
    for name, values in zip("xy", arrays, strict=True):
        if values.dtype.kind not in "biuf":
            raise UserError(f"{origin} gives {name} of dtype {values.dtype}; it must be numeric.")
    return arrays


def _fill_rows(dataset: Any, destinations: Sequence[np.ndarray], origin: str) -> None:
    """Read all examples into `destinations`, which are x and y, and then read some again."""
    for index in range(len(dataset)):
        example = _read_example(dataset, index, origin)
        for name, destination, values in zip("xy", destinations, example, strict=True):
            if (values.shape, values.dtype) != (destination.shape[1:], destination.dtype):
                raise UserError(
                    f"{origin} gives {name} as {values.dtype} {values.shape} at example {index}, "
                    f"but as {destination.dtype} {destination.shape[1:]} at first. Resize, pad or "
                    "convert all examples to one shape and dtype."
                )
            destination[index] = values
    for index in np.linspace(0, len(dataset) - 1, REREAD_COUNT, dtype=int).tolist():
        for destination, values in zip(
            destinations, _read_example(dataset, index, origin), strict=True
        ):
            if not np.array_equal(destination[index], values, equal_nan=True):
                raise UserError(
                    f"{origin} gives other values when example {index} is read again. A dataset "
                    "is read once, so move its random transforms to training.augment."
                )


def convert_to_arrays(function: Callable[[], Any], reference: str) -> dict[str, np.ndarray]:
    """Return `x` and `y`, and also `split` if `function` returns several datasets."""
    with (
        preserve_rng_state(0),  # for `random_split`
        user_code.wrap_user_errors(reference),
    ):
        datasets = _list_datasets(function(), reference)
        sizes = [len(dataset) for dataset in datasets.values()]
        first_example = _read_example(datasets["train"], 0, reference)
        x, y = (np.empty((sum(sizes), *values.shape), values.dtype) for values in first_example)
        for (split, dataset), stop in zip(datasets.items(), np.cumsum(sizes), strict=True):
            rows = slice(stop - len(dataset), stop)
            _fill_rows(dataset, [x[rows], y[rows]], f"{reference} ({split})")
    if len(datasets) == 1:
        return {"x": x, "y": y}
    return {"x": x, "y": y, "split": np.repeat(list(map(SPLITS.index, datasets)), sizes)}
