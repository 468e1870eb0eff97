"""Time series are split into contiguous blocks, and sorted independent rows are not."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fitless.datasets.arrays import ArraySource
from fitless.datasets.windows import find_windows
from fitless.tabular.metadata import TableMetadata
from fitless.tabular.source import Table

ROW_COUNT = 200
DAYS = pd.date_range("2023-01-01", periods=ROW_COUNT)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_random_walks(seed=0):
    steps = np.random.default_rng(seed).normal(size=(ROW_COUNT, 4))
    return pd.DataFrame(steps.cumsum(axis=0), columns=[*"abcy"])


def make_independent_rows(seed=0):
    """The target is nonlinear in `a`, and has an effect of `site`, which has 40 levels."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=[*"abcy"])
    frame["site"] = rng.integers(40, size=ROW_COUNT)
    frame["y"] = 0.3 * frame.y + np.sin(3 * frame.a) + frame.b + rng.normal(size=40)[frame.site]
    return frame


def build_table(frame, **options):
    """Return the table's metadata, its notices, and the test rows' groups in five replicates."""
    frame.to_csv("t.csv", index=False)
    source = Table(source="table", table="t.csv", target="y", **options)
    variables, attrs = source.build_dataset(range(5))
    scale, mean = (variables[f"target_{name}"].values[:, None] for name in ("scale", "mean"))
    y = (variables["y_test"].values * scale + mean).ravel()
    groups = np.full(len(frame), -1)
    if not attrs["classes"]:
        rows = np.abs(y[~np.isnan(y), None] - frame.y.to_numpy()).argmin(axis=1)
        groups[rows] = variables["unit_test"].values.ravel()[~np.isnan(y)]
    return TableMetadata(**attrs["table"]), attrs["notices"], groups


def build_arrays(settings=(), **arrays):
    """Return the attributes, and each split's rows in five replicates."""
    np.savez("a.npz", **arrays)
    source = ArraySource(source="arrays", arrays="a.npz", **dict(settings))
    variables, attrs = source.build_dataset(range(5))
    return attrs, *(
        [rows[rows >= 0] for rows in variables[f"rows_{split}"].values]
        for split in ("train", "validation", "test")
    )


@pytest.mark.parametrize(
    "days",
    [
        DAYS.strftime("%Y-%m-%d"),
        DAYS[::-1].strftime("%d.%m.%Y"),
        DAYS.strftime("%Y%m%d"),
        DAYS.strftime("day %j of %Y"),
        DAYS[:100].repeat(2).strftime("%d %b %Y"),
        1_700_000_000 + 3600 * np.arange(ROW_COUNT),
        45_000 + np.arange(ROW_COUNT),
        np.full(ROW_COUNT, ""),
    ],
    ids=lambda days: str(days[0]),
)
def test_table_is_split_into_the_same_blocks_whatever_its_date_format(days):
    metadata, (notice,), groups = build_table(make_random_walks().assign(day=days))
    np.testing.assert_array_equal(groups, np.arange(ROW_COUNT) // 20)
    assert metadata.inputs == [*"abc"]
    assert "into 10 contiguous blocks" in notice


def test_concatenated_series_share_their_time_blocks():
    _, _, groups = build_table(make_random_walks().assign(day=[*DAYS[:100].astype(str)] * 2))
    np.testing.assert_array_equal(groups, np.arange(ROW_COUNT) % 100 // 10)


def test_missing_or_invalid_dates_do_not_hide_the_time_column():
    days = list(DAYS.astype(str))
    days[0], days[40] = "", "holiday"
    assert build_table(make_random_walks().assign(day=days))[0].ordered_by == "day"


def test_cumulative_and_class_targets_are_time_series():
    frame = make_random_walks()
    assert build_table(frame.assign(y=frame.y.abs().cumsum()))[0].groups == 10
    assert build_table(frame.assign(y=np.where(np.sin(frame.y / 3) > 0, "u", "v")))[0].groups == 10


def test_duplicates_share_a_time_block():
    frame = make_random_walks()
    _, notices, _ = build_table(pd.concat([frame, frame]))
    assert ["contiguous blocks" in notice for notice in notices] == [True]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("keys", [[], ["y"], ["a"], ["site"]], ids=str)
def test_sorted_independent_rows_are_split_at_random(keys, seed):
    frame = make_independent_rows(seed).sort_values(keys, kind="stable")
    assert build_table(frame)[0].groups == ROW_COUNT
    assert not build_arrays(x=frame.drop(columns="y") / 10, y=frame.y)[0]["notices"]
    classes = frame.assign(y=np.where(frame.y > 0, "u", "v"))
    assert build_table(classes)[0].groups == ROW_COUNT


def test_options_override_the_detection():
    frame = make_random_walks().assign(day=45_000 + np.arange(ROW_COUNT))
    assert build_table(frame, time_series=False)[0].groups == ROW_COUNT
    assert build_table(frame.assign(site=frame.index % 7), group="site")[0].groups == 7
    assert build_table(frame, include=["day"])[0].inputs == [*"abc", "day"]
    assert build_table(make_independent_rows(), time_series=True)[0].groups == 10


def test_arrays_with_correlated_residuals_are_split_into_blocks():
    walks = make_random_walks().to_numpy() / 10
    attrs, _, _, test_sets = build_arrays(x=walks[:, :3], y=walks[:, 3])
    assert all(set(np.bincount(rows // 20)) <= {0, 20} for rows in test_sets)
    assert "data.time_series: false" in attrs["notices"][0]


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("layout", ["flat", "time first", "time last", "newest first", "shuffled"])
def test_no_element_of_a_held_out_window_trains(layout, stride):
    rng = np.random.default_rng(0)
    series, times = rng.normal(size=(2000, 2)), sliding_window_view(np.arange(2000), 12)[::stride]
    if layout == "shuffled":
        times = rng.permutation(times)
    x = series[times[:, ::-1] if layout == "newest first" else times]
    x = {"flat": x.reshape(len(x), -1), "time last": x.swapaxes(1, 2)}.get(layout, x)
    attrs, train_sets, *held_out_sets = build_arrays(x=x, y=rng.normal(size=len(x)))
    assert ["overlapping windows" in notice for notice in attrs["notices"]] == [True]
    for train, *held_out in zip(train_sets, *held_out_sets, strict=True):
        assert not np.isin(times[train], times[np.concatenate(held_out)]).any()
        assert len(train) > 0.55 * len(x)


def test_windows_that_a_provided_split_interleaves_are_counted():
    x = sliding_window_view(np.random.default_rng(0).normal(size=109), 10)
    y, is_test = x.sum(axis=1) / 3, np.arange(100) % 5 == 0
    attrs, *_ = build_arrays(x=x[~is_test], y=y[~is_test], x_test=x[is_test], y_test=y[is_test])
    assert attrs["notices"][0].startswith("20 of the first replicate's 20 test windows overlap")


@pytest.mark.parametrize("level_count", [2, 3, 10, 1000])
@pytest.mark.parametrize("length", [3, 5, 8, 40])
def test_independent_sequences_are_not_windows(length, level_count):
    x = np.random.default_rng(length).integers(level_count, size=(300, length))
    assert find_windows(x) is None
    assert find_windows(x[np.lexsort(x.T[::-1])]) is None
    assert find_windows(np.eye(length)[x[:, 0] % length]) is None
