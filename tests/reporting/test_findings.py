"""Check each generated sentence and table against the errors from which it is computed."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from scipy import stats

from fitless.analysis.axes import Sweep, VariedKey
from fitless.analysis.records import MethodDescription
from fitless.core.text import format_percent_change
from fitless.models import ModelConfig
from fitless.reporting import summary
from fitless.reporting.figures import plotting, widths
from fitless.reporting.page import document
from fitless.reporting.text import csv_export, latex, ranking
from fitless.tabular.report import build_report
from synthetic import make_result, make_table_fields, write_comparison

BASELINE_ERRORS = np.linspace(0.2, 0.4, 10)


def scale_errors(ratio, spread=0.05):
    """Return errors whose log ratios to `BASELINE_ERRORS` have the s.d. `spread`."""
    return BASELINE_ERRORS * ratio * np.exp(spread * stats.zscore(np.cos(np.arange(10)), ddof=1))


def build_study(directory, sweeps, baseline_names=None, **fields):
    results = [make_result("baseline", BASELINE_ERRORS, **fields)]
    results += [make_result(name, errors, **fields) for name, errors in sweeps.items()]
    return build_report(write_comparison(directory, results, baseline_names))


def format_effect(ratio, spread, test_count, baseline="no regularization"):
    bounds = stats.t.interval(1 - 0.05 / test_count, 9, np.log(ratio), spread / np.sqrt(10))
    change, low, high = map(format_percent_change, [ratio, *np.exp(bounds)])
    significance = "not significant" if bounds[0] < 0 < bounds[1] else "significant"
    return (
        f"changes the test mean squared error by {change} against {baseline} "
        f"(95% confidence interval {low} to {high}, {significance})."
    )


def get_marked_keys(report):
    rows = [row for table in report.primary_tables for row in table.rows]
    return {row.record.key for row in rows if row.mark == ranking.RECOMMENDED_MARK}


@pytest.mark.parametrize("seed", range(12))
def test_the_recommendation_matches_the_errors_of_a_random_study(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ratio, spread = rng.lognormal(-0.05, 0.15), rng.uniform(0.05, 0.4)
    report = build_study(tmp_path, {"dropout": [scale_errors(ratio, spread)]})
    effect = format_effect(ratio, spread, 2)
    if np.log(ratio) < -spread / np.sqrt(10):
        assert report.findings == [f"Use dropout (λ = 0.1). It {effect}"]
        assert get_marked_keys(report) == {"dropout"}
    else:
        closest = f"dropout, {effect}" if ratio < 1 else ""  # or the best recorded step
        assert report.findings[0].startswith(
            "Use no regularization: no alternative is better on validation by more than one "
            f"standard error. The best alternative, {closest}"
        )
        assert get_marked_keys(report) == {"baseline"}
    row = report.primary_tables[0].get_row("dropout")
    assert f" by {row.change} " in effect
    assert (row.verdict_label in ("better", "worse")) == ("not significant" not in effect)


def test_the_change_is_also_stated_against_the_best_step(tmp_path):
    best_step = {
        f"stopped_final_{s}_loss": BASELINE_ERRORS * 0.8 for s in ("train", "validation", "test")
    }
    results = [
        make_result("baseline", BASELINE_ERRORS, variables=best_step | {"stopped_step": 1}),
        make_result("l2", [scale_errors(0.72)]),
    ]
    ((label, text),) = build_report(write_comparison(tmp_path, results)).statistics.items()
    assert label == "Change for L2, against stopping at the best recorded step"
    assert re.findall(r"−[\d.]+%", text) == re.findall(r"−[\d.]+%", format_effect(0.9, 0.05, 2))


def test_the_change_is_corrected_if_the_selection_depends_on_single_replicates(tmp_path):
    # Each method wins by one replicate, and is therefore not selected without it.
    first, second = np.full((2, 10), 0.5)
    first[0], second[1] = 0.1, 0.2
    report = build_study(
        tmp_path, {"a": [BASELINE_ERRORS * first], "b": [BASELINE_ERRORS * second]}
    )
    assert f"by {format_percent_change(stats.gmean(first))} " in report.findings[0]
    assert report.statistics["Change for A, corrected for selecting it among the methods"] == "−50%"


@pytest.mark.parametrize(
    ("not_compared", "expected"),
    [([], ("Extend the grid above λ = 0.2, the best value for L2.", "")), ([0.4], None)],
)
def test_a_grid_is_extended_only_towards_values_that_are_not_excluded(
    tmp_path, not_compared, expected
):
    sweep = Sweep(name="l2", swept="l2", strengths=[0.1, 0.2], not_compared=[0.01, *not_compared])
    results = [
        make_result("baseline", BASELINE_ERRORS),
        make_result("l2", [scale_errors(0.8), scale_errors(0.7)], sweep=sweep),
    ]
    assert build_report(write_comparison(tmp_path, results)).next_step == expected


def test_longer_training_is_advised_while_the_validation_loss_falls(tmp_path):
    data, metadata = make_result("l2", [scale_errors(0.7)])
    data["validation_loss"] = data.validation_loss * xr.DataArray([9, 1], dims="step")
    results = [make_result("baseline", BASELINE_ERRORS), (data, metadata)]
    text = build_report(write_comparison(tmp_path, results)).next_step.description
    assert text.startswith("Train for longer: with L2,") and "falling at step 100" in text


def test_fixed_examples_get_no_advice_to_add_replicates(tmp_path):
    rng, ids = np.random.default_rng(0), np.tile(np.arange(50), (10, 1))
    results = []
    for name, mean in (("baseline", 1), ("l2", 0.9)):
        errors = rng.exponential(size=50) + rng.exponential(0.5, (10, 50))
        errors *= mean / errors.mean()
        data, metadata = make_result(name, errors.mean(1), sampling="test set")
        dims = "seed", "test_example"
        data["stopped_each_test_loss"] = dims, errors
        results.append(
            (data.assign(each_test_loss=(dims, errors), unit_test=(dims, ids)), metadata)
        )
    baseline, l2 = (
        data.each_test_loss.values / data.each_test_loss.values.mean() for data, _ in results
    )
    example_variance = stats.sem((l2 - baseline).mean(0)) ** 2
    fraction = example_variance / (example_variance + stats.sem((l2 - baseline).mean(1)) ** 2)
    text = build_report(write_comparison(tmp_path, results)).next_step.description
    assert text.startswith(f"Test L2 on new examples: {fraction:.0%} of")


def make_varied_result(
    name, errors_by_level, vary, splits=("train", "validation", "test"), **fields
):
    levels = [
        make_result(name, dict.fromkeys(splits, errors), vary=vary, **fields)
        for errors in errors_by_level
    ]
    data = xr.concat([data for data, _ in levels], vary.dimension, data_vars="all")
    return data.assign_coords({vary.dimension: vary.levels}), levels[0][1]


def test_a_level_is_recommended_like_a_method_and_each_other_level_gets_a_line(tmp_path):
    vary = VariedKey(key="model", levels=["mlp", "linear", "cnn"], reference="mlp")
    errors = [BASELINE_ERRORS, scale_errors(2), scale_errors(0.87)]
    result = make_varied_result("baseline", errors, vary)
    assert build_report(write_comparison(tmp_path, [result])).findings == [
        f"Use the cnn model. It {format_effect(0.87, 0.05, 2, 'the mlp model')}",
        f"The linear model {format_effect(2, 0.05, 2, 'the mlp model')}",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_without_a_validation_set_each_level_gets_a_line_and_the_largest_effect_leads(
    tmp_path, seed
):
    names = ["Batch size 30", "Batch size 100", "Batch size 4,000 (learning rate = 0.1)"]
    vary = VariedKey(
        key="training.batch_size",
        levels=[10, 30, 100, 4000],
        reference=10,
        also={"4000": {"learning_rate": 0.1}},
    )
    ratios = np.random.default_rng(seed).lognormal(0, 0.2, 3)
    errors = [BASELINE_ERRORS, *map(scale_errors, ratios)]
    result = make_varied_result("baseline", errors, vary, ("train", "test"))
    report = build_report(write_comparison(tmp_path, [result]))
    assert report.findings == [
        f"{names[index]} {format_effect(ratios[index], 0.05, 3, 'batch size 10')}"
        for index in np.argsort(-abs(np.log(ratios)))
    ]
    assert get_marked_keys(report) == set()


@pytest.mark.parametrize(
    ("splits", "subject"),
    [(("train", "test"), "transfer"), (("train", "validation", "test"), "use transfer. It")],
)
def test_transfer_is_compared_with_training_from_scratch_at_each_size(tmp_path, splits, subject):
    vary = VariedKey(key="data.train_size", levels=[50, 800], reference=50)
    transferred = [scale_errors(0.8), scale_errors(0.7) / 5]
    results = [
        make_varied_result("baseline", transferred, vary, splits, kind="transferred"),
        make_varied_result("scratch", [BASELINE_ERRORS, BASELINE_ERRORS / 5], vary, splits),
    ]
    assert build_report(write_comparison(tmp_path, results)).findings == [
        f"With train size {size}, {subject} "
        + format_effect(ratio, 0.05, 3, "training from scratch")
        for size, ratio in ((50, 0.8), (800, 0.7))
    ]


def test_a_level_gets_a_separate_line_beside_a_recommended_combination(tmp_path):
    vary = VariedKey(key="model.batch_norm", levels=["false", "true"], reference="false")
    results = [
        make_varied_result("baseline", [BASELINE_ERRORS, scale_errors(0.9)], vary),
        make_varied_result("dropout", [[scale_errors(0.8)], [scale_errors(0.6)]], vary),
    ]
    control = "no regularization and no batch norm"
    report = build_report(write_comparison(tmp_path, results))
    assert report.findings == [
        f"Use dropout and batch norm (λ = 0.1). It {format_effect(0.6, 0.05, 3, control)}",
        f"Batch norm {format_effect(0.9, 0.05, 3, 'no batch norm')}",
    ]
    assert "\n* Dropout " in summary.format_terminal_summary([report])


def test_an_ablation_is_ranked_against_the_full_combination(tmp_path):
    ablation = Sweep(name="without_l1", swept="l2", strengths=[0.1], is_ablation=True)
    results = [
        make_result("baseline", BASELINE_ERRORS * 2),
        make_result("both", [BASELINE_ERRORS], settings={"l1": 1}),
        make_result(
            "without_l1",
            [scale_errors(1.2)],
            sweep=ablation,
            method=MethodDescription(title="Without L1 penalty"),
        ),
    ]
    report = build_report(write_comparison(tmp_path, results, {"without_l1": "both"}))
    assert report.findings[0].startswith("Use both")
    table = report.primary_tables[0]
    assert (table.heading, table.get_row("without_l1").change) == ("Against both", "+20%")


def test_a_tabular_report_describes_the_recommended_linear_model_and_not_the_network(tmp_path):
    ratios = {"baseline": [1.1], "l2": [[1.3], [1.2]], "constant": [2], "linear": [1]}
    fields = make_table_fields([10, 10, 90]) | {"classes": 3}
    results = [
        make_result(name, np.multiply(ratio, BASELINE_ERRORS), **fields)
        for name, ratio in ratios.items()
    ]
    for data, _ in results:
        for key, labels in {"class": [0, 1, 1, 2], "predicted_class": [2, 2, 2, 2]}.items():
            labels = xr.DataArray(labels, dims="test_example")
            data[f"each_test_{key}"] = xr.ones_like(data.diverged) * labels
    report = build_report(write_comparison(tmp_path, results))
    assert report.findings[0].startswith(
        "Use the linear model. It changes the test error rate by −50%"
    )
    assert "by +10% against the linear model" in report.findings[1]
    assert get_marked_keys(report) == {"linear"}
    assert (
        report.statistics["Test error rate"]
        == "30.0% for the linear model, 60.0% for the constant prediction"
    )
    assert report.alerts == [
        "The recommended model has a low recall: 0% for 'a' (10 rows), 0% for 'b' (10 rows)."
    ]
    assert report.setup["Model"] == "logistic regression with an L2 penalty"
    assert not re.search("network|grid|step", f"{report.setup} {report.next_step.description}")
    assert report.commands[0].code.endswith("model.nc NEW.csv")


def test_temperature_scaling_is_stated_wherever_its_log_loss_is(tmp_path):
    fields = {"classes": 2, "metric": "loss", "variables": {"temperature": 2}}
    report = build_study(tmp_path, {"l2": [scale_errors(0.7)]}, **fields)
    for text in (report.findings[0], report.primary_tables[0].caption):
        assert "test log loss after temperature scaling" in text


@pytest.mark.parametrize(("function", "expected"), [("loss", "loss"), ("huber", "huber loss")])
def test_a_custom_loss_is_called_a_loss_once(tmp_path, function, expected):
    training = {"steps": 100, "learning_rate": 0.01, "loss": f"mine.py:{function}"}
    report = build_study(tmp_path, {"l2": [scale_errors(0.7)]}, loss="own loss", training=training)
    assert f"changes the test {expected} by" in report.findings[0]


def test_the_configuration_omits_default_settings(tmp_path):
    model = ModelConfig(hidden=[8], activation="tanh").model_dump()
    rows = build_study(tmp_path, {}, model=model).details["Configuration"]
    sections = {row["Section"]: yaml.safe_load(row["Values"]) for row in rows}
    assert sections["model"] == {"hidden": [8], "activation": "tanh"}


def test_the_diagnostics_state_the_rise_of_the_validation_loss(tmp_path):
    data, metadata = make_result("baseline", BASELINE_ERRORS)
    data["validation_loss"] = data.validation_loss * xr.DataArray([0.5, 1], dims="step")
    (row, *_) = build_report(write_comparison(tmp_path, [(data, metadata)])).details["Diagnostics"]
    assert list(row.values()) == ["No regularization", "overfitted", "1", "+100%"]


def test_usage_snippets_give_the_config_as_yaml(tmp_path):
    config_snippet, _ = build_study(tmp_path, {"l2": [scale_errors(0.8)]}).usage
    assert yaml.safe_load(config_snippet.code) == {"l2": {"sweeps": {"l2": [0.1]}}}


def test_the_csv_has_ties_evidence_and_the_recommended_method(tmp_path):
    errors = BASELINE_ERRORS * np.repeat([0.8, 1, 1.9], [6, 2, 2])
    comparison = build_study(tmp_path, {"dropout": [errors]}).comparison
    frame = pd.read_csv(io.StringIO(csv_export.format_csv([comparison])), index_col="method")
    columns = ["strength", "wins", "ties", "evidence"]
    assert frame.loc["dropout", columns].tolist() == [0.1, 6, 2, "undecided"]
    assert frame.recommended.to_dict() == {"baseline": 1, "best_step": 0, "dropout": 0}


def test_the_latex_table_has_the_mean_its_deviation_and_the_confidence_level(tmp_path):
    errors = scale_errors(0.7)
    table = latex.format_result_tables([build_study(tmp_path, {"l2": [errors]})])
    assert rf"{errors.mean():.3f} $\pm$ {errors.std(ddof=1):.3f} &" in table
    assert re.search(r"\\caption.*over 10 replicates.*geometric mean.*95\\% confidence", table)


def test_only_clipped_interval_bars_get_arrowheads(tmp_path):
    spreads = {"a": 0.1, "b": 0.2, "c": 0.3, "unbounded": 20}
    report = build_study(tmp_path, {key: [scale_errors(0.9, s)] for key, s in spreads.items()})
    (table,) = report.primary_tables
    bars = {key: document.compute_interval_bar(table.get_row(key), table) for key in spreads}
    assert [bar.clipped_sides for bar in bars.values()] == [[], [], [], ["below", "above"]]
    assert len({bar.low for bar in bars.values()}) == 4


@pytest.mark.parametrize("count", [3, 4, 6])
def test_a_ratio_axis_has_several_ticks_whose_labels_match_their_values(count):
    rng = np.random.default_rng(0)
    for below, above in 10 ** rng.uniform(-1.95, 1, (500, 2)):
        ticks = plotting.compute_ratio_ticks(np.exp(-below), np.exp(above), count)
        assert 2 <= len(ticks) <= count + 1
        for ratio, label in ticks.items():
            if label.endswith("%"):
                percent = float(label[:-1].replace("−", "-"))
                assert ratio == pytest.approx(1 + percent / 100)


def test_double_descent_is_reported_only_if_the_errors_show_it():
    sizes = np.array([4, 16, 47, 300])
    penalized = {"L2": np.array([0.6, 0.45, 0.43, 0.42])}
    text = widths.describe_double_descent(sizes, np.array([0.6, 0.5, 0.54, 0.45]), penalized)
    assert "50.0% at width 16, rises to 54.0% at width 47, and falls again to 45.0%" in text
    assert text.endswith("With L2 it is 43.0% at width 47.")
    text = widths.describe_double_descent(sizes, penalized["L2"], {})
    assert text == "The test error rate lies between 42.0% at width 300 and 60.0% at width 4."


def test_per_position_labels_report_the_perplexity(tmp_path):
    fields = {"classes": 5, "positions": 8, "loss": "log loss"}
    report = build_study(tmp_path, {"dropout": [BASELINE_ERRORS + 1]}, **fields)
    assert report.comparison.measures[0] == "loss"
    perplexities = {row["Method"]: row["Test perplexity"] for row in report.details["Diagnostics"]}
    assert perplexities["No regularization"] == f"{np.exp(0.3):.4g}"
    assert perplexities["Dropout"] == f"{np.exp(1.3):.4g}"
