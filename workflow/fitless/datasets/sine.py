"""The article's running example: noisy points of one period of a sine, or of a user's curve."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from fitless.core import user_code
from fitless.core.enums import DatasetCapability
from fitless.core.errors import UserError
from fitless.core.fields import Number, Size
from fitless.datasets import (
    SINGLE_SAMPLE,
    Dataset,
    DatasetSize,
    GeneratedSource,
    Sample,
    notices,
    stack_samples,
)
from fitless.storage.netcdf import make_variable

CURVE_NOTICE = (
    "The true curve is {} (data.curve), so sweeps of mirror, which needs the sine's symmetry, are "
    "left out."
)


def compute_true_curve(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x)


class Sine(GeneratedSource):
    title = "Sine"
    validation_size: Size
    noise: Annotated[Number, Field(ge=0, le=10)]
    #: A function that replaces the sine, from an array of x in [0, 1] to an array of y.
    curve: user_code.CodeReference | None = None

    @property
    def capabilities(self) -> set[DatasetCapability]:
        capabilities = super().capabilities | {
            DatasetCapability.ONE_SAMPLE,
            DatasetCapability.CURVE,
        }
        return capabilities if self.curve else capabilities | {DatasetCapability.MIRROR_SYMMETRY}

    @property
    def code(self) -> list[str]:
        return [self.curve] if self.curve else []

    def evaluate_curve(self, x: np.ndarray) -> np.ndarray:
        if not self.curve:
            return compute_true_curve(x)
        function = user_code.load_reference(self.curve)
        with user_code.wrap_user_errors(self.curve), np.errstate(all="ignore"):
            y, repeated_y = (np.array(function(x.flatten()), float) for _ in range(2))
        if y.shape != (x.size,):
            raise UserError(f"{self.curve} gives y of shape {y.shape} for x of shape ({x.size},).")
        if not (is_finite := np.isfinite(y)).all():
            index = is_finite.argmin()
            raise UserError(f"{self.curve} gives {y[index]} at x = {x.flat[index]:g}.")
        if (y != repeated_y).any():
            raise UserError(f"{self.curve} must be deterministic; data.noise adds the noise.")
        return y.reshape(x.shape)

    def estimate_size(self) -> DatasetSize:
        return DatasetSize(self.train_size, sum(self.sizes.values()), 1, 1)

    def generate_sample(self, rng: np.random.Generator) -> Sample:
        # Reproducing the article's numbers requires this order of sampling, and the sort.
        sample = {}
        for split, size in self.sizes.items():
            x = rng.uniform(0, 1, size)
            if split == "train":
                x.sort()
            sample[split] = x[:, None], self.evaluate_curve(x) + rng.normal(0, self.noise, size)
        return sample

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        variables = stack_samples(
            [
                self.generate_sample(self.create_rng(replicate))
                for replicate in replicates or SINGLE_SAMPLE
            ]
        )
        grid = np.linspace(0, 1, 201)
        true_grid = self.evaluate_curve(grid)
        variables |= {
            "x_grid": make_variable("grid input", grid[:, None], "inputs at which fits are drawn"),
            "true_grid": make_variable("grid", true_grid, "the noise-free curve on the grid"),
            "true_validation": make_variable(
                "draw validation_example",
                self.evaluate_curve(variables["x_validation"].values[..., 0]),
                "the noise-free curve at the validation inputs",
            ),
        }
        attrs = {"classes": 0, "noise_floor": self.noise**2}
        if not self.curve:
            return variables, attrs
        sentences = [CURVE_NOTICE.format(self.curve), *notices.describe_scale(true_grid, "y")]
        return variables, attrs | {"notices": sentences, "source_title": "Custom curve"}
