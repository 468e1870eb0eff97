"""Run Snakemake's entry point in a fork of a server process that has already imported it.

This saves a second per call. The server does not import fitless, so a checkout runs its own copy.
"""

import gc
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

lazy from snakemake.cli import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["snakemake.cli", "snakemake.report.html_reporter", "smart_open", "pydantic.main", "numpy"]
)


def _run_in_child(directory, arguments, variables, log):
    gc.disable()  # a collection would trigger copy-on-write of the server's pages
    os.chdir(directory)
    os.environ.update(variables)
    sys.argv = ["snakemake", *arguments]
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    main(arguments)


def run_snakemake(directory, arguments, variables=()):
    """Return the exit status, and stdout and stderr combined."""
    with tempfile.NamedTemporaryFile() as log:
        process = CONTEXT.Process(
            target=_run_in_child, args=(directory, arguments, dict(variables), log.name)
        )
        process.start()
        process.join(timeout=900)
        return process.exitcode, Path(log.name).read_text(encoding="utf-8")
