"""Grouped, stratified splitting of a fixed set of rows, and the variables that store splits."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from fitless.datasets.metadata import SPLITS
from fitless.storage.netcdf import Variable, make_variable

TIME_BLOCK_COUNT = 10
#: For each replicate, its training, validation and test rows.
Splits = Sequence[Sequence[np.ndarray]]


def shuffle_groups(
    groups: np.ndarray,
    strata: np.ndarray | None,
    rng: np.random.Generator,
    rarest_last: bool = False,
) -> np.ndarray:
    """Return the group ids in a random order in which every contiguous slice is stratified.

    `rarest_last` moves a stratum's only group to the end, so that training keeps that class.
    """
    group_ids, first_rows = np.unique(groups, return_index=True)
    classes = np.zeros(len(group_ids)) if strata is None else strata[first_rows]
    # Each stratum's groups are spread evenly from 0 to 1.
    positions = np.empty(len(group_ids))
    for stratum in np.unique(classes):
        in_stratum = classes == stratum
        count = int(in_stratum.sum())
        positions[in_stratum] = (rng.permutation(count) + rng.random()) / count
        if rarest_last and count == 1:
            positions[in_stratum] += 1
    return group_ids[positions.argsort(kind="stable")]


def assign_time_blocks(ranks: np.ndarray) -> np.ndarray:
    """Return each row's time block index. `ranks` are the rows' dense ranks in time, from 0."""
    rank_count = ranks.max() + 1
    return ranks * min(TIME_BLOCK_COUNT, rank_count) // rank_count


def encode_by_first_occurrence(values: np.ndarray) -> np.ndarray:
    """Return codes from 0 for `values`, which increase in the order of their first rows."""
    _, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[codes]


def stack_padded(arrays: Sequence[np.ndarray], fill_value: float) -> np.ndarray:
    """Stack `arrays` along a new first axis, padding their last axis with `fill_value`."""
    max_length = max(array.shape[-1] for array in arrays)
    stacked = np.full((len(arrays), *arrays[0].shape[:-1], max_length), fill_value, arrays[0].dtype)
    for destination, array in zip(stacked, arrays, strict=True):
        destination[..., : array.shape[-1]] = array
    return stacked


def make_group_id_variables(groups: np.ndarray, splits: Splits) -> dict[str, Variable]:
    """Store each held-out example's group id, which identifies it across replicates."""
    variables = {}
    for split in ("validation", "test"):
        group_ids = stack_padded([groups[rows[SPLITS.index(split)]] for rows in splits], -1)
        variables[f"unit_{split}"] = make_variable(
            f"draw {split}_example",
            group_ids.astype(np.int32),
            "the example's group, or -1 for padding",
        )
    return variables


def make_row_index_variables(splits: Splits) -> dict[str, Variable]:
    return {
        f"rows_{split}": make_variable(
            f"draw {split}_example",
            stack_padded(replicate_rows, -1).astype(np.int32),
            "the example's row, or -1 for padding",
        )
        for split, replicate_rows in zip(SPLITS, zip(*splits, strict=True), strict=True)
    }


def merge_groups(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Merge the groups that share a label, and renumber them. A label of -1 means none."""
    group_count, labelled = groups.max() + 1, labels >= 0
    edges = groups[labelled], group_count + labels[labelled]
    node_count = group_count + labels.max() + 1
    adjacency = coo_array((np.ones(labelled.sum()), edges), shape=(node_count, node_count))
    components = csgraph.connected_components(adjacency, directed=False)[1]
    return np.unique(components[groups], return_inverse=True)[1]
