# The files of each target. Results are listed too, so that a deleted result is rebuilt.

from fitless.pipeline.figure_layout import (
    DEEP_DIRECTORY,
    DEEP_TARGET,
    DEFAULT_TARGET,
    IndexPage,
    list_figure_paths,
)


def list_study_targets(deep):
    paths = []
    for study in LAYOUT.get_selected_studies(deep).values():
        paths += PLAN.list_result_targets(study) + get_tabular_targets(study)
        if CONFIG.studies[study].double_descent:
            paths.append(get_result_path(study, "double_descent"))
    return paths + LAYOUT.list_outputs(deep)


HAS_ARTICLE_PAGE = bool(ARTICLE_FIGURES or SUMMARIZED_STUDIES)
ARTICLE_OUTPUTS = [
    *list_figure_paths(ARTICLE_FIGURES),
    *(get_summary_files("figures").values() if SUMMARIZED_STUDIES else []),
    *(f"figures/claims.{extension}" for extension in ("md", "csv", "html")),
    "figures/index.html",
]

DEEP_STUDIES = LAYOUT.get_selected_studies(deep=True)
DEEP_FIGURES = MEMORIZATION_FIGURES + [
    figure for directory in DEEP_STUDIES for figure in LAYOUT.list_figures(directory)
]
HAS_DEEP_PAGE = bool(DEEP_FIGURES and not CONFIG.only)
DEEP_TITLE = "The rest of the article's regularizers"

#: The pages that show several studies, by directory.
OVERVIEWS = {
    directory: page
    for directory, page, is_built in [
        ("figures", IndexPage("The article's experiments", DEFAULT_TARGET), HAS_ARTICLE_PAGE),
        (DEEP_DIRECTORY, IndexPage(DEEP_TITLE, DEEP_TARGET), HAS_DEEP_PAGE),
    ]
    if is_built
}

ARTICLE_TARGETS = list_figure_paths(name for name in ARTICLE_FIGURES if name.startswith("fig_"))
DEEP_TARGETS = [
    *list_study_targets(deep=True),
    *list_figure_paths(MEMORIZATION_FIGURES),
    *([f"{DEEP_DIRECTORY}/index.html"] if HAS_DEEP_PAGE else []),
]
# With `only`, the article's lists are empty, and the default target includes the deep studies.
DEFAULT_TARGETS = [
    *list_study_targets(deep=False),
    *SCORED_RESULTS.values(),
    *POLYNOMIAL_RESULTS,
    *(ARTICLE_OUTPUTS if HAS_ARTICLE_PAGE else []),
    *(DEEP_TARGETS if CONFIG.only else []),
]
#: Every figure, table and page of any target.
RENDERED_PATHS = {
    Path(path) for path in DEFAULT_TARGETS + DEEP_TARGETS if path.startswith("figures/")
}
