"""Check gathered results and comparisons against direct computations."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import optimize, special, stats
from sklearn.metrics import log_loss

from fitless.analysis import comparison, results
from fitless.analysis.comparison_file import read_comparison
from fitless.core.errors import UserError
from fitless.storage import netcdf
from fitless.training.stored import load_network
from support import (
    DEFAULT_CONFIG,
    SMALL_CONFIG,
    TINY_CONFIG,
    build_in_process,
    load_result,
    make_sine_config,
)


def test_results_have_named_dimensions_and_documented_variables(small):
    assert load_result(small, "sine/baseline").validation_loss.dims == ("seed", "step")
    l2 = load_result(small, "sine/l2")
    assert l2.train_loss.dims == ("strength", "seed", "step")
    assert json.loads(l2.attrs["training"])["steps"] == 200
    assert "torch" in json.loads(l2.attrs["libraries"])
    for path in (small / "data").rglob("*.nc"):
        with xr.open_dataset(path) as file:
            assert file.attrs["format_version"] == 4
            assert all(array.attrs["long_name"] for array in file.variables.values()), path


def test_a_run_is_gathered_at_its_coordinates_and_its_weights_reproduce_its_loss(small):
    (path,) = (small / "data/runs/sine/l2=0.01").glob("*.nc")
    run, gathered = xr.load_dataset(path).sel(seed=1), load_result(small, "sine/l2")
    data = xr.load_dataset(*(small / "data/datasets/sine").glob("sample.*")).isel(draw=0)
    assert (gathered.test_loss.sel(strength=0.01, seed=1) == run.test_loss).all()
    output = data.x_test.values
    for layer in range(3):
        inputs = np.maximum(output, 0) if layer else output
        output = inputs @ run[f"weight_{layer}"].values.T + run[f"bias_{layer}"].values
    assert np.mean((output[:, 0] - data.y_test.values) ** 2) == pytest.approx(
        run.test_loss.values[-1], rel=1e-5
    )


def test_ensembles_average_predictions(small):
    members, ensemble = load_result(small, "sine/members"), load_result(small, "sine/ensemble")
    predictions, y = members.test_prediction.values, members.y_test.values
    assert ensemble.test_loss[1, 0] == pytest.approx(np.mean((predictions[2:].mean(0) - y) ** 2))
    by_size = ensemble.test_by_size
    assert by_size.sel(size=1).values == pytest.approx(members.test_loss[:, -1].values, rel=1e-5)
    assert by_size.sel(size=3)[0] == pytest.approx(np.mean((predictions[:3].mean(0) - y) ** 2))
    correlations = np.corrcoef(members.validation_prediction - members.true_validation)
    assert ensemble.correlation[0] == pytest.approx(correlations[0, 1])
    assert ensemble.overall_correlation == pytest.approx(correlations[np.triu_indices(4, 1)].mean())


def test_an_ensemble_has_the_network_and_data_of_its_replicate(small):
    members = load_result(small, "sine/draws/members")
    baseline = load_result(small, "sine/draws/baseline")
    np.testing.assert_array_equal(members.test_loss[::2], baseline.test_loss)
    np.testing.assert_array_equal(members.y_test[::2], members.y_test[1::2])
    assert len(np.unique(baseline.y_train)) == 3 * 20
    residuals = members.test_prediction[2:4].mean("seed") - members.y_test[2]
    assert load_result(small, "sine/draws/ensemble").test_loss[1, 0] == pytest.approx(
        (residuals**2).mean()
    )


def test_ensembles_and_bagging_work_on_a_classifier(tmp_path):
    study = {"ensemble_size": 2, "sweeps": {"label_smoothing": None, "bagging": [1]}}
    targets = ["data/results/smoothing/comparison.nc"]
    build_in_process(tmp_path, SMALL_CONFIG, {"studies": {"smoothing": study}}, targets=targets)
    members = load_result(tmp_path, "smoothing/members").isel(seed=[2, 3])
    probabilities, y = members.test_prediction.mean("seed"), members.y_test[0]
    scores = load_result(tmp_path, "smoothing/comparison").score.sel(technique="ensemble", seed=1)
    ensemble = load_result(tmp_path, "smoothing/ensemble").sel(seed=1)
    assert ensemble.test_loss.item() == pytest.approx(log_loss(y, probabilities), rel=1e-5)
    calibrated = special.softmax(np.log(probabilities.values) / ensemble.temperature.item(), axis=1)
    assert scores.sel(quantity="test") == pytest.approx(log_loss(y, calibrated), rel=1e-5)
    assert scores.sel(quantity="test_error") == np.mean(probabilities.values.argmax(1) != y)


def test_the_summary_reports_the_paired_test_ratio_and_difference(small):
    table = pd.read_csv(small / "figures/summary.csv", index_col="method")
    l2, baseline = (
        load_result(small, f"sine/draws/{name}").isel(step=-1) for name in ("l2", "baseline")
    )
    log_losses = np.log(l2.validation_loss)
    selected = l2.sel(
        strength=(log_losses.sum("seed") - log_losses).idxmin("strength")
    ).test_loss.values
    assert table.strength["l2"] == log_losses.sum("seed").idxmin()
    row, baseline = table.loc["l2"], baseline.test_loss.values
    difference_bounds = stats.ttest_rel(selected, baseline).confidence_interval()
    assert (row.test, row.difference_low, row.difference_high) == pytest.approx(
        (selected.mean(), *difference_bounds)
    )
    # The significance level is divided between the two studies, and then among each one's tests.
    test_count = int((load_result(small, "sine/comparison").reference != "").sum())
    log_ratio_test = stats.ttest_rel(np.log(selected), np.log(baseline))
    log_bounds = log_ratio_test.confidence_interval(1 - 0.025 / test_count)
    assert (row.ratio_low, row.ratio_high) == pytest.approx(np.exp(log_bounds))
    assert (row.ratio, row.wins) == pytest.approx(
        (stats.gmean(selected / baseline), sum(selected < baseline))
    )
    assert set(DEFAULT_CONFIG["studies"]["sine"]["sweeps"]) - {"bagging"} < set(table.index)


def test_every_baseline_is_a_row_of_the_same_table(small):
    table = pd.read_csv(small / "figures/summary.csv", index_col="method")
    tested = table[table.verdict != "reference"]
    baselines = table.loc[tested.reference]
    assert table.index.is_unique
    assert list(baselines.task) == list(tested.task)
    np.testing.assert_allclose(tested.difference, tested.test - baselines.test.values, atol=1e-6)
    assert "log loss" in table.task["label_smoothing"]
    assert table.error_verdict.notna().sum() == 3


def test_methods_combined_with_shared_regularizers_use_those_as_their_baseline(tmp_path):
    overrides = make_sine_config(combine_with={"early_stopping": 2}, sweeps={"l2": [1e-12]})
    build_in_process(tmp_path, TINY_CONFIG, overrides, targets=["data/results/sine/comparison.nc"])
    actual = load_result(tmp_path, "sine/comparison")
    assert list(actual.reference.sel(technique=["l2", "shared"])) == ["shared", "baseline"]
    assert json.loads(actual.attrs["training"])["check_every"] == 10
    assert actual.ratio.sel(technique="l2") == pytest.approx(1, abs=1e-4)
    assert actual.ratio.sel(technique="shared") != pytest.approx(1, abs=1e-2)


def compare_edited_results(edit, small, directory, study="sine/draws", names=("baseline", "l2")):
    """Compare the results `names` of `study`, after `edit(name, variables)` has modified each."""
    for name in names:
        variables, attrs = netcdf.read_file(small / f"data/results/{study}/{name}.nc")
        edit(name, variables)
        netcdf.write_file(directory / name, variables, attrs)
    baseline, *sweeps = (directory / name for name in names)
    comparison.run(directory / "out.nc", baseline, sweeps, [], {})
    return read_comparison(directory / "out.nc")


def test_selection_uses_only_the_validation_errors_of_other_replicates(small, tmp_path):
    def set_errors(name, variables):
        if name == "l2":
            variables["final_validation_loss"].values[:] = [[1, 1, 5], [2, 2, 2]]
            variables["final_test_loss"].values[:] = [[9, 9, 9], [7, 7, 7]]

    record = compare_edited_results(set_errors, small, tmp_path).rows["l2"]
    assert (record.tuned[0].chosen, record.tuned[0].best) == ([0.01, 0.01, 0.001], 0.001)
    assert record.scores["loss"]["test"].each == [7, 7, 9]
    assert (record.config, record.tuned[0].edge) == ({"sweeps": {"l2": [0.001]}}, "smallest")


def test_error_rates_that_differ_only_by_rounding_are_ties(small, tmp_path):
    def set_errors(name, variables):
        error_rates = {
            "baseline": [0.3, 0.3, 0.3],
            "label_smoothing": [0.299, 0.1 + 0.2, 0.3 - 1e-16],
        }
        variables["final_test_error"].values[:] = error_rates[name]

    actual = compare_edited_results(
        set_errors, small, tmp_path, "smoothing", ("baseline", "label_smoothing")
    )
    contrast = actual.rows["label_smoothing"].contrasts["error"]
    assert (actual.measures[0], contrast.wins, contrast.ties) == ("error", 1, 2)
    assert contrast.evidence == "equal"


def test_ensembles_are_tested_against_the_geometric_mean_of_their_members(small):
    actual = read_comparison(small / "data/results/sine/comparison.nc")
    members = load_result(small, "sine/draws/members").test_loss[:, -1].values.reshape(3, 2)
    assert actual.rows["members"].scores["loss"]["test"].each == pytest.approx(
        stats.gmean(members, 1)
    )
    assert (actual.lists[1].reference, set(actual.lists[1].rows)) == (
        "members",
        {"ensemble", "bagging_ensemble"},
    )


@pytest.mark.parametrize("key", ["baseline", "best_step", "label_smoothing"])
def test_a_loaded_network_has_the_temperature_that_it_was_scored_with(small, key):
    path = small / "data/results/smoothing/comparison.nc"
    network, scores = load_network(path, seed=1, row=key), read_comparison(path).rows[key].scores
    (data,) = (
        dataset.isel(draw=1)
        for dataset in map(xr.load_dataset, small.glob("data/datasets/circle/*.nc"))
        if "x_validation" in dataset
    )

    def compute_loss(split, temperature=1):
        output = network(torch.tensor(data[f"x_{split}"].values).float()).detach().double()
        return log_loss(data[f"y_{split}"], (output / temperature).softmax(1))

    assert compute_loss("test") == pytest.approx(scores["loss"]["test"].each[1], rel=1e-5)
    optimum = optimize.minimize_scalar(lambda t: compute_loss("validation", t), bounds=(0.2, 5))
    assert optimum.x == pytest.approx(1, abs=0.03)


def test_the_best_recorded_step_minimizes_the_primary_metric(small):
    baseline = load_result(small, "smoothing/baseline")
    best_step_errors = baseline.validation_error.sel(step=baseline.stopped_step)
    assert (best_step_errors == baseline.validation_error.min("step")).all()
    assert (
        baseline.stopped_final_test_error == baseline.test_error.sel(step=baseline.stopped_step)
    ).all()


def test_a_diverged_network_is_never_dropped_from_a_mean(small, tmp_path):
    for name in ("baseline", "l2", "dropout"):
        variables, attrs = netcdf.read_file(small / f"data/results/sine/draws/{name}.nc")
        if name != "baseline":
            variables["diverged"].values[0, 1] = 1
            variables["final_validation_loss"].values[0] = 0
        netcdf.write_file(tmp_path / name, variables, attrs)
    sweeps = [tmp_path / "l2", tmp_path / "dropout"]
    comparison.run(tmp_path / "out.nc", tmp_path / "baseline", sweeps, [], {})
    actual = results.load_dataset(tmp_path / "out.nc")
    dropout = actual.sel(technique="dropout", quantity="test")
    assert (dropout.verdict.item(), dropout.average.isnull()) == ("diverged", True)
    assert not dropout.ties_best
    assert (actual.chosen.sel(technique="l2") == 0.01).all()
    expected = {"title": "L2 penalty", "count": 1, "place": {"strength": 0.001}}
    assert expected in map(dict, read_comparison(tmp_path / "out.nc").divergences)


def test_a_build_reports_when_all_networks_diverge(tmp_path):
    overrides = {"training": {"learning_rate": 1e6}}
    studies = dict.fromkeys(("sine", "circle", "smoothing"), overrides)
    build_in_process(tmp_path, SMALL_CONFIG, {"studies": studies, "polynomial": None})
    table = pd.read_csv(tmp_path / "figures/summary.csv")
    has_lower_rate = table.method == "lower_learning_rate"
    assert table.verdict[has_lower_rate].item() == "the reference diverged"
    table = table[~has_lower_rate]
    assert set(table.verdict) == {"diverged"}
    assert table.test.isna().all()
    assert "networks diverged" in (tmp_path / "figures/fig_9_1.svg").read_text()


def test_labels_follow_the_config_with_one_seed_and_no_noise(tmp_path):
    overrides = make_sine_config(data={"train_size": 12, "noise": 0}, sweeps={"l2": [0.02]})
    build_in_process(
        tmp_path, TINY_CONFIG, overrides, {"seeds": 1, "draws": 1, "quadratic": {"steps": 77}}
    )
    labels = {"1": "λ = 0.02", "2": "77 steps", "3": "N + 1 = 12"}
    for number, label in labels.items():
        assert label in (tmp_path / f"figures/fig_9_{number}.svg").read_text()
    verdicts = set(pd.read_csv(tmp_path / "figures/summary.csv").verdict)
    assert verdicts - {"no effect on training"} == {"reference", "too few seeds"}
    assert load_result(tmp_path, "sine/comparison").attrs["sampling"] == "one sample"
    assert "one fixed sample" in (tmp_path / "figures/summary.md").read_text()


def test_a_flipped_bit_is_detected(small, tmp_path):
    path = shutil.copy(small / "data/results/sine/l2.nc", tmp_path / "l2.nc")
    content = bytearray(path.read_bytes())
    content[content.index(load_result(small, "sine/l2").test_loss.values[0, 0, :4].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=r"l2\.nc is damaged"):
        netcdf.read_file(path)
