"""A cold build of the target `deep`."""

import tempfile
from pathlib import Path

from timing import print_table

from parts.builds import time_snakemake
from support import Checkout


def main(options):
    arguments = ["deep", "--dry-run"] if options.brief else ["deep"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkout = Checkout(Path(options.keep or temporary_directory, "deep"))
        timing = time_snakemake(checkout.directory, *arguments)
    row = [f"{timing.seconds:.0f}", f"{timing.peak_mb:.0f}"]
    print_table("deep, cold", ["seconds", "peak MB"], [row])
