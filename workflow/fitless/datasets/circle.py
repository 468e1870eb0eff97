"""TensorFlow Playground's circle: a disc inside a ring."""

from collections.abc import Sequence

import numpy as np

from fitless.core.enums import DatasetCapability
from fitless.core.fields import Fraction
from fitless.datasets import Dataset, DatasetSize, GeneratedSource, stack_samples
from fitless.storage.netcdf import make_variable

RADIUS = 5.0


def sample_points(
    count: int, noise: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    disc = rng.uniform(0, 0.5 * RADIUS, count // 2)
    ring = rng.uniform(0.7 * RADIUS, RADIUS, count - count // 2)
    angle = rng.uniform(0, 2 * np.pi, count)
    x = np.concatenate([disc, ring])[:, None] * np.stack([np.sin(angle), np.cos(angle)], axis=1)
    # Noise affects only the labels, which are computed from a shifted copy of each point.
    shifted = x + noise * rng.uniform(-RADIUS, RADIUS, x.shape)
    inside = np.linalg.norm(shifted, axis=1) < 0.5 * RADIUS
    order = rng.permutation(count)
    return x[order], inside[order].astype(float)


class Circle(GeneratedSource):
    title = "Circle"
    noise: Fraction

    @property
    def capabilities(self) -> set[DatasetCapability]:
        return super().capabilities | {
            DatasetCapability.PLANE,
            DatasetCapability.CLASSES,
            DatasetCapability.TWO_CLASSES,
        }

    def estimate_size(self) -> DatasetSize:
        return DatasetSize(self.train_size, sum(self.sizes.values()), 2, 2)

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        count = self.estimate_size().example_count
        points = [
            sample_points(count, self.noise, self.create_rng(replicate))
            for replicate in replicates or [0]
        ]
        variables = stack_samples([self.split_examples(x, y) for x, y in points])
        axis = np.linspace(-1.2 * RADIUS, 1.2 * RADIUS, 81)
        grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        variables["x_grid"] = make_variable("grid input", grid, "inputs at which fits are drawn")
        return variables, {"classes": 2}
