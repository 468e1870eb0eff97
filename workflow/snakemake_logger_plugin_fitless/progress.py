"""The progress line: the finished jobs, the remaining time, and the status of a running job."""

import os
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

#: The number of progress lines that are printed if stderr is not a terminal.
LOGGED_LINE_COUNT = 10
#: If it is not, a job's new status adds a line at most this often.
LOGGED_STATUS_SECONDS = 30
#: A job reports its status in its log, in lines that match this.
STATUS_PATTERN = re.compile(r"(?m)^fitless-progress: (.*)\n")
#: The launcher's status for a job in the debugger, which then owns the terminal.
DEBUGGER_STATUS = "in the debugger"
#: Only this many bytes at the end of a log are searched.
LOG_TAIL_BYTES = 2**16


class Workload(NamedTuple):
    """The size of a job. Jobs of one category take a similar time per unit of `cost`."""

    category: str
    #: A study or a rule. Its jobs give a better estimate than the whole category.
    subcategory: str
    cost: float


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _read_statuses(log_path: str, start_time: float) -> list[str]:
    """A log from before `start_time` belongs to an earlier build."""
    with suppress(OSError), Path(log_path).open("rb") as file:
        stat = os.fstat(file.fileno())
        if stat.st_mtime >= start_time - 1:
            file.seek(max(stat.st_size - LOG_TAIL_BYTES, 0))
            return STATUS_PATTERN.findall(file.read().decode(errors="replace"))
    return []


class Progress:
    def __init__(self, workloads: dict[int, Workload], is_visible: bool = True):
        self.unfinished, self.job_count, self.is_visible = workloads, len(workloads), is_visible
        self.start_time = time.time()
        #: The start time of each running job, by job ID.
        self.running: dict[int, float] = {}
        self.log_paths: dict[int, Sequence[str]] = {}
        self.max_concurrency = 1
        #: The length of the line on the terminal.
        self.line_length = 0
        #: The last status that was printed elsewhere, and when.
        self.logged_status, self.logged_time = "", self.start_time
        #: Observed seconds per unit of cost, by (category,) and by (category, subcategory).
        self.unit_times: dict[tuple[str, ...], list[float]] = defaultdict(list)

    def start_job(self, job_id: int, log_paths: Sequence[str]) -> None:
        self.running[job_id], self.log_paths[job_id] = time.time(), log_paths
        self.max_concurrency = max(self.max_concurrency, len(self.running))
        if len(self.unfinished) == self.job_count and len(self.running) == 1:
            self._print_line()

    def finish_job(self, job_id: int) -> None:
        if job_id not in self.unfinished:  # a group job, whose members are reported separately
            return
        workload, now = self.unfinished.pop(job_id), time.time()
        unit_time = (now - self.running.pop(job_id, now)) / workload.cost
        self.unit_times[workload.category, workload.subcategory].append(unit_time)
        self.unit_times[workload.category,].append(unit_time)
        self._print_line()

    def estimate_remaining_seconds(self) -> float | None:
        """Return None until one job of each remaining category has finished."""
        means = {key: fmean(unit_times) for key, unit_times in self.unit_times.items()}
        now, remaining = time.time(), []
        for job_id, (category, subcategory, cost) in self.unfinished.items():
            if (category,) not in means:
                return None
            unit_time = means.get((category, subcategory), means[category,])
            elapsed = now - self.running.get(job_id, now)
            remaining.append(max(unit_time * cost - elapsed, 1))
        return max([sum(remaining) / self.max_concurrency, *remaining])

    def refresh_line(self) -> None:
        """Call this about once a second."""
        if not (self.is_visible and self.running):
            return
        if sys.stderr.isatty():
            self._print_line()
        elif time.time() - self.logged_time >= LOGGED_STATUS_SECONDS:
            status, self.logged_time = self._read_status(), time.time()
            if status and status != self.logged_status:
                self.logged_status = status
                print(self._format_line(status), file=sys.stderr, flush=True)

    def _read_status(self) -> str:
        """Return the last status of the longest-running job that has one."""
        logs = [
            _read_statuses(path, start_time)
            for job_id, start_time in self.running.items()
            for path in self.log_paths[job_id]
        ]
        if any(DEBUGGER_STATUS in statuses for statuses in logs):
            return DEBUGGER_STATUS
        status = next((statuses[-1] for statuses in logs if statuses), "")
        return "".join(filter(str.isprintable, status))

    def _format_line(self, status: str = "") -> str:
        total, finished = self.job_count, self.job_count - len(self.unfinished)
        elapsed = time.time() - self.start_time
        line = f"{finished} of {total} jobs done in {_format_duration(elapsed)}"
        if remaining := self.estimate_remaining_seconds():
            line += f", about {_format_duration(remaining)} left"
        return f"{line} | {status}" if status else line

    def _print_line(self) -> None:
        if not self.is_visible:
            return
        total, finished = self.job_count, self.job_count - len(self.unfinished)
        if not sys.stderr.isatty():
            if finished * LOGGED_LINE_COUNT // total > (finished - 1) * LOGGED_LINE_COUNT // total:
                print(self._format_line(), file=sys.stderr, flush=True)
        elif (status := self._read_status()) != DEBUGGER_STATUS:
            line, width = self._format_line(status), shutil.get_terminal_size().columns - 1
            if len(line) > width and status:  # a line that wraps cannot be overwritten
                line = f"{finished}/{total} {_format_duration(time.time() - self.start_time)} | "
                line += status[max(len(line) + len(status) - width, 0) :]
            self.clear_line()
            self.line_length = len(line[:width])
            print(line[:width], end="" if self.unfinished else "\n", file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        if sys.stderr.isatty():
            print(f"\r{' ' * self.line_length}\r", end="", file=sys.stderr, flush=True)
