"""Snakemake's logger plugin `fitless`: a progress line, then the results or the failure's cause.

Every Snakemake process in the environment imports this before it parses a Snakefile, so it must not
import fitless, of which a checkout uses its own copy. The rules pass data in the extras of their
log records instead (rules/common/terminal.smk). Snakemake's log file is not filtered.
"""

import logging
import re
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import yaml
from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from snakemake_logger_plugin_fitless.progress import STATUS_PATTERN, Progress, Workload

#: How a shell, Python and Slurm report a process that the system has killed.
KILL_PATTERN = re.compile(
    r"exit status 137|SIGKILL: 9|OUT_OF_MEMORY|oom.kill|[Ee]xceeded.* memory limit"
)
INTERRUPTED_MESSAGE = (
    "fitless: Stopped. Finished jobs are kept, so the same command resumes the build."
)
UNKNOWN_FAILURE_MESSAGE = "fitless: A job failed. Its cause is above, and in .snakemake/log/."
OUT_OF_MEMORY_MESSAGE = (
    "fitless: {job}: this job was killed, most likely for lack of memory. Lower draws_per_job, "
    "seeds_per_job or --cores; on a cluster, raise the study's resources.mem_mb."
)


class LogHandler(LogHandlerBase):
    writes_to_stream, writes_to_file = True, False
    has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        options = self.common_settings
        self.is_verbose = options.dryrun or options.verbose or options.printshellcmds
        self.progress: Progress | None = None
        #: The message of each started job, by job ID.
        self.job_messages: dict[int, str] = {}
        self.killed_jobs: list[str] = []
        #: Whether the job of the next JOB_ERROR record was killed.
        self.is_kill_pending = False
        self.is_interrupted = self.has_failed = False
        #: Set when nothing may overwrite the terminal's last line any more.
        self.has_ended = threading.Event()
        signal.signal(signal.SIGINT, self._handle_interrupt)

    def _refresh_periodically(self, progress: Progress) -> None:
        while not self.has_ended.wait(1):
            self.acquire()  # the handler's lock, which is held during `emit`
            try:
                if not self.has_ended.is_set():
                    progress.refresh_line()
            finally:
                self.release()

    def close(self) -> None:
        self.has_ended.set()
        super().close()

    def _handle_interrupt(self, *_: Any) -> None:
        self.is_interrupted = True
        raise KeyboardInterrupt

    def emit(self, record: logging.LogRecord) -> None:
        extras = vars(record)
        if "failure_cause" in extras or "final_message" in extras:
            self.has_ended.set()
        if "workloads" in extras:
            workloads = {
                job_id: Workload(*fields) for job_id, fields in extras["workloads"].items()
            }
            self.progress = Progress(workloads, is_visible=not self.is_verbose)
            threading.Thread(
                target=self._refresh_periodically, args=[self.progress], daemon=True
            ).start()
        elif "failure_cause" in extras:
            self._report_failure(extras["failure_cause"])
        elif "final_message" in extras:
            if self.progress is None:  # "Nothing to be done"
                self._print_text(self.format(record))
            encoding = sys.stdout.encoding  # not every encoding has a λ
            print(extras["final_message"].encode(encoding, "replace").decode(encoding), flush=True)
        elif self.progress is None:
            self._handle_startup_record(record)
        else:
            self._handle_job_record(record, self.progress)

    def _handle_startup_record(self, record: logging.LogRecord) -> None:
        event = getattr(record, "event", None)
        if "is not valid JSON or YAML" in record.getMessage() and (
            yaml_error := _find_yaml_error()
        ):
            self._print_text(yaml_error)
        elif self.is_verbose or event not in (LogEvent.RUN_INFO, LogEvent.RESOURCES_INFO):
            self._print_text(self.format(record))

    def _handle_job_record(self, record: logging.LogRecord, progress: Progress) -> None:
        event, extras = getattr(record, "event", None), vars(record)
        if event == LogEvent.JOB_INFO:
            self.job_messages[extras["jobid"]] = extras["rule_msg"]
            progress.start_job(extras["jobid"], extras.get("log", []))
        elif event == LogEvent.JOB_FINISHED:
            progress.finish_job(extras["job_id"])
        elif event == LogEvent.JOB_ERROR:
            progress.running.pop(extras["jobid"], None)

        message = self._format_error(record) if record.levelno > logging.INFO else ""
        if self.is_verbose:
            self._print_text(self.format(record))
        elif message and not (self.is_interrupted or self.has_failed):
            progress.clear_line()
            self._print_text(message)

    def _format_error(self, record: logging.LogRecord) -> str:
        """Format a warning or an error without the failed job's command, which is very long."""
        text, extras = record.getMessage(), vars(record)
        if extras.get("event") != LogEvent.JOB_ERROR:
            if "Command '" in text:  # a local job's exit status, which precedes its JOB_ERROR
                self.is_kill_pending = bool(KILL_PATTERN.search(text))
                return ""
            return self.format(record)
        text = "\n".join([text, extras["rule_msg"] or "", *map(_read_log, extras["log"])])
        if self.is_kill_pending or KILL_PATTERN.search(text):
            self.killed_jobs.append(self.job_messages.get(extras["jobid"], extras["rule_name"]))
        self.is_kill_pending = False
        return text

    def _report_failure(self, cause: str) -> None:
        """Print the cause as the last output of the build."""
        self.has_failed = True
        kill_messages = [
            OUT_OF_MEMORY_MESSAGE.format(job=job) for job in dict.fromkeys(self.killed_jobs)
        ]
        text = "\n".join([cause, *kill_messages]).strip() or UNKNOWN_FAILURE_MESSAGE
        print(
            "",
            INTERRUPTED_MESSAGE if self.is_interrupted else text,
            sep="\n",
            file=sys.stderr,
            flush=True,
        )

    def _print_text(self, text: str) -> None:
        if text and text != "None":  # Snakemake formats a plugin-only record as "None"
            print(text, file=sys.stdout if self.common_settings.stdout else sys.stderr, flush=True)


def _read_log(log_path: str) -> str:
    path = Path(log_path)
    if not path.is_file():
        return ""
    text = STATUS_PATTERN.sub("", path.read_text(encoding="utf-8", errors="replace"))
    return f"Log {log_path}:\n{text}"


def _find_yaml_error() -> str:
    """Locate a syntax error in `--configfile`, which Snakemake reports without file or line."""
    for argument in sys.argv[1:]:
        path = Path(argument.removeprefix("--configfile="))
        if path.suffix in (".yaml", ".yml", ".json") and path.is_file():
            text = path.read_text(encoding="utf-8", errors="replace")
            try:
                yaml.compose(text, yaml.SafeLoader)
            except yaml.MarkedYAMLError as error:
                index = error.problem_mark.line if error.problem_mark else 0
                line = "".join(text.split("\n")[index : index + 1])  # its repr makes a tab visible
                location = f"{path}, line {index + 1}"
                return f"fitless: {location}: {line!r} is invalid YAML: {error.problem}."
    return ""
