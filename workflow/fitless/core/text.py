"""Formatting numbers and tables, and escaping user-provided text for each output format."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

#: A table, as one mapping from column heading to cell text for each row.
TableRows = list[dict[str, str]]
DIGITS, SUPERSCRIPTS = "-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
    "λ": r"$\lambda$",
    "σ": r"$\sigma$",
    "α": r"$\alpha$",
    "ε": r"$\varepsilon$",
    "−": "$-$",
    "×": r"$\times$",
    "†": r"$^\dagger$",
    "●": r"$\bullet$",
    "○": r"$\circ$",
}


def format_number(value: float) -> str:
    """Format a round value, such as a strength or an axis tick, without trailing zeros."""
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value:,g}"
    mantissa, exponent = f"{value:e}".split("e")
    factor = "" if float(mantissa) == 1 else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(exponent)).translate(str.maketrans(DIGITS, SUPERSCRIPTS))}"


def format_measurement(value: float, sign: str = "", digits: int = 3) -> str:
    """Format `value` with `digits` significant digits. `sign` is a format spec's sign option."""
    if not math.isfinite(value):
        return "n/a"
    if value and not 1e-4 <= abs(value) < 1e7:
        return f"{value:{sign}.{digits - 1}e}".replace("-", "−")
    decimals = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:{sign},.{max(decimals, 0)}f}".replace("-", "−")


def format_percent_change(ratio: float) -> str:
    """Format `ratio` as a signed percentage: 0.72 is −28%."""
    if ratio > 100:
        return ">+9,900%"
    if ratio == 1:
        return "0%"
    decimals = 1 if abs(ratio - 1) < 0.0995 or ratio < 0.005 else 0
    return f"{ratio - 1:+,.{decimals}%}".replace("-", "−")


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_words(words: Iterable[str], conjunction: str = "and") -> str:
    *leading, last = words
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_command(program: str, installed_name: str | None = None) -> str:
    """Return the command for `program`: through envs/run in a checkout, or its installed name."""
    return f"envs/run {program}" if Path("envs/run").exists() else installed_name or program


def get_display_width(text: str) -> int:
    """Count terminal columns. An East Asian wide character occupies two."""
    wide = [character for character in text if unicodedata.east_asian_width(character) in "WF"]
    return len(text) + len(wide)


def wrap_text(text: str, width: int) -> str:
    """Wrap `text` to a display width of at most `width`, without truncating it."""
    for character_limit in range(width, 1, -1):
        lines = textwrap.wrap(text, character_limit)
        if all(get_display_width(line) <= width for line in lines):
            break
    return "\n".join(lines)


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would parse `text` as a formula, unlike a number."""
    return f"'{text}" if re.match(r"\s*(?:[=@]|[-+](?!\d*\.?\d+\Z))", text) else text


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(text.split()))


def escape_latex(text: str) -> str:
    def format_exponent(match: re.Match[str]) -> str:
        return f"$^{{{match[0].translate(str.maketrans(SUPERSCRIPTS, DIGITS))}}}$"

    return re.sub(
        f"[{SUPERSCRIPTS}]+", format_exponent, text.translate(str.maketrans(LATEX_ESCAPES))
    )


def format_markdown_table(rows: TableRows) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(map(escape_markdown, line))} |\n" for line in lines)


def format_text_table(rows: TableRows) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(get_display_width, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (
        [
            cell + " " * (width - get_display_width(cell))
            for cell, width in zip(line, widths, strict=True)
        ]
        for line in lines
    )
    return "".join("  ".join(line).rstrip() + "\n" for line in padded)
