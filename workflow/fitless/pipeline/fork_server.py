"""Fork a build's local jobs from one server process, so that each module is imported once.

The process that Snakemake starts for a job sends it to the server, with its standard streams and
environment, and waits for the exit status. If it gets none, it runs the job itself. The server
imports only the package and its libraries: user code is loaded after the fork.
"""

import atexit
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
lazy import shutil
lazy import subprocess
lazy import tempfile
lazy import threading

from fitless.core.hashing import compute_digest
from fitless.core.paths import PACKAGE
from fitless.storage.files import get_stat_signature

ADDRESS_VARIABLE = "FITLESS_FORK_SERVER"
LAUNCHER_COMMAND = [sys.executable, "-P", str(PACKAGE / "launch.py")]
#: Snakemake sets these for a job. A sum's rounding can depend on the number of threads.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)

type Job = dict[str, Any]


def _compute_package_signature() -> str:
    return compute_digest(get_stat_signature(PACKAGE))


def start_server() -> str:
    """Return the address of a server that lasts as long as this process, or "" on failure.

    Call it before hashing the package: the server accepts jobs only while no file has been written
    since this call, so its modules are those in the jobs' cache keys.
    """
    address = Path(tempfile.mkdtemp(prefix="fitless-"), "socket")  # private to the user
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(address))
        except OSError:  # such as a path of more than 107 bytes
            address.parent.rmdir()
            return ""
        listener.listen(socket.SOMAXCONN)
        process = subprocess.Popen(
            [*LAUNCHER_COMMAND, "--serve", str(listener.fileno()), _compute_package_signature()],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | SINGLE_THREAD_ENVIRONMENT,
            pass_fds=[listener.fileno()],
        )
    atexit.register(shutil.rmtree, address.parent, ignore_errors=True)
    atexit.register(process.communicate)  # closes its stdin, and collects the jobs' CPU time
    return str(address)


def submit_job(job: Job) -> int | None:
    """Return the job's exit status, or None if this process must run it."""
    if not SINGLE_THREAD_ENVIRONMENT.items() <= os.environ.items():  # libraries read these once
        return None
    with suppress(OSError, KeyError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[ADDRESS_VARIABLE])
        socket.send_fds(connection, [b" "], [0, 1, 2])
        connection.sendall(json.dumps([job, dict(os.environ), str(Path.cwd())]).encode() + b"\n")
        try:
            return int(connection.recv(16))
        except KeyboardInterrupt:  # the job has received it too, and removes its partial files
            connection.recv(16)
            raise
    return None


def serve_jobs(listener_descriptor: int, signature: str, preload: Callable[[Job], None]) -> Job:
    """Call `preload` and fork for each job, until stdin closes. Return only in a job's process."""
    listener, initial_environment = socket.socket(fileno=listener_descriptor), dict(os.environ)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as connection, connection.makefile("rb") as request:
            streams = socket.recv_fds(connection, 1, 3)[1]
            job, environment, directory = json.loads(request.readline())
            preload(job)
            if _compute_package_signature() != signature or _has_imported_user_file(job):
                break
            if not os.fork():
                listener.close()
                if pid := os.fork():
                    _supervise_job(pid, connection)
                for target, descriptor in enumerate(streams):
                    os.dup2(descriptor, target)
                    os.close(descriptor)
                os.environ.update(environment.items() - initial_environment.items())
                tempfile.tempdir = None  # the cached value of TMPDIR
                os.chdir(directory)
                return job
        for descriptor in streams:
            os.close(descriptor)
        _reap_children(os.WNOHANG)
    shutil.rmtree(Path(listener.getsockname()).parent)  # in case the build was killed
    listener.close()
    _reap_children(0)
    os._exit(0)


def _has_imported_user_file(job: Job) -> bool:
    """The package may import an editable library, whose later edits the server would miss."""
    imported = {getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values())}
    return any(str(Path(name).absolute()) in imported for name in job["user_files"])


def _supervise_job(pid: int, connection: socket.socket) -> NoReturn:
    """Report the exit status as a shell does. Kill the job if its client has been killed."""

    def kill_on_disconnect() -> None:
        select.select([connection], [], [])
        os.kill(pid, signal.SIGKILL)

    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=kill_on_disconnect).start()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        connection.sendall(b"%d" % (status if status >= 0 else 128 - status))
    finally:
        os._exit(0)


def _reap_children(options: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass
