"""MNIST-1D (Greydanus and Kobak), generated offline by its authors' package."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
lazy from mnist1d.data import get_dataset_args, get_templates, make_dataset

from fitless.core.enums import DatasetCapability
from fitless.core.fields import Fraction, Integer, SortedUniqueList
from fitless.datasets import (
    SINGLE_SAMPLE,
    Dataset,
    DatasetSize,
    GeneratedSource,
    Sample,
    stack_samples,
)

LENGTH = 40
Digit = Annotated[Integer, Field(ge=0, le=9)]


class Mnist1d(GeneratedSource):
    title = "MNIST-1D"
    label_noise: Fraction = 0.0
    digits: Annotated[SortedUniqueList[Digit], Field(min_length=2)] = list(range(10))
    #: Whether to apply one random permutation to the positions of all examples.
    shuffle_positions: bool = False

    @property
    def capabilities(self) -> set[DatasetCapability]:
        return super().capabilities | {
            DatasetCapability.ONE_SAMPLE,
            DatasetCapability.CLASSES,
            DatasetCapability.SIGNALS,
        }

    def estimate_size(self) -> DatasetSize:
        return DatasetSize(self.train_size, sum(self.sizes.values()), LENGTH, len(self.digits))

    def generate_sample(self, replicate: int | None) -> Sample:
        rng, class_count = self.create_rng(replicate), len(self.digits)
        args, templates = get_dataset_args(), get_templates()
        templates |= {"x": templates["x"][self.digits], "y": np.arange(class_count)}
        args.seed = self.seed if replicate is None else int(rng.integers(2**32))
        # make_dataset rounds down to a multiple of the class count.
        args.num_samples = math.ceil(self.estimate_size().example_count / class_count) * class_count
        args.train_split, args.shuffle_seq = 1, self.shuffle_positions
        generated = make_dataset(args, templates)
        sample = self.split_examples(generated["x"].astype(np.float32), generated["y"])
        noisy_rows = rng.permutation(self.train_size)[: round(self.label_noise * self.train_size)]
        sample["train"][1][noisy_rows] = rng.integers(class_count, size=len(noisy_rows))
        return sample

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        samples = [self.generate_sample(replicate) for replicate in replicates or SINGLE_SAMPLE]
        return stack_samples(samples), {"classes": len(self.digits)}
