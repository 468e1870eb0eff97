"""The article's page: the conclusion, then the tables, the explorers and the figures."""

from collections.abc import Sequence
from pathlib import Path

from fitless.analysis import results
from fitless.analysis.records import Comparison
from fitless.article import explorers, scorecard
from fitless.article.claims import job
from fitless.reporting.page import document, images
from fitless.reporting.text.report import build_report

TEMPLATE_DIRECTORY = Path(__file__).parent
TEMPLATE = TEMPLATE_DIRECTORY / "page.html"
# Not dead code: a job's digest includes each file whose name is a string in its code.
EXPLORER_TEMPLATE = TEMPLATE_DIRECTORY / "explorer.html"
STYLESHEET, SCRIPT = TEMPLATE_DIRECTORY / "explorer.css", TEMPLATE_DIRECTORY / "explorer.js"


def _build_explorers(
    comparison: Comparison | None,
    sample_paths: list[Path],
    replicate_paths: list[Path],
    polynomial_paths: list[Path],
) -> list[explorers.Explorer]:
    """Return an explorer for each experiment that the config includes."""
    built = []
    if comparison:
        replicate_results = {path.stem: results.load_dataset(path) for path in replicate_paths}
        built.append(explorers.build_method_explorer(comparison, replicate_results))
    for fits in map(results.load_dataset, polynomial_paths):
        built += [explorers.build_degree_explorer(fits), explorers.build_ridge_explorer(fits)]
    sample_results = {path.stem: results.load_dataset(path) for path in sample_paths}
    if "l2" in sample_results:
        built.append(explorers.build_penalty_explorer(sample_results["l2"], comparison))
    if "baseline" in sample_results:
        built.append(explorers.build_training_explorer(sample_results["baseline"], comparison))
    if "double_descent" in sample_results:
        built.append(
            explorers.build_double_descent_explorer(
                sample_results["double_descent"], sample_results["baseline"]
            )
        )
    return built


def run(
    out: Path,
    title: str,
    subtitle: str,
    figures: list[Path],
    captions: list[Path],
    comparisons: list[Path],
    claims: list[Path],
    sample: list[Path],
    draws: list[Path],
    polynomial: list[Path],
    links: Sequence[document.Link] = (),
) -> None:
    """Write the page.

    `sample` holds the sine's results on its fixed sample. `draws` holds the per-replicate results
    of the first comparison if that is the sine's, and is otherwise empty.
    """
    reports = [build_report(path) for path in comparisons]
    if reports:
        metadata = reports[0].comparison.facts
        subtitle += (
            f" The results hold for one network of {metadata.parameters:,} parameters, trained on "
            f"{metadata.epoch_size:,} points."
        )
    document.write_page(
        out,
        TEMPLATE,
        title,
        links,
        subtitle,
        reports=reports,
        figures=images.embed_figures(figures, captions),
        explorers=_build_explorers(
            reports[0].comparison if draws else None, sample, draws, polynomial
        ),
        explorer_style=STYLESHEET.read_text(encoding="utf-8"),
        explorer_script=SCRIPT.read_text(encoding="utf-8"),
        scorecard=scorecard.build_scorecard(job.read_scored_claims(claims[0])),
    )
