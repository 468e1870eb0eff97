"""The `fitless` command: Snakemake with the packaged Snakefile."""

import os
import sys
import tomllib
from importlib import metadata

from fitless.core.paths import PROJECT

USAGE = """\
usage: fitless --cores N [TARGET ...] [--config KEY=VALUE ...] [options]

Compare regularizers, as config.yaml in the working directory describes. Reports
go to figures/, and only what has changed is trained again.

examples:
  fitless --cores all                  build the config's studies
  fitless --cores all --config table=houses.csv target=price
                                       select a model for a table
  fitless --dry-run                    list the jobs, and run none

options:
  --cores N               run N jobs at a time, or one for each core with "all"
  --config KEY=VALUE ...  override keys of the config; put it after any TARGET
  --configfile FILE       merge FILE over config.yaml
  --directory DIR         use DIR as the working directory
  --profile profiles/slurm
                          submit the jobs to Slurm
  --unlock                remove the lock that a killed build has left
  --version               print the version of fitless
  -h, --help              print this message

Every other option of Snakemake works too: see `snakemake --help`.
To predict with a table's model, see `fitless-predict --help`."""


def get_version() -> str:
    """A checkout may be newer than the installed distribution, or have none."""
    if (path := PROJECT / "pyproject.toml").is_file():
        return tomllib.loads(path.read_text(encoding="utf-8"))["project"]["version"]
    return metadata.version("fitless")


def main() -> None:
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(USAGE)
        return
    if {"-v", "--version"} & set(sys.argv[1:]):
        print(f"fitless {get_version()}")
        return
    snakefile = str(PROJECT / "Snakefile")
    # Snakemake resolves profiles in the working directory, so fall back to the packaged one.
    arguments = [
        str(PROJECT / argument)
        if argument == "profiles/slurm" and not os.access(argument, os.F_OK)
        else argument
        for argument in sys.argv[1:]
    ]
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", "-s", snakefile, *arguments])
