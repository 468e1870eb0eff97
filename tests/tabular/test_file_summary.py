"""The summary of how a table's file was read, and the pasteable options in it."""

import shlex

import numpy as np
import pandas as pd
import pytest
from snakemake.cli import parse_config

from fitless.tabular import file_summary
from fitless.tabular.metadata import MAX_STORED_LINES, SkipReason, TableMetadata
from fitless.tabular.quoting import format_option, quote_text
from fitless.tabular.source import Table, TableOptions


@pytest.fixture(scope="module")
def shop_metadata(tmp_path_factory):
    """The metadata of a table with many column types, a total row and missing targets."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("shop") / "shop.csv"
    table = pd.DataFrame({"row": range(120), "shoe size": rng.uniform(1, 9, 120), "note": "x"})
    table["member"] = rng.random(120) < 0.5
    table["discount"] = [f"{value}%" for value in rng.integers(1, 40, 120)]
    table["zip"] = rng.choice(["02134", "10027"], 120)
    table["buyer"] = np.tile(range(100, 115), 8)
    table["secret"] = 1
    table["y"] = np.where(table.row < 60, rng.normal(size=120), np.nan)
    pd.concat([table, pd.DataFrame({"shoe size": [table["shoe size"].sum()]})]).to_csv(
        path, index=False
    )
    source = Table(source="table", table=str(path), target="y", group="buyer", exclude="secret")
    return TableMetadata(**source.build_dataset([0])[1]["table"])


def test_every_column_is_summarized_once_with_its_options(shop_metadata):
    expected = {
        "row": ("is a row index", "include=row"),
        "shoe size": ("numbers from", "exclude='secret,shoe size'"),
        "note": ("constant", "include=note"),
        "member": ("2 categories", "exclude=secret,member"),
        "discount": ("%", "categorical=discount"),
        "zip": ("2 codes", "numeric=zip"),
        "buyer": ("15 groups", "include=buyer"),
        "secret": ("excluded", "exclude="),
        "y": ("the target", "target="),
    }
    assert [column.name for column in shop_metadata.columns] == list(expected)
    for column in shop_metadata.columns:
        name = column.name
        description, options = file_summary.describe_column(column, shop_metadata)
        assert expected[name][0] in description and expected[name][1] in options


def test_notes_list_skipped_rows_and_dropped_columns(shop_metadata):
    rows, columns = file_summary.build_notes(shop_metadata)
    assert "line 122 (a row of totals)" in rows
    assert f"60 rows whose target is empty (lines 62–111 and {60 - MAX_STORED_LINES} more)" in rows
    assert "'row' (it is a row index) and 'note' (it is constant)" in columns


def test_skipped_rows_are_migrated_from_release_0_2_0():
    stored = {"file": "t.csv", "decimal": None, "rows": 20, "target": "y", "classes": []}
    stored |= {"inputs": ["x"], "skipped": [[1, "title"]], "without_target": {"NA": 2}}
    actual = [(rows.reason, rows.count) for rows in TableMetadata(**stored).left_out]
    assert actual == [(SkipReason.TITLE, 1), (SkipReason.MISSING_TARGET, 2)]


def parse_command_line(text):
    return TableOptions(**parse_config(shlex.split(text)))


def test_formatted_options_round_trip_through_the_command_line():
    fragments = [*"ab é,:#'\"$[]{}*&!|>%@`=\\-.01_;~?", "True", "null", "1e3", "007", "inf", "長さ"]
    rng = np.random.default_rng(0)
    for _ in range(500):
        first, second = ("".join(rng.choice(fragments, rng.integers(1, 5))).strip() for _ in "12")
        if first and second:
            assert parse_command_line(format_option("exclude", first)).exclude == [first]
            options = parse_command_line(format_option("missing", first, second))
            assert options.missing == sorted([first, second])
            assert parse_command_line(format_option("group", first)).group == first
    for mark in ".,":
        assert parse_command_line(format_option("decimal", mark)).decimal == mark


def test_quote_text_normalizes_whitespace_and_replaces_control_characters():
    assert quote_text("Adélie\xa0penguin\xa0") == "'Adélie penguin'"
    assert quote_text("a\\b") == "'a\\b'"
    assert quote_text("O'Neil\n\x1b[2J") == '"O\'Neil \ufffd[2J"'
