"""The message at the end of a build: the summary, or the cause of a failure."""

import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

OUTPUT_SUFFIXES = {".png", ".pdf", ".svg", ".txt", ".md", ".csv", ".tex", ".html"}


def collect_log_messages(logs: list[Path], start_time: float) -> list[str]:
    """Return the distinct lines starting with "fitless: " in `logs` modified since `start_time`."""
    recent_logs = [log for log in logs if log.is_file() and log.stat().st_mtime >= start_time - 1]
    texts = [log.read_text(encoding="utf-8", errors="replace") for log in recent_logs]
    return sorted({line for text in texts for line in re.findall("(?m)^fitless: .*", text)})


def format_failure_cause(messages: list[str]) -> str:
    """Return the jobs' error `messages`, or an empty string if the cause is unknown."""
    if not messages and shutil.disk_usage(".").free < 1e6:  # no log can be written in this case
        return "fitless: The disk is full. Free some space and run again."
    return "\n".join(messages)


def find_stale_outputs(
    directories: Iterable[Path], expected_paths: set[Path], is_exempt: Callable[[Path], bool]
) -> list[str]:
    """Return patterns for the figures and tables under `directories` not in `expected_paths`.

    A directory without expected paths is listed once, unless `is_exempt` is true for all its files.
    """
    output_directories, patterns = {path.parent for path in expected_paths}, set()
    for path in (path for directory in directories for path in directory.rglob("*")):
        if path.suffix not in OUTPUT_SUFFIXES or path in expected_paths or path.name == "README.md":
            continue
        if path.parent in output_directories:
            patterns.add(f"{path.with_suffix('')}.*")
        elif not is_exempt(path):
            patterns.add(f"{path.parent}/")
    return sorted(patterns)


def format_final_message(outputs: list[Path], stale_outputs: list[str], hints: list[str]) -> str:
    """Show only the `outputs` of this build, since other files may be out of date."""
    outputs = sorted(path for path in outputs if path.exists())
    lines = [path.read_text(encoding="utf-8") for path in outputs if path.name == "summary.txt"]
    directories = {path.parent for path in outputs if path.parts[0] == "figures"}
    for directory in sorted(path for path in directories if directories.isdisjoint(path.parents)):
        if directory / "index.html" in outputs:
            lines.append(f"Open {directory.absolute() / 'index.html'}")
        else:
            lines.append(f"Figures and tables are in {directory.absolute()}")
    lines += hints
    if stale_outputs:
        lines.append(
            f"This config does not make these, so they may be stale: {' '.join(stale_outputs)}"
        )
    return "\n".join(["", *lines])
