"""Inference of column types, detection of outliers, and grouping of duplicate rows."""

import numpy as np
import pandas as pd
import pytest

from fitless.core.errors import UserError
from fitless.tabular import outliers
from fitless.tabular.duplicates import group_duplicates, merge_user_groups
from fitless.tabular.leakage import describe_leakage
from fitless.tabular.metadata import SkippedRows, SkipReason
from fitless.tabular.reader import read_table
from fitless.tabular.source import TableOptions
from fitless.tabular.type_inference import infer_types

ROW_COUNT = 60
A, Y, NOISE = np.random.default_rng(0).normal(size=(3, ROW_COUNT)).round(4)
ROW_NUMBERS = np.arange(1, ROW_COUNT + 1)


@pytest.fixture
def infer_table(tmp_path):
    def infer_table(columns, **overrides):
        path = tmp_path / "table.csv"
        pd.DataFrame(columns).to_csv(path, index=False)
        options = TableOptions(**{"target": "y", **overrides})
        table = infer_types(read_table(path, options.target, options), options)
        duplicate_ids = group_duplicates(table.inputs, table.target)
        table.group_ids = merge_user_groups(duplicate_ids, table.group_labels)
        return table

    return infer_table


def test_column_types_and_missing_values(infer_table):
    columns = {"a": ["?", *A[1:]], "kind": ["NA", "u", "v"] * 20, "Y": [*Y[:-1], "NA"]}
    table = infer_table(columns)
    assert (table.metadata.target, table.metadata.classes) == ("Y", [])
    np.testing.assert_array_equal(table.target, Y[:-1])
    np.testing.assert_array_equal(table.inputs["a"], [np.nan, *A[1:-1]])
    assert table.inputs["kind"].dtype == "str"
    assert table.inputs["kind"].isna().sum() == 20
    assert table.metadata.left_out == [
        SkippedRows.from_lines(SkipReason.MISSING_TARGET, [61], "NA")
    ]


@pytest.mark.parametrize(
    ("values", "task", "classes", "first_targets"),
    [
        (["no", "yes", "maybe"], None, ["maybe", "no", "yes"], [1, 2, 0]),
        (["1", "0", "1.0"], None, ["0", "1"], [1, 0, 1]),
        ([10, 9, 3], None, [], [10, 9, 3]),
        ([10, 9, 3], "classification", ["3", "9", "10"], [2, 1, 0]),
        (["01", "02", "10"], None, ["01", "02", "10"], [0, 1, 2]),
        ([1, 0, 1], "regression", [], [1, 0, 1]),
    ],
)
def test_task_and_classes_are_inferred(infer_table, values, task, classes, first_targets):
    table = infer_table({"a": A, "y": values * 20}, task=task)
    assert table.metadata.classes == classes
    assert list(table.target[:3]) == first_targets


@pytest.mark.parametrize(
    ("values", "column_type"),
    [
        (ROW_NUMBERS, "counter"),
        (ROW_NUMBERS[::-1] - 1, "counter"),
        (np.delete(np.arange(1, ROW_COUNT + 2), 30), "counter"),
        ([f"person {i}" for i in ROW_NUMBERS], "unique"),
        ([f"K/{i}" if i % 4 == 0 else 7 * i for i in ROW_NUMBERS], "unique"),
        ([f"{i:04}" for i in ROW_NUMBERS], "unique"),
        (["2024-01-31", "2024-02-29"] * 30, "date"),
        (["31.01.2024 10:00", "1.2.2024 11:30"] * 30, "date"),
        (["Jan 5, 2024", "5 March 2024"] * 30, "date"),
        (["2024-01", "2024-02"] * 30, "date"),
        (["1/31/24", "5-Mar-24"] * 30, "date"),
        (["u"] * ROW_COUNT, "constant"),
        ([""] * ROW_COUNT, "empty"),
    ],
)
def test_uninformative_columns_are_dropped_unless_included(infer_table, values, column_type):
    columns = {"dose": values, "a": A, "y": Y}
    table = infer_table(columns)
    assert list(table.inputs) == ["a"]
    assert table.metadata.get_column("dose").kind == column_type
    assert list(infer_table(columns, include="dose").inputs) == ["dose", "a"]


@pytest.mark.parametrize("name", ["ID", "index", "Reynolds number", "lines_of_code"])
@pytest.mark.parametrize(
    "values", [ROW_NUMBERS * 37, ROW_NUMBERS + 19, A.argsort() + 20, A.argsort() + 1, NOISE]
)
def test_numeric_columns_are_kept_regardless_of_their_name(infer_table, name, values):
    np.testing.assert_array_equal(infer_table({name: values, "a": A, "y": Y}).inputs[name], values)


def test_leading_zero_makes_a_column_a_code(infer_table):
    columns = {"zip": ["02134", "10027", "60614"] * 20, "y": Y}
    assert infer_table(columns).metadata.get_column("zip").kind == "code"
    assert infer_table(columns).inputs["zip"][0] == "02134"
    assert infer_table(columns, numeric="zip").inputs["zip"][0] == 2134


@pytest.mark.parametrize("name", ["a", "y"])
@pytest.mark.parametrize(("sentinel", "scale"), [(-999, 1), (9999, 1), (-99.9, 1), (-999, 5000)])
def test_nines_are_rejected_until_declared_missing_or_valid(infer_table, name, sentinel, scale):
    columns = {"a": A, "y": Y} | {name: [sentinel, *np.abs(NOISE[1:]) * scale]}
    with pytest.raises(UserError, match=f"'{name}'.* missing={sentinel} .* not_missing={sentinel}"):
        infer_table(columns)
    assert infer_table(columns, missing=sentinel).metadata.get_column(name).low >= 0
    column = infer_table(columns, not_missing=sentinel).metadata.get_column(name)
    assert sentinel in (column.low, column.high)


def replace_head(column, values):
    return np.r_[values, column[len(values) :]]


@pytest.mark.parametrize(
    ("column", "sentinels"),
    [
        (20 + 3 * A, [-200, -200]),
        (np.abs(A) * 900, [-200, -200, -200]),
        (ROW_NUMBERS % 5 + 1, [98, 99, 98, 99]),
        (ROW_NUMBERS % 2, [9, 9]),
        (ROW_NUMBERS + 17, [998, 999]),
        (ROW_NUMBERS + 17, [888, 888, 999]),
        (A, [-999, 999]),
        (20 + 3 * A, [300, 450, 1200]),
    ],
)
def test_outliers_are_rejected_until_declared_missing_or_valid(infer_table, column, sentinels):
    columns = {"a": replace_head(column, sentinels), "y": Y}
    option_value = ",".join(map(str, sorted(set(sentinels))))
    message = f"'a' has the outlier.*lines 2.* missing={option_value} .*not_missing="
    with pytest.raises(UserError, match=message):
        infer_table(columns)
    table = infer_table(columns, missing=option_value)
    assert table.metadata.get_column("a").gaps == len(sentinels)
    table = infer_table(columns, not_missing=option_value)
    np.testing.assert_array_equal(table.inputs.a, columns["a"])


def test_sentinel_that_is_valid_in_another_column_gets_a_column_prefix(infer_table):
    columns = {"rating": replace_head(ROW_NUMBERS % 5, [98, 98]), "age": ROW_NUMBERS + 40, "y": Y}
    with pytest.raises(UserError, match=" missing=-1,rating:98 "):  # the hint keeps -1
        infer_table(columns, missing=-1)
    assert infer_table(columns, missing="rating:98").inputs.isna().sum().tolist() == [2, 0]
    with pytest.raises(UserError, match="'rating' has the outlier 98"):
        infer_table(columns, not_missing="age:98")


@pytest.mark.parametrize("row_count", [30, 300, 3000])
def test_skewed_columns_have_no_outliers(row_count):
    rng = np.random.default_rng(row_count)
    for _ in range(30):
        prices = rng.lognormal(5, 1.5, row_count).round(2)
        counts = rng.negative_binomial(0.5, 0.02, row_count) * (rng.random(row_count) < 0.5)
        bills = np.where(rng.random(row_count) < 0.7, 0, rng.uniform(500, 520, row_count))
        doses = rng.choice([0, 0.1, 1, 10, 100], row_count)
        for column in (prices, -prices, counts, bills, doses):
            assert outliers.find_outliers(column.astype(float)) is None


def test_binary_target_with_a_unit_keeps_its_spelling(infer_table):
    table = infer_table({"a": A, "y": ["36 months", "60 months", ""] * 20})
    assert (table.metadata.classes, list(table.target[:2])) == (["36 months", "60 months"], [0, 1])


def test_nines_near_the_other_values_are_valid(infer_table):
    assert infer_table({"a": [999, *ROW_NUMBERS[1:] * 15], "y": Y}).inputs["a"][0] == 999


def test_row_counter_is_kept_if_it_is_the_only_input_or_is_included(infer_table):
    assert list(infer_table({"load": ROW_NUMBERS, "y": Y}).inputs) == ["load"]
    table = infer_table({"load": ROW_NUMBERS, "a": A, "y": Y}, include=["LOAD"])
    assert list(table.inputs) == ["load", "a"]


@pytest.mark.parametrize(
    "values",
    [
        [*A[:-1], "oops"],
        [*A[:20], *["unknown"] * 40],
        [f"{a} {'kg' if a > 0 else 'g'}" for a in A],
        [*(ROW_NUMBERS[:52] * 7), "a", "b", "c", "d", "e", "f", "g", "h"],
        ["1", "2", "3", "1,2", "2,3"] * 12,
        [f"({abs(a)})" for a in A],
        [*(ROW_NUMBERS[:-1] * 7), "K/402"],
    ],
)
def test_mostly_numeric_columns_are_categorical_only_if_declared(infer_table, values):
    columns = {"a": A, "b": values, "y": Y}
    with pytest.raises(UserError, match=r"in column 'b'.*categorical=b"):
        infer_table(columns)
    assert list(infer_table(columns, exclude=["b"]).inputs) == ["a"]
    assert infer_table(columns, categorical=["b"]).inputs["b"].dtype == "str"


@pytest.mark.parametrize(
    "values",
    [
        ["1st", "2nd", "3rd"],
        ["18-24", "25-34", "65+"],
        ["1", "2", "3+"],
        ["Market 1", "Market 2", "Market 3"],
        ["5-10-5", "10-10-10", "20-10-10"],
        ["70:30", "50:50", "10:30"],
    ],
)
def test_labels_with_digits_are_categories(infer_table, values):
    assert list(infer_table({"b": values * 20, "y": Y}).inputs["b"][:3]) == values


def test_similar_spellings_are_recorded(infer_table):
    table = infer_table({"b": ["oak", "Oak", "fir"] * 20, "y": Y})
    assert table.metadata.get_column("b").alike == ["oak", "Oak"]


def test_duplicates_share_a_group_but_repeated_measurements_do_not(infer_table):
    a, y = A.copy(), Y.copy()
    a[:3], y[1] = np.nan, y[0]
    table = infer_table({"id": ROW_NUMBERS, "a": a, "y": y})
    assert list(table.group_ids) == [0, *range(ROW_COUNT - 1)]


def test_duplicate_row_merges_two_groups(infer_table):
    a, y = A.copy(), Y.copy()
    a[10], y[10] = a[0], y[0]
    site = [*np.repeat(list("ABCDE"), 10), *[""] * 10]
    table = infer_table({"site": site, "a": a, "y": y}, group="site")
    assert list(table.inputs) == ["a"]
    assert list(np.bincount(table.group_ids)) == [20, 10, 10, 10, *[1] * 10]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": A, "y": Y}, {"target": "z"}, r"'z' \(in target=\).*'a', 'y'"),
        ({"a": A, "y": Y}, {"exclude": ["y"]}, "is the target"),
        ({"a": A, "y": [1, 2, 3, "lost"] * 15}, {}, "missing=lost.*task=classification"),
        ({"a": [*(ROW_NUMBERS[:-1] * 7), "K/402"], "y": Y}, {}, "not a number; [^=]*exclude=a"),
        (
            {"a": A, "y": Y},
            {"exclude": "a", "include": "a"},
            "'a' is in both exclude= and include=",
        ),
        ({"a": A, "y": Y}, {"task": "classification"}, "60 classes"),
        ({"a": A, "y": ["u", "v"] * 30}, {"task": "regression"}, "task=classification"),
        ({"a": A, "y": [*Y[:-1], "oops"]}, {}, "Line 61: 'oops'"),
        ({"a": A, "y": [1] * ROW_COUNT}, {}, "only one value"),
        ({"a": A, "y": [""] * ROW_COUNT}, {}, "Only 0 rows"),
        ({"a": A[:19], "y": Y[:19]}, {}, "Only 19 rows"),
        ({"id": [f"p{i}" for i in ROW_NUMBERS], "y": Y}, {}, "No input column.*include=id"),
        (
            {"day": [f"2024-01-{i % 28 + 1}" for i in ROW_NUMBERS], "y": Y},
            {},
            "the dates in 'day'",
        ),
        (
            {"a": [f"{i * 47 % 360:03}" for i in ROW_NUMBERS], "y": Y},
            {},
            "'047'.*numeric=a.*exclude=a",
        ),
        ({"a": [f"{i * 7 % 13}:{i - 1:02}" for i in ROW_NUMBERS], "y": Y}, {}, "'7:00'.*exclude=a"),
        ({"a": A, "y": Y}, {"missing": "b:98"}, "No column is named 'b'"),
        ({"a": A, "y": Y}, {"sheet": "b"}, "not a workbook; remove sheet=b"),
        ({"a": A, "g": ROW_NUMBERS % 2, "y": Y}, {"group": "g"}, "2 groups.*group="),
    ],
)
def test_invalid_tables_and_options_are_rejected(infer_table, columns, options, message):
    with pytest.raises(UserError, match=message):
        infer_table(columns, **options)


def test_checkbox_column_is_an_input(infer_table):
    is_checked = ROW_NUMBERS % 3 == 0
    table = infer_table(
        {"box": np.where(is_checked, "yes", ""), "one": np.where(is_checked, "1", ""), "y": Y}
    )
    assert list(table.inputs) == ["box", "one"]


@pytest.mark.parametrize(("category_count", "row_count"), [(6, 60), (30, 90)])
def test_repeated_categories_are_duplicates_only_in_a_concatenated_table(
    infer_table, category_count, row_count
):
    codes = np.random.default_rng(0).integers(category_count, size=row_count)
    table = pd.DataFrame({"kind": [f"k{code}" for code in codes], "y": codes % 2})
    assert list(infer_table(table).group_ids) == list(range(row_count))
    assert list(infer_table(pd.concat([table] * 2)).group_ids) == list(range(row_count)) * 2


def test_shuffled_duplicates_of_continuous_rows_share_a_group(infer_table):
    order = np.random.default_rng(0).permutation(np.tile(np.arange(ROW_COUNT), 6))
    groups = infer_table({"a": A[order], "y": (Y > 0)[order]}).group_ids
    assert len(set(zip(order, groups, strict=True))) == len(set(groups)) == ROW_COUNT


def test_equal_inputs_share_a_group_if_the_target_is_discrete(infer_table):
    table = infer_table({"a": [*A, A[0], A[0]], "y": [*(ROW_NUMBERS % 2), 0, 1]})
    assert list(table.group_ids[-2:]) == [table.group_ids[0]] * 2


def test_class_named_na_can_be_kept(infer_table):
    columns = {"a": A, "y": np.resize(["NA", "EU", "AS"], ROW_COUNT)}
    skipped = infer_table(columns).metadata.left_out
    assert [(rows.marker, rows.count) for rows in skipped] == [("NA", 20)]
    assert infer_table(columns, not_missing="NA").metadata.classes == ["AS", "EU", "NA"]


@pytest.mark.parametrize("unit", [" €", " km"])
def test_three_decimals_with_a_unit_are_ambiguous(infer_table, unit):
    columns = {"a": ROW_NUMBERS % 7, "y": [f"{number}.500{unit}" for number in ROW_NUMBERS]}
    with pytest.raises(UserError, match=r"Line 2: '1\.500.* is ambiguous; set decimal="):
        infer_table(columns)
    np.testing.assert_array_equal(
        infer_table(columns, decimal=",").target, 1000 * ROW_NUMBERS + 500
    )


@pytest.mark.parametrize("row", [0, 30])
@pytest.mark.parametrize("cell", ["sold", "ca. 12 kg", "12 lb", "12"])
def test_stray_cell_in_a_column_with_a_unit_is_named(infer_table, cell, row):
    y = [f"{number}.5 kg" for number in ROW_NUMBERS]
    y[row] = cell
    with pytest.raises(UserError, match=f"Line {row + 2}: '{cell}' in column 'y'"):
        infer_table({"a": A, "y": y})


def test_long_zero_padded_identifier_is_left_out(infer_table):
    codes = [f"{number:08}" for number in np.random.default_rng(0).integers(2e7, size=ROW_COUNT)]
    assert infer_table({"a": A, "code": codes, "y": Y}).metadata.inputs == ["a"]


@pytest.mark.parametrize(
    ("leak", "y"),
    [
        (np.where(Y > 0, "on", "off"), Y > 0),
        (Y, np.array([*"uvw"])[np.digitize(Y, [-0.5, 0.5])]),
        (np.exp(-Y / 3), Y),
    ],
)
def test_column_that_determines_the_target_is_named(infer_table, leak, y):
    (notice,) = describe_leakage(infer_table({"a": A, "leak": leak, "y": y}))
    assert notice.startswith("The column 'leak' determines 'y'")
    assert notice.endswith("exclude=leak")
    assert not describe_leakage(infer_table({"a": A, "near": Y + NOISE, "y": y}))
