"""Read, write and reduce results as xarray datasets."""

from pathlib import Path
from typing import Any

import xarray as xr

from fitless.analysis.records import ResultMetadata
from fitless.storage import netcdf

#: By variable name: the array and its `long_name`.
type DescribedArrays = dict[str, tuple[xr.DataArray, str]]


def load_dataset(path: Path) -> xr.Dataset:
    """Load any of the workflow's netCDF files, with unvalidated attributes."""
    variables, attrs = netcdf.read_file(path)
    return xr.Dataset(variables, attrs=attrs)


def read_result(path: Path) -> tuple[xr.Dataset, ResultMetadata]:
    variables, attrs = netcdf.read_file(path)
    return xr.Dataset(variables), ResultMetadata.model_validate(attrs)


def write_result(path: Path, arrays: DescribedArrays, attrs: dict[str, Any]) -> None:
    result = xr.Dataset(
        {name: array.assign_attrs(long_name=text) for name, (array, text) in arrays.items()}
    )
    variables = {
        str(name): netcdf.Variable(tuple(map(str, array.dims)), array.values, array.attrs)
        for name, array in result.variables.items()
    }
    netcdf.write_file(path, variables, attrs)


def mask_diverged(result: xr.Dataset, name: str) -> xr.DataArray:
    """Return the variable `name` with NaN for diverged networks. Reduce it with `skipna=False`."""
    return result[name].where(result.diverged == 0)


def get_final_values(result: xr.Dataset, name: str) -> xr.DataArray:
    """Return the variable `name` at the last step, with NaN for diverged networks."""
    return mask_diverged(result, name).isel(step=-1, drop=True)


def group_members(values: xr.DataArray, size: int) -> xr.DataArray:
    """Reshape `seed` into (seed, member) with `size` members, dropping an incomplete last group."""
    windows = values.drop_vars("seed").coarsen(seed=size, boundary="trim")
    groups = windows.construct(seed=("seed", "member"))
    ensemble_indices = netcdf.make_variable("seed", range(groups.sizes["seed"]), "ensemble")
    return groups.assign_coords(seed=ensemble_indices)


def find_argmin(values: xr.DataArray, dim: str) -> xr.DataArray:
    """Return the index of the minimum along `dim`, treating NaN as infinity."""
    index = values.fillna(float("inf")).argmin(dim)
    assert isinstance(index, xr.DataArray)
    return index
