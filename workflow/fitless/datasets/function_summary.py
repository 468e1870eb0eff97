"""Call a data function for every replicate of a study, and hash its return values.

Every build runs this job, so it detects changed data regardless of how the function reads them. It
is also the only job that has all replicates, so it checks for leakage between them.
"""

from pathlib import Path

import numpy as np

from fitless.core.errors import UserError
from fitless.datasets import Sample, duplicates, notices, targets
from fitless.datasets.function import DataSummary, FunctionSource, compute_sample_digest

LEAKAGE_HINT = "Sample new examples from rng, or save fixed ones and use data: {arrays: FILE.npz}."
#: This many of the most frequent examples are ignored, since clipping creates such point masses.
IGNORED_MODE_COUNT = 8


def _reject_leakage(function: str, hashes: list[np.ndarray], collision_probability: float) -> None:
    """`hashes` has each split's distinct examples. Allow ten times the expected collisions."""
    counts = np.sort(np.unique(np.concatenate(hashes), return_counts=True)[1]).astype(float)
    equal_pairs = np.sum((counts * (counts - 1))[:-IGNORED_MODE_COUNT])
    if equal_pairs > 10 * collision_probability * counts.sum() ** 2:
        shared_count = np.sum(counts > 1)
        raise UserError(
            f"{function} gives {shared_count:,} examples to more than one split or replicate, so "
            f"training data would leak into the test set. {LEAKAGE_HINT}"
        )


def _count_classes(data: FunctionSource, targets_by_split: dict[str, list[np.ndarray]]) -> int:
    """Count the classes of all replicates, and check that their splits have the same ones."""
    pooled = {split: np.concatenate(arrays) for split, arrays in targets_by_split.items()}
    y = np.concatenate(list(pooled.values()))
    if class_count := targets.count_classes(y, data.task, data.function):
        train_y = targets.convert_targets(pooled.pop("train"), class_count)
        for split, split_y in pooled.items():
            labels = targets.convert_targets(split_y, class_count)
            targets.check_same_classes(train_y, labels, split, data.function)
    return class_count


def _build_notices(first_sample: Sample, class_count: int) -> list[str]:
    """Use only the first replicate, so that adding replicates retrains none."""
    x, y = first_sample["train"]
    train_ids, test_ids = (duplicates.hash_examples(*first_sample[s]) for s in ("train", "test"))
    return [
        *notices.describe_scale(x, "x"),
        *notices.describe_scale(targets.convert_targets(y, class_count), "y"),
        *notices.describe_overlap(train_ids, test_ids, LEAKAGE_HINT),
    ]


def summarize_function(data: FunctionSource, replicate_count: int) -> DataSummary:
    digests, hashes = [], []
    targets_by_split: dict[str, list[np.ndarray]] = {split: [] for split in data.sizes}
    inputs: list[np.ndarray] = []
    first_sample = data.generate_sample(0)
    for replicate in range(replicate_count):
        sample = data.generate_sample(replicate)
        data.check_same_signature([first_sample["train"], sample["train"]])
        digests.append(compute_sample_digest(sample))
        for split, (x, y) in sample.items():
            targets_by_split[split].append(y)
            hashes.append(np.unique(duplicates.hash_examples(x, y)))
            if sum(map(len, inputs)) < duplicates.MAX_SAMPLE_SIZE:
                inputs.append(x[: duplicates.MAX_SAMPLE_SIZE])

    if digests[0] != compute_sample_digest(first_sample):
        raise UserError(
            f"{data.function} returns different examples when called again with the same rng. "
            "Use rng for all randomness, and keep no state between calls."
        )
    if replicate_count > 1 and len(set(digests)) == 1:
        raise UserError(
            f"{data.function} returns the same examples in every replicate. {LEAKAGE_HINT}"
        )
    _reject_leakage(
        data.function, hashes, duplicates.estimate_collision_probability(np.concatenate(inputs))
    )
    class_count = _count_classes(data, targets_by_split)
    sentences = _build_notices(first_sample, class_count)
    return DataSummary(digests=digests, classes=class_count, notices=sentences)


def run(out: Path, data: FunctionSource, replicate_count: int) -> None:
    out.write_text(summarize_function(data, replicate_count).model_dump_json())
