"""The job that writes model.nc: the recommended model of every split, with the split's encoder."""

from pathlib import Path

import xarray as xr

from fitless.analysis import comparison_file
from fitless.analysis.results import load_dataset, write_result
from fitless.core.enums import ResultType
from fitless.storage import netcdf
from fitless.training.metadata import BEST_STEP_PREFIX

#: The dataset variables that prediction needs.
PREPROCESSING_VARIABLES = ["seed", "encoding", "target_mean", "target_scale"]


def _select_parameters(result: xr.Dataset) -> xr.Dataset:
    """Return the final weights and biases, the outputs that verify them, and any temperature."""
    names = [
        name
        for name, array in result.items()
        if name in ("temperature", "probe_range", "probe_output")
        or ("parameter" in array.attrs and BEST_STEP_PREFIX not in str(name))
    ]
    return result[names]


def _read_preprocessing(path: Path) -> xr.Dataset:
    variables, _ = netcdf.read_file(path, variable_names=PREPROCESSING_VARIABLES)
    return xr.Dataset(variables).swap_dims(draw="seed")


def run(
    out: Path, comparison: Path, constant: Path, linear: Path, data: list[Path], runs: list[Path]
) -> None:
    record = comparison_file.read_comparison(comparison)
    recommended, metadata = record.rows[record.recommended], record.facts
    attrs = {"data": metadata.data, "table": metadata.table, "libraries": metadata.libraries}
    if recommended.kind is ResultType.SEARCH:
        run_names = tuple(set(load_dataset(comparison).run.sel(technique=recommended.key).values))
        selected_runs = [load_dataset(path) for path in runs if str(path).endswith(run_names)]
        model = xr.concat(map(_select_parameters, selected_runs), "seed").sel(seed=record.draws)
        attrs |= {key: selected_runs[0].attrs[key] for key in ("model", "input_shape")}
    elif recommended.kind is ResultType.LINEAR:
        model = _select_parameters(load_dataset(linear)).sel(strength=recommended.tuned[0].best)
    else:
        model = _select_parameters(load_dataset(constant))

    preprocessing = xr.concat([_read_preprocessing(path) for path in data], "seed")
    model = xr.merge([preprocessing, model.reset_coords(drop=True)], join="exact")
    arrays = {str(key): (array, array.long_name) for key, array in model.items()}
    write_result(out, arrays, attrs | {"title": recommended.method.title})
