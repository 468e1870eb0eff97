"""Config validation, its error messages, and the jobs that a config expands to."""

import json
import random
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from fitless.analysis.records import ResultMetadata
from fitless.config import load_config
from fitless.core.enums import ResultType
from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest
from fitless.pipeline import cache_keys
from fitless.pipeline.plan import Plan
from fitless.pipeline.run_groups import build_run_groups, validate_pretraining
from fitless.storage import netcdf
from support import (
    DEFAULT_CONFIG,
    TINY_CONFIG,
    load_result,
    make_sine_config,
    merge_configs,
    plan_jobs,
    plan_run_groups,
    plan_runs,
    run_jobs_in_process,
)

TUNED_LEARNING_RATES = {"training": {"learning_rate": [0.01, 0.001]}}


@pytest.mark.parametrize(
    ("override", "fragments"),
    [
        ({"seed": 3}, ["unknown key 'seed'", "did you mean 'seeds'"]),
        ({"Device": "cpu"}, ["did you mean 'device'"]),
        ({"device": "tpu"}, ["device", "'cpu' or 'cuda'"]),
        ({"seeds": 0}, ["seeds", "greater than or equal to 1"]),
        ({"seeds": 2.5}, ["seeds", "integer"]),
        ({"seeds": True}, ["seeds", "not a number"]),
        ({"seeds": 10**7}, ["seeds", "10000"]),
        ({"seeds": 10_000, "seeds_per_job": 1}, ["20,000", "seeds_per_job"]),
        ({"table": "x.csv"}, ["target=COLUMN"]),
        ({"table": "absent.csv", "target": "y"}, ["no file", "absent.csv"]),
        (
            {"studies": {"../up": DEFAULT_CONFIG["studies"]["circle"]}},
            ["../up", "lower-case letters"],
        ),
        ({"studies": {"sin": {"training": {"steps": 5}}}}, ["studies.sin.data", "required"]),
        (
            make_sine_config(training={"stpes": 5}),
            ["studies.sine.training", "'stpes'", "learning_rate"],
        ),
        (make_sine_config(training={"steps": "30,000"}), ["training.steps", "not a number"]),
        (make_sine_config(training={"steps": 1e9}), ["training.steps", "10000000"]),
        (make_sine_config(training={"epochs": 1e7, "batch_size": 1}), ["training.epochs", "limit"]),
        (make_sine_config(training={"learning_rate": ".nan"}), ["learning_rate"]),
        (make_sine_config(training=None), ["studies.sine.training", "learning_rate"]),
        (
            make_sine_config(data={"noise": -1}),
            ["studies.sine.data.noise", "greater than or equal to 0"],
        ),
        (
            make_sine_config(data={"source": "cosine"}),
            ["studies.sine.data", "circle, dataset, function, mnist1d, sine"],
        ),
        (make_sine_config(model={"hidden": [10**6]}), ["model.hidden", "8192"]),
        (make_sine_config(model={"hidden": [8192] * 9}), ["studies.sine", "GB"]),
        (
            make_sine_config(sweeps={"dropout": [1.5]}),
            ["sweeps.dropout", "1.5", "above 0 and below 1"],
        ),
        (make_sine_config(sweeps={"l2": []}), ["sweeps.l2", "empty", "null"]),
        (make_sine_config(sweeps={"l2": [0, 0.1]}), ["sweeps.l2", "always trained"]),
        (make_sine_config(sweeps={"l2": ["nan"]}), ["sweeps.l2", "nan"]),
        (make_sine_config(sweeps={"l2": ["0,003"]}), ["sweeps.l2", "not a number"]),
        (make_sine_config(sweeps={"droput": [0.1]}), ["did you mean 'dropout'", "mixup"]),
        (make_sine_config(sweeps={"early_stopping": [2.5]}), ["whole numbers"]),
        (make_sine_config(sweeps={"label_smoothing": [0.1]}), ["needs cross-entropy"]),
        (make_sine_config(sweeps={"baseline": {"l1": [1]}}), ["sweeps.baseline", "another result"]),
        (make_sine_config(ensemble_size=None), ["bagging needs an ensemble_size"]),
        (
            make_sine_config(double_descent={"units": [1e5]}, data={"validation_size": 1e5}),
            ["units", "GB"],
        ),
        ({"studies": {"circel": None}}, ["studies", "did you mean 'circle'"]),
        (make_sine_config(sweeps={"L2": None}), ["studies.sine.sweeps", "did you mean 'l2'"]),
        ({"only": "sin"}, ["only", "did you mean 'sine'"]),
        ({"style": "poster"}, ["style", "paper, slides"]),
        ({"regularizers": {"l2": "mine.py:l2"}}, ["l2 is built in"]),
        ({"regularizers": {"own": "mine.py"}}, ["regularizers.own", "mine.py:Net"]),
        (
            {"regularizers": {"own": "no.py:f"}} | make_sine_config(sweeps={"own": 1}),
            ["no file", "no.py"],
        ),
        (make_sine_config(combine_with={"l1": [1, 2]}, sweeps={}), ["one"]),
        (make_sine_config(vary={"data.train_sise": [5, 9]}), ["vary", "did you mean 'train_size'"]),
        (make_sine_config(vary={"data.train_size": [1, 9]}), ["vary: at 1", "data.train_size"]),
        (make_sine_config(vary={"modle.width": [1, 9]}), ["did you mean 'model'"]),
        (make_sine_config(vary={"model.width": 4}), ["a list of values"]),
        (make_sine_config(vary={"data.seed": [1, 2]}), ["dimension named seed"]),
        (make_sine_config(vary={"data.noise": [1, 2]}, widths=[3]), ["one key"]),
        (make_sine_config(vary={"model.width": [2, {"width": 2, "skip": True}]}), ["two levels"]),
        (
            make_sine_config(sweeps={"s": {"model.widht": [2]}}),
            ["sweeps.s", "did you mean 'width'"],
        ),
        (
            make_sine_config(sweeps={"s": {"model.width": [2, 0]}}),
            ["sweeps.s", "model.width", "0 is not"],
        ),
        (make_sine_config(sweeps={"s": {"model.width": []}}), ["sweeps.s", "empty"]),
        (
            make_sine_config(sweeps={"s": {"model.hidden.a": [1]}}),
            ["sweeps.s", "hidden is not a section"],
        ),
        (make_sine_config(sweeps={"s": {"data.noise": [1, 2]}}), ["sweeps.s", "under vary"]),
        (
            make_sine_config(sweeps={"s": {"training": {"steps": [5]}}}),
            ["sweeps.s", "training.steps: ["],
        ),
        (make_sine_config(sweeps={"training.steps": [5, 9]}), ["sweeps", "needs a name"]),
        (make_sine_config(vary={"training.learning_rate": [[1, 2]]}), ["already a dimension"]),
        (
            make_sine_config(sweeps={"s": {"training.loss": ["a.py:f"]}}),
            ["sweeps.s", "different losses"],
        ),
        (make_sine_config(combine_with={"training.steps": 5}), ["combine_with", "no config keys"]),
        (make_sine_config(training={"learning_rate": []}), ["training.learning_rate", "empty"]),
        (
            make_sine_config(training={"learning_rate": [0.1, 0]}),
            ["learning_rate", "greater than 0"],
        ),
        (
            make_sine_config(
                **TUNED_LEARNING_RATES,
                vary={"training.steps": [5, {"steps": 9, "learning_rate": 1}]},
            ),
            ["the same"],
        ),
        (
            {"studies": {"circle": TUNED_LEARNING_RATES}},
            ["studies.circle", "needs a validation set"],
        ),
        (
            {"studies": {"sine": TUNED_LEARNING_RATES, "circle": {"start_from": "sine"}}},
            ["one learning rate"],
        ),
        (make_sine_config(metric="error"), ["studies.sine", "needs classes"]),
        (make_sine_config(metric="accuracy"), ["studies.sine.metric", "loss, error"]),
        (make_sine_config(resources={"memory": 5}), ["studies.sine.resources", "mem_mb, runtime"]),
        (make_sine_config(start_from="circl"), ["start_from", "did you mean 'circle'"]),
        (make_sine_config(start_from="sine"), ["no vary or start_from"]),
        ({"studies": {"circle": {"sweeps": {"mirror": 0.5}}}}, ["mirror needs", "sine"]),
    ],
)
def test_an_invalid_config_gets_a_one_line_error_that_names_the_key(override, fragments):
    with pytest.raises(UserError) as error_info:
        plan_runs(override)
    message = str(error_info.value)
    assert "\n" not in message
    assert [fragment for fragment in fragments if fragment not in message] == [], message


def load_yaml_texts(directory, *texts):
    files = [directory / f"{index}.yaml" for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    return load_config({}, files)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("studies:\n  sine:\n#    seeds: 3\n", "line 2: sine has no value"),
        ("studies:\n#  sine: {seeds: 3}\n", "line 1: studies has no value"),
        ("studies:\n  sine:\n    sweeps:\n      l2:\n", "line 4: l2 has no value"),
        ("studies: {circle: null}\nstudies: {sine: {seeds: 2}}\n", "line 2: studies is .* line 1"),
        ("studies:\n  sine: {seeds: 2}\n  sine: {draws: 2}\n", "line 3: sine is already defined"),
    ],
)
def test_duplicate_keys_and_implicit_nulls_are_rejected(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_yaml_texts(tmp_path, text)


def test_null_removes_a_study_that_any_file_defines(tmp_path):
    config = load_yaml_texts(
        tmp_path, "studies: {mine: {seeds: 2}}", "studies: {mine: null, circle: ~}"
    )
    assert not {"mine", "circle"} & set(config.studies)


def get_run_paths(*overrides):
    return {label: job.path for label, job in plan_runs(TINY_CONFIG, *overrides).items()}


def find_retrained_runs(*overrides, base=()):
    before, after = get_run_paths(*base), get_run_paths(*base, *overrides)
    return {label for label in after if before.get(label) != after[label]}


@pytest.mark.parametrize(
    "equivalent",
    [
        make_sine_config(sweeps={"l2": ["1e-2", "1E-3", 0.001]}),
        make_sine_config(sweeps={"l2": {"l2": [0.01, 0.001]}}),
        make_sine_config(training={"steps": "2e2", "learning_rate": "3e-3", "optimizer": "Adam"}),
        make_sine_config(model={"hidden": ["16", 16.0]}, sweeps={"l1": None}),
        make_sine_config(data={"source": "Sine"}, title="A title"),
        {"device": "CPU ", "seeds": "2"},
    ],
)
def test_equivalent_configs_have_the_same_run_paths(equivalent):
    assert get_run_paths(equivalent) == get_run_paths()


def test_no_name_has_a_comma_which_would_break_a_cluster_job():
    labels = plan_runs(make_sine_config(vary={"model.hidden": [[4, 4], [8]]}))
    assert "sine/draws/dropout=0.1+l2=0.001+hidden=4-4/seeds-0-19" in labels
    assert not [label for label in labels if "," in label]


def test_check_every_retrains_only_the_runs_that_check():
    retrained = find_retrained_runs(
        make_sine_config(training={"check_every": 5}),
        base=[make_sine_config(sweeps={"early_stopping": 3})],
    )
    assert retrained == {
        f"{group}/early_stopping=3.0/seeds-0-1" for group in ("sine", "sine/draws")
    }


def test_the_primary_metric_retrains_only_the_runs_that_select_a_step_by_it():
    sweeps = {"early_stopping": [3], "l2": [0.1]}
    base = {"studies": {"circle": {"data": {"validation_size": 9}, "sweeps": sweeps}}}
    retrained = find_retrained_runs({"studies": {"circle": {"metric": "Loss"}}}, base=[base])
    assert retrained == {"circle/baseline/seeds-0-1", "circle/early_stopping=3.0/seeds-0-1"}


def test_another_learning_rate_or_value_adds_jobs_and_retrains_nothing():
    base = [
        make_sine_config(
            **TUNED_LEARNING_RATES,
            sweeps={"l2": None, "wide": {"model.width": [4]}},
            keep_sample=False,
        )
    ]
    assert find_retrained_runs(
        make_sine_config(training={"learning_rate": ["1e-3", 0.1, 0.01]}), base=base
    ) == {
        "sine/baseline+learning_rate=0.1/seeds-0-1",
        "sine/baseline+width=4+learning_rate=0.1/seeds-0-1",
    }
    assert find_retrained_runs(
        make_sine_config(sweeps={"wide": {"model.width": [8, "4"]}}), base=base
    ) == {f"sine/baseline+width=8+learning_rate={rate}/seeds-0-1" for rate in (0.001, 0.01)}


def test_a_swept_value_equal_to_the_studys_setting_reuses_the_baseline():
    retrained = find_retrained_runs(
        make_sine_config(sweeps={"rate": {"training.learning_rate": [0.003, 3e-4]}})
    )
    assert {label.split("/")[-2] for label in retrained} == {"baseline+learning_rate=0.0003"}


def test_the_first_level_is_the_baseline():
    levels = [0.03, {"learning_rate": "2e-3", "steps": 9}, 1]
    vary = (
        load_config(make_sine_config(vary={"training.learning_rate": levels}))
        .studies["sine"]
        .varied_key
    )
    assert (vary.reference, vary.levels) == (0.03, [0.002, 0.03, 1])
    assert vary.also == {"0.002": {"steps": 9}}
    assert load_config(make_sine_config(widths=[9, 3])).studies["sine"].varied_key.reference == 9


def test_each_network_is_gathered_at_its_coordinates(tmp_path):
    study = DEFAULT_CONFIG["studies"]["smoothing"] | {
        "data": DEFAULT_CONFIG["studies"]["smoothing"]["data"]
        | {"validation_size": 9, "test_size": 9},
        "training": {"steps": 4, "learning_rate": [0.1, 0.01], "records": 2},
        "sweeps": {"more_steps": {"training.steps": [9, 2], "l2": 0.1}},
        "vary": {"model.width": [3, 2]},
        "draws": 3,
    }
    target = "data/results/own/more_steps.nc"
    *others, gather_job = plan_jobs(
        tmp_path, TINY_CONFIG, {"studies": {"own": study}}, targets=[target]
    )
    random.Random(0).shuffle(gather_job["input"]["runs"])
    random.Random(1).shuffle(gather_job["settings"]["places"])
    run_jobs_in_process(tmp_path, [*others, gather_job])

    result = load_result(tmp_path, "own/more_steps")
    assert result.test_loss.dims == ("strength", "learning_rate", "width", "seed", "step")
    assert result.epoch.dims == ("strength", "step")
    for index in np.ndindex(result.run.shape):
        network = result.isel(dict(zip(result.run.dims, index, strict=True)))
        run = xr.load_dataset(tmp_path / "data" / network.run.item()).sel(seed=network.seed.item())
        training = json.loads(run.attrs["training"])
        assert training["steps"] == network.strength
        assert training["learning_rate"] == network.learning_rate
        assert len(run.bias_0) == network.width
        assert run.test_loss[-1] == network.test_loss[-1]

    metadata = ResultMetadata.model_validate(netcdf.read_file(tmp_path / target)[1])
    assert (metadata.kind, metadata.vary.reference) == (ResultType.SWEEP, 3)
    assert (metadata.method.title, metadata.method.symbol) == ("More steps + L2 penalty", "steps")
    assert metadata.training["learning_rate"] == [0.01, 0.1]


def test_more_replicates_add_jobs_and_retrain_nothing():
    retrained = find_retrained_runs({"draws": 4}, base=[make_sine_config(ensemble_size=2)])
    assert {label.rpartition("/")[2] for label in retrained} == {
        "seeds-2-3",
        "seeds-1000002-1000003",
    }
    assert all(label.startswith("sine/draws/") for label in retrained)


def test_only_the_articles_network_trains_in_float64():
    runs = plan_runs().items()
    precise = [label for label, job in runs if job.settings.training.precision == "float64"]
    assert precise == ["sine/baseline/seeds-0-0"]


def test_the_compared_grids_are_of_similar_size():
    sizes = {
        name: len(sweep.strengths) for name, sweep in plan_run_groups()["sine/draws"].sweeps.items()
    }
    assert {name for name in sizes if not 3 <= sizes[name] <= 4} == {"mirror", "bagging"}
    assert len(plan_run_groups()["sine"].sweeps["l2"].strengths) == 9


def test_not_compared_is_ignored_for_a_replaced_list_of_strengths():
    for strengths in ([1e-5, 1e-4, 1e-3], [1e-4, 1e-3, 1e-2]):
        group = plan_run_groups(make_sine_config(sweeps={"l2": strengths}))["sine/draws"]
        assert group.sweeps["l2"].strengths == strengths


def test_a_transfer_needs_only_the_networks_that_it_starts_from():
    later = {
        "studies": {"later": DEFAULT_CONFIG["studies"]["sample_size"] | {"start_from": "sine"}}
    }
    base = [later, {"studies": {"later": {"draws": 4, "data": {"seed": 1}}}, "draws": 4}]
    job = plan_runs(TINY_CONFIG, *base)["later/baseline+train_size=10/seeds-2-3"]
    assert [run.label for run in job.pretraining_runs] == ["sine/draws/baseline/seeds-2-3"]
    assert not [label for label in find_retrained_runs({"draws": 6}, base=base) if "later" in label]
    fewer = plan_runs(TINY_CONFIG, *base, {"draws": 3})["later/baseline+train_size=10/seeds-2-3"]
    assert fewer.settings.origins == [2, 0]


SINE_DATA = DEFAULT_CONFIG["studies"]["sine"]["data"]


@pytest.mark.parametrize(
    ("data", "changes", "hint"),
    [
        (SINE_DATA, {}, None),
        (SINE_DATA, {"data": {"train_size": 5, "seed": 1}}, None),
        (SINE_DATA, {"data": {"train_size": 5}}, "data.seed other than 9"),
        (SINE_DATA, {"vary": {"data.train_size": [20, 5]}}, "data.seed other than 9"),
        ({"arrays": "a.npz"}, {}, None),
        ({"arrays": "a.npz"}, {"data": {"arrays": "b.npz"}, "seeds": 12}, None),
        ({"arrays": "a.npz"}, {"data": {"seed": 1}}, "the same data section"),
        ({"arrays": "a.npz"}, {"seeds": 12}, "at least 12 seeds"),
    ],
)
def test_pretraining_must_not_see_the_held_out_examples(tmp_path, monkeypatch, data, changes, hint):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        np.savez(name, x=np.eye(50), y=np.linspace(0, 1, 50))
    first = {"data": data, "model": {}, "training": {"steps": 1, "learning_rate": 0.1}}
    second = merge_configs(first, changes, {"start_from": "first"})
    group = build_run_groups(load_config({"studies": {"first": first, "second": second}}))["second"]
    with pytest.raises(UserError, match=hint) if hint else nullcontext():
        validate_pretraining(group)


def test_an_alternative_module_keeps_the_studys_arguments():
    model = {"hidden": None, "module": "mine.py:A", "arguments": {"width": 3}}
    study = load_config(
        make_sine_config(model=model, vary={"model": {"b": {"module": "mine.py:B"}}})
    ).studies["sine"]
    assert study.levels[0].experiment.model.arguments == {"width": 3}


def test_the_device_is_part_of_every_run_and_of_no_dataset():
    cpu, cuda = plan_runs(TINY_CONFIG), plan_runs(TINY_CONFIG, {"device": "cuda"})
    assert all(cpu[key].path != cuda[key].path for key in cpu)
    assert all(cpu[key].dataset.path == cuda[key].dataset.path for key in cpu)


def test_a_torch_upgrade_changes_the_runs_and_no_dataset(monkeypatch):
    before, installed = plan_runs(TINY_CONFIG), cache_keys.get_library_version
    monkeypatch.setattr(
        cache_keys, "get_library_version", lambda name: "9" if name == "torch" else installed(name)
    )
    after = plan_runs(TINY_CONFIG)
    assert all(before[key].path != after[key].path for key in before)
    assert all(before[key].dataset.path == after[key].dataset.path for key in before)


def test_larger_jobs_request_more_resources():
    def get_estimate(*overrides):
        return plan_runs(*overrides)["sine/l2=0.001/seeds-0-9"].estimate

    default = get_estimate()
    assert default.mem_mb < 1200
    assert (
        get_estimate(make_sine_config(model={"hidden": [2500, 2500]})).mem_mb > 3 * default.mem_mb
    )
    assert get_estimate(make_sine_config(training={"steps": 3e6})).runtime > 5 * default.runtime


def test_a_study_overrides_its_resources_and_cuda_adds_host_memory(tmp_path):
    def get_resources(*overrides):
        plan = Plan(load_config(merge_configs(TINY_CONFIG, *overrides)))
        return plan.get_resources(plan.list_runs("sine", "l2")[0], tmp_path / "none")

    overridden = get_resources(
        make_sine_config(resources={"mem_mb": "1e5", "runtime": 2}, model={"hidden": [8192] * 16})
    )
    assert (overridden.mem_mb, overridden.runtime) == (100_000, 2)
    assert (
        get_resources(make_sine_config(resources={"runtime": 2})).mem_mb == get_resources().mem_mb
    )
    assert get_resources({"device": "cuda"}).mem_mb > get_resources().mem_mb + 1000
    assert get_run_paths(make_sine_config(resources={"mem_mb": 5})) == get_run_paths()


def list_outputs(directory, *configs, target="all"):
    jobs = plan_jobs(directory, TINY_CONFIG, *configs, targets=[target])
    return {path for job in jobs for path in job["output"].values()}


@pytest.mark.parametrize(
    ("studies", "target", "figure"),
    [
        ({"other": DEFAULT_CONFIG["studies"]["circle"]}, "all", "other/circle"),
        ({"circle": {"data": {"validation_size": 50}}}, "all", "circle/comparison"),
        ({"sine": {"deep": True}}, "deep", "deep/sine/comparison"),
    ],
)
def test_a_changed_or_added_study_gets_a_figure(tmp_path, studies, target, figure):
    assert f"figures/{figure}.png" in list_outputs(tmp_path, {"studies": studies}, target=target)


def test_every_job_has_a_digest_in_its_path_or_a_stamp(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{k},{k % 7}.5\n" for k in range(40)))
    config = {"studies": {"own": {"data": {"table": "t.csv", "target": "y"}}}}
    for job in plan_jobs(tmp_path, config, targets=["all", "deep"]):
        outputs = list(job["output"].values())
        if not re.search(r"\.[0-9a-f]{16}\.nc$", outputs[0]):
            assert Path(job["input"]["stamp"]).parent.name in map(compute_digest, outputs), outputs
        assert "launch.py" in job["package_files"]


def test_article_skips_the_replicates_and_only_restricts_the_outputs(tmp_path):
    assert not [path for path in list_outputs(tmp_path, target="article") if "draws" in path]
    config = {"studies": {"other": DEFAULT_CONFIG["studies"]["smoothing"]}, "only": "other"}
    assert all("/other/" in path or "/datasets/" in path for path in list_outputs(tmp_path, config))
    deep = {
        path for path in list_outputs(tmp_path, {"only": "methods"}) if path.endswith("index.html")
    }
    assert deep == {"figures/deep/methods/index.html"}
