"""The page of one study, or an overview of several: the findings, then tables and figures."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fitless.reporting.page import document, images
from fitless.reporting.text.report import ReportBuilder

OVERVIEW_TEMPLATE = Path(__file__).parent / "overview.html"


def run(
    out: Path,
    title: str,
    subtitle: str,
    figures: list[Path],
    captions: list[Path],
    comparisons: list[Path],
    build_report: ReportBuilder,
    links: Sequence[document.Link] = (),
    headings: Sequence[tuple[str, str, str]] = (),
) -> None:
    """Write an overview if there are `headings`: the name, title and description of each study.

    A study's figures are then `<study>/*.png` or `<study>.png`, relative to `out`.
    """
    reports = [build_report(path) for path in comparisons]
    embedded_figures, figures_by_study = images.embed_figures(figures, captions), defaultdict(list)
    for path, figure in zip(figures, embedded_figures, strict=True):
        figures_by_study[path.relative_to(out.parent).with_suffix("").parts[0]].append(figure)
    document.write_page(
        out,
        OVERVIEW_TEMPLATE if headings else document.STUDY_TEMPLATE,
        title or reports[0].subject,
        links,
        subtitle,
        reports=reports,
        figures=embedded_figures,
        headings=headings,
        figures_by_study=figures_by_study,
    )
