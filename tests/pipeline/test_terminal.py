"""The terminal output of a build: progress, then the results or the cause of a failure."""

import logging
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from snakemake.settings.types import OutputSettings
from snakemake_interface_logger_plugins.common import LogEvent

from fitless.reporting import terminal
from fitless.tabular.terminal import format_prediction_hints
from snakemake_logger_plugin_fitless import LogHandler, progress


def test_build_output_is_short_and_ends_with_the_summary(built):
    progress, final_message = built.output.split("\n\n", 1)
    assert len(progress.splitlines()) <= 20
    assert " left" in progress
    assert "\r" not in built.output and "\x1b" not in built.output
    assert final_message.startswith((built / "figures/summary.txt").read_text(encoding="utf-8"))
    assert len(final_message.splitlines()) <= 25
    assert "%, " in final_message  # a confidence interval
    assert final_message.splitlines()[-1] == f"Open {built / 'figures/index.html'}"
    assert "Rendering figures/fig_9_1" in built.read_log()


def test_stale_figures_are_listed(checkout):
    for name in ("README.md", "gone/sweeps.png", "rows-y-0123abcd/sweeps.png", "ensemble.pdf"):
        (checkout / "figures" / name).parent.mkdir(exist_ok=True)
        (checkout / "figures" / name).touch()
    output = checkout.run_snakemake(variables={"PYTHONIOENCODING": "ascii"}, fresh=True)
    assert "Nothing to be done" in output
    assert "L2 penalty" in output
    assert "may be stale: figures/ensemble.* figures/gone/\n" in output


def test_a_dry_run_has_its_table_of_job_counts(checkout):
    (checkout / "figures/fig_9_3.png").unlink()
    output = checkout.run_snakemake("--dry-run")
    assert re.search(r"(?m)^fig_9_3 +1\n(?:.*\n)*total +3$", output)


def test_ctrl_c_shows_no_traceback(checkout):
    shutil.rmtree(checkout / "figures")
    logs = checkout / "data/logs/figures"
    shutil.rmtree(logs)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    build = subprocess.Popen(
        checkout.build_command(), cwd=checkout.directory, start_new_session=True, **pipes
    )
    while not any(logs.glob("*.log")):
        assert build.poll() is None
        time.sleep(0.01)
    time.sleep(0.3)
    os.killpg(build.pid, signal.SIGINT)
    output, _ = build.communicate(timeout=60)
    assert build.returncode
    assert "Traceback" not in output and "Error" not in output
    assert output.splitlines()[-1].startswith("fitless: Stopped.")


@pytest.fixture
def log(monkeypatch):
    """A function that emits a log record with the given fields to the plugin."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    handler = LogHandler(OutputSettings(), None)
    yield lambda **fields: handler.handle(
        logging.makeLogRecord({"levelno": logging.INFO, **fields})
    )
    handler.close()


def test_remaining_time_is_weighted_by_job_cost(capsys, log, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "time", lambda: now[0])
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: True)
    log(workloads={job: ("train", "sine", cost) for job, cost in enumerate([1, 1, 30, 30])})
    for job in (0, 1):
        log(event=LogEvent.JOB_INFO, jobid=job, rule_msg="Training", msg="Job")
    assert capsys.readouterr().err.endswith("\r0 of 4 jobs done in 0 s")
    now[0] = 10
    for job in (0, 1):
        log(event=LogEvent.JOB_FINISHED, job_id=job, msg="Finished")
    output = capsys.readouterr().err
    assert "\n" not in output  # a terminal gets one line, which is overwritten
    assert output.endswith("\r2 of 4 jobs done in 10 s, about 5 min left")
    log(levelno=logging.ERROR, msg="An error")
    assert capsys.readouterr().err.endswith("\rAn error\n")


def test_line_updates_with_a_running_jobs_status_between_events(capsys, log, monkeypatch, tmp_path):
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: True)
    log(workloads={0: ("train", "sine", 1)})
    log(event=LogEvent.JOB_INFO, jobid=0, rule_msg="Training", log=[str(tmp_path / "job.log")])
    lines = ["fitless-progress: step 1", "fitless-progress: step 2", "a warning"]
    (tmp_path / "job.log").write_text("\n".join(lines) + "\nfitless-progress: incomplete")
    deadline = time.time() + 30
    while not re.search(r"\r0 of 1 jobs done in \d+ s \| step 2$", capsys.readouterr().err):
        assert time.time() < deadline
        time.sleep(0.05)


@pytest.fixture
def running_job(monkeypatch, tmp_path):
    """Return a function that appends a status to a job's log, and refreshes the line 30 s later."""
    now, log_path = [0.0], tmp_path / "job.log"
    monkeypatch.setattr(progress.time, "time", lambda: now[0])
    line = progress.Progress({0: progress.Workload("train", "sine", 1)})
    line.start_job(0, [str(log_path)])

    def report_status(status):
        with log_path.open("a") as file:
            file.write(f"fitless-progress: {status}\n")
        now[0] += 30
        line.refresh_line()

    return report_status


def test_redirected_output_gets_each_new_status_once(capsys, running_job):
    for status in ("step 1", "step 1", "step 2"):
        running_job(status)
    assert re.findall(r"\| (.*)", capsys.readouterr().err) == ["step 1", "step 2"]


def test_line_fits_the_terminal_and_leaves_it_to_a_debugger(capsys, running_job, monkeypatch):
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    running_job(f"{'long_name' * 9}: step 7, loss 0.5")
    line = capsys.readouterr().err.rpartition("\r")[2]
    assert len(line) == 39 and line.endswith("step 7, loss 0.5")
    running_job(progress.DEBUGGER_STATUS)
    running_job("step 8")
    assert not capsys.readouterr().err


def test_a_failure_ends_with_its_cause_or_a_full_disk(tmp_path, monkeypatch):
    logs = [tmp_path / name for name in ("new.log", "old.log", "none.log")]
    logs[0].write_text("a warning\nfitless: The cause.\n")
    logs[1].write_text("fitless: From another build.\n")
    os.utime(logs[1], (0, 0))
    messages = terminal.collect_log_messages(logs, start_time=100)
    assert terminal.format_failure_cause(messages) == "fitless: The cause."
    full = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(terminal.shutil, "disk_usage", lambda _: full)
    assert "disk is full" in terminal.format_failure_cause([])


def test_the_predict_command_runs_as_shown(tmp_path, monkeypatch):
    (directory := tmp_path / "my $data").mkdir()
    monkeypatch.chdir(directory)
    Path("model.nc").touch()
    outputs = [Path("model.nc")]
    message = terminal.format_final_message(outputs, [], format_prediction_hints(outputs))
    command = message.split("To predict: ")[1]
    echoed = command.replace("fitless-predict", r"printf '%s\n'")
    arguments = subprocess.check_output(echoed, shell=True, text=True).splitlines()
    assert arguments == [str(directory / "model.nc"), "NEW.csv"]
