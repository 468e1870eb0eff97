"""Digests and imports of Python files, computed from their syntax trees.

Comments, docstrings, formatting and line numbers affect neither. Parsing the whole package takes
a second, so the results are memoized by content digest, in memory and on disk.
"""

import ast
import hashlib
import json
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fitless.core.hashing import compute_digest

#: Used only if it exists, so that importing fitless as a library writes no files. An entry does
#: not depend on Python's version, so a job agrees with its build even if their `ast.dump` differ.
CACHE_DIRECTORY = Path(".snakemake/fitless/syntax")
#: Editing this module invalidates the cache.
CACHE_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]

#: A file name that is a whole string literal, or is quoted inside one.
FILE_NAME = re.compile(r"""(?:\A|["'])([\w./ -]+\.\w+)(?:\Z|["'])""")
#: Attributes, functions and libraries through which docstrings become data.
DOCSTRING_READERS = {"__doc__", "doctest", "getdoc", "ply", "pydoc"}
#: Those through which all source text becomes data.
SOURCE_READERS = {"findsource", "getcomments", "getsource", "getsourcelines", "linecache"}
#: A call that reads the file in which it occurs.
SELF_READ = re.compile(r"open\(__file__[,)]|Path\(__file__\)\.(resolve\(\)\.)?(open|read_)")


class SourceSummary(NamedTuple):
    """The static properties of a Python file. Without a syntax tree, its digests are all equal."""

    #: The digest of its bytes, equal to that of `compute_file_digest`.
    content_digest: str
    #: The digests of its syntax tree, with and without docstrings.
    documented_code_digest: str
    code_digest: str
    #: `import a.b` gives "a.b", and `from ..a import b` gives "..a.b".
    imports: list[str]
    #: The file names in its string literals.
    file_names: list[str]
    reads_docstrings: bool = False
    reads_source: bool = False
    reads_environment: bool = False
    #: Its string literals that may name an environment variable.
    identifier_strings: Sequence[str] = ()

    @property
    def digests(self) -> tuple[str, str, str]:
        return self.content_digest, self.documented_code_digest, self.code_digest


_summaries: dict[str, SourceSummary] = {}


def summarize_file(path: Path) -> SourceSummary:
    content = path.read_bytes()
    content_digest = hashlib.sha256(content).hexdigest()[:16]
    if content_digest not in _summaries:
        cache_path = CACHE_DIRECTORY / f"{content_digest}-{CACHE_VERSION}.json"
        try:
            summary = SourceSummary(**json.loads(cache_path.read_bytes()))
        except OSError, ValueError, TypeError:
            summary = _summarize_source(content, content_digest)
            # The write need not be atomic: a truncated entry is invalid JSON, and so a cache miss.
            with suppress(OSError):
                cache_path.write_text(json.dumps(summary._asdict()))
        _summaries[content_digest] = summary
    return _summaries[content_digest]


def parse_source(source: str | bytes) -> ast.Module | None:
    """Return None for invalid code. Importing it reports its errors and warnings, with lines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def remove_docstrings(tree: ast.Module) -> list[str | None]:
    """Remove every statement that is only a string literal, in place.

    Return the docstring, or None, of the module and of each class and function, in a fixed order.
    """
    docstrings = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            docstrings.append(ast.get_docstring(node, clean=False))
        for field in ("body", "orelse", "finalbody"):
            if isinstance(statements := getattr(node, field, None), list):
                statements[:] = [item for item in statements if not _is_string_statement(item)]
    return docstrings


def _is_string_statement(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return True
    return False


def _summarize_source(content: bytes, content_digest: str) -> SourceSummary:
    tree = parse_source(content)
    if tree is None:
        return SourceSummary(content_digest, content_digest, content_digest, [], [])
    docstrings = remove_docstrings(tree)
    try:
        code_digest = compute_digest(ast.dump(tree))
        documented_code_digest = compute_digest([code_digest, docstrings])
    except RecursionError, ValueError:  # a very deep expression, or a very long integer
        code_digest = documented_code_digest = content_digest

    nodes = list(ast.walk(tree))
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    strings = {value for value in constants if isinstance(value, str)}
    imports = set(_iterate_imports(nodes))
    for string in strings:  # code for `exec` or for a subprocess
        if "import" in string and (embedded_tree := parse_source(textwrap.dedent(string))):
            imports.update(_iterate_imports(list(ast.walk(embedded_tree))))
    names = {*_iterate_names(nodes), *strings}
    names.update(component for name in imports for component in name.split("."))
    return SourceSummary(
        content_digest,
        documented_code_digest,
        code_digest,
        sorted(imports),
        sorted({name for string in strings for name in FILE_NAME.findall(string)}),
        reads_docstrings=not DOCSTRING_READERS.isdisjoint(names),
        reads_source=not SOURCE_READERS.isdisjoint(names) or any(map(_is_self_read, nodes)),
        reads_environment=not names.isdisjoint({"environ", "getenv"}),
        # A shell sets `_` anew for each command.
        identifier_strings=sorted(filter(str.isidentifier, strings - {"_"})),
    )


def _iterate_imports(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (prefix + alias.name for alias in node.names)


def _iterate_names(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield variable and attribute names, except those in an `ArgumentParser`'s help texts."""
    parser_calls = [node for node in nodes if _get_called_name(node) == "ArgumentParser"]
    excluded_nodes = {node for call in parser_calls for node in ast.walk(call)}
    for node in nodes:
        if node not in excluded_nodes and (name := _get_name(node)):
            yield name


def _get_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None


def _get_called_name(node: ast.AST) -> str | None:
    return _get_name(node.func) if isinstance(node, ast.Call) else None


def _is_self_read(node: ast.AST) -> bool:
    is_read = _get_called_name(node) in ("open", "read_bytes", "read_text")
    return is_read and bool(SELF_READ.search(ast.unparse(node)))
