"""Check the false positive rate of null methods, with trained networks."""

import numpy as np
import pytest
from scipy import stats

from fitless.analysis.intervals import (
    SIGNIFICANCE_LEVEL,
    Verdict,
    classify_ratio,
    estimate_ratio_by_replicate,
)
from fitless.core.enums import Sampling
from simulation import (
    NULL_SWEEPS,
    Scenario,
    compare_studies,
    count_significant_studies,
    train_studies,
)

STUDY_COUNT = 20
#: At the nominal significance level, this count is exceeded with a probability of about 1/60.
MAX_FALSE_POSITIVES = stats.binom.ppf(0.98, STUDY_COUNT, SIGNIFICANCE_LEVEL)


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(Sampling.INDEPENDENT_SAMPLES, 60, replicate_count=20, step_count=150),
        Scenario(Sampling.SPLITS, 100, step_count=150),
        Scenario(Sampling.SPLITS, 100, class_count=2, group_size=4, step_count=150),
        Scenario(Sampling.TEST_SET, 100, step_count=150),
    ],
    ids=lambda scenario: f"{scenario.sampling}-{scenario.class_count}",
)
def test_the_false_positive_rate_of_null_methods_is_within_the_significance_level(scenario):
    results = train_studies(scenario, NULL_SWEEPS, STUDY_COUNT)
    comparisons = list(compare_studies(results, scenario.replicate_count))
    assert count_significant_studies(comparisons, NULL_SWEEPS) <= MAX_FALSE_POSITIVES
    if scenario.sampling is Sampling.SPLITS:  # the interval for splits that are not folds
        by_replicate = compare_studies(results, scenario.replicate_count, folds=0)
        assert count_significant_studies(by_replicate, NULL_SWEEPS) <= MAX_FALSE_POSITIVES

    if scenario.sampling is Sampling.SPLITS:
        for count in (3, 7):  # incomplete repeats
            indices = np.arange(STUDY_COUNT * 10).reshape(STUDY_COUNT, 10)[:, :count].ravel()
            subset = {
                name: r._replace(data=r.data.isel(seed=indices)) for name, r in results.items()
            }
            incomplete = compare_studies(subset, count)
            assert count_significant_studies(incomplete, NULL_SWEEPS) <= MAX_FALSE_POSITIVES

    if scenario.sampling is Sampling.INDEPENDENT_SAMPLES:
        # Selecting on each replicate's own validation loss would make the placebo significant.
        placebo, baseline = results["placebo"].data, results["baseline"].data.final_test_loss.values
        best_indices = placebo.final_validation_loss.argmin("strength")
        biased = placebo.final_test_loss.isel(strength=best_indices).values
        unbiased = np.concatenate(
            [comparison.rows["placebo"].scores["loss"]["test"].each for comparison in comparisons]
        )
        biased_ratio = estimate_ratio_by_replicate(biased, baseline)
        unbiased_ratio = estimate_ratio_by_replicate(unbiased, baseline, significance_level=0.01)
        assert classify_ratio(biased_ratio.interval) is Verdict.BETTER
        assert classify_ratio(unbiased_ratio.interval) is Verdict.NO_DIFFERENCE


def test_neither_a_placebo_grid_nor_the_ablation_of_a_placebo_exceeds_the_significance_level():
    sweeps = {
        "grid": {"placebo": [1, 2], "l2": [1e-9, 1e-8]},
        "full": {"placebo": [3], "l2": [0.01]},
        "without_placebo": {"l2": [0.01]},
    }
    results = train_studies(Scenario(Sampling.SPLITS, 100, step_count=150), sweeps, STUDY_COUNT)
    comparisons = list(compare_studies(results, 10, {"without_placebo": "full"}))
    assert len(comparisons[0].rows["grid"].tuned) == 2
    assert comparisons[0].rows["without_placebo"].reference == "full"
    false_positive_count = count_significant_studies(comparisons, ["grid", "without_placebo"])
    assert false_positive_count <= MAX_FALSE_POSITIVES
