"""The locations of the package and of the workflow."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
#: The directory of the Snakefile: inside the package in a wheel, above it in a checkout.
PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]
