"""Validation of the inputs and targets from an .npz file or a data function.

`origin` names that file or function in error messages.
"""

import numpy as np

from fitless.core.errors import UserError


def _to_native_layout(values: np.ndarray) -> np.ndarray:
    """Make `values` contiguous and native-endian, as torch requires, copying only if necessary."""
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def validate_arrays(x: np.ndarray, y: np.ndarray, origin: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `x` of shape (example, input…), and `y` of shape (example,) or (example, value)."""
    for name, values in (("x", x), ("y", y)):
        if values.dtype.kind not in "biuf":
            raise UserError(f"{origin} gives {name} of dtype {values.dtype}; it must be numeric.")
    if y.ndim not in (1, 2) or x.shape[:1] != y.shape[:1] or not (x.size and y.size):
        raise UserError(
            f"{origin} gives x of shape {x.shape} and y of shape {y.shape}; "
            "they must be (examples, …), and (examples,) or (examples, outputs)."
        )
    if x.ndim == 1:
        x = x[:, None]
    if x.dtype in (bool, np.float16):
        x = x.astype(np.float32)
    if y.shape[1:] == (1,):
        y = y[:, 0]
    return _to_native_layout(x), _to_native_layout(y)


def check_finite(x: np.ndarray, y: np.ndarray, origin: str) -> None:
    for name, values in (("x", x), ("y", y)):
        # min and max propagate NaN, and allocate no array.
        if not np.isfinite([values.min(), values.max()]).all():
            index = np.argwhere(~np.isfinite(values))[0]
            raise UserError(f"{origin} gives {values[*index]} in {name}, at example {index[0]}.")


def get_array_signature(x: np.ndarray, y: np.ndarray) -> tuple[object, ...]:
    """Return the shapes and dtype categories that must be equal in all splits."""
    return x.shape[1:], y.shape[1:], x.dtype.kind, x.dtype == np.uint8, y.dtype.kind == "f"
