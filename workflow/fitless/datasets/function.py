"""A data function: a user's `function(rng, size)` that returns `size` new examples as (x, y)."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fitless.core import user_code
from fitless.core.enums import DatasetCapability
from fitless.core.errors import UserError
from fitless.core.rng import preserve_rng_state
from fitless.datasets import (
    Dataset,
    DatasetSize,
    GeneratedSource,
    Sample,
    array_validation,
    stack_samples,
    targets,
    write_dataset,
)

#: For resource estimates, since the config does not specify the input size.
ASSUMED_INPUT_COUNT = 500


class DataSummary(BaseModel):
    """A summary of what a data function returned when the build was planned."""

    #: The digest of each replicate's sample.
    digests: list[str]
    #: The class count over all replicates, since one dataset file may lack a rare class.
    classes: int
    notices: list[str] = []


def compute_sample_digest(sample: Sample) -> str:
    hasher = hashlib.sha256()
    for pair in sample.values():
        for values in pair:
            hasher.update(f"{values.dtype}{values.shape}".encode())
            hasher.update(values.data)
    return hasher.hexdigest()[:16]


class FunctionSource(GeneratedSource):
    title = "Custom"
    function: user_code.CodeReference
    task: targets.Task = None

    @property
    def capabilities(self) -> set[DatasetCapability]:
        capabilities = super().capabilities | {DatasetCapability.SIGNALS}
        return capabilities | targets.get_task_capabilities(self.task)

    @property
    def files(self) -> list[Path]:
        return [user_code.get_reference_path(self.function)]

    def estimate_size(self) -> DatasetSize:
        return DatasetSize(self.train_size, sum(self.sizes.values()), ASSUMED_INPUT_COUNT, 10)

    def generate_sample(self, replicate: int) -> Sample:
        """Seed the global generators from `replicate` too, so the function may use any of them."""
        function, rng = user_code.load_reference(self.function), self.create_rng(replicate)
        global_seed = np.random.SeedSequence([self.seed, replicate, 2]).generate_state(1)[0]
        with preserve_rng_state(int(global_seed)), user_code.wrap_user_errors(self.function):
            sample = {
                split: self._validate_return_value(function(rng, size), size)
                for split, size in self.sizes.items()
            }
        self.check_same_signature(list(sample.values()))
        return sample

    def _validate_return_value(
        self, return_value: object, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if not (isinstance(return_value, tuple | list) and len(return_value) == 2):
            raise UserError(f"{self.function} must return two arrays, x and y.")
        # Copy, in case the function reuses its buffers.
        x, y = (np.asarray(array).copy() for array in return_value)
        x, y = array_validation.validate_arrays(x, y, self.function)
        array_validation.check_finite(x, y, self.function)
        if len(y) != size:
            raise UserError(f"{self.function} returned {len(y)} examples, not {size}.")
        return x, y

    def check_same_signature(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> None:
        if len({array_validation.get_array_signature(x, y) for x, y in pairs}) > 1:
            raise UserError(f"{self.function} must return the same shapes and dtypes every time.")

    def build_dataset(self, replicates: Sequence[int] | None) -> Dataset:
        samples = [self.generate_sample(replicate) for replicate in replicates or [0]]
        y = np.concatenate([y for sample in samples for _, y in sample.values()])
        return _stack_dataset(samples, targets.count_classes(y, self.task, self.function))


def _stack_dataset(samples: list[Sample], class_count: int) -> Dataset:
    converted = [
        {split: (x, targets.convert_targets(y, class_count)) for split, (x, y) in sample.items()}
        for sample in samples
    ]
    position_count = targets.count_positions(converted[0]["train"][1], class_count)
    return stack_samples(converted), {"classes": class_count, "positions": position_count}


def run(
    out: Path, data: FunctionSource, replicates: list[int] | None, summary: DataSummary
) -> None:
    """The `dataset` job of a data function. The data must match `summary`, its cache key."""
    samples = [data.generate_sample(replicate) for replicate in replicates or [0]]
    if list(map(compute_sample_digest, samples)) != summary.digests:
        raise UserError(
            f"{data.function} returns different examples than at the start of this build. If its "
            "data have changed, run the workflow again; otherwise use rng for all randomness."
        )
    variables, attrs = _stack_dataset(samples, summary.classes)
    write_dataset(out, data, replicates, (variables, attrs | {"notices": summary.notices}))
