"""Detect errors in the config files that merging them would hide."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from fitless import regularizers
from fitless.config.yaml_parsing import KeyPath
from fitless.core.errors import UserError
from fitless.core.fields import make_unknown_name_error

#: Sections whose entries have user-chosen names. `null` removes such an entry.
COLLECTION_KEYS = ("studies", "sweeps")
REMOVABLE_KEYS = (*COLLECTION_KEYS, "polynomial", "double_descent", "combine_with", "vary")


def _is_collection(key_path: KeyPath) -> bool:
    return bool(key_path) and key_path[-1] in COLLECTION_KEYS


def _walk_keys(
    node: yaml.Node | None, file: Path, parent: KeyPath = ()
) -> Iterator[tuple[KeyPath, bool]]:
    """Yield (key path, is null) for each key. Reject duplicate keys and implicit nulls."""
    line_numbers: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        name, line_number = str(key.value), key.start_mark.line + 1
        if name in line_numbers and name != "<<":
            raise UserError(
                f"{file}, line {line_number}: {name} is already defined on line "
                f"{line_numbers[name]}, which this would override. Merge the two."
            )
        line_numbers[name] = line_number
        is_null = value.tag.endswith(":null")
        if is_null and not value.value and (name in REMOVABLE_KEYS or _is_collection(parent)):
            raise UserError(
                f"{file}, line {line_number}: {name} has no value. "
                f"Delete the line to keep the default, or write `{name}: null` to remove it."
            )
        key_path = parent if name == "<<" else (*parent, name)
        yield key_path, is_null
        yield from _walk_keys(value, file, key_path)


def _find_removals(section: Any, parent: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Yield the key path of each null study or sweep, with the collection that contains it."""
    for name, value in section.items() if isinstance(section, dict) else []:
        if value is None and _is_collection(parent):
            yield (*parent, str(name)), section
        yield from _find_removals(value, (*parent, str(name)))


def validate_files(merged: dict[str, Any], default_file: Path, files: list[Path]) -> None:
    """Reject a duplicate key, a section without a value, and a `null` for an undefined name."""
    defined = {
        key_path
        for file in dict.fromkeys([default_file, *files])
        for key_path, is_null in _walk_keys(yaml.compose(file.read_bytes(), yaml.CSafeLoader), file)
        if not is_null or file == default_file
    }
    for key_path, siblings in _find_removals(merged):
        parent, name = key_path[:-1], key_path[-1]
        removable = [key for key, value in siblings.items() if value is not None]
        removable += [other[-1] for other in defined if other[:-1] == parent]
        if parent[-1] == "sweeps":
            removable += [*regularizers.list_names(), *(merged.get("regularizers") or {})]
            removable += [path[-1] for path in defined if path[:-1] == ("table_defaults", "sweeps")]
            if name.startswith("without_"):  # `leave_one_out` adds these
                removable += [f"without_{other}" for other in removable]
        if name not in removable:
            error = make_unknown_name_error("name", name, sorted(set(map(str, removable))))
            raise UserError(f"config: {'.'.join(parent)}: nothing to remove: {error}")
