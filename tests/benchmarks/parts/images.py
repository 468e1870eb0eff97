"""A CNN of a million parameters on 60,000 images, through `fitless` and in a plain loop."""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import yaml
from timing import BENCHMARK_DIRECTORY, print_table, time_command

FITLESS_COMMAND = [sys.executable, "-c", "from fitless.cli import main; main()", "--cores", "2"]


def write_study(directory, train_size, test_size, steps):
    """Each class is a weak pattern plus noise. Two replicates keep both cores busy."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 24, (10, 1, 28, 28), dtype=np.uint8)
    arrays = {}
    for split, size in (("train", train_size), ("test", test_size)):
        y = arrays[f"y_{split}"] = rng.integers(0, 10, size)
        arrays[f"x_{split}"] = patterns[y] + rng.integers(0, 200, (size, 1, 28, 28), dtype=np.uint8)
    np.savez(directory / "images.npz", **arrays)
    shutil.copy(BENCHMARK_DIRECTORY / "custom_code.py", directory)
    study = {
        "data": {"arrays": "images.npz"},
        "model": {"module": "custom_code.py:build_cnn"},
        "training": {"steps": steps, "batch_size": 64, "learning_rate": 0.001},
    }
    config = {"only": "images", "seeds": 2, "seeds_per_job": 1, "studies": {"images": study}}
    (directory / "config.yaml").write_text(yaml.safe_dump(config))


def sum_megabytes(*paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 2**20


def time_contender(directory, contender, core):
    return time_command(
        [sys.executable, BENCHMARK_DIRECTORY / "on_images.py", contender], core, cwd=directory
    )


def main(options):
    sizes = (600, 100, 10) if options.brief else (60_000, 10_000, 2000)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(options.keep or temporary_directory, "images")
        directory.mkdir(parents=True)
        write_study(directory, *sizes)
        build = time_command(FITLESS_COMMAND, cwd=directory)
        with ThreadPoolExecutor(2) as pool:  # concurrently, like the build's two jobs
            job, plain = pool.map(time_contender, [directory, directory], ["job", "plain"], [0, 1])
        disk_usage = [
            ["images.npz", sum_megabytes(directory / "images.npz")],
            ["data/datasets", sum_megabytes(*directory.glob("data/datasets/**/*"))],
            ["data/, all of it", sum_megabytes(*directory.glob("data/**/*"))],
        ]

    def format_row(title, timing):
        time = f"{timing.seconds:.1f}", f"{timing.seconds / plain.seconds:.2f}"
        memory = f"{timing.peak_mb:.0f}", f"{timing.peak_mb / plain.peak_mb:.2f}"
        if timing is build:
            return [title, *time, *memory, "", ""]
        evaluation_fraction = timing.report["evaluation_seconds"] / timing.seconds
        return [
            title,
            *time,
            *memory,
            f"{evaluation_fraction:.0%}",
            f"{timing.report['error']:.4f}",
        ]

    rows = [format_row("fitless, the whole build", build), format_row("its training job", job)]
    header = ["", "seconds", "÷ plain", "peak MB", "÷ plain", "spent measuring", "test error"]
    title = f"A CNN on {sizes[0]:,} images, for {sizes[2]:,} steps, one network on each core"
    print_table(title, header, [*rows, format_row("plain loop", plain)])
    print_table("On disk", ["", "MB"], [[name, f"{size:.0f}"] for name, size in disk_usage])
