"""The netCDF4 files that pass between jobs.

This module does not use xarray, whose import would add 0.5 s to every training job.
"""

import json
import os
import zlib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel
lazy import netCDF4

from fitless.core.errors import UserError

FORMAT_VERSION = 4
#: The attributes that hold JSON in format 1. Later formats list them in `json_attributes`.
FORMAT_1_JSON = "data model training regularizers libraries method notes table settings"
#: The directories of `data/` whose files a build recreates.
GENERATED_DIRECTORIES = ("datasets", "results", "runs")
#: After a failed write, this many bytes are appended to test for a full disk.
PROBE_BYTES = 2**20

# HDF5's locks fail on NFS, and no file is ever read while it is written. HDF5 reads this variable
# once, so the import of netCDF4 must stay lazy.
os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"


class Variable(NamedTuple):
    """A labelled array, in the tuple form that `xarray.Dataset` accepts."""

    dims: tuple[str, ...]
    values: np.ndarray
    attrs: dict[str, Any]


def make_variable(dims: str, values: ArrayLike, description: str) -> Variable:
    return Variable(tuple(dims.split()), np.asarray(values), {"long_name": description})


def to_attributes(record: BaseModel) -> dict[str, Any]:
    """Convert `record` to attributes for `write_file`. netCDF supports neither None nor enums."""
    values = json.loads(json.dumps(record.model_dump()))
    return {name: value for name, value in values.items() if value is not None}


def _compute_checksum(strings: Any) -> int:
    return zlib.crc32(json.dumps(strings).encode())


def write_file(path: Path, variables: Mapping[str, Variable], attrs: Mapping[str, Any]) -> None:
    """Write a file. Booleans become 0 and 1, and dict or list attributes become JSON."""
    json_names = [name for name, value in attrs.items() if isinstance(value, dict | list)]
    encoded_attrs = {
        **attrs,
        **{name: json.dumps(attrs[name], ensure_ascii=False) for name in json_names},
    }
    try:
        with netCDF4.Dataset(path, "w") as file:
            format_attrs = {
                "format_version": FORMAT_VERSION,
                "json_attributes": " ".join(json_names),
            }
            file.setncatts(encoded_attrs | format_attrs)
            for name, (dims, values, variable_attrs) in variables.items():
                for dim, size in zip(dims, values.shape, strict=True):
                    if dim not in file.dimensions:
                        file.createDimension(dim, size)
                # Checksums detect corruption. HDF5's fletcher32 filter does not support strings.
                if values.dtype.kind in "OU":
                    file_variable = file.createVariable(name, str, dims)
                    values = values.astype(object)
                    variable_attrs = variable_attrs | {"crc32": _compute_checksum(values.tolist())}
                else:
                    values = values.astype(np.int8) if values.dtype == bool else values
                    file_variable = file.createVariable(
                        name, values.dtype, dims, fletcher32=bool(dims)
                    )
                file_variable[...] = values
                file_variable.setncatts(variable_attrs)
    except RuntimeError, PermissionError:
        # netCDF reports a full disk as a generic error. Repeating a write reveals its errno.
        with path.open("ab") as raw_file:
            raw_file.write(bytes(PROBE_BYTES))
            raw_file.flush()
            os.fsync(raw_file.fileno())
        raise


def read_file(
    path: Path, variable_names: Container[str] | None = None
) -> tuple[dict[str, Variable], dict[str, Any]]:
    """Return the variables (all, or `variable_names`) and attributes passed to `write_file`."""
    try:
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            version, attrs = file.format_version, file.__dict__
            variables = {
                name: Variable(
                    file_variable.dimensions, np.asarray(file_variable[...]), file_variable.__dict__
                )
                for name, file_variable in file.variables.items()
                if variable_names is None or name in variable_names
            }
        if version > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer fitless. Upgrade to read it.")
        for name, (_, values, variable_attrs) in variables.items():
            if "crc32" in variable_attrs and variable_attrs.pop("crc32") != _compute_checksum(
                values.tolist()
            ):
                raise ValueError(f"{name} fails its checksum")
        attrs = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in attrs.items()
        }
        json_names = attrs.pop("json_attributes", FORMAT_1_JSON).split()
        return variables, attrs | {
            key: json.loads(attrs[key]) for key in json_names if key in attrs
        }
    except (OSError, RuntimeError, AttributeError, ValueError) as error:
        raise UserError(_describe_read_error(path, error)) from error


def _describe_read_error(path: Path, error: Exception) -> str:
    """Advise deletion only for a file that a build has written, and would write again."""
    if isinstance(error, FileNotFoundError | PermissionError):
        return f"{path} cannot be read: {error.strerror}."
    is_generated = path.suffix == ".nc" and any(
        directory.name in GENERATED_DIRECTORIES
        and directory.parent.name == "data"
        and (directory.parent / "logs").is_dir()
        for directory in path.absolute().parents
    )
    is_foreign = isinstance(error, AttributeError)  # valid netCDF, without `format_version`
    if is_foreign or not is_generated:
        return f"{path} is damaged, or is not a file that fitless wrote ({error})."
    cache_hint = f" and its cache entry {path.resolve()}" if path.is_symlink() else ""
    return f"{path} is damaged ({error}). Delete it{cache_hint} and run the workflow again."
