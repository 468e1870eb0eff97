"""The data sources, against their definitions."""

import numpy as np
import pytest
from scipy import stats
lazy from mnist1d.data import make_dataset

from fitless.datasets import ResplitSource, circle, load_source_class

SIZES = {"train_size": 6, "validation_size": 4, "test_size": 5}


def build_dataset(source, replicates=None, **settings):
    variables, attrs = (
        load_source_class(source)
        .model_validate({"source": source} | settings)
        .build_dataset(replicates)
    )
    return {name: variable.values for name, variable in variables.items()} | attrs


@pytest.mark.parametrize(
    ("source", "settings"), [("sine", {"noise": 0.2}), ("circle", {"noise": 0.2}), ("mnist1d", {})]
)
def test_replicate_depends_only_on_its_index_and_the_data_seed(source, settings):
    def get_test_inputs(replicates, seed=0):
        return build_dataset(source, replicates, seed=seed, **SIZES, **settings)["x_test"]

    np.testing.assert_array_equal(get_test_inputs([0, 1, 2])[2], get_test_inputs([2])[0])
    all_inputs = np.concatenate([get_test_inputs([0, 1, 2]), get_test_inputs([0, 1, 2], seed=1)])
    assert len(np.unique(all_inputs)) == all_inputs.size


def test_circle_matches_tensorflow_playground():
    x, y = circle.sample_points(2000, 0, np.random.default_rng(0))
    radius = np.linalg.norm(x, axis=1)
    assert (y == (radius < 2.5)).all()
    assert stats.kstest(radius[y == 1], stats.uniform(0, 2.5).cdf).pvalue > 1e-3
    assert stats.kstest(radius[y == 0], stats.uniform(3.5, 1.5).cdf).pvalue > 1e-3
    x, y = circle.sample_points(2000, 0.5, np.random.default_rng(0))
    assert 0.1 < np.mean(y != (np.linalg.norm(x, axis=1) < 2.5)) < 0.35


def test_mnist1d_matches_its_package_and_noise_affects_only_training_labels():
    sizes = {"seed": 42, "train_size": 4000, "validation_size": 0, "test_size": 1000}
    expected, actual = make_dataset(), build_dataset("mnist1d", label_noise=0.15, **sizes)
    np.testing.assert_allclose(actual["x_train"][0], expected["x"], atol=1e-6)
    assert (actual["y_test"][0] == expected["y_test"]).all()
    assert np.mean(actual["y_train"][0] != expected["y"]) == pytest.approx(0.15 * 0.9, abs=0.006)


def test_mnist1d_applies_one_permutation_and_selects_digits():
    original, shuffled = (
        build_dataset("mnist1d", shuffle_positions=shuffle, **SIZES) for shuffle in (False, True)
    )
    order = np.abs(shuffled["x_train"][0, 0][:, None] - original["x_train"][0, 0]).argmin(1)
    assert sorted(order) == list(range(40)) != list(order)
    np.testing.assert_allclose(shuffled["x_test"], original["x_test"][..., order], atol=1e-6)
    odd_digits = build_dataset("mnist1d", digits=[1, 3, 9], **SIZES | {"train_size": 60})
    assert (odd_digits["classes"], set(odd_digits["y_train"][0])) == (3, {0, 1, 2})


@pytest.mark.parametrize("test_share", [0.1, 0.2, 0.25, 0.333])
@pytest.mark.parametrize("seed", range(3))
def test_each_repetition_tests_every_row_once_and_keeps_groups_intact(test_share, seed):
    rng, source = (
        np.random.default_rng(seed),
        ResplitSource(source="", seed=seed, test_share=test_share),
    )
    groups = np.unique(rng.integers(150, size=400), return_inverse=True)[1]
    strata = (groups % 4 == 0).astype(int)
    folds = source.get_split_metadata(groups)["folds"]
    assert folds == round(1 / test_share)
    splits = [source.split_rows(groups, strata, replicate) for replicate in range(2 * folds)]
    for repetition in (splits[:folds], splits[folds:]):
        assert sorted(np.concatenate([test for _, _, test in repetition])) == list(range(400))
    assert len({tuple(rows) for split in splits for rows in split}) == 3 * len(splits)
    fractions = (1 - 0.16 - test_share, 0.16, test_share)
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(400))
        split_groups = [np.unique(groups[rows]) for rows in split]
        assert sum(map(len, split_groups)) == groups.max() + 1
        for group_ids, fraction in zip(split_groups, fractions, strict=True):
            assert len(group_ids) == pytest.approx(fraction * (groups.max() + 1), abs=1.5)
            assert np.sum(group_ids % 4 == 0) == pytest.approx(len(group_ids) / 4, abs=2)


def test_random_splits_are_used_where_k_fold_is_infeasible():
    assert ResplitSource(source="", test_share=0.3).count_folds(np.arange(100)) == 0
    assert (
        len(ResplitSource(source="", test_share=0.3).split_rows(np.arange(100), None, 7)[2]) == 30
    )
    source = ResplitSource(source="", test_share=0.1)
    assert source.count_folds(np.arange(6)) == 0
    assert all(
        len(rows)
        for replicate in range(10)
        for rows in source.split_rows(np.arange(6), None, replicate)
    )


def test_class_with_two_rows_is_in_every_training_set():
    strata = (np.arange(50) < 2).astype(int)
    for replicate in range(40):
        assert strata[
            ResplitSource(source="").split_rows(np.arange(50), strata, replicate)[0]
        ].any()
