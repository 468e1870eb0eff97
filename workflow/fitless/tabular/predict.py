"""Predict the rows of a new file with a table's recommended model, averaged over its splits."""

import argparse
import shlex
import sys
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import ValidationError

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.fields import format_validation_error
from fitless.core.text import escape_spreadsheet_cell
from fitless.storage import netcdf
from fitless.storage.netcdf import Variable
from fitless.tabular import number_parsing
from fitless.tabular.cells import RawTable, normalize_name
from fitless.tabular.encoding import NumericEncoder, OneHotEncoder, TableEncoder
from fitless.tabular.file_summary import describe_skipped_rows
from fitless.tabular.metadata import ColumnMetadata, TableMetadata
from fitless.tabular.outliers import MIN_LEVELS, find_outliers, reject_outliers
from fitless.tabular.quoting import quote_list, quote_text
from fitless.tabular.reader import read_table
from fitless.tabular.source import ReaderOptions
from fitless.training.stored import ModelSpec, restore_calibrated_network

BATCH_SIZE = 4096
HDF5_SIGNATURE = b"\x89HDF"


class CellIssue(StrEnum):
    """Why a cell's value is substituted. The values appear in the output column `made up`."""

    MISSING = "empty"
    UNKNOWN_CATEGORY = "unknown"
    OUT_OF_RANGE = "out of range"


ISSUE_NOTES = {
    CellIssue.MISSING: "is empty in {}, and the missing value is imputed",
    CellIssue.UNKNOWN_CATEGORY: "has a category that the model does not know in {}, and is ignored",
    CellIssue.OUT_OF_RANGE: "is far outside the training range in {}, and is clipped",
}


class ParsedInput(NamedTuple):
    values: pd.Series
    #: For each issue, a Boolean mask of the affected rows.
    issue_masks: dict[CellIssue, pd.Series]


class PredictOptions(ReaderOptions):
    """Reader options whose hints are this command's flags, which extend the study's lists."""

    def format_option(self, key: str, *values: str) -> str:
        flag = f"--{key.replace('_', '-')}"
        return " ".join(f"{flag}={shlex.quote(value)}" for value in values) or flag


def _merge_options(training: ReaderOptions, overrides: dict[str, Any]) -> PredictOptions:
    # `sheet`, `header_row` and `decimal` are specific to the training file, so are not inherited.
    options: dict[str, Any] = {"separator": training.separator, "encoding": training.encoding}
    options |= {"keep_totals": training.keep_totals, **overrides}
    options["missing"] = training.missing + overrides.get("missing", [])
    options["not_missing"] = training.not_missing + overrides.get("not_missing", [])
    try:
        return PredictOptions.model_validate(options)
    except ValidationError as error:
        raise UserError(format_validation_error(error)) from None


def _check_unit(table: RawTable, name: str, training: ColumnMetadata | None) -> None:
    """Reject the column `name` if its unit is incompatible with that of the `training` column."""
    unit = table.detect_unit(name)
    is_symbol = len(unit) == 1 and number_parsing.is_unit_symbol(unit)
    if training is None:  # release 0.1.0 stored no column metadata, and parsed only unit symbols
        is_compatible = is_symbol or not unit
    elif unit and training.unit:
        is_compatible = unit == training.unit
    else:  # a unit may be omitted and a currency symbol added, but 0.2 could mean 20%
        is_compatible = "%" not in (unit, training.unit) and (is_symbol or not unit)
    is_present = ~np.isnan(table.parse_numbers(name))
    if is_compatible or not is_present.any():
        return
    expected = f"with {training.unit}" if training and training.unit else "without a unit"
    if training and training.low is not None:
        expected += f", from {training.low:g} to {training.high:g}"
    raise UserError(
        f"Column {quote_text(name)} has {quote_text(table.columns[name][is_present][0])}, but the "
        f"model was trained on numbers {expected}; use the same format"
    )


def _reject_new_sentinels(table: RawTable, name: str, training: ColumnMetadata | None) -> None:
    if training is None or training.low is None or training.high is None:
        return
    # A new file may have too few rows to detect outliers, so add values from the training range.
    training_range = np.linspace(training.low, training.high, MIN_LEVELS)
    outliers = find_outliers(np.r_[table.parse_numbers(name), training_range])
    if outliers and outliers.could_be_sentinels:
        unseen = [value for value in outliers.values if not training.low <= value <= training.high]
        reject_outliers(table, {name: outliers._replace(values=unseen)})


def _parse_numeric_input(
    table: RawTable, encoders: list[NumericEncoder], training: ColumnMetadata | None
) -> ParsedInput:
    """`encoders` holds one column's encoder from each split."""
    name = table.resolve_column(encoders[0].name)
    values = pd.Series(table.parse_numbers(name))
    _check_unit(table, name, training)
    _reject_new_sentinels(table, name, training)
    low, high = np.median([(encoder.low, encoder.high) for encoder in encoders], axis=0)
    issue_masks = {
        CellIssue.MISSING: values.isna(),
        CellIssue.OUT_OF_RANGE: (values < low) | (values > high),
    }
    if low == high and encoders[0].flag_gaps:  # a checkbox column, in which empty is a valid value
        del issue_masks[CellIssue.MISSING]
    return ParsedInput(values, issue_masks)


def _normalize_label(label: str) -> str:
    """Remove the differences that spreadsheets introduce: True becomes TRUE, and 007 becomes 7."""
    return normalize_name(label).lstrip("0") or "0"


def _parse_categorical_input(table: RawTable, encoders: list[OneHotEncoder]) -> ParsedInput:
    """`encoders` holds one column's encoder from each split."""
    values = table.parse_labels(table.resolve_column(encoders[0].name))
    categories = sorted({label for encoder in encoders for label in encoder.categories})
    spellings = pd.Series([label for label in categories if label], dtype="str")
    spellings.index = spellings.map(_normalize_label)
    unambiguous = spellings[~spellings.index.duplicated(keep=False)]
    respelled = values.map(_normalize_label, na_action="ignore").map(unambiguous.to_dict())
    values = values.where(values.isin(categories) | respelled.isna(), respelled)
    is_unseen = ~values.fillna("").isin(categories)
    issue_masks = {
        CellIssue.MISSING: is_unseen & values.isna(),
        CellIssue.UNKNOWN_CATEGORY: is_unseen & values.notna(),
    }
    return ParsedInput(values, issue_masks)


def _parse_inputs(table: RawTable, model: SavedModel) -> dict[str, ParsedInput]:
    inputs = {}
    for encoders in zip(*(encoder.root for encoder in model.encoders), strict=True):
        name = encoders[0].name
        if isinstance(encoders[0], OneHotEncoder):
            inputs[name] = _parse_categorical_input(table, list(encoders))
        else:
            training = model.metadata.get_column(name)
            inputs[name] = _parse_numeric_input(table, list(encoders), training)
    return inputs


def _describe_issues(inputs: dict[str, ParsedInput], row_count: int) -> tuple[pd.Series, list[str]]:
    """Return the output column `made up`, and one note for each issue of each input column."""
    row_issues, notes = pd.Series("", range(row_count)), []
    for name, (values, issue_masks) in inputs.items():
        for issue, mask in issue_masks.items():
            if not mask.any():
                continue
            row_issues[mask] += f"; {issue}: {name}"
            note = ISSUE_NOTES[issue].format(f"{mask.sum():,} of {row_count:,} rows")
            examples = values[mask].dropna().unique()
            if issue == CellIssue.UNKNOWN_CATEGORY:
                note += f": {quote_list(list(examples), 5)}"
            elif issue == CellIssue.OUT_OF_RANGE:
                note += f": it reaches {max(examples, key=abs):g}"
            notes.append(f"{quote_text(name)} {note}.")
    return row_issues.str.removeprefix("; "), notes


def _is_netcdf_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE


class SavedModel:
    """A table's model.nc, which holds an encoder and a network for each split."""

    def __init__(self, path: Path):
        self.path = path
        self.variables: Mapping[str, Variable] = {}
        if _is_netcdf_file(path):
            self.variables, self.attrs = netcdf.read_file(path)
        if "encoding" not in self.variables or "seed" not in self.variables["encoding"].dims:
            raise UserError(
                f"{path} is no model file. The first argument is the model.nc of a table's study, "
                "and the second is the table."
            )
        self.metadata = TableMetadata.model_validate(self.attrs["table"])
        data_config, keys = self.attrs["data"], ReaderOptions.model_fields
        self.reader_options = ReaderOptions.model_validate(
            {key: value for key, value in data_config.items() if key in keys}
        )
        serialized_encoders = self.variables["encoding"].values
        self.encoders = list(map(TableEncoder.model_validate_json, serialized_encoders))

    def predict_mean(self, inputs: pd.DataFrame) -> np.ndarray:
        """Return the mean over splits, of shape (rows, outputs).

        It holds class probabilities, or else the target in its original units.
        """
        total: Any = 0
        for split_index in range(len(self.encoders)):
            output = self._run_network(split_index, inputs)
            if self.metadata.classes:
                if output.shape[1] == 1:  # a custom loss may take one logit for two classes
                    output = torch.nn.functional.pad(output, (1, 0))
                total += output.softmax(1)
            else:
                scale = self.variables["target_scale"].values[split_index]
                total += output * scale + self.variables["target_mean"].values[split_index]
        return total.numpy() / len(self.encoders)

    def _run_network(self, split_index: int, inputs: pd.DataFrame) -> torch.Tensor:
        """Return one split's logits or standardized targets, of shape (rows, outputs)."""
        if shape := ModelSpec.model_validate(self.attrs).input_shape:
            width = shape[0]
        else:  # the constant or the linear model
            width = self.variables["weight_0"].values.shape[-1]
        network = restore_calibrated_network(self.variables, self.attrs, split_index, self.path)
        x = torch.from_numpy(self.encoders[split_index].encode_rows(inputs, width))
        x = x.to(next(network.parameters()).dtype)
        with torch.no_grad(), user_code.wrap_user_errors():
            output = torch.cat([network(batch) for batch in x.split(BATCH_SIZE)])
        return output.double().reshape(len(x), -1)


def predict(model_path: Path, table_path: Path, **overrides: Any) -> tuple[pd.DataFrame, list[str]]:
    """Return one row of predictions for each data row of `table_path`, and notes for the user.

    `overrides` are fields of `ReaderOptions`.
    """
    model = SavedModel(model_path)
    metadata, options = model.metadata, _merge_options(model.reader_options, overrides)
    table = read_table(table_path, metadata.inputs[0], options, metadata)
    inputs = _parse_inputs(table, model)
    outputs = model.predict_mean(pd.DataFrame({name: inputs[name].values for name in inputs}))

    columns = {"line": table.lines}
    if metadata.classes:
        labels = np.array([escape_spreadsheet_cell(label) for label in metadata.classes])
        columns[f"predicted {metadata.target}"] = labels[outputs.argmax(1)]
        for label, probabilities in zip(metadata.classes, outputs.T, strict=True):
            columns[f"probability of {label}"] = probabilities
    else:
        columns[f"predicted {metadata.target}"] = outputs[:, 0]
    row_issues, notes = _describe_issues(inputs, len(table.lines))
    if notes:
        columns["made up"] = row_issues
        notes.append("The column 'made up' marks those rows; their predictions are less reliable.")
    for skipped in table.group_skipped_rows():
        notes.append(f"Left out {describe_skipped_rows(skipped, metadata)}.")
    return pd.DataFrame(columns), notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    add_argument = parser.add_argument
    add_argument("model_path", type=Path, metavar="model", help="data/results/<study>/model.nc")
    add_argument("table_path", type=Path, metavar="table", help="a file with the input columns")
    add_argument("--sheet", help="the sheet to read, if several have those columns")
    add_argument("--separator", help="the delimiter (default: as in training)")
    add_argument("--encoding", help="the text encoding (default: as in training)")
    add_argument("--decimal", choices=[".", ","])
    add_argument("--header-row", type=int, metavar="LINE")
    add_argument("--missing", action="append", help="a further [COLUMN:]VALUE that means missing")
    add_argument("--not-missing", action="append", help="a [COLUMN:]VALUE that is not a sentinel")
    add_argument("--keep-totals", action="store_true", help="predict rows that look like totals")
    try:
        predictions, notes = predict(**vars(parser.parse_args()))
    except UserError as error:
        sys.exit(f"fitless: {error}")
    for note in notes:
        print(note, file=sys.stderr)
    predictions.to_csv(sys.stdout.buffer, index=False, float_format="%.9g")
