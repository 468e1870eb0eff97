"""The trainer's interface to vectorization, tracing and their guards."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from fitless.core.rng import RngState
from fitless.execution.device import configure_cuda_math
from fitless.execution.errors import TraceError, VectorizationError, convert_errors
from fitless.execution.jit.guards import GuardedTracedFunction
from fitless.execution.jit.traced_function import TracedFunction
from fitless.execution.modes import ExecutionMode
from fitless.execution.runners import ModuleFunction, Runner, SequentialRunner, VectorizedRunner
from fitless.models.parameters import StackedParameters


class Executor:
    """Runs one trainer's functions in one `mode`.

    With `has_user_code`, whatever the mode may have broken raises an `ExecutionModeError`.
    Without it, an exception is a bug in this package and propagates unchanged.
    """

    runner: Runner

    def __init__(self, mode: ExecutionMode, has_user_code: bool):
        self._mode, self._has_user_code = mode, has_user_code
        self._guarded_steps: list[GuardedTracedFunction] = []
        self._predictors: dict[Hashable, Callable[[Tensor], tuple[Tensor, ...]]] = {}

    def create_runner(self, build_module: Callable[[int], nn.Module], seeds: list[int]) -> Runner:
        if self._mode.vectorized:
            self.runner = VectorizedRunner(build_module, seeds)
        else:
            (seed,) = seeds
            self.runner = SequentialRunner(build_module(seed), seed)
        self._initial_rng_state = RngState()
        self._restore_device_settings()
        return self.runner

    def compile_step(
        self, step: Callable[[Tensor, Tensor], None], user_objects: Sequence[object]
    ) -> Callable[[Tensor, Tensor], None]:
        """Return `step` as this mode runs it. `user_objects` hold the user code that it calls."""
        self._restore_device_settings()
        if not self._mode.traced:
            return self.wrap_stacked_code(step)
        traced_step = _create_traced_function(step, user_objects)
        if isinstance(traced_step, GuardedTracedFunction):
            self._guarded_steps.append(traced_step)
        if self._has_user_code and not self._mode.vectorized:
            return convert_errors(traced_step, TraceError)
        return self.wrap_stacked_code(traced_step)

    def _restore_device_settings(self) -> None:
        """A user's file may have changed them on import, as `cudnn.benchmark = True` does."""
        if self.runner.networks.flat.is_cuda:
            configure_cuda_math()

    def wrap_stacked_code[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        """Wrap a `function` that sees stacked replicates, and might work on one alone."""
        if self._has_user_code and self._mode.vectorized:
            return convert_errors(function, VectorizationError)
        return function

    def reject_tracing(self, reason: str) -> None:
        if self._mode.traced:
            raise TraceError(reason)

    def verify_rng_state(self) -> None:
        """Outside their forward pass, vectorized replicates would share the global generators."""
        if self._has_user_code and self._mode.vectorized and self._initial_rng_state.has_advanced():
            raise VectorizationError("the code draws from a global random generator")

    def verify_guards(self) -> None:
        """Call this after the last step."""
        for step in self._guarded_steps:
            step.verify_python_state()

    def get_chunk_size(self, example_size: int, batch_size: int) -> int:
        """Return how many examples to evaluate at once, to bound memory and stay in the cache."""
        chunk_size = min(max(2**15 // example_size, 16), 256)
        return chunk_size if self._mode.vectorized else max(chunk_size, batch_size)

    def predict_chunk(
        self,
        forward: ModuleFunction,
        networks: StackedParameters,
        x: Tensor,
        user_objects: Sequence[object],
        variant: Hashable,
    ) -> Tensor:
        """Evaluate `forward` on `x`, within `runner.use_for_evaluation(networks)`.

        The result is valid until the next call. Each `variant` of `forward` gets its own trace.
        """
        key = networks, x.shape, variant
        if key not in self._predictors:
            predict: Callable[..., Any] = partial(self.runner.run_evaluation, forward, networks)
            if self._mode.vectorized and self._mode.traced:
                predict = _create_traced_function(predict, user_objects)
            self._predictors[key] = self.wrap_stacked_code(predict)
        return self._predictors[key](x)[0]


def _create_traced_function(
    function: Callable[..., Any], user_objects: Sequence[object]
) -> TracedFunction:
    if user_objects:
        return GuardedTracedFunction(function, user_objects)
    return TracedFunction(function)
