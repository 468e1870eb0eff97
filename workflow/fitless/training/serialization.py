"""Conversion between a network's parameters and buffers, and the variables of a file."""

import re
from collections.abc import Mapping
from urllib.parse import quote

import torch
from torch import Tensor

from fitless.models import ModelConfig
from fitless.storage.netcdf import Variable
from fitless.training.metadata import BEST_STEP_PREFIX


def serialize_networks(model: ModelConfig, stacked: Mapping[str, Tensor]) -> dict[str, Variable]:
    """Convert stacked parameters and buffers to a run's variables."""
    variables = {}
    for name, tensor in stacked.items():
        attrs = {"long_name": f"the trained networks' {name}", "parameter": name}
        if tensor.is_complex():
            tensor, attrs = torch.view_as_real(tensor), attrs | {"last_axis": "real, imaginary"}
        values = tensor.cpu().numpy()
        if not model.module and (dense := re.fullmatch(r"dense\.(\d+)\.(weight|bias)", name)):
            layer, key = int(dense[1]), f"{dense[2]}_{dense[1]}"
            dims = [f"units_{layer + 1}", f"units_{layer}"][: values.ndim - 1]
        else:
            key = f"state.{quote(name, safe='')}"  # netCDF forbids / in a name
            dims = [f"{key}_{axis}" for axis in range(values.ndim - 1)]
        variables[key] = Variable(("seed", *dims), values, attrs)
    return variables


def deserialize_state(variables: Mapping[str, Variable], index: int) -> dict[str, Tensor]:
    """Return the final parameters and buffers of the network at `index`, by name."""
    state = {}
    for key, (_, values, attrs) in variables.items():
        if key.startswith(BEST_STEP_PREFIX):
            continue
        if "parameter" in attrs:
            tensor = torch.tensor(values[index])
            is_complex = "last_axis" in attrs
            state[attrs["parameter"]] = torch.view_as_complex(tensor) if is_complex else tensor
        elif dense := re.fullmatch(r"(weight|bias)_(\d+)", key):  # format 1
            state[f"dense.{dense[2]}.{dense[1]}"] = torch.tensor(values[index])
    return state
