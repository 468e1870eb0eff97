"""Equivalent candidates, grids, `leave_one_out`, and the settings that reports offer to paste."""

import random
from itertools import product

import numpy as np
import pytest
import yaml
from scipy import stats

from fitless.analysis.axes import LEARNING_RATE_DIM, build_study_config
from fitless.analysis.comparison_file import read_comparison
from fitless.config import load_config
from fitless.config.yaml_parsing import read_config_file
from fitless.core.errors import UserError
from fitless.core.yaml_scalars import format_yaml
from fitless.pipeline.plan import Plan
from fitless.reporting.figures import plotting
from support import TINY_CONFIG, build_in_process, load_result, merge_configs, plan_jobs, plan_runs

STUDY = {
    "data": {
        "source": "sine",
        "noise": 0.2,
        "train_size": 12,
        "validation_size": 20,
        "test_size": 20,
    },
    "model": {"hidden": [6]},
    "training": {"steps": 20, "learning_rate": 0.01, "records": 3},
}
LINEAR = {"model": {"hidden": []}}


def make_config(*changes, **keys):
    return {"only": "mine", "draws": 3, "studies": {"mine": merge_configs(STUDY, *changes, keys)}}


def build_study(directory, config, *targets):
    build_in_process(directory, config, targets=["data/results/mine/comparison.nc", *targets])
    return read_comparison(directory / "data/results/mine/comparison.nc")


@pytest.mark.parametrize(
    ("changes", "sweep", "fragment"),
    [
        (LINEAR, {"model.width": [64]}, "{model.width: 64} trains the same network as its"),
        (LINEAR, {"dropout": [0.5]}, "{dropout: 0.5} trains"),
        (LINEAR, {"dropout": [0.1, 0.5]}, "{dropout: 0.1} and {dropout: 0.5}"),
        (LINEAR, {"model.activation": "tanh"}, "model.activation: tanh"),
        (LINEAR, {"model.batch_norm": True}, "model.batch_norm: true"),
        (LINEAR, {"model.skip": True}, "model.skip: true"),
        (LINEAR | {"combine_with": {"l2": 0.1}}, {"dropout": 0.5}, "dropout: 0.5"),
        ({}, {"model.width": [6]}, "model.width: 6"),
        ({}, {"model.channels": [4, 8]}, "model.channels: 8"),
        ({}, {"l2": [0.1, 1], "model.channels": [4, 8]}, "model.channels: 8"),
        ({}, {"training.check_every": [2]}, "training.check_every: 2"),
        ({}, {"training.records": [9]}, "training.records: 9"),
        ({}, {"training.batch_size": [4, 16, 32]}, "training.batch_size: 32"),
        ({}, {"training.epochs": [20]}, "training.epochs: 20"),
        ({}, {"training.optimizer": ["Adam", "adam", "sgd"]}, "training.optimizer: Adam"),
        ({"combine_with": {"l2": 0.1}}, {"l2": None}, "sets nothing"),
    ],
)
def test_a_candidate_without_effect_is_rejected(changes, sweep, fragment):
    with pytest.raises(
        UserError, match=r"studies\.mine: ?sweeps\.s|studies\.mine\.sweeps\.s"
    ) as info:
        load_config(make_config(changes, sweeps={"s": sweep}))
    assert fragment in str(info.value)


def test_equivalent_levels_are_rejected():
    with pytest.raises(UserError, match=r"vary: \{model.width: 4\} and \{model.width: 8\}"):
        load_config(make_config(LINEAR, widths=[4, 8]))


@pytest.mark.parametrize(
    "changes",
    [
        {"sweeps": {"s": {"model.width": [3, 6, 12]}}},
        {"model": {"hidden": [], "kernels": [2]}, "sweeps": {"dropout": [0.5]}},
        {"vary": {"model.hidden": [[], [4]]}, "sweeps": {"dropout": [0.1, 0.5]}},
        {"vary": {"training.check_every": [1, 5]}, "sweeps": {"early_stopping": [2]}},
        {"combine_with": {"l2": 0.1}, "sweeps": {"l2": [0.1, 1]}},
    ],
)
def test_a_setting_with_an_effect_at_some_value_or_level_is_accepted(changes):
    assert (
        changes["sweeps"].keys() <= load_config(make_config(changes)).studies["mine"].sweeps.keys()
    )


@pytest.mark.parametrize(("key", "expected"), [("steps", [1, 5]), ("epochs", [3, 15])])
def test_a_swept_duration_replaces_the_studys(key, expected):
    training = {"steps": 200, "epochs": 300, "batch_size": 4}
    runs = plan_runs(make_config(training=training, sweeps={"short": {f"training.{key}": [1, 5]}}))
    step_counts = sorted(job.settings.training.get_step_count(12) for job in runs.values())
    assert step_counts == [*expected, 900]


def test_a_grid_equals_its_rows_trained_as_separate_sweeps(tmp_path, monkeypatch):
    l2_values, l1_values = [1e-3, 0.03, 1], [1e-3, 0.1]
    sweeps = {f"row{index}": {"l2": l2_values, "l1": l1} for index, l1 in enumerate(l1_values)}
    sweeps["pair"] = {"l2": l2_values, "l1": l1_values}
    figures = []
    monkeypatch.setattr(plotting, "save_figure", lambda figure, *_: figures.append(figure))
    comparison = build_study(tmp_path, make_config(sweeps=sweeps), "figures/mine/sweeps.png")

    pair = load_result(tmp_path, "mine/pair")
    assert pair.final_test_loss.dims == ("strength", "strength_2", "seed")
    rows = [load_result(tmp_path, f"mine/row{index}").final_validation_loss for index in (0, 1)]
    np.testing.assert_array_equal(pair.final_validation_loss, np.stack(rows, axis=1))

    means = stats.gmean(rows, axis=-1)
    l1_index, l2_index = np.unravel_index(means.argmin(), means.shape)
    expected = {"l2": l2_values[l2_index], "l1": l1_values[l1_index]}
    record = comparison.rows["pair"]
    assert {tuned.symbol: tuned.best for tuned in record.tuned} == expected
    assert record.config == {"sweeps": {"pair": {name: [v] for name, v in expected.items()}}}
    assert (record.reference, record.method.title) == ("baseline", "L2 penalty + L1 penalty")

    (ax,) = (ax for ax in figures[0].axes if (ax.get_xlabel(), ax.get_ylabel()) == ("l2", "l1"))
    cells = {text.get_position(): float(text.get_text()) for text in ax.texts}
    expected_cells = {(x + 0.5, y + 0.5): mean for (y, x), mean in np.ndenumerate(means)}
    assert cells == pytest.approx(expected_cells, rel=0.01)
    assert ax.patches[0].get_xy() == (l2_index, l1_index)


@pytest.mark.parametrize("size", [13, 1000])
def test_a_grid_counts_towards_the_job_limit(size):
    values = np.linspace(0.1, 0.9, size).tolist()
    sweeps = {"grid": dict.fromkeys(["l1", "l2", "dropout"], values)}
    with pytest.raises(UserError, match="limit of 20,000"):
        plan_runs(make_config(sweeps=sweeps, draws=200))


def test_the_articles_figures_skip_a_grid(tmp_path):
    grid = {"sweeps": {"l2": {"l2": [0.01, 0.1], "l1": [0.01, 0.1]}}}
    jobs = plan_jobs(tmp_path, TINY_CONFIG, {"studies": {"sine": grid, "circle": grid}})
    figures = {job["output"].get("png") for job in jobs}
    assert "figures/sweeps.png" in figures
    assert not figures & {f"figures/{name}.png" for name in ("fig_9_1", "circle", "circle/circle")}


def test_leave_one_out_compares_each_ablation_with_the_combination(tmp_path):
    combination = {"adamw": 0.1, "dropout": 0.2, "input_noise": 0.05}
    comparison = build_study(tmp_path, make_config(combine_with=combination, leave_one_out=True))
    assert comparison.rows["shared"].reference == "baseline"
    titles = {"adamw": "AdamW weight decay", "dropout": "dropout", "input_noise": "input noise"}
    for name, title in titles.items():
        record = comparison.rows[f"without_{name}"]
        assert (record.reference, record.method.title) == ("shared", f"Without {title}")

    remainder = {"adamw": 0.1, "input_noise": 0.05}
    (tmp_path / "other").mkdir()
    expected = build_study(tmp_path / "other", make_config(sweeps={"s": remainder})).rows["s"]
    assert comparison.rows["without_dropout"].scores == expected.scores


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"combine_with": {"l2": 0.1}}, "two or more regularizers"),
        ({"combine_with": {"l2": 1, "l1": 1}, "sweeps": {"without_l2": {"adamw": 1}}}, "rename it"),
    ],
)
def test_an_invalid_leave_one_out_is_rejected(changes, message):
    with pytest.raises(UserError, match=message):
        load_config(make_config(changes, leave_one_out=True))


def test_null_removes_an_ablation():
    changes = {"combine_with": {"l2": 1, "l1": 1}, "sweeps": {"without_l2": None}}
    study = load_config(make_config(changes, leave_one_out=True)).studies["mine"]
    assert list(study.sweeps) == ["shared", "without_l1"]


def sample_study(rng):
    """Return random sweeps, which may add to, omit from and pass through the study's settings."""
    regularizers = {"l2": [1e-5, 0.1], "dropout": [0.1, 0.5], "adamw": [1, 3]}
    grids = regularizers | {
        "model.hidden": [[6], [3, 3]],
        "model.batch_norm": [False, True],
        "training.batch_size": [None, 5],
        "training.steps": [20, 7],
        "training.learning_rate": [0.01, 1e-5],
    }
    combination = {name: grids[name][0] for name in rng.sample([*regularizers], rng.randint(0, 3))}
    sweeps = {}
    for name in ("l2", "other"):
        sweep = {name: None for name in combination if rng.random() < 0.3}
        for key in rng.sample([*grids], rng.randint(0 if sweep else 1, 2)):
            sweep[key] = rng.sample(grids[key], rng.randint(1, 2))
        sweeps[name] = sweep
    return {
        "training": {"learning_rate": rng.choice([0.01, [0.003, 0.03]])},
        "combine_with": combination,
        "leave_one_out": len(combination) > 1 and rng.random() < 0.5,
        "sweeps": sweeps,
    }


def test_every_pasted_setting_resolves_to_its_candidate(tmp_path):
    rng, checked_count = random.Random(0), 0

    def describe_candidate(candidate):
        training = candidate.experiment.training.select_learning_rate(candidate.learning_rate)
        return candidate.regularizers, candidate.experiment.model.model_dump(), dict(training)

    def load_group(config):
        built_in = dict.fromkeys(built_in_names)
        return Plan(load_config(merge_configs({"studies": built_in}, config))).groups["mine"]

    built_in_names = list(load_config({}).studies)
    for _ in range(30):
        study = sample_study(rng)
        try:
            group = load_group(make_config(study))
        except UserError as error:
            assert "same network" in str(error) or "sets nothing" in str(error)
            continue
        for (name, sweep), index in product(group.sweeps.items(), [0, -1]):
            candidate = group.list_candidates(name)[index]
            coordinates = dict(zip(sweep.axes, candidate.coordinates.strengths, strict=True))
            coordinates[LEARNING_RATE_DIM] = candidate.coordinates.learning_rate
            snippet = format_yaml(build_study_config(sweep, coordinates))
            (tmp_path / "pasted.yaml").write_text(f"studies: {{mine: {snippet}}}")
            pasted = read_config_file(tmp_path / "pasted.yaml")["studies"]["mine"]

            # The other sweeps are removed, since the pasted learning rate may make one redundant.
            single_sweep = {key: entry for key, entry in study["sweeps"].items() if key == name}
            pasted_group = load_group(make_config(study | {"sweeps": single_sweep}, pasted))
            result = name
            if "sweeps" not in yaml.safe_load(snippet) and name != "shared":
                result = pasted_group.study.baseline_sweeps.get(name, "baseline")
            actual = list(map(describe_candidate, pasted_group.list_candidates(result)))
            assert actual == [describe_candidate(candidate)], (study, snippet)
            checked_count += 1
    assert checked_count > 100


def test_a_baseline_with_user_code_is_not_titled_unregularized(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "Net = lambda: nn.Sequential(nn.Linear(1, 4), nn.Dropout(0.5), nn.Linear(4, 1))"
    )
    config = make_config(model={"hidden": None, "module": "mine.py:Net"})
    assert build_study(tmp_path, config).rows["baseline"].method.title == "No added regularization"
