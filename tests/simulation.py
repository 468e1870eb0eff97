"""Estimate the coverage of the confidence intervals, from many studies with trained networks.

    python tests/simulation.py [STUDY_COUNT]

One job trains a candidate's networks for all studies. The true ratio is the one over all studies.
"""

import sys
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr

from fitless.analysis.comparison import compare_methods
from fitless.analysis.intervals import Verdict
from fitless.analysis.method_scores import GatheredResult
from fitless.analysis.records import MethodDescription, ResultMetadata
from fitless.core.enums import ResultType, Sampling
from fitless.datasets import SPLITS, ResplitSource, splitting, stack_samples
from fitless.datasets.metadata import DatasetMetadata, collect_examples
from fitless.regularizers import Regularizer
from fitless.training import job
from fitless.training.settings import RunConfig
from fitless.training.task import TrainingTask

#: Sweeps with no effect, and with a negligible effect.
NULL_SWEEPS = {"placebo": [1, 2, 3, 4], "l2": [1e-9, 1e-8]}


class Placebo(Regularizer):
    """Resample the initial weights from the same distribution, differently for each strength."""

    def __init__(self, *args):
        super().__init__(*args)
        for weights in self.trainer.networks.weights:
            size = (int(self.strength), *weights.shape[1:])
            values = self.random.draw(lambda rng, size=size: rng.normal(size=size)[-1])
            weights.copy_(values * (2 / size[-1]) ** 0.5)


class Scenario(NamedTuple):
    sampling: Sampling
    row_count: int
    replicate_count: int = 10
    #: 0 for regression.
    class_count: int = 0
    #: The rows of a group have correlated inputs and correlated noise.
    group_size: int = 1
    step_count: int = 300


def generate_table(scenario, rng):
    """Return the inputs, targets and group IDs of one synthetic table."""
    group_ids = np.arange(scenario.row_count) // scenario.group_size
    x, noise = (
        rng.normal(size=(scenario.row_count, *shape))[group_ids] * 0.9
        + rng.normal(size=(scenario.row_count, *shape)) * 0.4
        for shape in ((3,), ())
    )
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.5 * noise
    return x, (y > 0).astype(float) if scenario.class_count else y, group_ids


def build_dataset(scenario, study_count, rng):
    """Return the variables and metadata of one dataset that holds the replicates of all studies."""
    samples, all_partitions = [], []
    for study in range(study_count):
        x, y, group_ids = generate_table(scenario, rng)
        source = ResplitSource(source="", seed=study)
        replicates = range(scenario.replicate_count)
        partitions = [source.split_rows(group_ids, None, replicate) for replicate in replicates]
        if scenario.sampling is Sampling.TEST_SET:
            train, validation, test = partitions[0]
            partitions = [
                [*np.split(rng.permutation(np.r_[train, validation]), [len(train)]), test]
                for _ in replicates
            ]
        for partition in partitions:
            if scenario.sampling is Sampling.INDEPENDENT_SAMPLES:
                x, y, _ = generate_table(scenario, rng)
            rows_by_split = zip(SPLITS, partition, strict=True)
            samples.append({split: (x[rows], y[rows]) for split, rows in rows_by_split})
        all_partitions += partitions
    metadata = DatasetMetadata(
        traits=["validation"],
        sampling=scenario.sampling,
        classes=scenario.class_count,
        epoch_size=len(partitions[0][0]),
        test_size=len(partitions[0][2]),
    )
    if scenario.sampling is Sampling.SPLITS:
        metadata.overlap, metadata.folds = 0.25, 5
    group_variables = splitting.make_group_id_variables(group_ids, all_partitions)
    return stack_samples(samples) | group_variables, metadata


def train_studies(scenario, sweeps, study_count, seed=0):
    """Return results by name, whose dimension `seed` concatenates the replicates of all studies.

    A sweep is the strengths of the regularizer of its name, or maps two regularizers to theirs.
    """
    variables, metadata = build_dataset(scenario, study_count, np.random.default_rng(seed))

    def train_sweep(name, sweep):
        grid, runs = sweep if isinstance(sweep, dict) else {name: sweep}, []
        coordinates = dict(zip(("strength", "strength_2"), grid.values(), strict=False))
        for point in product(*grid.values()):
            config = RunConfig(
                model={"hidden": [24]},
                training={"steps": scenario.step_count, "learning_rate": 0.03, "records": 2},
                seeds=list(range(study_count * scenario.replicate_count)),
                regularizers=dict(zip(grid, point, strict=True)),
                definitions={"placebo": f"{__file__}:Placebo"} if "placebo" in grid else {},
            )
            task = TrainingTask(config, variables, collect_examples(variables), metadata)
            outputs, attrs = job.train_task(task)
            run = xr.Dataset(outputs).drop_vars("epoch").assign(run=("seed", config.seeds))
            runs.append(
                run.expand_dims({dim: [x] for dim, x in zip(coordinates, point, strict=True)})
            )
        data = xr.combine_by_coords(runs) if grid else runs[0]
        labels = {"study": "", "name": name, "method": MethodDescription(title=name)}
        result_type = ResultType.SWEEP if grid else ResultType.BASELINE
        return GatheredResult(data, ResultMetadata(**attrs, **labels, kind=result_type))

    return {name: train_sweep(name, grid) for name, grid in ({"baseline": {}} | sweeps).items()}


def compare_studies(results, replicate_count, baseline_names=(), **metadata_overrides):
    """Yield one comparison for each study in `results`."""
    for start in range(0, results["baseline"].data.sizes["seed"], replicate_count):
        seeds = slice(start, start + replicate_count)
        study_results = {
            name: GatheredResult(
                data.isel(seed=seeds), metadata.model_copy(update=metadata_overrides)
            )
            for name, (data, metadata) in results.items()
        }
        yield compare_methods(study_results, dict(baseline_names))[0]


def count_significant_studies(comparisons, keys):
    """Count the `comparisons` in which any method in `keys` is significantly better or worse."""
    significant = {Verdict.BETTER, Verdict.WORSE}
    return sum(
        any(
            c.verdict in significant
            for key in keys
            for c in comparison.rows[key].contrasts.values()
        )
        for comparison in comparisons
    )


def measure_miscoverage(comparisons, keys):
    """Return the fraction of studies with any non-covering interval, and the median log width."""
    is_missed, log_widths = np.zeros(len(comparisons), dtype=bool), []
    for key in keys:
        for metric in comparisons[0].measures:
            mean, baseline_mean = (
                np.mean([c.rows[name].scores[metric]["test"].each for c in comparisons])
                for name in (key, "baseline")
            )
            true_ratio = mean / baseline_mean
            _, low, high = np.transpose([c.rows[key].contrasts[metric].ratio for c in comparisons])
            is_missed |= (true_ratio < low) | (true_ratio > high)
            log_widths += np.log(high / low).tolist()
    return is_missed.mean(), np.median(log_widths)


def main(study_count=200):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    sweeps = {"placebo": [1, 2, 3], "l2": [1e-3, 1e-2, 0.1], "input_noise": [0.1, 0.3]}
    scenarios = {
        "100 examples": Scenario(Sampling.SPLITS, 100),
        "400 examples": Scenario(Sampling.SPLITS, 400),
        "400 examples, two classes": Scenario(Sampling.SPLITS, 400, class_count=2),
        "40 groups of 5": Scenario(Sampling.SPLITS, 200, group_size=5),
        "10 groups of 20": Scenario(Sampling.SPLITS, 200, group_size=20),
    }
    print("| table | placebo's verdicts | any miss | the same, Nadeau and Bengio | width |")
    for seed, (name, scenario) in enumerate(scenarios.items()):
        results = train_studies(scenario, sweeps, int(study_count), seed)
        by_example = list(compare_studies(results, scenario.replicate_count, folds=5))
        # With `folds=0`, the comparison uses Nadeau and Bengio's corrected t interval.
        corrected_t = list(compare_studies(results, scenario.replicate_count, folds=0))
        miss_rate, width = measure_miscoverage(by_example, sweeps)
        t_miss_rate, t_width = measure_miscoverage(corrected_t, sweeps)
        false_positive_rate = count_significant_studies(by_example, ["placebo"]) / len(by_example)
        rates = " | ".join(f"{rate:.1%}" for rate in (false_positive_rate, miss_rate, t_miss_rate))
        print(f"| {name} | {rates} | {width / t_width:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
