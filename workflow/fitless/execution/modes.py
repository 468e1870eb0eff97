"""Execution modes, and the fallback from a faster to a slower one."""

from collections.abc import Callable
from traceback import format_exception
from typing import NamedTuple

from fitless.execution.errors import ExecutionModeError, TraceError


class ExecutionMode(NamedTuple):
    #: True trains all replicates at once under `torch.vmap`, and False one after another.
    vectorized: bool
    #: True replays a trace of the step, and False runs its Python every time.
    traced: bool
    #: Why no faster mode is used.
    fallback_reason: str = ""
    #: Of the exceptions that faster modes raised.
    tracebacks: str = ""

    def __str__(self) -> str:
        replicates = "vectorized" if self.vectorized else "sequential"
        name = f"{replicates}, {'traced' if self.traced else 'eager'}"
        return f"{name} ({self.fallback_reason})" if self.fallback_reason else name


def get_fallback_mode(
    mode: ExecutionMode, error: ExecutionModeError, vmaps_user_code: bool
) -> ExecutionMode:
    """Return the next slower mode after `error`.

    `vmaps_user_code` says that user code would run under `torch.vmap`. Only the guards of a trace
    verify such code, so it is never vectorized without one.
    """
    if isinstance(error, TraceError):
        vectorized, traced = mode.vectorized and not vmaps_user_code, False
    else:
        vectorized, traced = False, mode.traced
    if (vectorized, traced) == (mode.vectorized, mode.traced):
        raise error
    tracebacks = mode.tracebacks
    if error.__cause__:
        tracebacks += f"Execution mode {mode} failed:\n{''.join(format_exception(error.__cause__))}"
    return ExecutionMode(vectorized, traced, str(error), tracebacks)


def run_with_fallback[R](
    train: Callable[[ExecutionMode], R], mode: ExecutionMode, vmaps_user_code: bool
) -> tuple[R, ExecutionMode]:
    """Call `train` with `mode`, and restart it in a slower mode after each `ExecutionModeError`."""
    while True:
        try:
            return train(mode), mode
        except ExecutionModeError as error:
            mode = get_fallback_mode(mode, error, vmaps_user_code)
