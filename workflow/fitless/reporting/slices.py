"""Select the slice of a gathered result that a figure shows."""

from collections.abc import Container

import numpy as np
import xarray as xr

from fitless.analysis import results
from fitless.analysis.axes import LEARNING_RATE_DIM, list_tuned_dims
from fitless.analysis.records import MethodRecord, TunedHyperparameter


def select_best_learning_rate(result: xr.Dataset) -> xr.Dataset:
    """Select the learning rate of the candidate with the lowest mean log validation loss."""
    if LEARNING_RATE_DIM not in result.dims:
        return result
    log_losses = np.log(results.get_final_values(result, "validation_loss"))
    assert isinstance(log_losses, xr.DataArray)
    means = log_losses.mean("seed", skipna=False)
    other_dims = [dim for dim in means.dims if dim != LEARNING_RATE_DIM]
    index = results.find_argmin(means.min(other_dims), LEARNING_RATE_DIM)
    return result.isel({LEARNING_RATE_DIM: int(index)})


def map_tuned_dims(result: xr.Dataset, record: MethodRecord) -> dict[str, TunedHyperparameter]:
    """Return the hyperparameters of `record` by their dimension in `result`."""
    return dict(zip(list_tuned_dims(result.dims), record.tuned, strict=True))


def select_best_setting(
    result: xr.Dataset, record: MethodRecord, keep_dims: Container[str] = ()
) -> xr.Dataset:
    """Select the hyperparameters that `record` recommends, in every dimension but `keep_dims`."""
    tuned_by_dim = map_tuned_dims(result, record)
    return result.sel(
        {dim: tuned.best for dim, tuned in tuned_by_dim.items() if dim not in keep_dims}
    )


def select_scored_network(result: xr.Dataset, record: MethodRecord, replicate: int) -> xr.Dataset:
    """Select the network with which `record` was scored in the replicate at index `replicate`."""
    tuned_by_dim = map_tuned_dims(result, record)
    coordinates = {dim: tuned.chosen[replicate] for dim, tuned in tuned_by_dim.items()}
    return result.sel(coordinates).isel(seed=replicate)
