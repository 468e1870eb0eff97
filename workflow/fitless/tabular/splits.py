"""Build a table's dataset. Each replicate is a split, encoded by a fit to its training rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fitless.core.errors import UserError
from fitless.datasets import Dataset, notices, splitting
from fitless.datasets.metadata import SPLITS
from fitless.storage.netcdf import Variable, make_variable
from fitless.tabular import duplicates, leakage, time_series
from fitless.tabular.encoding import TableEncoder, compute_max_width
from fitless.tabular.limits import MAX_CELLS
from fitless.tabular.reader import read_table
from fitless.tabular.source import Table
from fitless.tabular.type_inference import TypedTable, infer_types

OVERLAP_HINT = "They are assumed to be equal by chance; if they are duplicates, remove them."


def encode_splits(table: TypedTable, splits: list[list[np.ndarray]]) -> dict[str, Variable]:
    """Return the encoded examples, the encoders and the target scaling as dataset variables.

    `splits` holds each replicate's training, validation and test row indices.
    """
    width = compute_max_width(table.inputs)
    if len(table.target) * width > MAX_CELLS:
        raise UserError(
            f"{len(table.target):,} rows of {width:,} encoded inputs exceed the limit of "
            f"{MAX_CELLS:,} cells; use fewer rows, or set exclude="
        )
    encoders = [TableEncoder.fit_columns(table.inputs.iloc[train]) for train, _, _ in splits]
    means, scales = np.zeros(len(splits)), np.ones(len(splits))
    if not table.metadata.classes:
        means = np.array([table.target[train].mean() for train, _, _ in splits])
        scales = np.array([table.target[train].std() or 1.0 for train, _, _ in splits])

    serialized_encoders = [encoder.model_dump_json() for encoder in encoders]
    variables = {
        "encoding": make_variable("draw", serialized_encoders, "the inputs' encoding"),
        "target_mean": make_variable("draw", means, "subtracted from the target"),
        "target_scale": make_variable("draw", scales, "the target is then divided by this"),
    }
    # The arrays are preallocated and filled in place, since they are most of the job's memory.
    for split, replicate_rows in zip(SPLITS, zip(*splits, strict=True), strict=True):
        shape, dims = (len(splits), max(map(len, replicate_rows))), f"draw {split}_example"
        x, y = np.zeros((*shape, width), np.float32), np.full(shape, np.nan, np.float32)
        for index, rows in enumerate(replicate_rows):
            x[index, : len(rows)] = encoders[index].encode_rows(table.inputs.iloc[rows], width)
            y[index, : len(rows)] = (table.target[rows] - means[index]) / scales[index]
        variables[f"x_{split}"] = make_variable(f"{dims} input", x, f"inputs of the {split} set")
        variables[f"y_{split}"] = make_variable(dims, y, f"targets of the {split} set")
    return variables


def build_dataset(source: Table, replicates: Sequence[int]) -> Dataset:
    table = infer_types(read_table(Path(source.table), source.target, source), source)
    metadata, strata = table.metadata, None
    duplicate_ids = duplicates.group_duplicates(table.inputs, table.target)
    group_ids = duplicates.merge_user_groups(duplicate_ids, table.group_labels)
    series = time_series.detect_time_series(table, duplicate_ids, source.time_series)
    if series:
        group_ids = series.blocks
    elif metadata.classes and not source.group:
        strata = table.target
    if not metadata.ordered_by:  # equal rows with different dates are not duplicates
        metadata.copies = metadata.rows - len(np.unique(duplicate_ids))
    metadata.groups = len(np.unique(group_ids))

    sentences = leakage.describe_leakage(table)
    if series:
        sentences += series.describe_blocks("time_series=false")
    row_ids = duplicates.identify_rows(table.inputs, table.target)
    train, _, test = source.split_rows(group_ids, strata, 0)
    sentences += notices.describe_overlap(row_ids[train], row_ids[test], OVERLAP_HINT)

    splits = [source.split_rows(group_ids, strata, replicate) for replicate in replicates]
    variables = encode_splits(table, splits) | splitting.make_group_id_variables(group_ids, splits)
    variables["seed"] = make_variable("draw", replicates, "seed of the split")
    attributes = {
        "classes": len(metadata.classes),
        "table": metadata.model_dump(mode="json"),
        "notices": sentences,
    }
    return variables, source.get_split_metadata(group_ids) | attributes
