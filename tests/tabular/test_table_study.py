"""End-to-end tests of a table's study: the baselines, the recommendation and prediction."""

import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from fitless.analysis import results
from fitless.analysis.records import Comparison
from fitless.reporting import slices
from fitless.tabular import baselines, file_summary
from fitless.tabular.metadata import TableMetadata
from fitless.tabular.predict import predict
from fitless.tabular.report import build_report
from fitless.tabular.source import Table
from fitless.training.stored import load_network
from support import (
    DEFAULT_CONFIG,
    Checkout,
    build_in_process,
    plan_jobs,
    plan_runs,
    run_jobs_in_process,
)

MODEL_PATH = "data/results/own/model.nc"
FAST_CONFIG = {
    "table_defaults": {
        "model": {"hidden": [24]},
        "training": {"steps": 400, "learning_rate": 0.01},
        "sweeps": dict.fromkeys(DEFAULT_CONFIG["table_defaults"]["sweeps"])
        | {"l2": [0.0001, 0.01]},
        "combine_with": {"early_stopping": 20},
    }
}


def make_frame(compute_target, row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.normal(50, 9, row_count)})
    frame["kind"] = rng.choice(["u", "v", "w"], row_count)
    return frame.assign(y=compute_target(frame, rng))


def make_nonlinear_frame(seed=0):
    def sample_target(frame, rng):
        return 1000 + 100 * frame.a**2 + 40 * (frame.kind == "u") + rng.normal(0, 10, len(frame))

    return make_frame(sample_target, seed=seed)


def run_study(directory, table, targets=(MODEL_PATH,), seeds=10, overrides=None, **options):
    table.to_csv(directory / "data.csv", index=False)
    study_config = {"data": {"table": "data.csv", "target": "y", **options}, **(overrides or {})}
    config = {"studies": {"own": study_config}, "only": "own", "seeds": seeds, "seeds_per_job": 6}
    build_in_process(directory, FAST_CONFIG, config, targets=targets)
    return results.load_dataset(directory / "data/results/own/comparison.nc")


def build_variables(directory, replicates):
    source = Table(source="table", table=str(directory / "data.csv"), target="y")
    return source.build_dataset(replicates)[0]


def format_conclusion(directory):
    report = build_report(directory / "data/results/own/comparison.nc")
    statistics = map(": ".join, report.statistics.items())
    return "\n".join([*report.findings, report.next_step.description, *statistics, *report.alerts])


def predict_frame(directory, table):
    table.to_csv(directory / "new.csv", index=False, sep=";", decimal=",")
    return predict(directory / MODEL_PATH, directory / "new.csv")[0]


def test_network_is_recommended_for_a_nonlinear_target_and_predicts_new_rows(tmp_path):
    comparison = run_study(tmp_path, make_nonlinear_frame())
    assert comparison.attrs["recommended"] == "best"
    assert format_conclusion(tmp_path).startswith("Use the best network")
    assert not comparison.ties_best.sel(technique=["constant", "linear"]).any()
    error = comparison.average.sel(quantity="test")
    assert 9 < error.sel(technique="best") < 30  # in the target's units, where the noise is 10
    assert error.sel(technique="constant") == pytest.approx(make_nonlinear_frame().y.std(), rel=0.2)
    new_rows = make_nonlinear_frame(seed=1)
    predicted = predict_frame(tmp_path, new_rows[["kind", "b", "a"]])["predicted y"]
    assert np.median(np.abs(predicted - new_rows.y)) < 12

    # Each split's saved network is the one that was trained with the recommended hyperparameters.
    data = build_variables(tmp_path, range(10))
    method = Comparison(**comparison.attrs["record"]).rows["best"]
    sweep = results.load_dataset(tmp_path / f"data/results/own/{method.winner}.nc")
    reported_errors = slices.select_best_setting(sweep, method).final_test_loss ** 0.5
    for seed, reported in enumerate(reported_errors):
        x, y, scale = (data[name].values[seed] for name in ("x_test", "y_test", "target_scale"))
        output = load_network(tmp_path / MODEL_PATH, seed)(torch.tensor(x)).detach().numpy()[:, 0]
        assert np.mean((output - y) ** 2) ** 0.5 * scale == pytest.approx(reported.item(), rel=1e-4)


def test_custom_module_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table_net.py").write_text(
        "from torch import nn\n"
        "def Net():\n"
        "    return nn.Sequential(nn.Linear(5, 24), nn.LayerNorm(24), nn.GELU(),\n"
        "        nn.Linear(24, 1))\n"
    )
    overrides = {"model": {"module": "table_net.py:Net"}, "training": {"static": True}}
    comparison = run_study(tmp_path, make_nonlinear_frame(), seeds=4, overrides=overrides)
    assert comparison.attrs["recommended"] == "best"
    new_rows = make_nonlinear_frame(seed=1)
    assert np.median(np.abs(predict_frame(tmp_path, new_rows)["predicted y"] - new_rows.y)) < 12


def test_linear_model_is_recommended_for_a_linear_target(tmp_path):
    table = make_frame(lambda frame, rng: 3 * frame.a - frame.b / 9 + rng.normal(size=len(frame)))
    comparison = run_study(tmp_path, table)
    assert format_conclusion(tmp_path).startswith("Use the linear model")
    assert comparison.ties_best.sel(technique=["constant", "linear"]).values.tolist() == [0, 1]
    assert "leak" not in format_conclusion(tmp_path)
    error = comparison.average.sel(technique="linear", quantity="test").item()
    expected = f"Test root mean squared error: {error:#.3g} for the linear model"
    assert expected in format_conclusion(tmp_path)
    predicted = predict_frame(tmp_path, table)["predicted y"]
    assert np.abs(predicted - (3 * table.a - table.b / 9)).max() < 0.8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [False, True])
def test_constant_is_recommended_for_pure_noise(tmp_path, seed, classes):
    def sample_noise(frame, rng):
        return rng.choice(["no", "yes"], len(frame)) if classes else rng.normal(size=len(frame))

    # Duplicate rows would make a network look accurate if a split separated them.
    table = make_frame(sample_noise, 80, seed)
    comparison = run_study(tmp_path, pd.concat([table] * 3))
    assert comparison.attrs["recommended"] == "constant"
    assert format_conclusion(tmp_path).startswith("Use the constant")
    assert predict_frame(tmp_path, table)["predicted y"].nunique() == 1


def test_rows_equal_by_chance_are_not_grouped_as_duplicates(tmp_path):
    rng = np.random.default_rng(0)
    dose = rng.integers(1, 6, 600)
    table = pd.DataFrame({"dose": dose, "y": (rng.random(600) < dose / 5 - 0.1).astype(int)})
    comparison = run_study(tmp_path, table)
    assert comparison.attrs["recommended"] == "linear"
    # The Bayes error rate is 26%.
    error_rate = comparison.average.sel(technique="linear", quantity="test_error").item()
    assert error_rate == pytest.approx(0.26, abs=0.05)

    # The saved model keeps the temperature with which it was evaluated.
    data = build_variables(tmp_path, [0])
    x, y = (data[name].values[0] for name in ("x_test", "y_test"))
    network = load_network(tmp_path / MODEL_PATH, 0)
    probabilities = network(torch.tensor(x).double()).softmax(1).detach()
    fits = results.load_dataset(tmp_path / "data/results/own/linear.nc").isel(seed=0, step=-1)
    fit = fits.sel(strength=comparison.strength.sel(technique="linear").item())
    assert log_loss(y, probabilities) == pytest.approx(fit.final_test_loss.item(), rel=1e-6)
    assert fit.final_test_loss != pytest.approx(fit.test_loss.item(), rel=1e-4)


def test_one_outlier_is_reported_and_does_not_decide_the_verdict(tmp_path):
    table = make_frame(lambda frame, rng: 3 * frame.a + rng.normal(0, 0.1, len(frame)))
    table.loc[7, "b"] = 812_345
    comparison = run_study(tmp_path, table, not_missing="812345")
    assert comparison.average.sel(technique="linear", quantity="test") < 0.15
    metadata = TableMetadata(**comparison.attrs["table"])
    assert "to 812345" in file_summary.describe_column(metadata.get_column("b"), metadata)[0]


def test_divergence_is_reported(tmp_path):
    overrides = {"training": {"learning_rate": 1e6}}
    run_study(tmp_path, make_nonlinear_frame(), seeds=2, overrides=overrides)
    assert "The best network diverged.\nLower the learning rate" in format_conclusion(tmp_path)
    assert "nan" not in format_conclusion(tmp_path)


def test_custom_sweep_keeps_the_default_early_stopping(tmp_path):
    make_nonlinear_frame().to_csv(path := tmp_path / "t.csv")
    study_config = {"data": {"table": str(path), "target": "y"}, "sweeps": {"l2": [0.5]}}
    labels = plan_runs({"studies": {"own": study_config}, "only": "own"})
    (label,) = (label for label in labels if label.startswith("own/") and "l2=0.5" in label)
    assert "early_stopping=200" in label


def test_category_that_determines_the_class_is_reported_as_leakage(tmp_path):
    table = make_frame(lambda frame, _: np.where(frame.kind == "u", "pass", "fail"), 60)
    table = table[["kind", "y"]]
    comparison = run_study(tmp_path, table, seeds=4)
    assert comparison.attrs["recommended"] == "linear"
    assert "mostly from 'kind'. Exclude" in format_conclusion(tmp_path)
    assert list(predict_frame(tmp_path, table)["predicted y"]) == list(table.y)


def test_columns_that_sum_to_the_target_are_reported_as_leakage(tmp_path):
    run_study(tmp_path, make_frame(lambda frame, _: 12 * frame.a + frame.b), seeds=2)
    assert "mostly from 'a', 'b'. Exclude" in format_conclusion(tmp_path)


def test_noisy_exponential_target_is_not_reported_as_leakage(tmp_path):
    table = make_frame(lambda frame, rng: np.exp(rng.normal(frame.a, 0.1)))
    run_study(tmp_path, table, seeds=2)
    assert "leak" not in format_conclusion(tmp_path)


def test_low_recall_of_a_rare_class_is_reported(tmp_path):
    def sample_rare_class(frame, rng):
        return np.where(rng.random(len(frame)) < 0.1 * (frame.a > 0), "yes", "no")

    table = make_frame(sample_rare_class, 1500)
    run_study(tmp_path, table, seeds=6)
    assert f"low recall: 0% for 'yes' ({(table.y == 'yes').sum()} rows)." in format_conclusion(
        tmp_path
    )


def test_markup_and_formulas_in_names_and_classes_are_escaped(tmp_path):
    names = {"a": "a_b & c", "b": "<kbd>", "kind": "$x$", "y": "=1+1"}
    table = make_frame(lambda frame, _: np.where(frame.a.abs() > 0.7, "=far", "near")).rename(
        columns=names
    )
    table.loc[::9, "<kbd>"] = np.nan
    run_study(tmp_path, table, targets=["all"], seeds=4, target="=1+1")
    predicted = predict_frame(tmp_path, table)
    assert set(predicted["predicted =1+1"]) == {"'=far", "near"}
    assert np.mean((predicted["probability of near"] > 0.5) == (table["=1+1"] == "near")) > 0.95

    outputs = {
        path.name: path.read_text() for path in (tmp_path / "figures/own").glob("[si]*[dvxl]")
    }
    assert all(name in outputs["summary.md"] for name in (r"a\_b \& c", r"\<kbd\>", r"\$x\$"))
    assert not any(name in outputs["summary.tex"] for name in ("a_b & c", "<kbd>", "$x$"))
    assert "&lt;kbd&gt;" in outputs["index.html"]
    assert "<kbd>" not in outputs["index.html"]
    cells = pd.read_csv(io.StringIO(outputs["summary.csv"])).select_dtypes(exclude="number")
    assert not cells.stack().dropna().str.match("[=+@-]").any()


def test_deep_page_reports_tables_and_other_studies(tmp_path):
    make_nonlinear_frame().to_csv(tmp_path / "data.csv", index=False)
    sizes = {"train_size": 20, "validation_size": 20, "test_size": 20}
    studies = dict.fromkeys(DEFAULT_CONFIG["studies"]) | {
        "own": {"deep": True, "data": {"table": "data.csv", "target": "y"}},
        "generated": {
            "deep": True,
            "data": {"source": "sine", "noise": 0.1, **sizes},
            "model": {"hidden": [4]},
            "training": {"steps": 20, "learning_rate": 0.01},
        },
    }
    config = {"studies": studies, "seeds": 2, "draws": 2}
    jobs = plan_jobs(tmp_path, FAST_CONFIG, config, targets=["figures/deep/index.html"])
    assert "tabular/report.py" in jobs[-1]["package_files"]
    run_jobs_in_process(tmp_path, jobs)
    page = (tmp_path / "figures/deep/index.html").read_text()
    assert "Used 200 rows of data.csv" in page
    assert "2 replicates on independent samples" in page


def test_target_name_is_not_parsed_as_mathtext(tmp_path):
    name = r"$\nonsense$"
    run_study(
        tmp_path,
        make_nonlinear_frame().rename(columns={"y": name}),
        targets=["figures/own/comparison.svg"],
        seeds=2,
        target=name,
    )
    assert name in (tmp_path / "figures/own/comparison.svg").read_text()


@pytest.mark.parametrize("seen_classes", [[0, 1, 2], [0, 2]])
def test_linear_classifier_matches_logistic_regression_even_with_a_class_absent(seen_classes):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 3)), rng.choice(seen_classes, 300)
    x[:, 0] += y
    for penalty, (weights, biases) in zip(
        baselines.PENALTIES, baselines.fit_linear(x, y, 3), strict=True
    ):
        sklearn_model = LogisticRegression(alpha=2 * 300 * penalty, tol=1e-8).fit(x, y)
        probabilities = softmax(x @ weights.T + biases, axis=1)
        np.testing.assert_allclose(weights[seen_classes][-1], sklearn_model.coef_[-1], atol=1e-3)
        expected = log_loss(y, sklearn_model.predict_proba(x))
        assert log_loss(y, probabilities, labels=range(3)) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("shape", [(50, 6), (6, 50)])
def test_linear_model_matches_ridge_even_with_collinear_inputs(shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 1, shape), rng.normal(5, 1, shape[0])
    x[:, 1], x[:, 2] = x[:, 0], 0
    for penalty, (weights, biases) in zip(
        baselines.PENALTIES, baselines.fit_linear(x, y, 0), strict=True
    ):
        sklearn_model = Ridge(alpha=len(y) * penalty).fit(x, y)
        expected = [*sklearn_model.coef_, sklearn_model.intercept_]
        np.testing.assert_allclose([*weights[0], *biases], expected, atol=1e-6)


def test_command_line_from_file_to_prediction(tmp_path):
    checkout = Checkout(tmp_path / "project")
    checkout.write_config(
        FAST_CONFIG, {"table_defaults": {"sweeps": {"l2": None, "early_stopping": [20]}}}
    )
    table = checkout / "mes données.csv"
    make_nonlinear_frame().to_csv(table, index=False)
    options = ["--config", f"table={table.name}"]
    assert "'a', 'b', 'kind', 'y'" in checkout.run_snakemake(*options, "target=z", succeeds=False)

    options.append("target=Y")
    output = checkout.run_snakemake(*options)
    (directory,) = (checkout / "figures").iterdir()
    assert directory.name.startswith("mes-donn")
    assert "Test root mean squared error: " in " ".join(output.split())
    table.touch()
    assert checkout.list_pending_jobs(*options) == {}

    model = checkout / "data/results" / directory.name / "model.nc"
    command = [
        sys.executable,
        "-c",
        "from fitless.tabular.predict import main; main()",
        model,
        table,
    ]
    stdout = subprocess.check_output(
        command, env=os.environ | {"PYTHONPATH": checkout / "workflow"}
    )
    assert list(pd.read_csv(io.BytesIO(stdout)).line) == list(range(2, 202))

    file_stat = table.stat()
    table.write_text(table.read_text().replace("u", "z", 1))
    os.utime(table, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert len(checkout.list_pending_jobs(*options)["Training"]) == 2
