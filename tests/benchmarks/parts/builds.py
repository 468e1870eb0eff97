"""The wall time and peak memory of cold and incremental builds."""

import json
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from timing import measure_contender, print_table, time_command

from support import DEFAULT_CONFIG, ROOT, TINY_CONFIG, Checkout, merge_configs

SINE = DEFAULT_CONFIG["studies"]["sine"]
CUSTOM_MODEL = """
from torch import nn
def build(): return nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 1))
"""
CUSTOM_STUDY = {
    "data": {
        "source": "sine",
        "train_size": 20,
        "validation_size": 20,
        "test_size": 100,
        "noise": 0.3,
    },
    "model": {"module": "mine.py:build"},
    "training": {"steps": 5, "learning_rate": 0.01},
    "sweeps": {"l2": [0.01]},
}
PLAIN_CONVERSION = "import images, numpy; x, y = zip(*images.Images()); numpy.savez('a', x, y)"


def time_snakemake(directory, *arguments):
    command = [sys.executable, "-m", "snakemake", "--cores", "2", *arguments]
    return time_command(command, root=Path(directory), cwd=directory)


def estimate_plain_loop_seconds(steps):
    """Time one full run on each core, and scale to all networks of figures 9.1 and 9.2."""
    network_count = DEFAULT_CONFIG["seeds"] * (1 + len(SINE["sweeps"]["l2"]))
    with ThreadPoolExecutor(2) as pool:
        costs = pool.map(
            lambda core: measure_contender("plain loop", "L2", 1, steps, core=core), (0, 1)
        )
    return min(costs).microseconds / 1e6 * steps * network_count / 2


def build_study(directory, study, *arguments):
    config = {"only": "mine", "draws": 2, "seeds": 2, "studies": {"mine": study}}
    Path(directory, "config.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "2"]
    return time_command([*command, *arguments], cwd=directory)


def time_image_conversion(directory, image_count):
    """Return the timings of the `Dataset` in docs/data.md: its plan, its job and a plain loop."""
    page = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    Path(directory, "images.py").write_text(re.search(r"(?s)# images.py\n(.*?)```", page)[1])
    rng = np.random.default_rng(0)
    for index in range(image_count):
        path = Path(directory, f"images/{index % 10}/{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)
    study = CUSTOM_STUDY | {"data": {"dataset": "images.py:Images"}, "files": ["images"]}
    study["model"] = {"hidden": [64]}
    return (
        build_study(directory, study, "--dry-run"),
        build_study(directory, study, "--until", "user_dataset"),
        time_command([sys.executable, "-c", PLAIN_CONVERSION], cwd=directory),
    )


def main(options):
    config = merge_configs(DEFAULT_CONFIG, TINY_CONFIG) if options.brief else DEFAULT_CONFIG
    sine = config["studies"]["sine"]
    rows = []

    def run_build(directory, *arguments):
        if options.brief:
            arguments = [*arguments, "--configfile", "test.yaml"]
        return time_snakemake(directory, *arguments)

    def add_row(label, timing, baseline_seconds=None, baseline_name=""):
        comparison = ""
        if baseline_seconds:
            ratio = timing.seconds / baseline_seconds
            comparison = f"{baseline_name}: {baseline_seconds:,.2f} s, ratio {ratio:.3g}"
        rows.append([label, f"{timing.seconds:.2f}", f"{timing.peak_mb:.0f}", comparison])
        print(*rows[-1], file=sys.stderr, flush=True)
        return timing

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Checkout(Path(options.keep or temporary_directory, "project")).directory
        plain_loop_seconds = estimate_plain_loop_seconds(sine["training"]["steps"])
        add_row("article, cold", run_build(directory, "article"), plain_loop_seconds, "plain loop")
        for generated in ("data/datasets", "data/runs", "data/results", "figures", ".snakemake"):
            shutil.rmtree(directory / generated)
        add_row("the default build, cold", run_build(directory))

        Path(temporary_directory, "Snakefile").write_text('rule all:\n    output: touch("done")\n')
        pairs = [(run_build(directory), time_snakemake(temporary_directory)) for _ in range(6)][1:]
        no_op, one_rule = (sorted(timings)[len(pairs) // 2] for timings in zip(*pairs, strict=True))
        add_row("nothing to do", no_op, one_rule.seconds, "one rule")

        directory = shutil.copytree(directory, Path(temporary_directory, "changed"))
        add_row("a restyle", run_build(directory, "--config", "style=slides"))
        studies = json.dumps({"sine": {"sweeps": {"l2": [*sine["sweeps"]["l2"], 0.02]}}})
        timing = run_build(directory, "--config", "style=slides", f"studies={studies}")
        add_row("one λ added", timing)
        timing = run_build(directory, "--dry-run", "--config", "draws=1000")
        add_row("1,000 replicates: a dry run", timing)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "mine.py").write_text(CUSTOM_MODEL)
        for state in ("cold", "nothing to do"):
            add_row(f"a small custom model, {state}", build_study(directory, CUSTOM_STUDY))
    for image_count in [100] if options.brief else [5000, 50_000]:
        with tempfile.TemporaryDirectory() as directory:
            dry_run, conversion, plain_loop = time_image_conversion(directory, image_count)
        add_row(f"{image_count:,} images: a dry run", dry_run)
        add_row(f"{image_count:,} images: converted", conversion, plain_loop.seconds, "plain loop")
    print_table("The workflow on two cores", ["build", "seconds", "peak MB", "against"], rows)
