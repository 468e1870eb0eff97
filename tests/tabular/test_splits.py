"""Splitting and encoding of a table's rows."""

import numpy as np
import pandas as pd
import pytest

from fitless.config import load_config
from fitless.tabular.encoding import TableEncoder, compute_max_width
from fitless.tabular.metadata import TableMetadata
from fitless.tabular.source import Table
from fitless.tabular.splits import encode_splits
from fitless.tabular.type_inference import TypedTable
from support import plan_run_groups

SOURCE = Table(source="table", table="data.csv", target="y")


def make_frame(row_count=200):
    """The target is the row index."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, row_count))
    kind, y = rng.choice(list("uvw"), row_count), np.arange(row_count, dtype=float)
    return pd.DataFrame({"a": a, "b": b, "kind": kind, "y": y})


@pytest.mark.parametrize("seed", range(20))
def test_splits_partition_the_rows_and_keep_groups_intact(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(
        np.repeat(np.arange(group_count := rng.integers(5, 60)), rng.integers(1, 6, group_count))
    )
    splits = SOURCE.split_rows(groups, groups % 3 if seed % 2 else None, seed)
    assert sorted(np.concatenate(splits)) == list(range(len(groups)))
    assert all(len(rows) for rows in splits)
    assert sum(len(set(groups[rows])) for rows in splits) == group_count


def test_splits_are_stratified_by_class():
    labels = np.repeat([0, 1], [180, 20])
    test_sets = [SOURCE.split_rows(np.arange(200), labels, seed)[2] for seed in range(10)]
    assert {(len(rows), labels[rows].sum()) for rows in test_sets} == {(40, 4)}
    assert len({tuple(rows) for rows in test_sets}) == 10


def test_held_out_rows_do_not_affect_the_encoder():
    frame, names = make_frame(), ["a", "b", "kind"]
    metadata = TableMetadata(file="", decimal=None, rows=200, target="y", classes=[], inputs=names)
    table = TypedTable(frame[names], frame.y.to_numpy().copy(), None, metadata)
    split = SOURCE.split_rows(np.arange(200), None, 0)
    before = encode_splits(table, [split])
    held_out = np.concatenate(split[1:])
    table.columns.loc[held_out, names] = [1e6, np.nan, "new"]
    table.target[held_out] = -1e6
    after = encode_splits(table, [split])
    for name in ("encoding", "target_mean", "target_scale", "y_train"):
        assert (before[name].values == after[name].values).all()
    assert (after["x_test"].values[..., 1:] == 0).all()


def test_encoding_matches_a_worked_example():
    rows = pd.DataFrame({"n": [1.0, 3.0, np.nan], "c": ["x", "y", "y"], "k": [0.1] * 3})
    encoder = TableEncoder.model_validate_json(TableEncoder.fit_columns(rows).model_dump_json())
    expected = [[-1, 0, 0, 1, 0], [1, 0, 1, 0, 0], [0, 1, 1, 0, 0]]
    assert encoder.encode_rows(rows, compute_max_width(rows)).tolist() == expected


def test_different_table_options_get_different_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    for name in ("t.csv", "old/t.csv"):
        make_frame().to_csv(name)
    overrides = [
        {},
        {"table": "old/t.csv"},
        {"target": "a"},
        {"exclude": "b"},
        {"table": "./t.csv"},
    ]
    configs = [{"table": "t.csv", "target": "y"} | options for options in overrides]
    directories = [set(plan_run_groups(config)) - set(plan_run_groups()) for config in configs]
    assert directories[0] == directories[4]
    assert len(set().union(*directories)) == 4


def test_study_name_is_unchanged_since_release_0_2_0(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_frame().to_csv("t.csv")
    config = {"table": "t.csv", "target": "y", "missing": "x,-999", "exclude": "b", "decimal": "."}
    assert list(load_config(config).selected_studies) == ["t-y-1bf788b4"]
