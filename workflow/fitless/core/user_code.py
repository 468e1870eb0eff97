"""Loading user code, which the config identifies by a reference such as `mine.py:name`."""

import importlib.util
import inspect
import sys
import traceback
from annotationlib import Format
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from types import LazyImportType, ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from fitless.core import import_scanner
from fitless.core.errors import UserError
from fitless.core.import_scanner import is_user_file
from fitless.core.rng import preserve_rng_state

#: No replicate has this seed, so numbers sampled at import time are independent of initial weights.
IMPORT_SEED = 2**32 - 1

#: For the directory of each loaded file, the names in `sys.modules` before the first load from it.
_preloaded_modules: dict[Path, set[str]] = {}


def get_reference_path(reference: str) -> Path:
    return Path(reference.rpartition(":")[0])


def get_reference_name(reference: str) -> str:
    return reference.rpartition(":")[2].strip()


def _validate_reference(reference: str) -> str:
    path, name = get_reference_path(reference), get_reference_name(reference)
    if path.suffix != ".py" or not name.isidentifier():
        raise ValueError(
            f"{reference!r} must name a .py file and an identifier in it, as in mine.py:Net"
        )
    return f"{path}:{name}"


CodeReference = Annotated[str, AfterValidator(_validate_reference)]


@contextmanager
def _resolve_lazy_imports() -> Iterator[None]:
    """On exit, resolve the lazy imports that user modules declared in the block, transitively.

    Resolved during training, an import would draw from that replicate's generators and rebind a
    global. One that fails stays lazy, and raises where the user's code uses it.
    """
    # The names of the modules that each user module imports lazily.
    pending: dict[ModuleType, list[str]] = defaultdict(list)

    def record_import(importer_name: str | None, name: str, fromlist: object) -> bool:
        importer = sys.modules.get(importer_name or "")
        if importer and is_user_file(vars(importer).get("__file__") or "<unknown>"):
            pending[importer].append(name)
        return True

    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(record_import)
    try:
        yield
        while pending:
            importer, module_names = pending.popitem()
            for name in module_names:  # resolving `a` of `lazy import a.b` does not import `b`
                with suppress(Exception):
                    importlib.import_module(name)
            for name, value in list(vars(importer).items()):
                if isinstance(value, LazyImportType):
                    with suppress(Exception):
                        getattr(importer, name)
    finally:
        sys.set_lazy_imports_filter(previous_filter)


def _import_file(path: Path) -> ModuleType:
    """Import the file at `path`, with its directory on `sys.path` as for a script."""
    module_name = str(path).replace(".", "_")  # two directories may each have a mine.py
    if module_name in sys.modules:
        return sys.modules[module_name]
    _preloaded_modules.setdefault(path.parent, set(sys.modules))
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    # Torch must be imported before it can be seeded. That is slow, so skip it where it is unused.
    if (
        "torch" not in sys.modules
        and "torch" in import_scanner.find_dependencies([], [path]).libraries
    ):
        importlib.import_module("torch")
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        with wrap_user_errors(), preserve_rng_state(IMPORT_SEED), _resolve_lazy_imports():
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module


def load_reference(reference: str) -> Any:
    """Return the referenced object. Its import neither uses nor changes the global RNG state."""
    path, name = get_reference_path(reference), get_reference_name(reference)
    if not path.is_file():
        raise UserError(f"There is no file {path.absolute()}, which {reference} names.")
    module = _import_file(path.resolve())
    if name not in vars(module) and not hasattr(module, name):
        matches = get_close_matches(name, dir(module), n=1)
        hint = f" Did you mean {matches[0]}?" if matches else ""
        raise UserError(f"{path} defines no {name}.{hint}")
    with wrap_user_errors(reference):  # it may be a lazy import that fails
        return getattr(module, name)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Leave annotations unevaluated, since their names may be imported only for type checking."""
    return inspect.signature(function, annotation_format=Format.STRING)


def unload_user_modules() -> None:
    """Make the next `load_reference` re-execute user files and the modules in their directories."""
    for directory, preloaded in _preloaded_modules.items():
        for name in sys.modules.keys() - preloaded:
            # Attribute access on a library's lazy module could trigger its import.
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            if file.endswith(".py") and is_user_file(file) and Path(file).is_relative_to(directory):
                del sys.modules[name]
    _preloaded_modules.clear()


@contextmanager
def wrap_user_errors(callable_name: str = "") -> Iterator[None]:
    """Convert an exception raised through user code to a `UserError` with its file and line.

    A call with the wrong arguments has no user frame, and is attributed to `callable_name`.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        locations = [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(error, SyntaxError) and error.filename:
            locations.append((error.filename, error.lineno))
        user_locations = [(Path(file), line) for file, line in locations if is_user_file(file)]
        message = f"{type(error).__name__}: {' '.join(str(error).split())}"
        if user_locations:
            file, line = user_locations[-1]
            raise UserError(
                f"{import_scanner.format_relative_path(file)}, line {line}: {message}"
            ) from error
        if callable_name:
            raise UserError(f"{callable_name}: {message}") from error
        raise
