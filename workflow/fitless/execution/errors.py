"""Errors that an execution mode causes, and that a slower mode can therefore fix."""

from bdb import BdbQuit
from collections.abc import Callable, Iterator

import torch

#: How torch, CUDA, cuBLAS and cuDNN report a failed allocation in a plain `RuntimeError`.
OUT_OF_MEMORY_MESSAGES = (
    "can't allocate memory",
    "out of memory",
    "_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
)


class ExecutionModeError(Exception):
    """The message is the fallback reason that the user sees."""


class TraceError(ExecutionModeError):
    """Replaying a trace might differ from calling the function."""


class VectorizationError(ExecutionModeError):
    """Vectorized replicates might train differently from sequential ones."""


def iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and the chain of exceptions that it was raised from."""
    while error:
        yield error
        error = error.__cause__


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError | torch.OutOfMemoryError)
        or any(message in str(cause) for message in OUT_OF_MEMORY_MESSAGES)
        for cause in iter_causes(error)
    )


def is_nondeterministic_operator(error: BaseException) -> bool:
    message = "does not have a deterministic implementation"
    return any(message in str(cause) for cause in iter_causes(error))


def _is_mode_independent(error: Exception) -> bool:
    """Free memory must not decide the mode, and quitting the debugger must end the job."""
    has_quit = any(isinstance(cause, BdbQuit) for cause in iter_causes(error))
    return has_quit or is_out_of_memory(error) or is_nondeterministic_operator(error)


def convert_errors[**P, R](
    function: Callable[P, R], error_type: type[ExecutionModeError]
) -> Callable[P, R]:
    """Wrap `function`, which a mode may break, so that its exceptions become `error_type`."""
    mode = "vectorized" if error_type is VectorizationError else "traced"

    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, ExecutionModeError) or _is_mode_independent(error):
                raise
            *_, root_cause = iter_causes(error)
            name = type(root_cause).__name__
            raise error_type(f"{name} in {mode} mode; the job's log has the traceback") from error

    return call_function
