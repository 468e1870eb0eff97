"""Encode columns as network inputs. An encoder is fitted on training rows and stored as JSON.

The field names are part of the file format.
"""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, RootModel

from fitless.tabular.limits import MAX_CATEGORIES


class NumericEncoder(BaseModel):
    """Clips and standardizes a numeric column, and imputes the mean for missing values."""

    name: str
    mean: float
    #: The standard deviation. It is 0 for a constant column, which is encoded as 0.
    scale: float
    #: The clipping bounds. Without them, one outlier in a held-out row could decide a comparison.
    low: float
    high: float
    #: Whether a missing-value indicator is appended, because training rows had missing values.
    flag_gaps: bool

    @classmethod
    def fit_column(cls, column: pd.Series) -> Self:
        values = column.dropna().to_numpy() if column.count() else np.zeros(1)
        value_range = np.ptp(values)
        return cls(
            name=column.name,
            mean=values.mean(),
            scale=values.std() if value_range else 0.0,
            low=values.min() - value_range,
            high=values.max() + value_range,
            flag_gaps=column.hasnans,
        )

    @property
    def width(self) -> int:
        return 2 if self.flag_gaps else 1

    def encode_column(self, column: pd.Series, out: np.ndarray) -> None:
        """Write into `out`, a zeroed array of shape (rows, `width`)."""
        if self.scale:
            out[:, 0] = ((column.clip(self.low, self.high) - self.mean) / self.scale).fillna(0)
        if self.flag_gaps:
            out[:, 1] = column.isna()


class OneHotEncoder(BaseModel):
    """One-hot encodes a column's most frequent categories. The category "" is a missing value."""

    name: str
    categories: list[str]

    @classmethod
    def fit_column(cls, column: pd.Series) -> Self:
        counts = column.fillna("").value_counts().sort_index()
        most_frequent = counts.sort_values(ascending=False, kind="stable").index[:MAX_CATEGORIES]
        return cls(name=column.name, categories=list(most_frequent))

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode_column(self, column: pd.Series, out: np.ndarray) -> None:
        """Write into `out`, a zeroed array of shape (rows, `width`)."""
        codes = pd.Index(self.categories).get_indexer(column.fillna(""))
        known_rows = np.flatnonzero(codes >= 0)
        out[known_rows, codes[known_rows]] = 1


class TableEncoder(RootModel[list[NumericEncoder | OneHotEncoder]]):
    """One encoder for each input column, in the order of the network's inputs.

    An unseen category, or a new value of a constant column, is encoded as zeros: a weight for it
    would still have its random initial value.
    """

    @classmethod
    def fit_columns(cls, train_inputs: pd.DataFrame) -> Self:
        return cls(
            [
                (NumericEncoder if column.dtype == float else OneHotEncoder).fit_column(column)
                for _, column in train_inputs.items()
            ]
        )

    def get_input_slices(self) -> dict[str, slice]:
        """Return the slice of the network's inputs that each column is encoded into."""
        slices, start = {}, 0
        for encoder in self.root:
            slices[encoder.name] = slice(start, start + encoder.width)
            start += encoder.width
        return slices

    def encode_rows(self, inputs: pd.DataFrame, width: int) -> np.ndarray:
        """Return a float32 array of shape (rows, `width`), padded with zeros on the right."""
        encoded, slices = np.zeros((len(inputs), width), dtype=np.float32), self.get_input_slices()
        for encoder in self.root:
            encoder.encode_column(inputs[encoder.name], encoded[:, slices[encoder.name]])
        return encoded


def compute_max_width(inputs: pd.DataFrame) -> int:
    """Return an upper bound on the width of an encoder fitted on any subset of the rows."""
    width = 0
    for _, column in inputs.items():
        if column.dtype == float:
            width += 2 if column.hasnans else 1
        else:
            width += min(column.nunique(dropna=False), MAX_CATEGORIES)
    return width
