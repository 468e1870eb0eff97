"""A table's study against scikit-learn's MLPRegressor tuned by GridSearchCV, on the same splits."""

import json
import sys
import tempfile
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPRegressor
from timing import print_table, time_command

from fitless.analysis import comparison_file
from fitless.analysis.intervals import compute_t_interval
from fitless.core.enums import MetricType
from fitless.core.text import format_measurement
from fitless.datasets import metadata
from fitless.tabular.comparison import run as run_comparison
from support import DEFAULT_CONFIG, ROOT

GRID = {"alpha": [1e-4, 1e-2, 1, 10], "learning_rate_init": [1e-3, 1e-2]}
BRIEF_TABLE_DEFAULTS = {
    "training": {"steps": 10, "epochs": 1},
    "sweeps": dict.fromkeys(DEFAULT_CONFIG["table_defaults"]["sweeps"]) | {"early_stopping": [200]},
}


def time_build(directory, file, target, *options):
    command = [sys.executable, "-m", "snakemake", "--cores", "2", "--directory", directory]
    command += ["--config", f"table={file}", f"target={target}", *options]
    return time_command(command, cwd=ROOT)


def run_grid_search(dataset, epochs):
    """Return each replicate's test RMSE, with fitless's encoding, fitted on train + validation."""
    variables, examples, _ = metadata.read_dataset(dataset)

    def select_examples(replicate, *splits):
        indices = np.concatenate([examples.rows[split][replicate] for split in splits])
        indices = indices[indices >= 0]
        return examples.x[indices], examples.y[indices]

    errors = []
    for replicate, scale in enumerate(variables["target_scale"].values):
        network = MLPRegressor(hidden_layer_sizes=(64, 64), max_iter=epochs, random_state=replicate)
        folds = KFold(5, shuffle=True, random_state=replicate)
        search = GridSearchCV(network, GRID, scoring="neg_mean_squared_error", cv=folds, n_jobs=2)
        with warnings.catch_warnings(action="ignore"):
            search.fit(*select_examples(replicate, "train", "validation"))
        errors.append(scale * np.sqrt(-search.score(*select_examples(replicate, "test"))))
    return np.array(errors)


def compare_on_table(file, target, *options, epochs=1000):
    with tempfile.TemporaryDirectory() as directory:
        timing = time_build(directory, Path(file).absolute(), target, *options)
        comparison = comparison_file.read_comparison(
            *Path(directory).glob("data/results/*/comparison.nc")
        )
        start = perf_counter()
        sklearn_errors = run_grid_search(*Path(directory).glob("data/datasets/table/*.nc"), epochs)
        seconds = perf_counter() - start
    fitless_errors = np.array(
        comparison.rows[comparison.recommended].scores[MetricType.LOSS]["test"].each
    )
    difference = [
        format_measurement(value, "+", 2)
        for value in compute_t_interval(fitless_errors - sklearn_errors, comparison.facts.overlap)
    ]
    return [
        Path(file).name,
        comparison.recommended,
        format_measurement(fitless_errors.mean()),
        format_measurement(sklearn_errors.mean()),
        "{} [{}, {}]".format(*difference),
        f"{timing.seconds:.0f}",
        f"{seconds:.0f}",
    ]


def time_comparison(directory):
    """Return the seconds of the `compare` job on the results in `directory`, without imports."""
    names = [*DEFAULT_CONFIG["table_defaults"]["sweeps"], "constant", "linear"]
    baselines = {name: "early_stopping" for name in names[:-2] if name != "early_stopping"}
    paths = [directory / f"{name}.nc" for name in names]
    start = perf_counter()
    run_comparison(directory / "timed.nc", directory / "baseline.nc", paths, [], baselines)
    return perf_counter() - start


def write_synthetic_table(directory, row_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 10))).add_prefix("x")
    table["kind"] = rng.choice(list("abcde"), row_count)
    table["y"] = table.x0 * table.x1 + np.sin(2 * table.x2) + rng.normal(0, 0.5, row_count)
    table.to_csv(path := Path(directory, f"{row_count} synthetic rows.csv"), index=False)
    return path


def main(options):
    header = ["table", "recommended", "its RMSE", "scikit-learn's", "difference", "s", "its s"]
    if options.table:
        print_table("Tables", header, [compare_on_table(*arguments) for arguments in options.table])
        return
    with tempfile.TemporaryDirectory() as directory:
        if options.brief:
            overrides = "seeds=2", f"table_defaults={json.dumps(BRIEF_TABLE_DEFAULTS)}"
            path = write_synthetic_table(directory, 100)
            print_table("Tables", header, [compare_on_table(path, "y", *overrides, epochs=2)])
            return
        path = write_synthetic_table(directory, 1000)
        print_table("Tables", header, [compare_on_table(path, "y")])
    rows = []
    for row_count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as directory:
            timing = time_build(directory, write_synthetic_table(directory, row_count), "y")
            seconds = time_comparison(*Path(directory).glob("data/results/*"))
        rows.append(
            [f"{row_count:,}", f"{timing.seconds:.0f}", f"{timing.peak_mb:.0f}", f"{seconds:.2f}"]
        )
    print_table("Larger synthetic tables", ["rows", "seconds", "peak MB", "comparing, s"], rows)
