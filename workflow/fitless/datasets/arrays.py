"""Examples from a user's .npz file, with either random or provided splits."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fitless.core.enums import DatasetCapability, Sampling
from fitless.core.errors import UserError
from fitless.core.fields import NameList, make_unknown_name_error
from fitless.datasets import (
    SPLITS,
    Dataset,
    DatasetSize,
    ResplitSource,
    autocorrelation,
    duplicates,
    notices,
    npz,
    splitting,
    targets,
)
from fitless.datasets.npz import ArrayHeader
from fitless.datasets.time_series import TimeSeries
from fitless.datasets.windows import find_windows

MIN_EXAMPLES, MIN_GROUPS = 20, 5
ARRAY_NAMES = [
    "x",
    "y",
    *(f"{prefix}_{split}" for split in SPLITS for prefix in "xy"),
    "group",
    "split",
]
#: The values of the array `split`.
TRAIN, VALIDATION, TEST = range(3)
OVERLAP_HINT = "Unless they are equal by chance, remove the duplicates."


class ArraySource(ResplitSource):
    title = "Custom"
    arrays: str
    #: The names of the arrays in the file to ignore.
    exclude: NameList = []

    @property
    def capabilities(self) -> set[DatasetCapability]:
        return super().capabilities | {DatasetCapability.SIGNALS}

    @property
    def files(self) -> list[Path]:
        return [Path(self.arrays)]

    @property
    def provided_split_count(self) -> int | None:
        """A single provided split is a fixed test set, which allows any number of replicates."""
        split = self._read_headers().get("split")
        if split and len(split.shape) == 2 and split.shape[0] > 1:
            return split.shape[0]
        return None

    def _read_headers(self) -> dict[str, ArrayHeader]:
        """Return the headers of the arrays that are not excluded, and reject unknown names."""
        available = npz.read_headers(Path(self.arrays))
        for name in self.exclude:
            if name not in available:
                error = make_unknown_name_error("array", name, list(available))
                raise UserError(f"{self.arrays}: data.exclude: {error}")
        used = {name: header for name, header in available.items() if name not in self.exclude}
        if unknown_names := [name for name in used if name not in ARRAY_NAMES]:
            error = make_unknown_name_error("array", unknown_names[0], ARRAY_NAMES)
            raise UserError(
                f"{self.arrays}: {error}. Rename it, "
                f"or set data.exclude: [{', '.join([*self.exclude, *unknown_names])}]"
            )
        return used

    def _find_split_arrays(self, headers: dict[str, ArrayHeader]) -> dict[str, tuple[str, str]]:
        """Return the names of the input and target arrays of each split in the file."""
        pairs = {split: (f"x_{split}", f"y_{split}") for split in SPLITS}
        if headers.keys().isdisjoint(pairs["train"]):
            pairs["train"] = ("x", "y")
        elif "x" in headers or "y" in headers:
            raise UserError(f"{self.arrays} must hold x and y, or x_train and y_train, not both.")
        split_arrays = {}
        for split, names in pairs.items():
            if split == "train" or not headers.keys().isdisjoint(names):
                if not all(name in headers and headers[name].shape for name in names):
                    available = ", ".join(headers) or "nothing"
                    raise UserError(
                        f"{self.arrays} must hold {' and '.join(names)}, and has {available}."
                    )
                split_arrays[split] = names
        if "validation" in split_arrays and "test" not in split_arrays:
            raise UserError(f"{self.arrays} has a validation set, so it needs x_test and y_test.")
        if "split" in headers and "test" in split_arrays:
            raise UserError(f"{self.arrays} has both split and x_test; add one to data.exclude.")
        return split_arrays

    def estimate_size(self) -> DatasetSize:
        headers = self._read_headers()
        split_arrays = self._find_split_arrays(headers)
        if "test_share" in self.model_fields_set and ("test" in split_arrays or "split" in headers):
            raise UserError(
                f"config: {self.arrays} provides a test set; remove data.test_share: "
                f"{self.test_share}."
            )
        x, y = (headers[name] for name in split_arrays["train"])
        row_count = sum(headers[y_name].shape[0] for _, y_name in split_arrays.values())
        input_count = math.prod(x.shape[1:])
        output_count = max(math.prod(y.shape[1:]), 10)
        shared_bytes = row_count * input_count * x.dtype.itemsize
        return DatasetSize(max(y.shape[0], 1), row_count, input_count, output_count, shared_bytes)

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        headers = self._read_headers()
        split_arrays = self._find_split_arrays(headers)
        checksums = {name: headers[name].crc for names in split_arrays.values() for name in names}
        x, y = npz.read_examples(Path(self.arrays), checksums)
        class_count = targets.count_classes(y, self.task, self.arrays)
        y = targets.convert_targets(y, class_count)
        sizes = {split: headers[y_name].shape[0] for split, (_, y_name) in split_arrays.items()}
        assignments = self._read_assignments(headers, sizes)
        if class_count and assignments is not None:
            self._check_provided_classes(y, assignments)

        example_ids = splitting.encode_by_first_occurrence(duplicates.hash_examples(x, y))
        labels = self._read_group_labels(headers, sizes, assignments)
        groups = self._compute_group_ids(x, example_ids, labels)
        series = self._detect_time_series(x, y, class_count, example_ids, labels)
        strata = y if class_count and y.ndim == 1 and not series else None

        def split_replicate(replicate: int) -> list[np.ndarray]:
            units = series.blocks if series else groups
            if assignments is None:
                rows = self.split_rows(units, strata, replicate)
                return series.purge_training_rows(rows) if series else rows
            return self._apply_assignment(assignments, units, strata, replicate)

        train, _, test = split_replicate(0)
        sentences = notices.describe_scale(x, "x") + notices.describe_scale(y, "y")
        sentences += notices.describe_overlap(example_ids[train], example_ids[test], OVERLAP_HINT)
        if series:
            sentences += series.describe_overlap(train, test)
        if assignments is not None:
            split_metadata = self._get_provided_split_metadata(assignments)
        else:
            if series:
                groups = series.blocks
                sentences = series.describe_blocks("data.time_series: false") + sentences
            split_metadata = self.get_split_metadata(groups)

        splits = [split_replicate(replicate) for replicate in replicates or [0]]
        variables = splitting.make_row_index_variables(splits)
        variables |= splitting.make_group_id_variables(groups, splits)
        return variables, split_metadata | {
            "classes": class_count,
            "positions": targets.count_positions(y, class_count),
            "checksums": checksums,
            "notices": sentences,
        }

    def _check_provided_classes(self, y: np.ndarray, assignments: np.ndarray) -> None:
        """Compare the examples that train in any provided split with those that any holds out."""
        train_y = y[(assignments == TRAIN).any(axis=0)]
        for split_index in (VALIDATION, TEST):
            if (is_held_out := (assignments == split_index).any(axis=0)).any():
                split = SPLITS[split_index]
                targets.check_same_classes(train_y, y[is_held_out], split, self.arrays)

    def _detect_time_series(
        self,
        x: np.ndarray,
        y: np.ndarray,
        class_count: int,
        example_ids: np.ndarray,
        labels: np.ndarray | None,
    ) -> TimeSeries | None:
        """The user's groups, `labels`, take precedence over time blocks."""
        if labels is not None and self.time_series:
            raise UserError(
                f"{self.arrays} has group, which conflicts with data.time_series: true. "
                "Remove that key, or set data.exclude: [group]"
            )
        if labels is not None or self.time_series is False:
            return None
        if windows := find_windows(x):
            cause = "The examples are overlapping windows"
            return TimeSeries(splitting.assign_time_blocks(windows.ranks), cause, windows)
        # A duplicate stays in the block of its first occurrence.
        blocks = splitting.assign_time_blocks(example_ids)
        if self.time_series:
            return TimeSeries(blocks, "data.time_series is true")
        if targets.count_positions(y, class_count):
            return None
        rows = np.unique(example_ids, return_index=True)[1][: autocorrelation.MAX_ROWS]
        inputs = autocorrelation.subsample_features(x.reshape(len(x), -1))[rows]
        if autocorrelation.is_time_series(inputs, y[rows], bool(class_count)):
            return TimeSeries(blocks, autocorrelation.CAUSE)
        return None

    def _read_array(self, name: str, headers: dict[str, ArrayHeader]) -> np.ndarray:
        return npz.read_array(Path(self.arrays), name, headers[name].crc)

    def _read_assignments(
        self, headers: dict[str, ArrayHeader], sizes: dict[str, int]
    ) -> np.ndarray | None:
        """Return each row's index in `SPLITS`, of shape (provided split, row), or None."""
        if "test" in sizes:
            return np.repeat([SPLITS.index(split) for split in sizes], list(sizes.values()))[None]
        if "split" not in headers:
            return None
        assignments = np.atleast_2d(self._read_array("split", headers))
        if assignments.shape[1:] != (sizes["train"],) or not assignments.size:
            raise UserError(
                f"{self.arrays} gives split of shape {headers['split'].shape}; "
                f"it must be (splits, {sizes['train']})."
            )
        if (
            assignments.dtype.kind not in "iuf"
            or not np.isin(assignments, (TRAIN, VALIDATION, TEST)).all()
        ):
            raise UserError(
                f"{self.arrays}: split may hold only 0 (train), 1 (validation) and 2 (test)."
            )
        for replicate, assignment in enumerate(assignments):
            if TRAIN not in assignment or TEST not in assignment:
                raise UserError(
                    f"{self.arrays}: split {replicate} needs both a 0 (train) and a 2 (test)."
                )
        return assignments

    def _read_group_labels(
        self, headers: dict[str, ArrayHeader], sizes: dict[str, int], assignments: np.ndarray | None
    ) -> np.ndarray | None:
        """Encode the array `group` as integers. Each row beyond its end gets a unique label."""
        if "group" not in headers:
            return None
        if headers["group"].dtype == object:
            raise UserError(f"{self.arrays}: group has dtype object; save it with .astype(str).")
        group, row_count = self._read_array("group", headers).squeeze(), sum(sizes.values())
        if group.shape not in ((sizes["train"],), (row_count,)):
            raise UserError(
                f"{self.arrays} gives group of shape {group.shape}; it must have one value for "
                f"each of the {row_count} examples, or for each training example."
            )
        if (nan_indices := np.flatnonzero(group != group)).size:
            raise UserError(f"{self.arrays} gives nan in group, at example {nan_indices[0]}.")
        names, labels = np.unique(group, return_inverse=True)
        for assignment in [] if assignments is None else assignments[:, : len(labels)]:
            split_of_group = np.empty(len(names))
            split_of_group[labels] = assignment
            if (divided_groups := labels[split_of_group[labels] != assignment]).size:
                raise UserError(
                    f"{self.arrays}: the provided split divides group {names[divided_groups[0]]}. "
                    "Keep each group in one set, or set data.exclude: [group]"
                )
        return np.append(labels, len(names) + np.arange(row_count - len(labels)))

    def _compute_group_ids(
        self, x: np.ndarray, example_ids: np.ndarray, labels: np.ndarray | None
    ) -> np.ndarray:
        """Return each row's group id. Duplicates share one, so none leaks into the test set."""
        groups, distinct_count = example_ids, example_ids.max() + 1
        if distinct_count < MIN_EXAMPLES:
            raise UserError(
                f"{self.arrays} has {distinct_count} distinct examples; "
                f"at least {MIN_EXAMPLES} are required."
            )
        if labels is not None:
            # Examples that are equal by chance would chain all groups into one.
            are_duplicates = (
                duplicates.estimate_collision_probability(x)
                <= duplicates.CONTINUOUS_COLLISION_PROBABILITY
            )
            groups = splitting.merge_groups(groups, labels) if are_duplicates else labels
        # Number the groups in row order, so that the splits do not depend on the values.
        groups = splitting.encode_by_first_occurrence(groups)
        if (group_count := groups.max() + 1) < MIN_GROUPS:
            raise UserError(
                f"{self.arrays} has {group_count} groups, where those that share an example "
                f"count as one; at least {MIN_GROUPS} are required."
            )
        return groups

    def _apply_assignment(
        self, assignments: np.ndarray, groups: np.ndarray, strata: np.ndarray | None, replicate: int
    ) -> list[np.ndarray]:
        """Return a provided split's rows, holding out training rows if it has no validation set."""
        assignment = assignments[replicate if len(assignments) > 1 else 0]
        train, validation, test = (
            np.flatnonzero(assignment == split_index) for split_index in range(len(SPLITS))
        )
        if not validation.size:
            train, validation = self.split_validation_rows(
                train, groups, strata, self.validation_share, replicate
            )
        if not train.size:
            raise UserError(
                f"{self.arrays}: replicate {replicate} has too few groups to train and validate."
            )
        return [train, validation, test]

    def _get_provided_split_metadata(self, assignments: np.ndarray) -> dict[str, Any]:
        """Average over all provided splits, so that every dataset file has the same metadata."""
        is_test = assignments == TEST
        train_fraction = np.where(
            (assignments == VALIDATION).any(axis=1), 1, 1 - self.validation_share
        )
        split_metadata: dict[str, Any] = {
            "epoch_size": round(np.mean(train_fraction * (assignments == TRAIN).sum(axis=1))),
            "test_size": round(is_test.sum(axis=1).mean()),
            "given_splits": len(assignments) if len(assignments) > 1 else 0,
        }
        if (is_test == is_test[0]).all():
            return split_metadata | {"sampling": Sampling.TEST_SET}
        return split_metadata | {
            "sampling": Sampling.SPLITS,
            "overlap": is_test.sum() / (~is_test).sum(),
        }
