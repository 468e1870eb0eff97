"""Atomic file writes and content digests."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest

#: A job's outputs by their names in the rule, such as `png` and `pdf`.
OutputPaths = dict[str, Path]


@contextmanager
def write_atomically(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield temporary paths that replace `paths` once the block has succeeded."""
    # The names are unique, since a job can outlive a killed Snakemake and race with its retry.
    temporary_paths = [path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial") for path in paths]
    try:
        yield temporary_paths
        for temporary_path, path in zip(temporary_paths, paths, strict=True):
            temporary_path.replace(path)
    finally:
        for temporary_path in temporary_paths:
            temporary_path.unlink(missing_ok=True)


def flush_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", newline="")


def write_text_atomically(path: Path, text: str) -> None:
    """Create or replace `path`, and create its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically([path]) as (temporary_path,):
        write_text(temporary_path, text)


def write_once(path: Path, text: str) -> Path:
    """Make `path` contain `text`, and return its absolute path.

    A file that already does is not touched, since Snakemake compares the mtimes of stamps. Any
    other content, such as that of an interrupted write, is replaced atomically.
    """
    try:
        if path.read_bytes() == text.encode():
            return path.absolute()
    except FileNotFoundError:
        if not text:
            # Creating an empty file is atomic. A temporary file beside a stamp could be deleted by
            # a running job, which removes all other files from the directory of its stamp.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
            return path.absolute()
    write_text_atomically(path, text)
    return path.absolute()


def check_writable(*directories: Path) -> None:
    """Require write access to each directory or, if it is missing, to its closest ancestor."""
    for directory in map(Path.absolute, directories):
        existing = next(path for path in (directory, *directory.parents) if path.exists())
        if not os.access(existing, os.W_OK):
            raise UserError(
                f"{existing} is read-only. Make it writable, or build elsewhere with --directory."
            )


def list_files(path: Path) -> list[str]:
    """Return the files below the directory `path`, without bytecode, or else `path` itself.

    There can be 10⁵ of them, for which `Path` objects would cost more than the system calls.
    """
    if not path.is_dir():
        return [str(path)]
    names = []
    for directory, subdirectories, file_names in os.walk(path):
        subdirectories[:] = set(subdirectories) - {"__pycache__"}
        names += [f"{directory}/{name}" for name in file_names]
    return sorted(names)


def get_stat_signature(path: Path) -> list[tuple[int, ...]] | None:
    """Return values that change with every write below `path`, even one that restores mtime."""
    try:
        stats = map(os.stat, list_files(path))
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    except OSError:
        return None


def compute_file_digest(path: Path) -> str:
    """Hash the content of a file, or the relative names and contents of a directory's files."""
    if not path.is_dir():
        return _hash_content(str(path))
    prefix = str(path)
    return compute_digest({n.removeprefix(prefix): _hash_content(n) for n in list_files(path)})


def _hash_content(name: str) -> str:
    with io.FileIO(name) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
