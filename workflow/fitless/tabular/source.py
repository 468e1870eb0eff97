"""The config options of a table, and the data source that builds its dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fitless.core.enums import DatasetCapability
from fitless.core.fields import ConfigSection, Integer, NameList
from fitless.datasets import Dataset, DatasetSize, ResplitSource
from fitless.datasets.targets import Task
from fitless.tabular import limits, quoting
lazy from fitless.tabular import splits


def _flatten_sentinels(value: Any) -> Any:
    """Convert `{rating: [98, 99]}` to the equivalent `[rating:98, rating:99]`."""
    if not isinstance(value, dict | list):
        return value
    entries = []
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            entries.append(item)
            continue
        for column, sentinels in item.items():
            sentinel_list = sentinels if isinstance(sentinels, list) else [sentinels]
            entries += [f"{column}:{sentinel}" for sentinel in sentinel_list]
    return entries


#: An entry `value` applies to every column, and an entry `column:value` to that column only.
SentinelList = Annotated[NameList, BeforeValidator(_flatten_sentinels)]


class ReaderOptions(ConfigSection):
    """The options for parsing a file, both for training and for prediction."""

    sheet: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header_row: Annotated[Integer, Field(ge=1)] | None = None
    encoding: str = "utf-8"
    missing: SentinelList = []
    not_missing: SentinelList = []
    keep_totals: bool = False

    def format_option(self, key: str, *values: str) -> str:
        """Return a pasteable option for a hint.

        A list option repeats its current values, since only the last occurrence of a key counts.
        """
        current_values = getattr(self, key) if key in quoting.LIST_OPTIONS else []
        return quoting.format_option(key, *current_values, *values)


class TableOptions(ReaderOptions):
    """The file, and the roles and types of its columns. These are also top-level config keys."""

    table: str | None = None
    target: str | None = None
    task: Task = None
    time_series: bool | None = None
    exclude: NameList = []
    include: NameList = []
    categorical: NameList = []
    numeric: NameList = []
    group: str | None = None


class Table(ResplitSource, TableOptions):
    title = "Table"
    table: str
    target: str

    @property
    def capabilities(self) -> set[DatasetCapability]:
        return super().capabilities | {DatasetCapability.RANKED_BY_LOSS}

    @property
    def files(self) -> list[Path]:
        return [Path(self.table)]

    def validate_training(self, batch_size: int | None, sweep_count: int) -> None:
        if not batch_size:
            raise ValueError("a table needs a training.batch_size")
        if not sweep_count:
            raise ValueError("a table needs at least one entry in sweeps")

    def estimate_size(self) -> DatasetSize:
        row_count, input_count = limits.estimate_shape(Path(self.table), len(self.categorical))
        train_count = max(round(row_count * (1 - self.validation_share - self.test_share)), 1)
        output_count = 1 if self.task == "regression" else 10
        return DatasetSize(train_count, row_count, input_count, output_count)

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        return splits.build_dataset(self, replicates or [0])
