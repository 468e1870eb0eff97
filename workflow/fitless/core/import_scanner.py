"""Static analysis of the source files and installed libraries on which code depends."""

import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fitless.core.paths import PACKAGE
from fitless.core.syntax import summarize_file

# Mapping every module to its distribution takes 0.2 s, so known mismatches are listed here.
DISTRIBUTION_NAMES = {"PIL": "pillow", "yaml": "pyyaml"}
PYTHON_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages())
NON_USER_PREFIXES = ("<", *(f"{directory}/" for directory in (PACKAGE, *PYTHON_DIRECTORIES)))
#: The first component of each path in a distribution's RECORD file.
TOP_LEVEL_ENTRY = re.compile(r"^[^/,\n]+", re.M)


class Dependencies(NamedTuple):
    files: set[Path]
    #: The names by which installed libraries are imported.
    libraries: set[str]


@cache  # traced evaluation calls it, and any file system call there would prevent a replay
def is_user_file(filename: str) -> bool:
    """Whether a file belongs neither to this package, nor to Python or a library."""
    return not filename.startswith(NON_USER_PREFIXES) and not _is_installed(
        Path(filename).absolute()
    )


def _is_installed(path: Path) -> bool:
    """Whether a distribution in a parent directory of `path` owns it, or a directory above it."""
    return any(entry.name in _list_installed(entry.parent) for entry in (path, *path.parents))


@cache
def _list_installed(directory: Path) -> set[str]:
    """The names of the entries of `directory` that belong to its distributions.

    An editable install records none of its source files, so those remain user code.
    """
    records = directory.glob("*.dist-info/RECORD")
    return {name for record in records for name in TOP_LEVEL_ENTRY.findall(record.read_text())}


def is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):  # not every string can be a path
        return path.is_file()
    return False


def format_relative_path(path: Path) -> str:
    """Make `path` relative to the working directory if possible, so that checkouts agree on it."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_posix()


@cache
def _find_module_files(root: Path, name: str) -> list[Path]:
    """Return the files that importing `name` from `root` executes: packages, then the module."""
    stems = [root.joinpath(*name.split(".")[: end + 1]) for end in range(name.count(".") + 1)]
    paths = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    return [path for path in paths if path.is_file()]


@cache
def _scan_file(path: Path) -> tuple[set[str], list[Path]]:
    """Return the modules that a file imports by absolute name, and the other files that it uses."""
    summary = summarize_file(path)
    modules: set[str] = set()
    files: list[Path] = []
    for imported_name in summary.imports:
        name = imported_name.lstrip(".")
        if level := len(imported_name) - len(name):
            files += _find_module_files(path.parents[level - 1], name)
        else:
            modules.add(name)

    names = summary.file_names
    if path.is_relative_to(PACKAGE):  # its templates and styles
        candidates = [path.parent / name for name in names if not name.endswith(".py")]
    else:  # scripts that it runs
        scripts = [name for name in names if name.endswith(".py")]
        candidates = [
            directory / name for name in scripts for directory in (path.parent, Path.cwd())
        ]
    return modules, files + [file for file in candidates if is_file(file)]


@cache
def _find_import_root(top_level_name: str, directories: tuple[str, ...]) -> Path | None:
    """Return the directory from which a module is imported, or None for an installed library."""
    if top_level_name == "fitless":
        return PACKAGE.parent
    spec = PathFinder.find_spec(top_level_name, directories)
    if spec is None and top_level_name != "__main__":
        spec = find_spec(top_level_name)
    if spec is None:
        return None
    locations = spec.submodule_search_locations or [str(spec.origin)]
    location = next(iter(locations))
    if not is_user_file(location) and get_library_version(top_level_name):
        return None
    return Path(location).parent


@cache
def get_library_version(top_level_name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(DISTRIBUTION_NAMES.get(top_level_name, top_level_name))
    # The result is None if only the jobs' conda environment has the library.
    return (
        " ".join(map(metadata.version, _get_module_distributions().get(top_level_name, []))) or None
    )


_get_module_distributions = cache(metadata.packages_distributions)


def clear_caches() -> None:
    """Discard everything that was cached about the file system."""
    for cached_function in (
        _find_module_files,
        _scan_file,
        _find_import_root,
        is_user_file,
        _list_installed,
    ):
        cached_function.cache_clear()


def find_dependencies(modules: Iterable[str], scripts: Iterable[Path] = ()) -> Dependencies:
    """Return the files and the libraries on which `modules` and `scripts` depend, transitively."""
    scripts = [path.absolute() for path in scripts]
    directories = tuple(sorted({str(path.parent) for path in scripts}))
    dependencies = Dependencies(set(), set())

    def add_module(name: str) -> None:
        top_level_name = name.partition(".")[0]
        if top_level_name in sys.stdlib_module_names:
            return
        root = _find_import_root(top_level_name, directories)
        if root is None:
            dependencies.libraries.add(top_level_name)
            return
        for path in _find_module_files(root, name):
            add_file(path)

    def add_file(path: Path) -> None:
        if path in dependencies.files:
            return
        dependencies.files.add(path)
        if path.suffix == ".py":
            imported, files = _scan_file(path)
            for name in imported:
                add_module(name)
            for file in files:
                add_file(file)

    for name in modules:
        add_module(name)
    for path in scripts:
        add_file(path)
    return dependencies
