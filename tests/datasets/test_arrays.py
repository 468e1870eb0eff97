"""A user's .npz file, from its arrays to the examples that training gets."""

import numpy as np
import pytest

from fitless import datasets
from fitless.core.enums import Sampling
from fitless.core.errors import UserError
from fitless.datasets import metadata
from fitless.datasets.arrays import ArraySource
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.dataset_jobs import build_dataset_spec
from support import build_in_process, load_result, plan_runs

X = np.random.default_rng(0).normal(size=(100, 3))
Y = X.sum(axis=1)
PROVIDED_SETS = {"x_train": X[:75], "y_train": Y[:75], "x_test": X[75:], "y_test": Y[75:]}
#: Three splits, with disjoint test sets of ten rows.
SPLIT = 2 * (np.arange(100) // 10 == np.arange(3)[:, None])


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_source(**settings):
    return ArraySource(source="arrays", arrays="a.npz", **settings)


def build_dataset(arrays, replicates=(0, 1), **settings):
    np.savez("a.npz", **arrays)
    make_source(**settings).estimate_size()
    datasets.run("data.nc", ArraySource, make_source(**settings).model_dump(), list(replicates))
    return metadata.read_dataset("data.nc")


def get_split_rows(examples, replicate):
    return [set(examples.rows[split][replicate]) - {-1} for split in metadata.SPLITS]


def test_random_splits_are_stratified_and_keep_duplicates_together():
    x, y = Y.repeat(6).reshape(100, 2, 3), (np.arange(100) < 20).astype(int)
    variables, examples, dataset_metadata = build_dataset(
        {"x": np.concatenate([x, x]), "y": np.tile(y, 2)}
    )
    assert examples.x[examples.rows["train"]].shape == (2, 128, 2, 3)
    assert (dataset_metadata.classes, dataset_metadata.sampling, dataset_metadata.folds) == (
        2,
        Sampling.SPLITS,
        5,
    )
    assert list(examples.y[examples.rows["test"]].sum(1)) == [8, 8]
    sets = [set(examples.x[list(rows)].flat) for rows in get_split_rows(examples, 0)]
    assert sum(map(len, sets)) == len(set.union(*sets)) == 100
    assert get_split_rows(examples, 0)[2].isdisjoint(get_split_rows(examples, 1)[2])
    for split in ("validation", "test"):
        np.testing.assert_array_equal(variables[f"unit_{split}"].values, examples.rows[split] % 100)


def test_group_labels_prevent_leakage(tmp_path):
    """Only the patient id predicts the target, so no model beats the mean without leakage."""
    rng, patient = np.random.default_rng(0), np.arange(60).repeat(10)
    x = rng.normal(size=(60, 8))[patient] + rng.normal(0, 0.05, (600, 8))
    y = rng.normal(size=60)[patient]
    np.savez("a.npz", x=x, y=y, group=patient.astype(str))
    study = {"model": {"hidden": [32]}, "seeds": 5}
    study["training"] = {"steps": 200, "learning_rate": 0.01, "records": 2}
    studies = {
        "grouped": study | {"data": {"arrays": "a.npz"}},
        "leaking": study | {"data": {"arrays": "a.npz", "exclude": "group", "time_series": False}},
    }
    targets = [f"data/results/{name}/baseline.nc" for name in studies]
    build_in_process(tmp_path, {"only": list(studies), "studies": studies}, targets=targets)
    grouped, leaking = (
        load_result(tmp_path, f"{name}/baseline").test_loss[:, -1] for name in studies
    )
    assert leaking.mean() < 0.2 * y.var() < y.var() < grouped.mean()


def test_groups_with_a_duplicate_are_merged_unless_inputs_are_discrete():
    group, x = np.arange(100) // 5, X.copy()
    x[5] = x[0]
    variables, _, _ = build_dataset({"x": x, "y": x[:, 0], "group": group}, range(5))
    assert variables["unit_test"].values.max() + 1 == 19
    tokens = np.arange(100) % 23
    variables, _, _ = build_dataset({"x": tokens, "y": tokens % 2, "group": group}, range(5))
    assert variables["unit_test"].values.max() + 1 == 20


def test_provided_test_set_is_kept_and_validation_rows_are_held_out():
    variables, examples, dataset_metadata = build_dataset(
        PROVIDED_SETS | {"group": np.arange(75) // 3}
    )
    np.testing.assert_array_equal(examples.x, X)
    for replicate in (0, 1):
        train, validation, test = get_split_rows(examples, replicate)
        assert (test, train | validation) == (set(range(75, 100)), set(range(75)))
        assert (len(validation), len({row // 3 for row in validation})) == (12, 4)
    assert get_split_rows(examples, 0)[1] != get_split_rows(examples, 1)[1]
    assert (dataset_metadata.sampling, dataset_metadata.epoch_size, dataset_metadata.test_size) == (
        Sampling.TEST_SET,
        63,
        25,
    )
    assert len(np.unique(variables["unit_test"].values)) == 25


def test_provided_validation_set_is_kept():
    arrays = PROVIDED_SETS | {"x_validation": X[60:75], "y_validation": Y[60:75]}
    del arrays["x_train"], arrays["y_train"]
    _, examples, dataset_metadata = build_dataset(arrays | {"x": X[:60], "y": Y[:60]})
    np.testing.assert_array_equal(examples.y, Y)
    assert get_split_rows(examples, 1) == [set(range(60)), set(range(60, 75)), set(range(75, 100))]
    assert dataset_metadata.epoch_size == 60


def test_provided_splits_are_used_in_order_and_limit_the_replicate_count():
    split = SPLIT.copy()
    split[2, -5:] = 1
    _, examples, dataset_metadata = build_dataset({"x": X, "y": Y, "split": split}, [1, 2])
    assert get_split_rows(examples, 0)[2] == set(range(10, 20))
    assert len(get_split_rows(examples, 0)[1]) == round(0.16 * 90)
    assert get_split_rows(examples, 1)[1:] == [set(range(95, 100)), set(range(20, 30))]
    assert (dataset_metadata.sampling, dataset_metadata.folds, dataset_metadata.overlap) == (
        Sampling.SPLITS,
        0,
        10 / 90,
    )
    assert make_source().provided_split_count == 3
    with pytest.raises(UserError, match="has 3 splits, but the study has seeds: 4"):
        build_dataset_spec(JobSpecBuilder(), make_source(), range(2), 4)


def test_single_provided_split_allows_any_replicate_count():
    _, examples, dataset_metadata = build_dataset({"x": X, "y": Y, "split": SPLIT[0]}, [7])
    assert (get_split_rows(examples, 0)[2], dataset_metadata.sampling) == (
        set(range(10)),
        Sampling.TEST_SET,
    )
    assert make_source().provided_split_count is None


def test_images_stay_uint8_and_are_not_copied_into_the_dataset(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(200, 3, 40, 40), dtype=np.uint8)
    _, examples, _ = build_dataset({"x": x, "y": np.arange(200) % 10}, range(10))
    assert examples.x.dtype == np.uint8
    np.testing.assert_array_equal(examples.x, x)
    assert (tmp_path / "data.nc").stat().st_size < x.nbytes / 10
    assert make_source().estimate_size().shared_bytes == x.nbytes
    assert (
        len(
            {
                str(build_dataset_spec(JobSpecBuilder(), make_source(), range(5), replicate_count))
                for replicate_count in (5, 10)
            }
        )
        == 1
    )

    np.savez("a.npz", x=x[::-1], y=np.arange(200) % 10)
    with pytest.raises(UserError, match=r"a\.npz was edited during the build"):
        metadata.read_dataset("data.nc")


@pytest.mark.parametrize("y", [X[:, :2], X > 0, np.asfortranarray(X).astype(">f4")])
def test_two_dimensional_targets_are_regression_outputs(y):
    _, examples, dataset_metadata = build_dataset({"x": X, "y": y})
    np.testing.assert_array_equal(examples.y, y)
    assert (dataset_metadata.classes, examples.y.dtype.kind, examples.y.dtype.isnative) == (
        0,
        "f",
        True,
    )


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"groups": Y, "names": Y}, {}, r"did you mean 'group'.*exclude: \[groups, names\]"),
        ({}, {"exclude": "names"}, "exclude: unknown array 'names'"),
        ({"y": None}, {}, "must hold x and y, and has x"),
        ({"x_test": X}, {}, "must hold x_test and y_test"),
        ({"x_train": X}, {}, "not both"),
        ({"x_validation": X, "y_validation": Y}, {}, "needs x_test"),
        ({"x_test": X[:, :2], "y_test": Y}, {}, r"x_test, y_test\) differs .* \(2,\)"),
        ({"x_test": X, "y_test": Y * np.inf}, {}, r"y_test\) gives -?inf in y, at example 0"),
        ({"x_test": X, "y_test": Y}, {"test_share": 0.3}, "remove data.test_share: 0.3"),
        ({"x_test": X, "y_test": Y, "split": SPLIT}, {}, "both split and x_test"),
        ({"split": SPLIT.T}, {}, r"must be \(splits, 100\)"),
        ({"split": SPLIT + 1}, {}, "may hold only 0"),
        ({"split": SPLIT // 2}, {}, "split 0 needs both"),
        ({"split": SPLIT, "group": np.arange(100) // 4}, {}, "divides group 2"),
        ({"group": np.arange(99)}, {}, r"group of shape \(99,\)"),
        ({"group": np.where(Y[3] == Y, np.nan, Y)}, {}, "nan in group, at example 3"),
        ({"group": Y.astype(object)}, {}, r"astype\(str\)"),
        ({"group": np.arange(100) % 4}, {}, "has 4 groups"),
        ({"x": X.astype(object)}, {}, "cannot be read as arrays of numbers"),
        ({"group": np.arange(100) // 5}, {"time_series": True}, "conflicts with data.time_series"),
        ({"x": X[:19], "y": Y[:19]}, {}, "19 distinct examples"),
    ],
)
def test_invalid_file_raises_user_error(changes, settings, message):
    arrays = {
        name: array for name, array in ({"x": X, "y": Y} | changes).items() if array is not None
    }
    with pytest.raises(UserError, match=message):
        build_dataset(arrays, **settings)


def test_excluded_arrays_are_not_read():
    _, _, dataset_metadata = build_dataset(
        PROVIDED_SETS | {"names": Y.astype(object)}, exclude="names, x_test, y_test"
    )
    assert (dataset_metadata.sampling, dataset_metadata.test_size) == (Sampling.SPLITS, 15)


@pytest.mark.parametrize(("seeds", "expected"), [(None, [0, 1, 2]), (2, [0, 1])])
def test_seeds_defaults_to_the_provided_split_count(seeds, expected):
    np.savez("a.npz", x=X, y=Y, split=SPLIT)
    study = {"data": {"arrays": "a.npz"}, "model": {"hidden": [2]}, "seeds": seeds}
    study["training"] = {"steps": 1, "learning_rate": 0.1}
    runs = plan_runs({"only": "custom", "studies": {"custom": study}}).values()
    assert [seed for run in runs for seed in run.settings.seeds] == expected
