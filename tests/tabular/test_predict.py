"""Prediction for new files with a table's saved model."""

import sys

import numpy as np
import pandas as pd
import pytest

from fitless.core.errors import UserError
from fitless.tabular.predict import main, predict
from support import DEFAULT_CONFIG, build_in_process

MODEL_PATH = "data/results/own/model.nc"
#: The targets here are linear, so the networks need not be accurate.
FAST_CONFIG = {
    "model": {"hidden": [4]},
    "training": {"steps": 20, "learning_rate": 0.01},
    "sweeps": dict.fromkeys(DEFAULT_CONFIG["table_defaults"]["sweeps"]) | {"l2": [0.01]},
}


def train_predictor(directory, table, **options):
    """Train on `table`. Return a function from a new file's lines to predictions and notes."""
    table.to_csv(directory / "data.csv", index=False)
    study = {"data": {"table": "data.csv", "target": "y", **options}}
    config = {"table_defaults": FAST_CONFIG, "studies": {"own": study}, "only": "own", "seeds": 3}
    build_in_process(directory, config, targets=[MODEL_PATH])

    def predict_lines(*lines, **flags):
        (directory / "new.csv").write_text("\n".join(lines), encoding="utf-8")
        return predict(directory / MODEL_PATH, directory / "new.csv", **flags)

    predict_lines.directory = directory
    return predict_lines


@pytest.fixture(scope="module")
def predict_shop(tmp_path_factory):
    """A predictor with numeric, categorical, percentage and code inputs."""
    rng = np.random.default_rng(0)
    size, discount, member = rng.uniform(1, 9, 60), rng.integers(1, 40, 60), rng.random(60) < 0.5
    table = pd.DataFrame({"size": size, "member": member})
    table["discount"] = [f"{value}%" for value in discount]
    table["zip"] = rng.choice(["02134", "10027"], 60)
    table["y"] = 4 * size + discount + 20 * member + rng.normal(size=60)
    return train_predictor(tmp_path_factory.mktemp("shop"), table, missing="size:-1")


HEADER = "size,discount,member,zip"


def test_spreadsheet_respellings_give_the_same_prediction(predict_shop):
    predictions, notes = predict_shop(HEADER, "5,20%,True,02134", "5.0,20 %,TRUE,2134")
    assert list(predictions) == ["line", "predicted y"] and not notes
    original, respelled = predictions["predicted y"]
    assert original == respelled == pytest.approx(60, abs=2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["5,0.2,True,02134"], "'discount' has '0.2'.* with %"),
        (["5%,20%,True,02134"], "'size' has '5%'.* without a unit"),
        (["5k,20%,True,02134"], "'size' has '5k'.* without a unit"),
        (["-999,20%,True,02134"], " --missing=-999 .* --not-missing=-999 "),
        ([f"{size},20%,True,02134" for size in (-200, 3, 4, -200)], "--missing=-200"),
        (["five,20%,True,02134"], "Line 2: 'five'.*--missing=five"),
    ],
)
def test_incompatible_units_sentinels_and_text_are_rejected(predict_shop, rows, message):
    with pytest.raises(UserError, match=message):
        predict_shop(HEADER, *rows)


def test_swapped_arguments_are_explained(predict_shop):
    predict_shop(HEADER, "5,20%,True,02134")
    with pytest.raises(UserError, match=r"new.csv is no model file. The first argument") as error:
        predict(predict_shop.directory / "new.csv", predict_shop.directory / MODEL_PATH)
    assert "delete" not in str(error.value).lower()


def test_rows_with_substituted_inputs_are_marked(predict_shop):
    rows = ["5,20%,True,02134", "5,,,02134", "5,20%,maybe,02134", "80,20%,True,02134"]
    predictions, notes = predict_shop(HEADER, *rows)
    expected = ["", "empty: member; empty: discount", "unknown: member", "out of range: size"]
    assert list(predictions["made up"]) == expected
    assert any(note.startswith("'discount' is empty in 1 of 4 rows") for note in notes)


def test_column_specific_sentinels_apply_only_to_that_column(predict_shop):
    predictions, _ = predict_shop(
        HEADER, "-1,-1%,True,02134", "5,5%,True,02134", missing=["discount:5"]
    )
    assert list(predictions["made up"]) == ["empty: size", "empty: discount"]


def test_skipped_empty_rows_are_reported(predict_shop):
    predictions, notes = predict_shop(
        HEADER, "5,20%,True,02134", ",,,", "", "6,20%,True,02134", ",,,"
    )
    assert list(predictions.line) == [2, 5]
    assert notes == ["Left out lines 3–4, 6 (empty)."]


def test_training_decimal_mark_applies_only_with_the_training_delimiter(predict_shop):
    def predict_size(delimiter, size, **flags):
        lines = (line.replace(",", delimiter) for line in (HEADER, "{},20%,True,02134"))
        predictions, _ = predict_shop(*(line.format(size) for line in lines), **flags)
        return predictions["predicted y"].item()

    expected = predict_size(",", "1.500")
    assert predict_size(";", "1,5") == predict_size(";", "1.500", decimal=".") == expected
    for delimiter in ";\t":
        with pytest.raises(UserError, match=r"'1.500'.* --decimal=\. .* --decimal=, "):
            predict_size(delimiter, "1.500")


def test_new_file_is_parsed_with_the_training_decimal_mark(tmp_path):
    area = np.random.default_rng(0).integers(1000, 9000, 60)
    table = pd.DataFrame(
        {"area": [f"{value:,}".replace(",", ".") for value in area], "y": 2 * area}
    )
    predict_area = train_predictor(tmp_path, table, decimal=",")
    for lines in (["area", "2.500"], ["area", "2500.0"], ["area,n", "2.500,1"]):
        assert predict_area(*lines)[0]["predicted y"].item() == pytest.approx(5000, rel=0.02)


def test_command_line_accepts_a_sheet(predict_shop, monkeypatch, capfd):
    new_rows = pd.DataFrame({"size": [5], "discount": "20%", "member": True, "zip": "02134"})
    directory = predict_shop.directory
    with pd.ExcelWriter(directory / "new.xlsx") as workbook:
        new_rows.assign(size=1).to_excel(workbook, sheet_name="last year")
        new_rows.to_excel(workbook, sheet_name="now")
    command = ["fitless-predict", str(directory / MODEL_PATH), str(directory / "new.xlsx")]
    monkeypatch.setattr(sys, "argv", command)
    with pytest.raises(SystemExit, match="--sheet='last year'"):
        main()
    command.append("--sheet=now")
    main()
    assert float(capfd.readouterr().out.split(",")[-1]) == pytest.approx(60, abs=2)
