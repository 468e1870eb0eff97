"""Finding equal examples, and distinguishing duplicates from random collisions."""

import hashlib
import math

import numpy as np

#: An input with at most this many distinct values is treated as categorical.
MAX_CATEGORY_COUNT = 10
#: The approximate probability that two independent continuous float32 values are equal.
CONTINUOUS_COLLISION_PROBABILITY = 1e-7
#: The estimate uses at most this many examples, and this many inputs of each.
MAX_SAMPLE_SIZE = 2000


def hash_examples(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each example's input and target."""
    digests = b"".join(
        hashlib.blake2b(inputs.tobytes() + target.tobytes(), digest_size=8).digest()
        for inputs, target in zip(x, y, strict=True)
    )
    return np.frombuffer(digests, "<u8")


def _is_quantized(values: np.ndarray) -> bool:
    """Whether the sorted, distinct `values` differ by multiples of their smallest difference."""
    differences = np.diff(values.astype(float))
    steps = differences / differences.min()
    return bool(np.allclose(steps, steps.round(), rtol=0, atol=0.01))


def estimate_collision_probability(x: np.ndarray) -> float:
    """Estimate the probability that two independent inputs are equal; 1 for discrete data."""
    is_image = x.dtype == np.uint8 and x.ndim > 2
    if x.dtype.kind != "f" and not is_image:
        return 1
    columns = x[:MAX_SAMPLE_SIZE].reshape(len(x[:MAX_SAMPLE_SIZE]), -1).T
    probability = 1.0
    for column in columns[:: math.ceil(len(columns) / MAX_SAMPLE_SIZE)]:
        values, counts = np.unique(column, return_counts=True)
        if len(values) <= MAX_CATEGORY_COUNT:
            continue
        if not _is_quantized(values):
            return CONTINUOUS_COLLISION_PROBABILITY
        equal_pairs = np.sum(counts * (counts - 1)) + 1  # a pseudocount
        probability *= equal_pairs / (len(column) * (len(column) - 1))
    return max(float(probability), CONTINUOUS_COLLISION_PROBABILITY)
