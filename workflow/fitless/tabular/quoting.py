"""Format a user's names and values for messages: for display, or as options to paste in a shell.

Dataset jobs depend on this module. It is separate from `core.text`, so that editing that module
does not retrain every table.
"""

import json
import re
import shlex
import unicodedata
from collections.abc import Sequence

#: The config keys whose value is a list.
LIST_OPTIONS = ("exclude", "include", "categorical", "numeric", "missing", "not_missing")
#: Values that `--config` passes through unchanged. It parses others as YAML, and 007 as 7.
VERBATIM_VALUE = re.compile(
    r"[^\W\d_](?:[\w./()%-]|[ :](?=[\w(-]))*|0|-?[1-9]\d*|-?(?:0|[1-9]\d*)\.\d*[1-9]"
)
RESERVED_LITERALS = ("true", "false", "nan", "inf", "infinity", "null")


def quote_text(text: str) -> str:
    """Quote a name, class label or cell on one line, with control characters replaced."""
    line = " ".join(text.split())
    printable = "".join("\ufffd" if unicodedata.category(char) == "Cc" else char for char in line)
    return f'"{printable}"' if "'" in printable else f"'{printable}'"


def quote_list(texts: Sequence[str], limit: int = 100) -> str:
    items = [quote_text(text) for text in texts[:limit]]
    if len(texts) > limit:
        items.append("…")
    return ", ".join(items)


def format_option(key: str, *values: str) -> str:
    """Return `key=value`, quoted for a shell and `--config`. A list key takes several `values`."""
    if not values:
        return f"{key}="
    is_verbatim = all(
        VERBATIM_VALUE.fullmatch(value) and value.lower() not in RESERVED_LITERALS
        for value in values
    )
    if is_verbatim or key == "decimal":
        serialized = ",".join(values)
    elif key in LIST_OPTIONS:
        serialized = json.dumps(values, ensure_ascii=False)
    else:  # the spaces keep Snakemake from stripping the quotes
        serialized = f" {json.dumps(values[0], ensure_ascii=False)} "
    return f"{key}={shlex.quote(serialized)}"


def format_line_numbers(lines: Sequence[int], total_count: int) -> str:
    """Return text like `lines 3, 7–9 and 20 more`, where `lines` are the first of `total_count`."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and line == runs[-1][-1] + 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    text = ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    if total_count > len(lines):
        text += f" and {total_count - len(lines):,} more"
    return f"line {text}" if total_count == 1 else f"lines {text}"
