"""Detect examples that are overlapping windows of a series, and recover their order."""

from collections import Counter
from typing import NamedTuple

import numpy as np

#: Windows are matched by their first elements, of which at most this many are compared.
MAX_PREFIX_LENGTH = 16
#: The stride is searched for on this many examples.
PROBE_COUNT = 64
#: The fraction of probes that must have a successor. Chance gives at most 1 / e.
MIN_MATCH_FRACTION = 0.7


class Windows(NamedTuple):
    #: Each example's rank in time. The windows of one series have consecutive ranks.
    ranks: np.ndarray
    #: Each example's series, numbered from 0.
    series: np.ndarray
    #: The number of later windows that one window overlaps.
    span: int

    def mask_overlapping(self, rows: np.ndarray, other_rows: np.ndarray, span: int) -> np.ndarray:
        """Return for each of `rows` whether one of `other_rows` is at most `span` windows away."""
        times = self.ranks + (span + 1) * self.series
        other_times = np.sort(times[other_rows])
        first = np.searchsorted(other_times, times[rows] - span)
        return first < np.searchsorted(other_times, times[rows] + span, side="right")


class SuccessorIndex:
    """Finds the example that starts inside another. `x` has the shape (example, time, …)."""

    def __init__(self, x: np.ndarray):
        self.x, self.length = x, min(max(x.shape[1] // 2, 2), MAX_PREFIX_LENGTH)
        self.prefixes = [self._hash_segment(row, 0) for row in range(len(x))]
        counts = Counter(self.prefixes)
        self.unique_rows = {key: row for row, key in enumerate(self.prefixes) if counts[key] == 1}

    def _hash_segment(self, row: int, start: int) -> int:
        return hash(self.x[row, start : start + self.length].tobytes())

    def find_successor(self, row: int, stride: int) -> int | None:
        """A prefix that several examples share identifies only an adjacent example."""
        segment = self._hash_segment(row, stride)
        if segment == self.prefixes[row]:
            return None
        for adjacent_row in (row + 1, row - 1):
            if 0 <= adjacent_row < len(self.x) and self.prefixes[adjacent_row] == segment:
                return adjacent_row
        return self.unique_rows.get(segment)

    def find_stride(self) -> int | None:
        probes = np.unique(np.linspace(0, len(self.x) - 1, PROBE_COUNT).astype(int)).tolist()
        for stride in range(1, self.x.shape[1] - self.length + 1):
            match_count = sum(self.find_successor(row, stride) is not None for row in probes)
            if match_count >= MIN_MATCH_FRACTION * len(probes):
                return stride
        return None


def _order_chains(successors: list[int | None]) -> tuple[np.ndarray, np.ndarray]:
    """Follow each chain of `successors` from its start. Return each row's rank and chain index."""
    ranks, chains = np.full(len(successors), -1), np.empty(len(successors), int)
    rank, has_predecessor = 0, set(successors)
    starts = sorted(range(len(successors)), key=has_predecessor.__contains__)  # cycles come last
    for chain, start in enumerate(starts):
        row: int | None = start
        while row is not None and ranks[row] < 0:
            ranks[row], chains[row] = rank, chain
            row, rank = successors[row], rank + 1
    return ranks, chains


def find_windows(x: np.ndarray) -> Windows | None:
    """Search each axis of `x`, of shape (example, …), for a constant stride, in any row order."""
    for axis in range(1, x.ndim):
        if x.shape[axis] < 3:
            continue
        index = SuccessorIndex(np.moveaxis(x, axis, 1))
        if stride := index.find_stride():
            ranks, series = _order_chains([index.find_successor(r, stride) for r in range(len(x))])
            return Windows(ranks, series, span=(x.shape[axis] - 1) // stride)
    return None
