"""The sentences of `DatasetMetadata.notices`. Each function returns a list of at most one."""

import math

import numpy as np

#: A column is far from unit scale above this root mean square, or below this standard deviation.
MAX_MAGNITUDE, MIN_DEVIATION = 10, 0.01
#: The scale is estimated from about this many values.
SCALE_SAMPLE_SIZE = 2_000_000


def describe_scale(values: np.ndarray, name: str) -> list[str]:
    """`values` has the shape (example, …). Only floats reach a network without conversion."""
    if values.dtype.kind != "f":
        return []
    sample = values[:: math.ceil(values.size / SCALE_SAMPLE_SIZE)]
    columns = sample.reshape(len(sample), -1).astype(float)
    magnitude = np.sqrt(np.square(columns).mean(axis=0).max())
    deviations = columns.std(axis=0)[np.ptp(columns, axis=0) > 0]
    if magnitude > MAX_MAGNITUDE:
        finding = f"a root mean square of up to {magnitude:.3g}"
    elif deviations.size and np.median(deviations) < MIN_DEVIATION:
        finding = f"a median standard deviation of {np.median(deviations):.3g}"
    else:
        return []
    return [
        f"The values of {name} are far from unit scale, with {finding}, which slows training and "
        f"distorts the comparison. Standardize {name}: subtract the training set's mean and divide "
        "by its standard deviation."
    ]


def describe_overlap(train_ids: np.ndarray, test_ids: np.ndarray, hint: str) -> list[str]:
    """The IDs are those of the first replicate's examples. Equal examples have equal IDs."""
    count = np.isin(test_ids, train_ids).sum()
    if not count:
        return []
    return [
        f"{count:,} of the first replicate's {len(test_ids):,} test examples are also in its "
        "training set, with the same inputs and target, so the test error partly measures "
        f"memorization. {hint}"
    ]
