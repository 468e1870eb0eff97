"""The launcher's staleness check, for a job that saves partial results before it ends."""

from collections.abc import Callable

_checks: list[Callable[[], None]] = []


def register_input_check(check: Callable[[], None]) -> None:
    _checks.append(check)


def verify_inputs() -> None:
    """Raise `UserError` if the job's code or inputs no longer match its cache key."""
    for check in _checks:
        check()
