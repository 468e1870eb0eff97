"""The time blocks of examples that are a time series, and the notices that describe them."""

from typing import NamedTuple

import numpy as np

from fitless.datasets.windows import Windows

#: Each end of a training block loses at most this fraction of it to purging.
MAX_PURGED_FRACTION = 0.25


class TimeSeries(NamedTuple):
    #: Each row's time block index, which is its group in every split.
    blocks: np.ndarray
    #: A clause that says why the rows are a time series.
    cause: str
    windows: Windows | None = None

    def purge_training_rows(self, split_rows: list[np.ndarray]) -> list[np.ndarray]:
        """Remove the training windows that overlap a validation or test window."""
        if not self.windows:
            return split_rows
        train, *held_out = split_rows
        block_size = len(self.blocks) / (self.blocks.max() + 1)
        span = min(self.windows.span, int(MAX_PURGED_FRACTION * block_size))
        is_overlapping = self.windows.mask_overlapping(train, np.concatenate(held_out), span)
        return [train[~is_overlapping], *held_out]

    def describe_blocks(self, option: str) -> list[str]:
        """`option` is the setting that gives random splits."""
        return [
            f"{self.cause}, so the data are split as a time series, into {self.blocks.max() + 1} "
            f"contiguous blocks that are held out whole. For random splits, set {option}."
        ]

    def describe_overlap(self, train: np.ndarray, test: np.ndarray) -> list[str]:
        """`train` and `test` are the first replicate's rows."""
        if not self.windows:
            return []
        count = self.windows.mask_overlapping(test, train, self.windows.span).sum()
        if not count:
            return []
        return [
            f"{count:,} of the first replicate's {len(test):,} test windows overlap a training "
            "window, so the test error may be too low. To avoid that, divide the series before "
            "you cut it into windows, and save the later part as x_test and y_test."
        ]
