"""The lines in a job's log that show that it is alive. The terminal shows the latest."""

import sys
from collections.abc import Sequence
from time import monotonic

INTERVAL_SECONDS = 10


class ProgressReporter:
    """`label` names the job's candidate."""

    def __init__(self, label: str = "smoke test"):
        self._label = label
        self._deadline = monotonic() + INTERVAL_SECONDS

    def is_due(self) -> bool:
        return monotonic() >= self._deadline

    def print_line(self, seeds: Sequence[int], status: str) -> None:
        replicates = f"replicate {seeds[0]}"
        if len(seeds) > 1:
            replicates = f"replicates {seeds[0]} to {seeds[-1]}"
        print(
            f"fitless-progress: {self._label}, {replicates}, {status}", file=sys.stderr, flush=True
        )
        self._deadline = monotonic() + INTERVAL_SECONDS
