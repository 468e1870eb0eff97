"""Reading a dataset file: its metadata, and its examples in the layout that training uses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fitless.core.enums import DatasetCapability, Sampling
from fitless.core.errors import UserError
from fitless.core.fields import Record
from fitless.datasets import npz
from fitless.datasets.targets import convert_targets
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable

SPLITS = ("train", "validation", "test")


class NamedTarget(NamedTuple):
    file: str
    column: str


class DatasetMetadata(Record):
    """A dataset's attributes. Every derived file repeats them. The field names are stored."""

    #: The config section `data`.
    data: dict[str, Any] = {}
    source_title: str = ""
    #: The source's `capabilities`.
    traits: list[DatasetCapability] = []
    sampling: Sampling = Sampling.ONE_SAMPLE
    #: The number of classes, or 0 for regression.
    classes: int = 0
    #: The number of labels of an example, or 0 unless it has one for each position.
    positions: int = 0
    #: The number of examples in a training set and in a test set.
    epoch_size: int
    test_size: int = 0
    #: For `Sampling.SPLITS`, the ratio of test rows to all other rows.
    overlap: float = 0
    #: The k of repeated k-fold cross-validation, or 0 if the splits are not folds.
    folds: int = 0
    #: The number of splits that the user's file provides, or 0 unless it provides several.
    given_splits: int = 0
    #: The error of the true curve, or 0 if it is unknown.
    noise_floor: float = 0
    #: How a table's file was read.
    table: dict[str, Any] | None = None
    #: For an .npz file, the CRC of each input and target array, in the order of their rows.
    checksums: dict[str, int] = {}
    #: That file, if it was converted from a torch `Dataset`. Otherwise it is `data["arrays"]`.
    arrays_path: str = ""
    #: Sentences about the data that a reader needs before trusting a result. They do not depend on
    #: which replicates a file holds, since only the first file's attributes reach the report.
    notices: list[str] = []

    @property
    def named_target(self) -> NamedTarget | None:
        """None unless the data come from a file with named columns."""
        return NamedTarget(self.table["file"], self.table["target"]) if self.table else None


class Examples(NamedTuple):
    """All examples, and the row indices of each replicate's splits."""

    #: Shape (row, input…).
    x: np.ndarray
    #: Shape (row,), (row, output) or (row, position). A class is represented by its index.
    y: np.ndarray
    #: For each split, indices of shape (replicate, example), padded at the end with -1.
    rows: dict[str, np.ndarray]


def collect_examples(variables: Mapping[str, Variable]) -> Examples:
    """Concatenate `x_<split>` and `y_<split>`, of shape (replicate, example, …), into rows."""
    inputs, targets, rows, start = [], [], {}, 0
    for split in SPLITS:
        if f"x_{split}" in variables:
            x, y = variables[f"x_{split}"].values, variables[f"y_{split}"].values
            replicate_count, size = y.shape[:2]
            row_indices = start + np.arange(replicate_count * size).reshape(replicate_count, size)
            rows[split] = np.where(
                np.isnan(y).reshape(replicate_count, size, -1)[..., 0], -1, row_indices
            )
            inputs.append(x.reshape(replicate_count * size, *x.shape[2:]))
            targets.append(y.reshape(replicate_count * size, *y.shape[2:]))
            start += replicate_count * size
    return Examples(np.concatenate(inputs), np.concatenate(targets), rows)


def read_dataset(path: Path) -> tuple[dict[str, Variable], Examples, DatasetMetadata]:
    """Take inputs and targets from the returned `Examples`: not every file has `x_<split>`."""
    variables, attrs = netcdf.read_file(path)
    metadata = DatasetMetadata.model_validate(attrs)
    if metadata.checksums:
        arrays_path = Path(metadata.arrays_path or metadata.data["arrays"])
        if metadata.arrays_path and not arrays_path.exists():
            raise UserError(f"{arrays_path} is missing. Delete {path} and run the workflow again.")
        x, y = npz.read_examples(arrays_path, metadata.checksums)
        rows = {split: variables[f"rows_{split}"].values.astype(int) for split in SPLITS}
        return variables, Examples(x, convert_targets(y, metadata.classes), rows), metadata
    examples, start = collect_examples(variables), 0
    for split in examples.rows:  # replace the variables by views, to hold the inputs once
        variable, stop = variables[f"x_{split}"], start + examples.rows[split].size
        view = examples.x[start:stop].reshape(variable.values.shape)
        variables[f"x_{split}"], start = variable._replace(values=view), stop
    return variables, examples, metadata
