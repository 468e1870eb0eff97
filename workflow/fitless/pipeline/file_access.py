"""Tracing the files that user code accesses.

A file is *named* if user code opens it, or passes its path to a library. Otherwise a library has
located it, as a model hub's client does in its cache.
"""

import inspect
import os
import sys
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from fitless.core.import_scanner import is_file, is_user_file

SYSTEM_DIRECTORIES = ("/dev", "/etc", "/lib", "/proc", "/sys", "/usr")
#: These raise no audit event.
EXISTENCE_CHECKS = (os.path.exists, os.path.isfile, Path.exists, Path.is_file)
#: `sys.monitoring` assigns no purpose to this ID.
MONITORING_TOOL_ID = 4
#: It indexes a user's `Dataset`, whose class may be a library's, so its calls count as user code's.
DATASET_READER_MODULE = "fitless.datasets.dataset_conversion"


def resolve_path(path: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(path)))


class FileAccessTracer:
    """Calls its `record_*` methods for user code imported later. A process can have only one.

    An audit hook sees the files that Python opens. Native code raises no audit events, so a path
    that is the first argument of a call to a library counts as read, too.
    """

    def __init__(self, inputs: Container[str] = ()):
        #: The absolute paths of the files whose reads need no tracing.
        self.inputs = inputs
        self.clear_records()
        self._is_paused = False
        sys.addaudithook(self._handle_audit_event)
        sys.monitoring.use_tool_id(MONITORING_TOOL_ID, "fitless")
        sys.monitoring.register_callback(
            MONITORING_TOOL_ID, sys.monitoring.events.CALL, self._handle_call
        )

    def clear_records(self) -> None:
        self._start_time = time.time()
        self.read_paths: set[Path] = set()
        self.written_paths: set[Path] = set()
        #: The paths whose existence was checked, and those that could not be opened.
        self.checked_paths: set[Path] = set()
        #: The top-level packages that have read a file that they located.
        self.libraries: set[str] = set()

    def record_read(self, path: Path) -> None:
        self.read_paths.add(path)

    def record_write(self, path: Path) -> None:
        self.written_paths.add(path)

    def record_library_read(self, library: str, path: Path) -> None:
        self.libraries.add(library)

    def is_output(self, path: Path) -> bool:
        """Whether `path` was written since `clear_records`, possibly by native code."""
        if path in self.written_paths:
            return True
        return is_file(path) and self._start_time <= path.stat().st_mtime <= time.time()

    @contextmanager
    def pause_tracing(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def _is_input(self, name: str | Path) -> bool:
        """A shortcut for large directories: tracing a read costs as much as decoding an image."""
        return os.path.join(os.getcwd(), name) in self.inputs  # noqa: PTH109, PTH118

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("exec", "open", "sqlite3.connect") or self._is_paused:
            return
        with self.pause_tracing():  # the hook opens files too
            if event == "exec":
                code, caller = arguments[0], sys._getframe().f_back
                if isinstance(code, CodeType) and caller and _is_user_code(code, caller):
                    _monitor_calls(code)
            elif not isinstance(arguments[0], int):
                # O_RDWR alone does not imply a write: np.memmap uses it by default.
                is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
                self._handle_open(os.fsdecode(arguments[0]), bool(is_write))

    def _handle_open(self, name: str, is_write: bool) -> None:
        if not is_write and self._is_input(name):
            return
        frames = _list_frames_below_user_code() if is_user_file(name) else None
        if frames is None or _is_system_file(path := resolve_path(name)):
            return
        if not frames or path in _list_path_arguments(frames[-1]):
            if is_write:
                self.record_write(path)
            elif is_file(path):
                self.record_read(path)
            else:
                self.checked_paths.add(path)
        elif is_write:
            self.written_paths.add(path)
        elif is_file(path) and not any(map(_is_code_loader, frames)):
            self.record_library_read(_get_package(frames[-1].f_globals.get("__name__")), path)

    def _handle_call(self, code: CodeType, offset: int, function: Any, argument: Any) -> Any:
        is_path = isinstance(argument, str | Path)
        if is_path and self._is_input(argument):
            return None
        if is_path and any(function is check for check in EXISTENCE_CHECKS):
            paths = self.checked_paths
        elif is_path and _is_library_function(function) and is_file(Path(argument)):
            paths = self.read_paths
        else:
            return sys.monitoring.DISABLE  # for this call site, which then has no overhead
        with suppress(ValueError):  # a null byte
            if is_user_file(str(argument)) and not _is_system_file(path := resolve_path(argument)):
                paths.add(path)
        return None


def _is_user_code(code: CodeType, frame: FrameType) -> bool:
    """The code of `eval` and `exec` belongs to the module whose globals `frame` has."""
    if code.co_filename == "<string>":
        return is_user_file(frame.f_globals.get("__file__") or "<unknown>")
    return is_user_file(code.co_filename)


def _monitor_calls(code: CodeType) -> None:
    sys.monitoring.set_local_events(MONITORING_TOOL_ID, code, sys.monitoring.events.CALL)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _monitor_calls(constant)


def _list_frames_below_user_code() -> list[FrameType] | None:
    """Return the frames inside the innermost user frame, innermost first, or None without one."""
    frames, frame = [], inspect.currentframe()
    while frame and not _is_user_code(frame.f_code, frame):
        if frame.f_globals.get("__name__") == DATASET_READER_MODULE:
            break
        if frame.f_code.co_filename not in (__file__, inspect.__file__):
            frames.append(frame)
        frame = frame.f_back
    return frames if frame else None


def _list_path_arguments(frame: FrameType) -> list[Path]:
    names, varargs, keywords, variables = inspect.getargvalues(frame)
    values = [variables.get(name) for name in names]
    with suppress(KeyError, TypeError, AttributeError):  # the function has rebound them
        values += variables[varargs] if varargs else []
        values += variables[keywords].values() if keywords else []
    paths = [value for value in values if isinstance(value, str | Path)]
    return [resolve_path(path) for path in paths if "\0" not in str(path)]


def _get_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _is_library_function(function: Any) -> bool:
    """The standard library opens files through Python, and user functions are traced inside."""
    module_name = getattr(function, "__module__", None)
    if not module_name or _get_package(module_name) in sys.stdlib_module_names:
        return False
    filename = getattr(sys.modules.get(module_name), "__file__", None) or "<unknown>"
    return not (filename.endswith(".py") and is_user_file(filename))


def _is_code_loader(frame: FrameType) -> bool:
    """Imports, package metadata and tracebacks read files whose text is not an input."""
    return _get_package(frame.f_globals.get("__name__")) in ("importlib", "linecache")


def _is_system_file(path: Path) -> bool:
    if path.is_relative_to(Path.cwd()) and Path.cwd() != Path("/"):  # such as /usr/src/app
        return False
    return any(map(path.is_relative_to, SYSTEM_DIRECTORIES))
