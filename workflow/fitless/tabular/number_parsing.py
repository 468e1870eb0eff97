"""Parse numbers that have either decimal mark, thousands separators and a unit."""

import re
import statistics
import unicodedata
from collections.abc import Sequence

import numpy as np

from fitless.tabular.limits import SNIFF_ROWS

#: The keys of these three dictionaries are the decimal marks.
THOUSANDS_SEPARATORS = {".": ",'’ \u00a0\u202f", ",": ".'’ \u00a0\u202f"}
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
        rf"|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+(?:[{mark}]\d*)?)"
    )
    for mark, separators in THOUSANDS_SEPARATORS.items()
}
TO_PYTHON_SYNTAX = {
    mark: str.maketrans(mark + "−", ".-", separators)
    for mark, separators in THOUSANDS_SEPARATORS.items()
}
#: Missing values in numeric columns only: "None", "Na" and "-" can be valid category labels.
NUMERIC_SENTINEL = re.compile(r"n[./]?a\.?|nan|null|none|[-–—.]+|#[a-z/0]+[!?]", re.IGNORECASE)
#: Matches more than can be parsed, so that "<5" or "(3.5)" is an error rather than a category.
NUMBER_LIKE = re.compile(
    rf"(?:[A-Z]{{3}} |\W*)"
    rf"(?:{NUMBER_PATTERNS['.'].pattern}|{NUMBER_PATTERNS[','].pattern}|\d[\d,]*\.?\d*)"
    r"\D{0,8}(?:(?<=m)[23])?"
)
NUMBER_WITH_AFFIXES = re.compile(
    r"[-+−]?\s*(?P<prefix>[^\d\s.,+−-][^\d\s+−-]{0,3})?\s*[-+−]?[.,]?\d[\d.,'’\s]*"
    r"(?P<suffix>\D{1,12}(?:(?<=m)[23])?)?"
)


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in NUMBER_PATTERNS.values())


def parse_numbers(texts: Sequence[str], decimal_mark: str) -> np.ndarray | None:
    """Return `texts` as floats, or None unless all of them are numbers with `decimal_mark`."""
    if not all(map(NUMBER_PATTERNS[decimal_mark].fullmatch, texts)):
        return None
    return np.array("\n".join(texts).translate(TO_PYTHON_SYNTAX[decimal_mark]).split(), dtype=float)


def is_unit_symbol(character: str) -> bool:
    """Whether `character` is a percent, per mille, degree or currency symbol."""
    return character in "%‰°" or unicodedata.category(character) == "Sc"


def find_common_unit(texts: Sequence[str]) -> str:
    """Return the unit that all `texts` have, as in `12%`, `706 kr` or `CHF 7.50`, or else ""."""
    match = NUMBER_WITH_AFFIXES.fullmatch(texts[0]) if len(texts) else None
    if not match:
        return ""
    prefix, suffix = match["prefix"] or "", match["suffix"] or ""
    if suffix and (suffix[0].isalpha() or is_unit_symbol(suffix[0])):
        unit = suffix
    elif any(map(is_unit_symbol, prefix)):
        unit = prefix
    elif prefix.rstrip(".").isalpha() and any(re.search(r"\s\d+[.,]\d\d", text) for text in texts):
        unit = prefix  # a currency code needs two decimals, since `LOT 12` is a label
    else:
        return ""
    return unit if all(unit in text for text in texts) else ""


def find_most_frequent_unit(texts: Sequence[str]) -> str:
    """Return the unit of most of the leading `texts`, which may be the empty string."""
    return statistics.mode(find_common_unit([text]) for text in texts[:SNIFF_ROWS])


def strip_unit(texts: Sequence[str], unit: str) -> list[str]:
    """Remove `unit` from either end of each text. A sign may precede or follow a leading unit."""
    pattern = re.compile(rf"^([-+−]?)\s*{re.escape(unit)}\s*|\s*{re.escape(unit)}$")
    return [pattern.sub(r"\1", text, count=1) for text in texts]
