"""The exception that is reported without a traceback."""


class UserError(Exception):
    """An error that the user can fix. The message is one line: the cause, then a hint."""
