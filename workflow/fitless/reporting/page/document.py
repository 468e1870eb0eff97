"""Render a Jinja template with the stylesheet and the macros that all pages share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fitless.reporting.text import labels, notes, ranking
from fitless.storage.files import write_text

TEMPLATE_DIRECTORY = Path(__file__).parent
# A job's digest includes each file whose name is a string in its code, so BASE_TEMPLATE must stay.
BASE_TEMPLATE = TEMPLATE_DIRECTORY / "base.html"
MACRO_TEMPLATE = TEMPLATE_DIRECTORY / "parts.html"
STYLESHEET = TEMPLATE_DIRECTORY / "page.css"
STUDY_TEMPLATE = TEMPLATE_DIRECTORY / "study.html"


class Link(NamedTuple):
    """A link to another page of the same config."""

    title: str
    #: Relative to the directory of the linking page.
    path: str
    #: The command that builds the target, unless it is built with the linking page. Such a target
    #: may not exist, so a page shows its path and this command instead of a link.
    command: str = ""


class IntervalBar(NamedTuple):
    """The positions of no change, the estimate and the interval's ends, as CSS percentages."""

    zero: str
    middle: str
    low: str
    high: str
    #: "below" and "above", where the interval exceeds the axis limits.
    clipped_sides: list[str]


def compute_interval_bar(row: ranking.RankingRow, table: ranking.RankingTable) -> IntervalBar:
    """Position the ratio of `row` on the logarithmic axis that all rows of `table` share."""
    assert row.contrast
    ratio = row.contrast.ratio
    left, right = ranking.compute_axis_limits(
        [other.contrast.ratio for other in table.rows if other.contrast]
    )
    values = np.nan_to_num([1, *ratio], nan=ratio.estimate).clip(left, right)
    zero, middle, low, high = (
        f"{fraction:.1%}" for fraction in np.log(values / left) / np.log(right / left)
    )
    clipped_sides = []
    if ratio.low < left:
        clipped_sides.append("below")
    if ratio.high > right:
        clipped_sides.append("above")
    return IntervalBar(zero, middle, low, high, clipped_sides)


def write_page(
    path: Path,
    template: Path,
    title: str,
    links: Sequence[Link] = (),
    subtitle: str = "",
    **context: Any,
) -> None:
    """Render `template`, which extends base.html, with the variables in `context`, to `path`."""
    environment = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals.update(
        compute_interval_bar=compute_interval_bar,
        DEFINITIONS=notes.DEFINITIONS,
        SPLIT_LABELS=labels.SPLIT_LABELS,
        RECOMMENDED_MARK=ranking.RECOMMENDED_MARK,
    )
    page = environment.get_template(template.name).render(
        context,
        title=title,
        subtitle=subtitle,
        links=links,
        stylesheet=STYLESHEET.read_text(encoding="utf-8"),
        macros=environment.get_template(MACRO_TEMPLATE.name).module,
    )
    write_text(path, page)
