"""A job in a fork of the server behaves like one in a process of its own."""

import json
import os
import signal
import subprocess
import time
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest

from fitless.datasets.metadata import SPLITS
from fitless.pipeline import fork_server
from fitless.pipeline.cache_keys import JobSpecBuilder

USER_CODE = """
import os, sys, time
sys.import_count = getattr(sys, "import_count", 0) + 1
print("--serve" in sys.argv, sys.import_count, os.environ["LABEL"], os.getpid(), flush=True)
exec(os.environ["STATEMENT"])
def draw(rng, size):
    return rng.normal(size=(size, 3)), rng.normal(size=size)
"""

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="the fork server needs Linux")


@pytest.fixture(scope="module")
def address():
    # A shell's background job ignores SIGINT, and its subprocesses would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield fork_server.start_server()
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(USER_CODE)


def start_job(address, label="job", statement="", **variables):
    """Return the process, and the words that the user's file prints."""
    data = {"function": "mine.py:draw"} | {f"{split}_size": 5 for split in SPLITS}
    settings = {"data": data | {"source": "function"}, "replicate_count": 2}
    spec = JobSpecBuilder().build_spec("datasets.function_summary", settings, code=["mine.py:draw"])
    job = asdict(spec) | {"input": {}, "output": {"": f"{label}.json"}}
    Path("request").write_text(json.dumps(job))
    variables |= {fork_server.ADDRESS_VARIABLE: address, "LABEL": label, "STATEMENT": statement}
    process = subprocess.Popen(
        [*fork_server.LAUNCHER_COMMAND, "request"],
        env=os.environ | fork_server.SINGLE_THREAD_ENVIRONMENT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    return process, process.stdout.readline().split()


def test_forked_jobs_share_no_state_and_equal_a_job_without_a_server(address):
    for label, server in {"first": address, "second": address, "alone": "absent"}.items():
        process, words = start_job(server, label)
        assert words[:3] == [str(server == address), "1", label]
        assert process.communicate() == ("", "") and process.returncode == 0
    assert len({path.read_text() for path in Path().glob("*.json")}) == 1


@pytest.mark.parametrize(
    ("statement", "status", "message"),
    [("1 / 0", 1, "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", 137, "")],
)
def test_a_failure_reaches_the_client(address, statement, status, message):
    process, _ = start_job(address, statement=statement)
    output, errors = process.communicate()
    assert (output, process.returncode) == ("", status)  # and so it was not run again
    assert message in errors


def test_killing_the_client_kills_the_job(address):
    process, words = start_job(address, statement="time.sleep(60)")
    job, start_time = psutil.Process(int(words[3])), time.monotonic()
    assert job.pid != process.pid
    process.kill()
    process.communicate()  # until the job's streams close
    assert time.monotonic() - start_time < 30
    assert not Path("job.json").exists()


def test_an_interrupted_client_waits_for_its_job(address):
    statement = "try: print(flush=True); time.sleep(60)\nfinally: time.sleep(0.3); os.mkdir('done')"
    process, words = start_job(address, statement=statement)
    process.stdout.readline()
    job = psutil.Process(int(words[3]))
    for member in (process, job.parent(), job):  # as Ctrl-C does
        member.send_signal(signal.SIGINT)
    assert process.wait() and Path("done").exists()
    process.communicate()


def test_a_job_with_several_threads_is_not_forked(address):
    process, words = start_job(address, OMP_NUM_THREADS="2")
    process.communicate()
    assert (words[0], process.returncode) == ("False", 0)


def test_a_server_accepts_no_job_with_a_user_file_that_it_has_imported(monkeypatch):
    """The package imports netCDF4, which here is editable. The job itself does not need it."""
    Path("netCDF4.py").touch()
    Path("mine.py").write_text(f"import netCDF4{USER_CODE}")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    process, words = start_job(fork_server.start_server())
    process.communicate()
    assert (words[0], process.returncode) == ("False", 0)


def test_a_server_accepts_no_job_after_the_package_was_written(monkeypatch):
    monkeypatch.setattr(fork_server, "get_stat_signature", lambda path: "before the write")
    process, words = start_job(fork_server.start_server())
    process.communicate()
    assert (words[0], process.returncode) == ("False", 0)
