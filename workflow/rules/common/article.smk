# Which of the article's studies, results and figures this config has. Only this file, article.smk
# and deep.smk refer to a study by name.

#: The data source that each study must keep to get its figures from article.smk or deep.smk.
ARTICLE_SOURCES = {"sine": "sine", "circle": "circle", "smoothing": "circle"}
MEMORIZATION_SOURCES = {"true_labels": "mnist1d", "random_labels": "mnist1d"}


def filter_compatible_studies(sources, deep):
    """Keep the selected studies that have their source, this `deep`, and no extra dimensions."""
    return [
        name
        for name, source in sources.items()
        if (study := CONFIG.selected_studies.get(name))
        and (study.data.source, study.deep) == (source, deep)
        and not study.has_extra_dimensions
    ]


ARTICLE_STUDIES = [] if CONFIG.only else filter_compatible_studies(ARTICLE_SOURCES, deep=False)
MEMORIZATION_STUDIES = filter_compatible_studies(MEMORIZATION_SOURCES, deep=True)
CUSTOM_FIGURE_STUDIES = ARTICLE_STUDIES + MEMORIZATION_STUDIES


def has_results(study, *results):
    """Whether `study` is in ARTICLE_STUDIES, and has all `results` in data/results/<study>."""
    if study not in ARTICLE_STUDIES:
        return False
    group = PLAN.groups[study]
    exact_fits = ["double_descent"] if group.study.double_descent else []
    # The article's figures and claims read one strength axis.
    grids = {name for name, sweep in group.sweeps.items() if sweep.crossed}
    return ({*group.all_results, *exact_fits} - grids).issuperset(results)


def has_fixed_sample_results(study, *results):
    return has_results(study, *results) and PLAN.groups[study].uses_fixed_sample


HAS_SINE = "sine" in ARTICLE_STUDIES
#: The studies whose comparisons share figures/summary.*, and therefore one significance level.
SUMMARIZED_STUDIES = [
    name
    for name in ("sine", "smoothing")
    if name in ARTICLE_STUDIES and CONFIG.studies[name].has_comparison
]
#: The runs for figures 9.1 and 9.2 start first, so that these are the first figures to appear.
RUN_PRIORITIES = {
    ("sine", result): priority
    for result, priority in {"baseline": 41, "l2": 40}.items()
    if has_results("sine", result)
}

#: The run group behind the sine's verdicts: independent samples, unless the config sets `draws: 1`.
SINE_COMPARED = PLAN.get_compared_group("sine").directory if HAS_SINE else "sine/draws"
POLYNOMIAL_RESULTS = ["data/results/polynomial.nc"] if CONFIG.polynomial and not CONFIG.only else []
#: The results that the article makes claims about, by their input name in `score_claims`.
SCORED_RESULTS = {
    f"{study}_{result}": get_result_path(study, result)
    for study, results in {
        "sine": ["baseline", "members", "ensemble", "l2", "dropout", "double_descent"],
        "circle": ["baseline", "l2"],
    }.items()
    for result in results
    if has_results(study, result)
}
#: A figure is omitted if the config has removed a result that it needs.
FIGURE_CONDITIONS = {
    "comparison": HAS_SINE,
    "fig_9_1": has_fixed_sample_results("sine", "l2"),
    "fig_9_2": has_fixed_sample_results("sine"),
    "fig_9_3": has_results("sine", "double_descent"),
    "sweeps": HAS_SINE and CONFIG.studies["sine"].sweeps,
    "bias_variance": has_results("sine", "l2") and not PLAN.groups[SINE_COMPARED].uses_fixed_sample,
    "ensemble": has_fixed_sample_results("sine", "ensemble"),
    "polynomial_degree": POLYNOMIAL_RESULTS,
    "polynomial_penalty": POLYNOMIAL_RESULTS,
    "circle": has_results("circle", "l2"),
    "label_smoothing": has_results("smoothing", "label_smoothing"),
}
ARTICLE_FIGURES = [name for name, is_available in FIGURE_CONDITIONS.items() if is_available]
MEMORIZATION_FIGURES = (
    ["deep/random_labels"] if MEMORIZATION_STUDIES == list(MEMORIZATION_SOURCES) else []
)
