"""A network's outputs on synthetic inputs, stored to verify that a loaded network equals it.

The inputs are uniform within each feature's range, so a file holds no example of the user's.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fitless.core.rng import RngState, preserve_rng_state
from fitless.execution.errors import is_out_of_memory
from fitless.execution.preservation import preserve_state
from fitless.models.parameters import StackedParameters
from fitless.storage.netcdf import Variable, make_variable
lazy from fitless.training.trainer import Trainer

#: The number of inputs, and of the evenly spaced values that are stored of each one's output.
INPUT_COUNT, VALUE_COUNT = 8, 16
#: The number of training examples over which each feature's range is taken.
RANGE_EXAMPLE_COUNT = 32
#: Relative to the outputs' norm. Another processor or device changes float32 by about 1e-6, and
#: a 16-bit float has three digits at most.
TOLERANCE, HALF_PRECISION_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 5e-2, 1e-5


def record_probes(trainer: Trainer, networks: StackedParameters) -> dict[str, Variable]:
    """The outputs are NaN, and so unverifiable, if the module rejects the synthetic inputs."""
    examples, shape = trainer.task.examples, trainer.example_input.shape[1:]
    ranges = []
    for rows in examples.rows["train"][:, :RANGE_EXAMPLE_COUNT]:
        features = examples.x[rows[rows >= 0]].reshape(-1, shape[-1])
        ranges.append([features.min(0), features.max(0)])
    bounds = trainer.convert_inputs(torch.from_numpy(np.array(ranges))).double().numpy()
    bounds = np.broadcast_to(bounds, (len(trainer.seeds), *bounds.shape[1:]))
    inputs = torch.stack(
        [_create_inputs(pair, shape, trainer.example_input.dtype) for pair in bounds]
    )

    outputs = torch.full((len(inputs), INPUT_COUNT, VALUE_COUNT), torch.nan)
    runner, inputs = trainer.runner, inputs.to(trainer.device)
    with torch.no_grad(), runner.use_for_evaluation(networks), preserve_rng_state(seed=0):
        rng_state = RngState()
        try:
            (values,) = runner.run_evaluation(
                lambda m, x: (_sample_output(m, x),), networks, inputs
            )
            if not (inputs.is_cuda and rng_state.has_advanced()):  # a CPU would draw other numbers
                outputs.copy_(values)
        except Exception as error:
            if is_out_of_memory(error):
                raise
    range_dims, output_dims = "seed probe_bound probe_feature", "seed probe_input probe_value"
    return {
        "probe_range": make_variable(range_dims, bounds, "range of the synthetic inputs"),
        "probe_output": make_variable(output_dims, outputs, "outputs for the synthetic inputs"),
    }


def has_probes(variables: Mapping[str, Variable], index: int) -> bool:
    """False before format 4, for a model that is not a network, and for a diverged network."""
    if "probe_output" not in variables:
        return False
    return bool(np.isfinite(variables["probe_output"].values[index]).all())


def matches_probes(
    module: nn.Module, variables: Mapping[str, Variable], index: int, example_input: Tensor
) -> bool:
    """Return whether `module`, in evaluation mode, gives the outputs of the network at `index`."""
    bounds = variables["probe_range"].values[index]
    x = _create_inputs(bounds, example_input.shape[1:], example_input.dtype)
    detector = _HalfPrecisionDetector()
    with torch.no_grad(), preserve_state([module]), preserve_rng_state(seed=0), detector:
        actual = _sample_output(module, x).double().numpy()
    expected = variables["probe_output"].values[index].astype(float)
    tolerance = HALF_PRECISION_TOLERANCE if detector.has_half_precision else TOLERANCE
    max_error = tolerance * np.sqrt(np.mean(expected**2)) + ABSOLUTE_TOLERANCE
    errors = np.sqrt(np.mean((actual - expected) ** 2, axis=1))
    # One input may differ, since rounding can flip a discrete choice such as an argmax.
    return bool((errors <= max_error).sum() >= INPUT_COUNT - 1)


def _create_inputs(bounds: np.ndarray, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Unlike a `Generator`, a `RandomState` gives the same numbers in every NumPy release."""
    (low, high), fractions = bounds, np.random.RandomState(0).random_sample((INPUT_COUNT, *shape))
    if dtype.is_floating_point:
        return torch.tensor(low + fractions * (high - low), dtype=dtype)
    return torch.tensor(np.floor(low + fractions * (high - low + 1)), dtype=dtype)


def _sample_output(module: nn.Module, x: Tensor) -> Tensor:
    output = module(x).reshape(len(x), -1)
    return output[:, np.linspace(0, output.shape[1] - 1, VALUE_COUNT).round().astype(int).tolist()]


class _HalfPrecisionDetector(TorchFunctionMode):
    has_half_precision = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.dtype in (torch.bfloat16, torch.float16):
            self.has_half_precision = True
        return result
