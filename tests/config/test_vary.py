"""`vary`, which sets one config key to several levels, and the `deep` target, which uses it."""

import numpy as np
import pytest
from scipy import stats

from support import DEFAULT_CONFIG, TINY_CONFIG, build_in_process, load_result

STUDY = {
    "data": DEFAULT_CONFIG["studies"]["sine"]["data"] | {"validation_size": 20, "test_size": 20},
    "model": {"hidden": [6]},
    "training": {"epochs": 30, "learning_rate": 0.01, "records": 5},
    "sweeps": {"l2": [0.001, 0.1]},
}


def build_study(directory, name, **overrides):
    targets = [f"data/results/{name}/comparison.nc"]
    build_in_process(
        directory,
        TINY_CONFIG,
        {"studies": {name: STUDY}},
        {"studies": {name: overrides}},
        targets=targets,
    )
    return load_result(directory, f"{name}/l2"), load_result(directory, f"{name}/comparison")


@pytest.mark.parametrize(
    ("key", "levels", "level", "single_overrides"),
    [
        ("data.train_size", [12, 5], 5, {"data": {"train_size": 5}}),
        ("training.batch_size", [5, 10], 10, {"training": {"batch_size": 10}}),
        (
            "training.batch_size",
            [5, {"batch_size": 10, "epochs": 7}],
            10,
            {"training": {"batch_size": 10, "epochs": 7}},
        ),
        ("model.activation", ["tanh", "relu"], "relu", {}),
        (
            "model",
            {"line": {"hidden": []}, "two": {"hidden": [2]}},
            "two",
            {"model": {"hidden": [2]}},
        ),
    ],
)
def test_a_level_equals_the_study_with_that_setting(tmp_path, key, levels, level, single_overrides):
    dimension = key.rpartition(".")[2]
    swept, comparison = build_study(tmp_path, "varied", vary={key: levels})
    single, single_comparison = build_study(tmp_path, "single", **single_overrides)
    assert swept.test_loss.dims == ("strength", dimension, "seed", "step")
    at_level = swept.sel({dimension: level})
    np.testing.assert_array_equal(at_level.test_loss.sel(step=single.step), single.test_loss)
    np.testing.assert_array_equal(at_level.test_loss[..., -1], single.test_loss[..., -1])
    np.testing.assert_array_equal(at_level.epoch.sel(step=single.step), single.epoch)
    assert comparison.ratio.sel(technique=f"l2@{level}") == single_comparison.ratio.sel(
        technique="l2"
    )

    order = [value["batch_size"] if isinstance(value, dict) else value for value in levels]
    first, second = (f"baseline@{value}" for value in order)  # the first level is the baseline
    method, errors = comparison.sel(technique=second), comparison.score.sel(quantity="test")
    assert method.reference == first
    assert method.ratio == pytest.approx(stats.gmean(errors.loc[second] / errors.loc[first]))


def test_a_noise_floor_that_differs_by_level_is_omitted(tmp_path):
    assert build_study(tmp_path, "a", vary={"data.noise": [0.1, 0.5]})[1].noise_floor == 0
    assert build_study(tmp_path, "b", vary={"model.width": [2, 3]})[1].noise_floor == 0.0625


def test_the_deep_target_at_a_small_size(tmp_path):
    data = {"train_size": 100, "test_size": 100}
    short_runs = {
        "seeds": 2,
        "data": data,
        "training": {"epochs": 3, "steps": None, "batch_size": 50},
    }
    memorize = short_runs | {
        "data": {"train_size": 300},
        "model": {"hidden": [64]},
        "training": {"epochs": 150, "learning_rate": 0.01},
    }
    tuned = short_runs | {"data": data | {"validation_size": 50}}
    studies = {
        name: short_runs for name, study in DEFAULT_CONFIG["studies"].items() if study.get("deep")
    } | {
        "true_labels": memorize,
        "random_labels": memorize,
        "double_descent": short_runs | {"widths": [4, 12]},
        "methods": tuned
        | {"sweeps": dict.fromkeys(DEFAULT_CONFIG["studies"]["methods"]["sweeps"], 0.5)},
        "batch_norm": tuned,
        "batch_size": short_runs | {"vary": {"training.batch_size": [10, 100]}},
        "even_digits": short_runs | {"draws": 2, "training": {"steps": 30}},
        "transfer": short_runs | {"vary": {"data.train_size": [20, 40]}},
        "sample_size": short_runs | {"sweeps": {"l2": [0.001, 0.01]}},
    }
    studies["methods"]["sweeps"]["shift"] = 2
    build_in_process(tmp_path, {"studies": studies}, targets=["deep"])
    true, random = (
        load_result(tmp_path, f"{name}_labels/baseline").isel(step=-1)
        for name in ("true", "random")
    )
    assert true.train_error.max() == random.train_error.max() == 0
    assert true.test_error.max() < 0.8 < random.test_error.min()
    swept = load_result(tmp_path, "double_descent/l2")
    assert swept.test_error.dims == ("strength", "width", "seed", "step")
    assert (swept.sum_squared_weights.diff("width") > 0).all()
    assert list(load_result(tmp_path, "architectures/baseline").model) == ["mlp", "linear", "cnn"]

    transfer = load_result(tmp_path, "transfer/comparison")
    assert transfer.reference.sel(technique="baseline@40") == "scratch@40"
    assert transfer.ratio.sel(technique="baseline@40") != 1
    figures = {
        path.relative_to(tmp_path / "figures/deep").as_posix() for path in tmp_path.rglob("*.png")
    }
    assert figures >= {
        *("random_labels.png", "double_descent/widths.png"),
        *("methods/comparison.png", "methods/sweeps.png"),
    }
    page = (tmp_path / "figures/deep/index.html").read_text(encoding="utf-8")
    assert page.count("<img") >= len(figures) >= 10
