"""Replay a traced function of user code, with guards on its Python state.

A call repeats the same operations if it leaves its reachable Python state unchanged, reads no
tensor's values, and has no I/O. The guards verify that, and periodically compare a replay with an
eager call.
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor

from fitless.core.import_scanner import is_user_file
from fitless.core.rng import RngState, preserve_rng_state
from fitless.execution.errors import TraceError
from fitless.execution.jit.nodes import collect_tensors
from fitless.execution.jit.traced_function import TracedFunction
from fitless.execution.jit.tracer import trace_function
from fitless.execution.snapshots import Snapshot

#: The replay is compared with an eager call at this call count, and at each tenfold of it.
FIRST_COMPARISON = 4
#: The relative error norm that a replay may have. It rounds differently, and Adam amplifies a
#: gradient that consists of rounding error. A wrong replay differs by far more.
TOLERANCE = 0.01
#: The C modules through which Python reaches the clock, files and other processes.
IO_MODULES = {"time", "datetime", "posix", "nt", "io", "_io", "_socket", "sqlite3", "select"}


class GuardedTracedFunction(TracedFunction):
    """Raises `TraceError` when a guard fails. `user_objects` are the roots of the guarded state."""

    def __init__(self, function: Callable[..., Any], user_objects: Sequence[object]):
        super().__init__(function)
        self.user_objects = user_objects
        self.call_count = 0
        self._next_comparison = FIRST_COMPARISON
        #: The Python state after the first call, which may initialize caches.
        self._snapshot: Snapshot | None = None
        #: The norm of each compared tensor at the first comparison.
        self._initial_norms: list[float] = []

    def _run_step(self) -> Any:
        self.call_count += 1
        if self.call_count > 1 and self.program is None:
            with self._guard_python_state():
                return super()._run_step()
        if self.call_count == self._next_comparison:
            self._next_comparison *= 10
            return self._compare_with_eager_call()
        return super()._run_step()

    def _call_function(self) -> Any:
        if self.call_count == 1:
            return super()._call_function()
        with _record_untraceable_calls() as names:
            result = super()._call_function()
        if names:
            raise TraceError(f"the code calls {names[0]}()")
        return result

    @contextmanager
    def _guard_python_state(self) -> Iterator[None]:
        self.verify_python_state()
        rng_state = RngState()
        try:
            yield
        finally:  # changed state is a more specific reason than the changed trace that it causes
            if rng_state.has_python_or_numpy_advanced():
                raise TraceError("the code draws from the global generator of Python or NumPy")
            self.verify_python_state()

    def verify_python_state(self) -> None:
        """Neither the function nor any code between its calls may have changed the state."""
        snapshot = Snapshot(self.user_objects)
        if self._snapshot is None:
            self._snapshot = snapshot
        elif name := self._snapshot.find_difference(snapshot):
            raise TraceError(f"the code changes the Python value {name!r}")

    def _compare_with_eager_call(self) -> Any:
        """Call the function, roll its effects back, replay the trace, and compare the two."""
        trace = self.traces[-1]
        external_tensors = trace.get_external_tensors()
        initial_values = [tensor.clone() for tensor in external_tensors]
        with preserve_rng_state(), self._guard_python_state():
            eager_result, eager_trace = trace_function(self._call_function)
        if not eager_trace.matches_trace(trace):
            raise TraceError(f"the operations of step {self.call_count} differ from the trace")
        expected = [tensor.clone() for tensor in collect_tensors([eager_result, external_tensors])]

        for tensor, values in zip(external_tensors, initial_values, strict=True):
            tensor.copy_(values)
        for callback, eager in zip(trace.host_callbacks, eager_trace.host_callbacks, strict=True):
            callback.next_values = eager.traced_values
        result = super()._run_step()
        self._assert_close(collect_tensors([result, external_tensors]), expected)
        return result

    def _assert_close(self, actual: list[Tensor], expected: list[Tensor]) -> None:
        # A gradient shrinks during training, but its rounding error does not.
        self._initial_norms = self._initial_norms or list(map(_compute_norm, expected))
        for replayed, eager, initial_norm in zip(
            actual, expected, self._initial_norms, strict=True
        ):
            tolerance = TOLERANCE * max(_compute_norm(eager), initial_norm)
            error_norm = _compute_norm(replayed.double() - eager.double())
            if eager.isfinite().all() and not error_norm <= tolerance:
                raise TraceError(
                    f"traced and eager results differ: error norm {error_norm:.3g} exceeds "
                    f"{tolerance:.3g}"
                )


def _compute_norm(values: Tensor) -> float:
    return values.double().norm().item()


@contextmanager
def _record_untraceable_calls() -> Iterator[list[str]]:
    """Yield a list that collects the names of called C functions that a replay would omit."""
    names = []

    def profile_call(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _is_untraceable(function, frame):
            names.append(function.__name__)

    previous_profiler = sys.getprofile()
    sys.setprofile(profile_call)
    try:
        # On a GPU the backward pass would run on another thread, which has no profiler.
        with torch.autograd.set_multithreading_enabled(False):
            yield names
    finally:
        sys.setprofile(previous_profiler)


def _is_untraceable(function: Any, caller: FrameType) -> bool:
    owner = function.__self__
    if isinstance(owner, Tensor):  # the tracer misses these reads inside a backward pass
        reads_values = function.__name__ in ("tolist", "numpy")
        return reads_values and is_user_file(caller.f_code.co_filename)
    if isinstance(owner, torch.Generator | random.Random):
        return True
    if isinstance(owner, ModuleType):
        return owner.__name__ in IO_MODULES or function in (print, input, breakpoint)
    owner_type = owner if isinstance(owner, type) else type(owner)
    return owner_type.__module__ in IO_MODULES
