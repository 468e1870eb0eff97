"""Parse config files and `--config` arguments from their source text.

Snakemake converts each scalar without knowing its key, so the column name 1.10 becomes 1.1. Here a
scalar stays a string until the schema converts it. Only where the schema accepts any type, as in
`model.arguments`, does the scalar's syntax decide.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from snakemake.utils import update_config
lazy import yte

from fitless.core.errors import UserError
from fitless.core.yaml_scalars import DECIMAL_NUMBER, parse_scalar

#: The keys from the root to a value, as in ("studies", "sine", "seeds").
KeyPath = tuple[str, ...]
#: Relative to a study, the keys under which the schema accepts any type.
UNTYPED_KEYS = [("sweeps",), ("vary",), ("model", "arguments")]


class _Unquoted(str):
    """The source text of a scalar without quotes or a tag."""

    __slots__ = ()


class _Loader(yaml.CFullLoader):
    """Constructs an `_Unquoted` in place of each implicitly typed scalar."""

    yaml_implicit_resolvers = {
        "<": [("tag:yaml.org,2002:merge", re.compile("<<$"))],
        None: [("!unquoted", re.compile(""))],
    }


_Loader.add_constructor("!unquoted", lambda _, node: _Unquoted(node.value))


def _is_untyped(key_path: KeyPath) -> bool:
    study_path = key_path[2:] if key_path[:1] == ("studies",) else key_path[1:]
    return any(study_path[: len(prefix)] == prefix for prefix in UNTYPED_KEYS)


def _convert_scalars(value: Any, key_path: KeyPath = (), is_nullable: bool = False) -> Any:
    """Return a deep copy without `_Unquoted`, in which no YAML alias shares its anchor's value."""
    if isinstance(value, dict):
        return {
            _convert_scalars(key, key_path): _convert_scalars(item, (*key_path, key), True)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_convert_scalars(item, key_path) for item in value]
    if not isinstance(value, _Unquoted):
        return value
    if _is_untyped(key_path):
        return parse_scalar(str(value))
    return None if is_nullable and value in ("", "~", "null") else str(value)


def repair_parsed_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a config whose source text is unavailable, such as a module's.

    Strings such as "1e-5" and "null", which Snakemake leaves unconverted, count as unquoted.
    """

    def mark_unquoted(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: mark_unquoted(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(mark_unquoted, value))
        if not isinstance(value, str):
            return value
        has_exponent = DECIMAL_NUMBER.fullmatch(value) and "e" in value.lower()
        return _Unquoted(value) if has_exponent or value == "null" else value

    return _convert_scalars(mark_unquoted(config))


def read_config_file(file: Path) -> dict[str, Any]:
    """Return the config in a YAML or JSON file, or raise a `UserError` with the line number."""
    try:
        text = file.read_text(encoding="utf-8")
        config = _convert_scalars(yaml.load(text, _Loader))
    except UnicodeDecodeError:
        raise UserError(f"{file} is not in UTF-8. Save it in that encoding.") from None
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[index : index + 1])  # its repr makes a tab visible
        raise UserError(
            f"{file}, line {index + 1}: {line!r} is invalid YAML: {error.problem}."
        ) from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{file} is invalid YAML: {error.reason}.") from None
    if not isinstance(config, dict):
        raise UserError(
            f"{file} has no top-level keys. Add some, as in `seeds: 5`, or delete the file."
        )
    if "__use_yte__" in config:  # Snakemake's templating
        return repair_parsed_config(yte.process_yaml(text, require_use_yte=True))
    return config


def parse_config_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` arguments. A value is YAML only if it starts with a bracket or a quote."""
    config: dict[str, Any] = {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        value: Any = None if text in ("", "null") else text.strip() or text
        if text.lstrip().startswith(("{", "[", "'", '"')):
            with suppress(yaml.YAMLError):  # a column name such as "[kg] mass"
                value = yaml.load(text, _Loader)
        update_config(config, _convert_scalars({key: value}))
    return config
