"""End-to-end comparisons with tuned learning rates, swept keys, custom metrics and large data."""

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_absolute_error

from fitless.analysis.comparison import compare_methods, read_results
from fitless.analysis.comparison_file import read_comparison
from fitless.core.errors import UserError
from fitless.reporting.text import findings, notes, ranking
from fitless.training.stored import load_network
from support import build_in_process, load_result, merge_configs

USER_CODE = """
def absolute(output, y):
    return (output[:, 0] - y).abs()

def signed(output, y):
    return output[:, 0] - y

def large_error(output, y):
    return ((output[:, 0] - y).abs() > 1.5).float()

def finite_only(output, y):
    assert y.isfinite().all()
    return (output[:, 0] - y).square()

def shifted(output, y):
    return (output[:, 0] - y).square() - 5
"""
STUDY_CONFIG = {
    "data": {"arrays": "a.npz"},
    "model": {"hidden": [8]},
    "training": {"steps": 60, "learning_rate": 0.03, "records": 4},
    "seeds": 5,
}
COMPARISON_PATH = "data/results/mine/comparison.nc"


def build_comparison(directory, row_count=100, use_folds=False, **overrides):
    """Return the comparison, and the last fifth of x and y: the test set unless `use_folds`."""
    x = np.random.default_rng(0).normal(size=(row_count, 2)).astype(np.float32)
    y, test_start = x.sum(1), row_count * 4 // 5
    np.savez(
        directory / "a.npz",
        x=x[:test_start],
        y=y[:test_start],
        x_test=x[test_start:],
        y_test=y[test_start:],
    )
    if use_folds:
        np.savez(directory / "a.npz", x=x, y=y)
    (directory / "mine.py").write_text(USER_CODE)
    config = {"only": "mine", "studies": {"mine": merge_configs(STUDY_CONFIG, overrides)}}
    build_in_process(directory, config, targets=[COMPARISON_PATH])
    return (
        read_comparison(directory / COMPARISON_PATH),
        torch.tensor(x[test_start:]),
        y[test_start:],
    )


def test_learning_rates_are_tuned_for_every_method_and_a_config_key_can_be_swept(tmp_path):
    sweeps = {"l2": [1e-4, 10], "size": {"model.hidden": [[], [1]]}}
    comparison, x, y = build_comparison(
        tmp_path, training={"learning_rate": [1e-5, 0.05]}, sweeps=sweeps, ensemble_size=2
    )
    assert {method.config["training"]["learning_rate"] for method in comparison.rows.values()} == {
        0.05
    }
    assert comparison.rows["l2"].config["sweeps"] == {"l2": [1e-4]}
    assert comparison.rows["size"].config["sweeps"] == {"size": {"model.hidden": [[]]}}
    network = load_network(tmp_path / COMPARISON_PATH, seed=2, row="size")
    assert len(network.dense) == 1
    error = np.mean((network(x)[:, 0].detach().numpy() - y) ** 2)
    assert error == pytest.approx(comparison.rows["size"].scores["loss"]["test"].each[2], rel=1e-3)
    with pytest.raises(
        UserError, match=r"'ensemble' is not a trained network of .* Those are: baseline"
    ):
        load_network(tmp_path / COMPARISON_PATH, row="ensemble")


def test_a_custom_metric_is_primary_and_a_negative_loss_is_not_tested(tmp_path):
    comparison, x, y = build_comparison(
        tmp_path, metric="mine.py:absolute", training={"loss": "mine.py:shifted"}, sweeps={"l2": 1}
    )
    assert (comparison.measures, comparison.names["metric"]) == (["metric"], "absolute")
    output = load_network(tmp_path / COMPARISON_PATH, seed=1, row="l2")(x).detach()
    reported = comparison.rows["l2"].scores["metric"]["test"].each[1]
    assert reported == pytest.approx(mean_absolute_error(y, output), rel=1e-5)
    assert comparison.rows["l2"].contrasts["metric"].verdict == "worse"
    assert comparison.rows["baseline"].learning is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"metric": "mine.py:signed"}, "mine.py:signed gives -.* compared by ratios"),
        ({"training": {"loss": "mine.py:shifted"}}, "training.loss gives -.* add a metric"),
        ({"metric": "error"}, "needs classes"),
    ],
)
def test_a_primary_metric_without_valid_ratios_is_rejected(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        build_comparison(tmp_path, **overrides)


def test_large_splits_use_a_subset_for_curves_and_all_examples_for_final_errors(tmp_path):
    comparison, x, y = build_comparison(
        tmp_path, row_count=8000, seeds=2, training={"batch_size": 32}
    )
    baseline = load_result(tmp_path, "mine/baseline").isel(seed=0)
    for key in ("best_step", "baseline"):
        residuals = load_network(tmp_path / COMPARISON_PATH, row=key)(x)[:, 0].detach().numpy() - y
        assert comparison.rows[key].scores["loss"]["test"].each[0] == pytest.approx(
            np.mean(residuals**2), 1e-4
        )
    assert baseline.test_loss[-1] == baseline.final_test_loss != baseline.subset_test_loss
    assert baseline.subset_test_loss == pytest.approx(np.mean(residuals[::16] ** 2), rel=1e-4)


def test_a_method_can_be_recommended_despite_harmful_shared_regularizers(tmp_path):
    sweeps = {"fast": {"training.learning_rate": [0.1], "l2": 1e-4}}
    training = {"learning_rate": 0.005}
    comparison, *_ = build_comparison(
        tmp_path, 500, training=training, combine_with={"l2": 10}, sweeps=sweeps
    )
    assert comparison.rows["shared"].contrasts["loss"].verdict == "worse"
    assert comparison.rows["shared"].config == {"combine_with": {"l2": 10}}
    assert findings.list_findings(comparison)[0].startswith("Use fast")


def test_no_level_recommends_a_method_that_is_worse_than_no_regularization(tmp_path):
    vary = {"data.validation_share": [0.3, 0.1]}
    comparison, *_ = build_comparison(
        tmp_path, vary=vary, combine_with={"l2": 10}, sweeps={"dropout": 0.1}
    )
    assert set(ranking.get_recommended_keys(comparison)) == {"baseline@0.1", "baseline@0.3"}
    assert str(findings.list_findings(comparison)).count("use no regularization") == 2


def test_a_custom_metric_gets_a_pseudocount(tmp_path):
    comparison, *_ = build_comparison(tmp_path, metric="mine.py:large_error", sweeps={"l2": 10})
    baseline, penalized = (
        comparison.rows[key].scores["metric"]["test"].mean[0] for key in ("baseline", "l2")
    )
    assert baseline == 0 < penalized
    ratio = comparison.rows["l2"].contrasts["metric"].ratio.estimate
    assert ratio == pytest.approx((20 * penalized + 0.5) / 0.5)


def test_a_custom_loss_never_receives_the_padding_of_unequal_folds(tmp_path):
    training = {"loss": "mine.py:finite_only", "steps": 5}
    comparison, *_ = build_comparison(
        tmp_path, 101, use_folds=True, training=training, ensemble_size=2
    )
    ensemble, members = (
        comparison.rows[key].scores["loss"]["test"].each for key in ("ensemble", "members")
    )
    assert np.isfinite(ensemble).all() and ensemble != members


def test_the_report_says_if_any_run_was_nondeterministic(tmp_path):
    comparison, _, _ = build_comparison(tmp_path, sweeps={"l2": [0.1]})
    assert "bit-reproducible" not in str(notes.build_notes(comparison))
    gathered = read_results([tmp_path / f"data/results/mine/{n}.nc" for n in ("baseline", "l2")])
    gathered["l2"].data["nondeterministic"] = gathered["l2"].data.diverged + 1
    comparison, _ = compare_methods(gathered, {})
    assert "not bit-reproducible" in str(notes.build_notes(comparison))
