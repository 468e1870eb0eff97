"""Parsing of delimited files and workbooks into raw tables."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fitless.core.errors import UserError
from fitless.tabular import limits
from fitless.tabular.metadata import SkipReason
from fitless.tabular.reader import read_table
from fitless.tabular.source import ReaderOptions, Table

COMMAS = "size,kind,price\n1.5,oak,10\n2.25,red fir,\n-3,,30.5\n"
SEMICOLONS = COMMAS.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, known_column="x", file_name="table.csv", **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, known_column, ReaderOptions(**options))

    return read_content


DIALECTS = {
    "plain": COMMAS,
    "tabs": COMMAS.replace(",", "\t"),
    "pipes": COMMAS.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": 'size,kind,price\n"1,5",oak,10\n"2,25",red fir,\n-3,,"30,5"\n',
    "aligned": ' size  kind       price\n 1.5   oak        10\n 2.25  "red fir"  NA\n -3  ?  30.5',
    "byte-order mark": "\ufeff" + COMMAS,
    "CRLF": COMMAS.replace("\n", "\r\n"),
    "CR": COMMAS.replace("\n", "\r"),
    "blank rows": "\n" + COMMAS.replace("\n", "\n  \n") + ",,\n",
    "title": "Timber prices\n" + COMMAS,
    "padded title": "Timber prices;;\n;;\n" + SEMICOLONS,
    "title as wide as the table": "Timber, by kind, in May\n\n" + COMMAS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "sentinels": "size,kind,price\n1.5,oak,10\n2.25,red fir,?\n−3,NA,30.5\n",
    "spaces": ' size , kind , price\n1.5 , oak, 10\n2.25, "red fir" , \n-3, , 30.5\n',
    "trailing delimiters": COMMAS.replace("\n", ",\n"),
    "footer": COMMAS + "Total,,40.5\nSource: the sawmill\n",
    "padded footer": COMMAS + "Source: the sawmill,,\n",
    "single quotes": "'size','kind','price'\n1.5,'oak',10\n2.25,'red fir',\n-3,,30.5\n",
    "tabs and spaces": 'size\tkind\tprice\n1.5  oak\t10.\n2.25 "red fir"\t?\n-3   ?\t30.5\n',
    "rupees": "size,kind,price\n1.5,oak,₹10\n2.25,red fir,\n-3,,₹ 30.50\n",
    "units": "size,kind,price\n1.5 m²,oak,10kr\n2.25 m²,red fir,\n-3 m²,,30.5 kr\n",
    "unit prefixes": "size;kind;price\nR$ 1,5;oak;CHF 10.00\nR$ 2,25;red fir;\n-R$ 3;;CHF 30.50\n",
    "concatenated files": COMMAS.replace("-3", "size,kind,price\n-3"),
    "total and mean": COMMAS + "Mean,,20.25\nTotal,,40.5\n",
    "currency": "size,kind,price\n1.5,oak,$10\n2.25,red fir,-\n-3,,$30.50\n",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_values(read_content, dialect):
    table = read_content(DIALECTS[dialect], "Price")
    assert list(table.columns) == ["size", "kind", "price"]
    np.testing.assert_array_equal(table.parse_numbers("size"), [1.5, 2.25, -3])
    np.testing.assert_array_equal(table.parse_numbers("price"), [10, np.nan, 30.5])
    assert list(table.parse_labels("kind").fillna("missing")) == ["oak", "red fir", "missing"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x\n2.5\n", {}, [2.5]),
        ("x\n2,5\n3,5\n", {"separator": ";"}, [2.5, 3.5]),
        ("x;y\n2,5;3,5\n", {}, [2.5]),
        ("x,y,\n1,2,\n3,4,a remark\n5,6,\n", {}, [1, 3, 5]),
        (",x\n0,2.5\n1,4\n", {}, [2.5, 4]),
        ('"x" "y"\n"1" 2.5 3\n"2" 4 5\n', {}, [2.5, 4]),
        ("x,y\n1.234,1\n2.500,2\n", {}, [1.234, 2.5]),
        ("x;y\n1.234;0,5\n2.500;2\n", {}, [1234, 2500]),
        ('x,y\n"1,234",0.5\n900,2\n', {}, [1234, 900]),
        ("x;y\n1,234;1\n2,500;2\n", {"decimal": ","}, [1.234, 2.5]),
        ("x;y\n1.234,5;1\n2 500;2\n", {}, [1234.5, 2500]),
        ("x,y\n-999.0,1\ngone,2\n1e3,3\n", {"missing": ["-999", "gone"]}, [np.nan, np.nan, 1000]),
        ("x,y\n98,98\n1,2\n", {"missing": "X:98"}, [np.nan, 1]),
        ("x,y\n98,98\n1,2\n", {"missing": {"y": [98]}}, [98, 1]),
        ("x,y\n98,98\n1,2\n", {"missing": 98, "not_missing": {"x": 98}}, [98, 1]),
        ("x,y\n0:00,1\n1,2\n", {"missing": "0:00"}, [np.nan, 1]),
        ("x,y\n0:00,1\n1,2\n", {"missing": ["x:0:00"]}, [np.nan, 1]),
        ('x,n,y\n1,"Elm St,\nBath, UK",2\n3,b,4\n', {}, [1, 3]),
        ("a,b\nx,y\n1,2\n", {"header_row": 2}, [1]),
        ("x\ty\n12%\t1\n", {"separator": "tab"}, [12]),
        ("x,é\n1,2\n".encode("cp1252"), {"encoding": "cp1252"}, [1]),
    ],
)
def test_parse_numbers(read_content, text, options, expected):
    np.testing.assert_array_equal(read_content(text, **options).parse_numbers("x"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1,234;1\n2,500;2\n", r"Line 2: '1,234' in column 'x'.*decimal=,"),
        ("x;y\n1.234;1\n2.500;2\n", r"Line 2: '1.234'.*decimal=\."),
        ("x;y\n1.5;1\n2.5;2\n3,5;3\n", "Line 4: '3,5'.*decimal=,"),
        ("x,y\n1,1\n\nabout 2,2\n", "Line 4: 'about 2' in column 'x'.*like -1.5"),
        ("x,y\n1,1\nnot known,2\n", "Line 3.*missing='not known'"),
        ("x,y\n1%,1\n0.2,2\n", "Line 3: '0.2'.* same unit"),
        ("x,y\n1,1\ninf,2\n", "Line 3: 'inf'"),
        ("x,y\n1,1\n1e999,2\n", "Line 3: '1e999'"),
        ("x,y\nkg,m\n1,2\n", "Line 2: 'kg' in column 'x' is not a number"),
        ("x\ty\n1.234\t1\n2.500\t2\n", "Line 2: '1.234'.*thousands separator"),
        ("x,y\n640 €,0.5\n1.250 €,2\n", r"Line 3: '1.250 €'.*decimal=\..*decimal=,"),
        ("x,y\n5 kg,1\n6 g,2\n", "Line 3: '6 g'.* same unit"),
        ("x,y\n1,2\n3,4\n" + "5,6,7\n" * 9, "Line 4 has 3 cells.*line 1 has 2"),
        ('x,n,y\n1,a,2\n3,"b,4\n5,c,6\n7,8",9\n', "Line 3 opens a quote.*up to line 5"),
        ('x\tn\ty\n1\ta\t2\n3\t"\t\n5\t"\t6\n', "Line 3 opens a quote.*up to line 4"),
        ('x,y\na,b\n"c,d\ne",f\n', "Line 3 opens a quote"),
        ("x,y\n1,2\n1,2,5\n3,4\n5,6\n7,8\n", "Line 3 has 3 cells.*separator="),
        ("x,y,z\n1,2,3\n1,2\n3,4,5\n", "Line 3 has 2 cells"),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', "Line 3 opens a quote"),
        ("1,2\n3,4\n", "no header row"),
        ("A,1.5\nB,2.5\n", "no header row, as line 1 contains 'A', '1.5'"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        ("x,é\n1,2\n".encode("cp1252"), "encoding=cp1252"),
    ],
)
def test_invalid_or_ambiguous_files_give_a_cause_and_a_hint(read_content, text, message):
    with pytest.raises(UserError, match=message) as error:
        read_content(text).parse_numbers("x")
    assert "\n" not in str(error.value)


def test_column_names_are_kept_verbatim(read_content):
    names = ["=1+1", "a_b & c", "$x$", "<b>", "NA", "2024"]
    assert list(read_content(",".join(names) + "\n1,2,3,4,5,6\n").columns) == names


def test_semicolon_file_may_have_commas_in_its_header(read_content):
    table = read_content("Patients\n\nmass, kg;height, m\n70,5;1,8\n61,2;1,65\n")
    np.testing.assert_array_equal(table.parse_numbers("height, m"), [1.8, 1.65])


def test_single_column_name_may_contain_spaces(read_content):
    assert list(read_content("bill length\n39.1\n40\n").columns) == ["bill length"]


def test_duplicate_and_empty_column_names_are_made_unique(read_content):
    table = read_content(",x,x\n1,2,3\n")
    assert list(table.columns) == ["unnamed 1", "x", "x (2)"]
    assert table.parse_numbers("x (2)")[0] == 3


def test_resolve_column(read_content):
    table = read_content("Body Mass,ab,AB\n1,2,3\n")
    assert table.resolve_column(" body_mass") == "Body Mass"
    assert table.resolve_column("AB") == "AB"
    with pytest.raises(UserError, match="'ab' or 'AB'"):
        table.resolve_column("Ab")
    with pytest.raises(UserError, match="'Body Mass', 'ab', 'AB'"):
        table.resolve_column("weight")


def test_parse_labels(read_content):
    table = read_content('x,y\nNone,1\n2.0,2\ne\u0301,3\n"a,\nb",4\nO\'Neil,5\n')
    assert list(table.parse_labels("x")) == ["None", "2", "é", "a,\nb", "O'Neil"]
    assert list(table.lines) == [2, 3, 4, 5, 7]


def test_quotes_after_the_sniffed_rows_are_parsed(read_content):
    table = read_content("x,y\n" + "a,1\n" * 300 + '"b, c",2\n')
    assert table.parse_labels("x").iloc[-1] == "b, c"


@pytest.mark.parametrize("limit", ["MAX_MEGABYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_size_limits_are_enforced(read_content, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    with pytest.raises(UserError, match="save fewer"):
        read_content(COMMAS)


def test_gzip_and_excel_give_the_same_cells(read_content, tmp_path):
    frame = pd.DataFrame({"x": [1.234, None, 3], "kind": ["é", "NA", "007"], "on": [True] * 3})
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    compressed = read_content(
        gzip.compress(frame.to_csv(index=False).encode()), file_name="t.csv.gz"
    )
    sheet = read_table(tmp_path / "t.xlsx", "x", ReaderOptions())
    assert list(sheet.lines) == [4, 5, 6]
    for table in (compressed, sheet):
        np.testing.assert_array_equal(table.parse_numbers("x"), frame.x)
        assert list(table.parse_labels("kind").fillna("missing")) == ["é", "missing", "007"]
        assert set(table.parse_labels("on")) == {"True"}


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("t.arff", b"@relation t\n@attribute x numeric\n@data\n1\n"),
        ("t.parquet", b"PAR1"),
        ("t.npz", b"PK"),
        ("t.bin", b"\x89\xff\xfe"),
        ("t.xlsx", b"x,y\n1,2\n"),
        ("t.csv.gz", b"x,y\n1,2\n"),
        ("t.csv.gz", gzip.compress(COMMAS.encode(), mtime=0)[:-12]),
    ],
)
def test_unsupported_and_corrupt_files_list_the_supported_formats(read_content, file_name, content):
    with pytest.raises(UserError, match=r"\.csv\.gz and \.xlsx"):
        read_content(content, file_name=file_name)


@pytest.mark.parametrize("label", ["All sites", "", "east"])
@pytest.mark.parametrize("excess", [0, 9])
def test_last_row_is_skipped_only_if_it_is_the_total(read_content, label, excess):
    x = np.random.default_rng(0).uniform(1, 9, 30).round(2)
    rows = "".join(f"east,{value}\n" for value in x)
    table = read_content(f"site,x\n{rows}{label},{x.sum() + excess:.2f}\n")
    assert table.skipped_lines == ({} if excess else {32: SkipReason.TOTALS})
    assert len(table.parse_numbers("x")) == 30 + bool(excess)


def test_short_column_is_not_searched_for_totals(read_content):
    assert list(read_content("x\n1\n2\n3\n").parse_numbers("x")) == [1, 2, 3]


@pytest.mark.parametrize(
    ("file_name", "delimiter"),
    [("t.csv", ","), ("t.dat", " "), ("t.csv.gz", ";"), ("t.xlsx", None)],
)
def test_size_estimate_from_the_head_bounds_the_dataset(
    tmp_path, monkeypatch, file_name, delimiter
):
    monkeypatch.setattr(limits, "HEAD_BYTES", 4000)
    rng, path = np.random.default_rng(0), tmp_path / file_name
    frame = pd.DataFrame({"x": rng.normal(size=600).round(3), "y": rng.normal(size=600).round(3)})
    frame["site"] = [f"s{index}" for index in np.sort(rng.integers(70, size=600))]
    frame["zip"] = [f"0{index}" for index in rng.integers(100, 170, size=600)]
    if delimiter:
        frame.to_csv(path, index=False, sep=delimiter)
    else:
        frame.to_excel(path, index=False)
    source = Table(source="table", table=str(path), target="y", decimal=".")
    size, (variables, _) = source.estimate_size(), source.build_dataset([0])
    assert 600 <= size.example_count < 1200
    assert 120 < variables["x_train"].values.shape[2] <= size.input_count


@pytest.mark.parametrize("totals_first", [False, True])
@pytest.mark.parametrize("grand_total", [False, True])
@pytest.mark.parametrize("sizes", [[12, 20, 9], [3, 2, 4, 1, 3, 5]])
def test_subtotals_are_skipped_in_any_language(read_content, sizes, grand_total, totals_first):
    blocks = [
        np.random.default_rng(index).uniform(1, 9, size).round(2)
        for index, size in enumerate(sizes)
    ]
    rows = []
    for block in blocks:
        rows += [f"Ost,{value}" for value in block] + [f"Zwischensumme,{block.sum():.2f}"]
    if grand_total:
        rows.append(f"Gesamt,{np.concatenate(blocks).sum():.2f}")
    table = read_content("\n".join(["site,x", *(rows[::-1] if totals_first else rows)]))
    assert sorted(table.parse_numbers("x")) == sorted(np.concatenate(blocks))
    assert list(table.skipped_lines.values()) == [SkipReason.TOTALS] * (len(sizes) + grand_total)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_have_no_false_totals(read_content, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "x": [1, 2, 3] * 8,
        "dose": [0, 0.2, 0.4, 0.6] * 6,
        "twice": rng.random(12).repeat(2),
    }
    for index in range(50):
        columns[f"count {index}"] = rng.poisson(rng.lognormal(size=24))
        columns[f"change {index}"] = rng.integers(-9, 10, 24)
    assert not read_content(pd.DataFrame(columns).to_csv(index=False)).skipped_lines


@pytest.mark.parametrize(
    ("head", "header_lines"),
    [
        ("x,mass,tree\nAnswer,Answer,Answer\n", [2]),
        ("x,mass,tree\n,kg,\n", [2]),
        ("x,mass,tree\nyes,,\n", []),
        ("x,mass,tree\n[-],[kg],\nQ1,Q2,Q3\n", [2, 3]),
        ("x,Which?,,,\nAnswer,,oak,oak,oak\n", [2]),
        ("x,mass,tree\nperhaps,NA,oak\n", []),
        ("x,mass,tree\nperhaps,3,elm\n", []),
    ],
)
def test_extra_header_rows_are_skipped(read_content, head, header_lines):
    trees = ",oak" * (head.splitlines()[0].count(",") - 1)
    rows = [f"{'yes' if index % 2 else 'no'},{index % 5}{trees}\n" for index in range(20)]
    table = read_content(head + "".join(rows))
    assert table.skipped_lines == dict.fromkeys(header_lines, SkipReason.EXTRA_HEADER)
    assert next(iter(table.columns)) == "x"


def test_every_line_is_a_data_row_or_is_reported_as_skipped(read_content):
    table = read_content("Title\n\nx,y\n1,2\n\n,\n3,4\n,\nA remark\n\n")
    assert list(table.lines) == [4, 7]
    skipped = {rows.reason: rows.lines for rows in table.group_skipped_rows()}
    assert skipped == {SkipReason.TITLE: [1], SkipReason.EMPTY: [5, 6, 8], SkipReason.FOOTER: [9]}


@pytest.fixture
def read_workbook(tmp_path):
    def read_workbook(sheets, hidden=(), merged=(), **options):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows:
                sheet.append(row)
        for cell_range in merged:
            sheet.merge_cells(cell_range)
        workbook.active = sheet
        workbook.save(tmp_path / "t.xlsx")
        return read_table(tmp_path / "t.xlsx", "x", ReaderOptions(**options))

    return read_workbook


def test_visible_sheet_with_the_known_column_is_selected(read_workbook):
    sheets = {"Cover": [["Read me"]], "2023": [["x"], [1]], "this year": [["X"], [2]]}
    assert read_workbook(sheets, hidden=["2023"]).sheet == "this year"
    assert list(read_workbook(sheets, sheet=2023).parse_numbers("x")) == [1]
    with pytest.raises(UserError, match=r"Each of the sheets '2023', 'this year'.* sheet=2023"):
        read_workbook(sheets)
    with pytest.raises(UserError, match=r"No sheet is named 'next'.*'Cover'"):
        read_workbook(sheets, sheet="next")
    with pytest.raises(UserError, match="None of the sheets 'a', 'b' has a column 'x'"):
        read_workbook({"a": [["y"]], "b": [["z"]]})


def test_merged_cell_fills_all_its_rows(read_workbook):
    rows = [["Trees"], ["kind", "x"], ["oak", 1], [None, 2], ["fir", 3], [None, None], [None, 4]]
    table = read_workbook({"a": rows}, merged=["A1:B1", "A3:A4", "A5:A7"])
    assert list(table.parse_labels("kind")) == ["oak", "oak", "fir", "fir"]
    assert table.skipped_lines == {1: SkipReason.TITLE, 6: SkipReason.EMPTY}


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_numeric_cells_ignore_the_decimal_mark_of_text_cells(read_workbook, options):
    rows = [["x", "y"], [1.234, "0,5"], ["1.234", 1], [817, 2], ["#DIV/0!", 3]]
    table = read_workbook({"a": rows}, **options)
    np.testing.assert_array_equal(table.parse_numbers("x"), [1.234, 1234, 817, np.nan])


@pytest.mark.parametrize("last_exponent", [10, 14])
def test_doubling_values_have_no_total(read_content, last_exponent):
    rows = "".join(f"run,{2**exponent}\n" for exponent in range(last_exponent + 1))
    assert not read_content(f"site,x\n{rows}").skipped_lines


def test_unlabelled_row_is_a_total_only_if_several_columns_sum(read_content):
    rows = np.random.default_rng(0).uniform(1, 9, (30, 2)).round(2)
    for last_row, is_total in (([rows[:, 0].sum(), 5], False), (rows.sum(axis=0), True)):
        content = pd.DataFrame([*rows, last_row], columns=["x", "y"]).to_csv(index=False)
        assert bool(read_content(content).skipped_lines) == is_total


def test_keep_totals_keeps_every_row(read_content):
    content = "site,x\n" + "east,2\n" * 20 + "Total,40\n"
    assert len(read_content(content).lines) == 20
    assert len(read_content(content, keep_totals=True).lines) == 21
