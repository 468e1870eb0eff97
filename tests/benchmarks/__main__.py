"""Benchmarks: envs/run python tests/benchmarks [PART…]

They need Linux and two idle cores. For JAX, first install envs/benchmark.txt.
"""

import argparse
import importlib
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PARTS = ["steps", "passes", "own", "recipes", "images", "builds", "deep", "tables"]
PARTS += ["examples", "gpu"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all but gpu")
    parser.add_argument(
        "--beside",
        type=lambda path: Path(path).absolute(),
        metavar="CHECKOUT",
        help="another checkout of fitless, timed alternately with this one in steps and own",
    )
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="for the gpu part"
    )
    parser.add_argument(
        "--table",
        nargs="+",
        action="append",
        metavar="ARGUMENT",
        help="FILE TARGET [KEY=VALUE…]: a regression table on which to compare with scikit-learn",
    )
    parser.add_argument("--keep", metavar="DIRECTORY", help="a new directory to keep the builds in")
    parser.add_argument(
        "--brief", action="store_true", help="run a smoke test, whose timings are meaningless"
    )
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"unknown part {part!r}: choose from {', '.join(PARTS)}")
    if options.beside and not (options.beside / "tests/benchmarks/contenders.py").is_file():
        parser.error(f"--beside: {options.beside} has no tests/benchmarks/contenders.py")
    return options


def main():
    options = parse_arguments()
    sys.path += [str(ROOT / "tests"), str(ROOT / "workflow")]
    importlib.import_module("timing").print_blas_kernel()
    for part in options.parts or [part for part in PARTS if part != "gpu"]:
        importlib.import_module(f"parts.{part}").main(options)


if __name__ == "__main__":
    main()
