"""Data sources. The name of a module that defines a `DataSource` is its config key `data.source`.

A dataset file stores, for each split, `x_<split>` of shape (replicate, example, input…) and
`y_<split>` of shape (replicate, example[, output]). The replicate dimension is named `draw`, and
has length 1 if all networks share the data. A class is stored as its index, and NaN pads a
replicate that has fewer examples than the others. A dataset from an .npz file stores row indices,
`rows_<split>`, instead of x and y. `metadata.read_dataset` reads both layouts.

The Snakefile imports these classes, so they import heavy libraries with `lazy import`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, ImportString

from fitless.core import plugins
from fitless.core.enums import DatasetCapability, Sampling
from fitless.core.fields import ConfigSection, Integer, Number, Seed, Size
from fitless.datasets import splitting
from fitless.datasets.metadata import SPLITS, DatasetMetadata
from fitless.datasets.targets import Task, get_task_capabilities
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable, make_variable

#: The modules of this package that define no source.
NON_SOURCE_MODULES = {
    "array_validation",
    "autocorrelation",
    "dataset_conversion",
    "duplicates",
    "function_summary",
    "metadata",
    "notices",
    "npz",
    "splitting",
    "targets",
    "time_series",
    "windows",
}
#: Used instead of replicate indices for a source's fixed sample, which depends only on `seed`.
SINGLE_SAMPLE = (None,)
#: The data of one replicate: the inputs and targets of each split.
Sample = dict[str, tuple[np.ndarray, np.ndarray]]
#: The variables and the attributes of a dataset file.
Dataset = tuple[dict[str, Variable], dict[str, Any]]


class DatasetSize(NamedTuple):
    """The approximate size of one replicate, for estimating resources before the data exist."""

    train_count: int
    example_count: int
    input_count: int
    output_count: int
    #: The size of the examples if all replicates index one copy of them, and otherwise 0.
    shared_bytes: int = 0


class DataSource(ConfigSection):
    """The config section `data`, which builds datasets. Later stages branch on `capabilities`."""

    title: ClassVar[str]
    source: str
    seed: Seed = 0

    @property
    def capabilities(self) -> set[DatasetCapability]:
        raise NotImplementedError

    @property
    def files(self) -> list[Path]:
        """The user files from which the data are read."""
        return []

    @property
    def code(self) -> list[str]:
        """The references to the user code that the `dataset` job calls."""
        return []

    @property
    def provided_split_count(self) -> int | None:
        """The number of splits that the user's file provides, if it limits the replicate count."""
        return None

    def validate_training(self, batch_size: int | None, sweep_count: int) -> None:
        """Raise `ValueError` if a study on this source cannot be trained with these settings."""

    def estimate_size(self) -> DatasetSize:
        raise NotImplementedError

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        """Build `replicates`, or the fixed sample if None. The attributes must have `classes`."""
        raise NotImplementedError


class GeneratedSource(DataSource):
    """A source that can generate any number of independent examples."""

    train_size: Size
    validation_size: Annotated[Integer, Field(ge=0, le=1_000_000)]
    test_size: Size

    @property
    def sizes(self) -> dict[str, int]:
        sizes = zip(SPLITS, (self.train_size, self.validation_size, self.test_size), strict=True)
        return {split: size for split, size in sizes if size}

    @property
    def capabilities(self) -> set[DatasetCapability]:
        return {DatasetCapability.VALIDATION} if self.validation_size else set()

    def create_rng(self, replicate: int | None) -> np.random.Generator:
        # The trailing 1 makes these streams independent of those of the initial weights.
        return np.random.default_rng(self.seed if replicate is None else [self.seed, replicate, 1])

    def split_examples(self, x: np.ndarray, y: np.ndarray) -> Sample:
        ends = np.cumsum(list(self.sizes.values()))
        return {
            split: (x[end - size : end], y[end - size : end])
            for (split, size), end in zip(self.sizes.items(), ends, strict=True)
        }


class ResplitSource(DataSource):
    """A source with a fixed set of rows, which each replicate splits differently.

    Its methods take `groups`, each row's group id, numbered from 0, and `strata`, each row's class
    or None. A group is never divided between splits, and splits are stratified by class.
    """

    validation_share: Annotated[Number, Field(ge=0.1, le=0.4)] = 0.16
    test_share: Annotated[Number, Field(ge=0.1, le=0.4)] = 0.2
    task: Task = None
    #: Whether the rows are split into time blocks. If it is None, the data determine that.
    time_series: bool | None = None

    @property
    def capabilities(self) -> set[DatasetCapability]:
        capabilities = {DatasetCapability.VALIDATION, DatasetCapability.SPLITS}
        return capabilities | get_task_capabilities(self.task)

    def count_folds(self, groups: np.ndarray) -> int:
        """Return 1 / `test_share` (3 for 0.333), or 0 if that is no feasible number of folds."""
        fold_count = round(1 / self.test_share)
        if abs(fold_count * self.test_share - 1) > 0.002 or fold_count > groups.max() + 1:
            return 0
        return fold_count

    def split_rows(
        self, groups: np.ndarray, strata: np.ndarray | None, replicate: int
    ) -> list[np.ndarray]:
        """Return the training, validation and test rows. Replicate r tests fold r % k of k."""
        group_count, rows = int(groups.max()) + 1, np.arange(len(groups))
        if fold_count := self.count_folds(groups):
            repetition, fold = divmod(replicate, fold_count)
            start, stop = group_count * fold // fold_count, group_count * (fold + 1) // fold_count
        else:
            repetition, start, stop = replicate, 0, max(round(self.test_share * group_count), 1)
        rng = np.random.default_rng([self.seed, repetition, 1])
        is_test = np.isin(groups, splitting.shuffle_groups(groups, strata, rng)[start:stop])
        validation_fraction = self.validation_share / (1 - self.test_share)
        return [
            *self.split_validation_rows(
                rows[~is_test], groups, strata, validation_fraction, replicate
            ),
            rows[is_test],
        ]

    def split_validation_rows(
        self,
        rows: np.ndarray,
        groups: np.ndarray,
        strata: np.ndarray | None,
        validation_fraction: float,
        replicate: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Split `rows` into training and validation rows. The fraction is of groups, not rows."""
        rng = np.random.default_rng([self.seed, replicate, 2])
        row_strata = None if strata is None else strata[rows]
        order = splitting.shuffle_groups(groups[rows], row_strata, rng, rarest_last=True)
        is_validation = np.isin(
            groups[rows], order[: max(round(validation_fraction * len(order)), 1)]
        )
        return rows[~is_validation], rows[is_validation]

    def get_split_metadata(self, groups: np.ndarray) -> dict[str, Any]:
        """Return nominal sizes, which all dataset files share. Groups make actual sizes vary."""
        return {
            "sampling": Sampling.SPLITS,
            "epoch_size": round(len(groups) * (1 - self.validation_share - self.test_share)),
            "test_size": round(len(groups) * self.test_share),
            "overlap": self.test_share / (1 - self.test_share),
            "folds": self.count_folds(groups),
        }


def stack_samples(samples: Sequence[Sample]) -> dict[str, Variable]:
    """Stack equally sized samples along the replicate dimension, as a dataset's variables."""
    variables = {}
    for split in samples[0]:
        x = np.stack([sample[split][0] for sample in samples])
        y = np.stack([sample[split][1] for sample in samples])
        if y.ndim == 2 or y.dtype.kind == "f":  # per-position labels keep their smaller dtype
            y = y.astype(float)
        dims = f"draw {split}_example"
        input_dims = " ".join(f"input_{axis}" if axis else "input" for axis in range(x.ndim - 2))
        variables[f"x_{split}"] = make_variable(
            f"{dims} {input_dims}", x, f"inputs of the {split} set"
        )
        if y.ndim == 3:
            dims += " output"
        variables[f"y_{split}"] = make_variable(dims, y, f"targets of the {split} set")
    return variables


def list_sources() -> list[str]:
    return [name for name in plugins.list_modules(__name__) if name not in NON_SOURCE_MODULES]


def load_source_class(name: str) -> type[DataSource]:
    return plugins.load_plugin_class(f"{__name__}.{name}", DataSource)


def write_dataset(
    out: Path, source: DataSource, replicates: list[int] | None, dataset: Dataset
) -> None:
    variables, attrs = dataset
    metadata_fields: dict[str, Any] = {
        "data": source.model_dump(),
        "source_title": source.title,
        "traits": sorted(source.capabilities),
        "sampling": Sampling.ONE_SAMPLE if replicates is None else Sampling.INDEPENDENT_SAMPLES,
    }
    if isinstance(source, GeneratedSource):
        metadata_fields |= {"epoch_size": source.train_size, "test_size": source.test_size}
    dataset_metadata = DatasetMetadata.model_validate(metadata_fields | attrs)
    netcdf.write_file(out, variables, dataset_metadata.model_dump(mode="json", exclude_unset=True))


def run(
    out: Path,
    source_class: ImportString[type[DataSource]],
    data: dict[str, Any],
    replicates: list[int] | None,
) -> None:
    """The `dataset` job. `source_class` validates the config section `data`."""
    source = source_class.model_validate(data)
    write_dataset(out, source, replicates, source.build_dataset(replicates))
