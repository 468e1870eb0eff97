"""Reading a user's .npz file. Dataset files do not copy its examples, and store row indices."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from fitless.core.errors import UserError
from fitless.datasets import array_validation


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    #: The zip entry's checksum, which is verified whenever the array is read.
    crc: int


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.is_file():
        raise UserError(f"config: there is no file {path.absolute()}")
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not an .npz file; write it with np.savez(…, x=x, y=y).")
    try:
        with zipfile.ZipFile(path) as file:
            yield file
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} cannot be read as arrays of numbers: {error}") from None


def read_headers(path: Path) -> dict[str, ArrayHeader]:
    """Return each array's header by name, without reading its data."""
    headers = {}
    with _open_archive(path) as file:
        for entry in file.infolist():
            with file.open(entry) as member:
                if npy.read_magic(member) == (1, 0):
                    shape, _, dtype = npy.read_array_header_1_0(member)
                else:
                    shape, _, dtype = npy.read_array_header_2_0(member)
            headers[entry.filename.removesuffix(".npy")] = ArrayHeader(shape, dtype, entry.CRC)
    return headers


def read_array(path: Path, name: str, crc: int) -> np.ndarray:
    with _open_archive(path) as file:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in file.infolist()}
        if name not in entries or crc != entries[name].CRC:
            raise UserError(f"{path} was edited during the build. Run the workflow again.")
        with file.open(entries[name]) as member:
            return npy.read_array(member, allow_pickle=False)


def read_examples(path: Path, checksums: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate all splits. The keys of `checksums` alternate between x and y arrays."""
    names, pairs = list(checksums), []
    for x_name, y_name in zip(names[::2], names[1::2], strict=True):
        x, y = (read_array(path, name, checksums[name]) for name in (x_name, y_name))
        origin = f"{path} ({x_name}, {y_name})"
        pairs.append(array_validation.validate_arrays(x, y, origin))
        array_validation.check_finite(*pairs[-1], origin)
        if array_validation.get_array_signature(*pairs[-1]) != array_validation.get_array_signature(
            *pairs[0]
        ):
            raise UserError(
                f"{origin} differs from {names[0]} and {names[1]} in an example's shape or dtype: "
                f"x is {x.dtype} {x.shape[1:]} and y is {y.dtype} {y.shape[1:]}."
            )
    if len(pairs) == 1:
        return pairs[0]
    return np.concatenate([x for x, _ in pairs]), np.concatenate([y for _, y in pairs])
