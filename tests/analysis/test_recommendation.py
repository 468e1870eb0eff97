"""The one-standard-error rule, its independence of test errors, and the advice that follows it."""

import numpy as np
import pytest
import yaml
from scipy import stats

from fitless.analysis.comparison import compare_methods
from fitless.analysis.hyperparameter_selection import ValidationErrors
from fitless.analysis.method_scores import GatheredResult
from fitless.analysis.recommendation import rank_by_one_standard_error
from fitless.reporting.text import next_steps
from fitless.reporting.text.report import build_report
from support import build_in_process, merge_configs, plan_runs
from synthetic import SPLITS, make_result


def compare_errors(errors_by_name, **fields):
    gathered = {
        name: GatheredResult(*make_result(name, errors, **fields))
        for name, errors in errors_by_name.items()
    }
    return compare_methods(gathered, {})[0]


@pytest.mark.parametrize(("standard_errors", "expected"), [(0.99, 0), (1.01, 1)])
def test_a_more_complex_method_must_win_by_one_paired_standard_error(standard_errors, expected):
    rng = np.random.default_rng(0)
    baseline, noise = rng.lognormal(0, 2, 10), stats.zscore(rng.normal(size=10))
    errors = np.array([baseline, baseline * np.exp(noise - standard_errors * stats.sem(noise))])
    assert rank_by_one_standard_error(errors, [0, 1])[0] == expected


def test_an_added_method_changes_the_advice_only_if_it_is_better_on_validation():
    rng, changed_count = np.random.default_rng(0), 0
    for _ in range(500):
        errors = rng.lognormal(rng.normal(0, 0.2, (6, 1)), rng.uniform(0.05, 1, (6, 1)), (6, 10))
        complexities = [0, 1, 1, 2, 2, 3]
        before = rank_by_one_standard_error(errors[:5], complexities)[0]
        after = rank_by_one_standard_error(errors, complexities)[0]
        assert complexities[after] >= complexities[before]
        if after != before:
            changed_count += 1
            assert stats.gmean(errors[5]) < stats.gmean(errors[before])
    assert changed_count > 20


def test_a_single_regularizer_is_preferred_to_a_combination_within_one_standard_error():
    baseline = np.linspace(1, 2, 10)
    gathered = {
        "baseline": make_result("baseline", baseline),
        "both": make_result("both", [baseline * np.tile([0.4, 0.6], 5)], settings={"l1": 1}),
        "l2": make_result("l2", [baseline * 0.5]),
    }
    gathered = {name: GatheredResult(*result) for name, result in gathered.items()}
    comparison, _ = compare_methods(gathered, {}, include_best_step=False)
    assert (comparison.lists[0].standings["loss"].order[0], comparison.recommended) == (
        "both",
        "l2",
    )


def test_test_errors_never_change_the_recommendation():
    rng = np.random.default_rng(0)
    validation, recommended = rng.lognormal(0, 0.3, (5, 2, 10)), set()
    for _ in range(8):
        errors = {
            f"method_{index}": {
                "train": values,
                "validation": values,
                "test": rng.lognormal(size=(2, 10)),
            }
            for index, values in enumerate(validation)
        }
        recommended.add(compare_errors({"baseline": np.full(10, 1.5)} | errors).recommended)
    assert len(recommended) == 1 and recommended != {"baseline"}


def test_the_corrected_change_of_identical_methods_is_unbiased():
    """A network's validation and test errors are correlated, so selection favors lucky networks."""
    rng, raw, corrected = np.random.default_rng(0), [], []
    for _ in range(12):
        errors = {f"method_{index}": rng.lognormal(-1, 0.3, (1, 10)) for index in range(8)}
        (recommendation,) = compare_errors({"baseline": np.ones(10)} | errors).recommendations
        raw.append(recommendation.contrast.ratio.estimate)
        corrected.append(recommendation.nested_ratio or raw[-1])
    assert stats.ttest_1samp(np.log(raw), -1).pvalue < 1e-3
    assert stats.ttest_1samp(np.log(corrected), -1).pvalue > 0.01


def test_selection_for_a_fold_sees_neither_its_networks_nor_its_test_examples():
    rng = np.random.default_rng(0)
    test_ids = np.concatenate([rng.permutation(50).reshape(5, 10) for _ in range(2)])
    ids = np.array([rng.permutation(np.setdiff1d(range(50), fold))[:8] for fold in test_ids])
    errors, diverged = rng.exponential(size=(4, 10, 8)), np.zeros((4, 10), bool)
    for fold in range(10):
        changed = errors.copy()
        changed[:, fold] = 99
        changed[0, np.isin(ids, test_ids[fold])] = 99
        before, after = (
            ValidationErrors(values, diverged, 0, ids, test_ids) for values in (errors, changed)
        )
        assert before.compute_selected_means().tolist() != after.compute_selected_means().tolist()
        np.testing.assert_allclose(
            before.exclude_replicate(fold).compute_selected_means(),
            after.exclude_replicate(fold).compute_selected_means(),
        )


def simulate_advice(rng):
    """Return whether any study calls a placebo better, and the number of studies that were run.

    Equal validation and test errors are the worst case for selection.
    """
    strength_counts, replicate_count = {"placebo": 4}, 10
    for study_count in range(1, 10):
        errors = {"baseline": rng.lognormal(0, 0.2, replicate_count)}
        for name, count in strength_counts.items():
            values = rng.lognormal(0, 0.2, (count, replicate_count))
            errors[name] = dict.fromkeys(SPLITS, values)
        comparison = compare_errors(errors)
        if any(comparison.rows[n].contrasts["loss"].verdict == "better" for n in strength_counts):
            return True, study_count
        if not (step := next_steps.suggest_confirmation(comparison, *comparison.recommendations)):
            break
        config = yaml.safe_load(step.code)["studies"]["mine"]
        assert config["data"]["seed"] != comparison.facts.data["seed"]
        strength_counts = {name: len(grid) for name, grid in config["sweeps"].items() if grid}
        replicate_count = config["draws"]
    return False, study_count


def test_following_the_advice_to_its_end_keeps_the_significance_level():
    rng = np.random.default_rng(0)
    is_better, study_counts = zip(*(simulate_advice(rng) for _ in range(100)), strict=True)
    assert set(study_counts) == {1, 2}
    assert sum(is_better) <= stats.binom.ppf(0.98, 100, 0.05)


def test_the_confirmation_config_trains_only_its_candidate_and_the_baseline(tmp_path):
    sizes = {"train_size": 10, "validation_size": 20, "test_size": 20}
    study = {
        "data": {"source": "sine", "noise": 0.2, **sizes},
        "model": {"hidden": [4]},
        "training": {"steps": 5, "learning_rate": 0.01, "records": 2},
        "combine_with": {"dropout": 0.1, "l1": 0.01},
        "leave_one_out": True,
        "sweeps": {"l2": [0.001, 0.01]},
    }
    config, path = (
        {"only": "mine", "draws": 2, "studies": {"mine": study}},
        "data/results/mine/comparison.nc",
    )
    build_in_process(tmp_path, config, targets=[path])
    comparison = build_report(tmp_path / path).comparison
    expected = {
        "best_step": {},
        "shared": study["combine_with"],
        "without_l1": {"dropout": 0.1},
        "l2": study["combine_with"] | {"l2": comparison.rows["l2"].tuned[0].best},
    }
    for key, regularizers in expected.items():
        recommendation = comparison.recommendations[0].model_copy(update={"tested": key})
        changes = next_steps.build_confirmation_config(comparison, recommendation)
        runs = plan_runs(merge_configs(config, {"studies": {"mine": changes}})).values()
        trained = {frozenset(run.settings.regularizers.items()) for run in runs}
        assert trained == {frozenset(), frozenset(regularizers.items())}
        assert {run.data.seed for run in runs} == {1}
