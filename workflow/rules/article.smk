# The article: its exact fits, figures, summary, scorecard and page.

CLAIMS_PATH = PROJECT / "data" / "claims.yaml"


rule double_descent:
    """Fit figure 9.3's random cosine features exactly."""
    input:
        dataset=lambda w: PLAN.get_fixed_sample(w.study).path,
        stamp=make_stamp_input("double_descent"),
    output:
        "data/results/{study}/double_descent.nc",
    log:
        "data/logs/results/{study}/double_descent.log",
    wildcard_constraints:
        study=match_any(name for name, study in CONFIG.studies.items() if study.double_descent),
    priority: 50
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param(
            "article.double_descent", settings=lambda w: CONFIG.studies[w.study].double_descent
        ),
        files=serialize_files,
    message:
        "Solving {wildcards.study}/double_descent"
    shell:
        LAUNCH_COMMAND


rule polynomial:
    """Fit the course page's polynomials exactly."""
    input:
        stamp=make_stamp_input("polynomial"),
    output:
        "data/results/polynomial.nc",
    log:
        "data/logs/results/polynomial.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param("article.polynomial", **dict(CONFIG.polynomial or {})),
        files=serialize_files,
    message:
        "Solving polynomial"
    shell:
        LAUNCH_COMMAND


rule score_claims:
    """Compare each number that the article prints with the value rebuilt here."""
    input:
        **SCORED_RESULTS,
        files=ancient(local(os.path.relpath(CLAIMS_PATH))),
        stamp=make_stamp_input("score_claims"),
    output:
        "data/results/claims.nc",
    log:
        "data/logs/results/claims.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param("article.claims.job", files=[CLAIMS_PATH]),
        files=serialize_files,
    message:
        "Gathering claims"
    shell:
        LAUNCH_COMMAND


use rule render as comparison with:
    input:
        comparison="data/results/sine/comparison.nc",
        stamp=make_stamp_input("comparison"),
    output:
        **get_figure_outputs("comparison"),
    log:
        "data/logs/figures/comparison.log",
    params:
        job=make_figure_param("reporting.figures.comparison"),


use rule render as fig_9_1 with:
    input:
        baseline="data/results/sine/baseline.nc",
        l2="data/results/sine/l2.nc",
        stamp=make_stamp_input("fig_9_1"),
    output:
        **get_figure_outputs("fig_9_1"),
    log:
        "data/logs/figures/fig_9_1.log",
    priority: 50
    params:
        job=make_figure_param("article.figures.fig_9_1"),


use rule render as fig_9_2 with:
    input:
        baseline="data/results/sine/baseline.nc",
        stamp=make_stamp_input("fig_9_2"),
    output:
        **get_figure_outputs("fig_9_2"),
    log:
        "data/logs/figures/fig_9_2.log",
    priority: 30  # uses an idle core while the last run of figure 9.1 trains
    params:
        job=make_figure_param("article.figures.fig_9_2", **dict(CONFIG.quadratic)),


use rule render as fig_9_3 with:
    input:
        descent="data/results/sine/double_descent.nc",
        stamp=make_stamp_input("fig_9_3"),
    output:
        **get_figure_outputs("fig_9_3"),
    log:
        "data/logs/figures/fig_9_3.log",
    priority: 30
    params:
        job=make_figure_param("article.figures.fig_9_3"),


use rule render as sweeps with:
    input:
        comparison="data/results/sine/comparison.nc",
        baseline=f"data/results/{SINE_COMPARED}/baseline.nc",
        sweeps=lambda _: PLAN.list_sweep_paths("sine"),
        stamp=make_stamp_input("sweeps"),
    output:
        **get_figure_outputs("sweeps"),
    log:
        "data/logs/figures/sweeps.log",
    params:
        job=make_figure_param("reporting.figures.sweeps"),


use rule render as bias_variance with:
    input:
        baseline=f"data/results/{SINE_COMPARED}/baseline.nc",
        l2=f"data/results/{SINE_COMPARED}/l2.nc",
        stamp=make_stamp_input("bias_variance"),
    output:
        **get_figure_outputs("bias_variance"),
    log:
        "data/logs/figures/bias_variance.log",
    params:
        job=make_figure_param("article.figures.bias_variance"),


use rule render as ensemble with:
    input:
        ensemble="data/results/sine/ensemble.nc",
        stamp=make_stamp_input("ensemble"),
    output:
        **get_figure_outputs("ensemble"),
    log:
        "data/logs/figures/ensemble.log",
    params:
        job=make_figure_param("article.figures.ensemble"),


use rule render as polynomial_degree with:
    input:
        fits="data/results/polynomial.nc",
        stamp=make_stamp_input("polynomial_degree"),
    output:
        **get_figure_outputs("polynomial_degree"),
    log:
        "data/logs/figures/polynomial_degree.log",
    params:
        job=make_figure_param("article.figures.polynomial", vary="degree"),


use rule render as polynomial_penalty with:
    input:
        fits="data/results/polynomial.nc",
        stamp=make_stamp_input("polynomial_penalty"),
    output:
        **get_figure_outputs("polynomial_penalty"),
    log:
        "data/logs/figures/polynomial_penalty.log",
    params:
        job=make_figure_param("article.figures.polynomial", vary="penalty"),


use rule render as circle with:
    input:
        baseline="data/results/circle/baseline.nc",
        l2="data/results/circle/l2.nc",
        stamp=make_stamp_input("circle"),
    output:
        **get_figure_outputs("circle"),
    log:
        "data/logs/figures/circle.log",
    params:
        job=make_figure_param("reporting.figures.circle"),


use rule render as label_smoothing with:
    input:
        baseline="data/results/smoothing/baseline.nc",
        smoothed="data/results/smoothing/label_smoothing.nc",
        stamp=make_stamp_input("label_smoothing"),
    output:
        **get_figure_outputs("label_smoothing"),
    log:
        "data/logs/figures/label_smoothing.log",
    params:
        job=make_figure_param("article.figures.smoothing"),


use rule render as summary with:
    input:
        comparisons=[get_result_path(study, "comparison") for study in SUMMARIZED_STUDIES],
        stamp=make_stamp_input("summary"),
    output:
        **get_summary_outputs("figures"),
    log:
        "data/logs/figures/summary.log",
    params:
        job=make_job_param("reporting.summary"),


use rule render as claims with:
    input:
        claims="data/results/claims.nc",
        stamp=make_stamp_input("claims"),
    output:
        md="figures/claims.md",
        csv="figures/claims.csv",
        html=add_to_report("figures/claims.html"),
    log:
        "data/logs/figures/claims.log",
    params:
        job=make_job_param("article.scorecard"),


use rule render as page with:
    input:
        figures=[f"figures/{name}.png" for name in ARTICLE_FIGURES],
        captions=[f"figures/{name}.txt" for name in ARTICLE_FIGURES],
        comparisons=[get_result_path(study, "comparison") for study in SUMMARIZED_STUDIES],
        claims=["data/results/claims.nc"],
        draws=PLAN.list_method_paths("sine") if HAS_SINE else [],
        sample=[
            get_result_path("sine", name)
            for name in ("baseline", "l2", "double_descent")
            if has_fixed_sample_results("sine", name)
        ],
        polynomial=POLYNOMIAL_RESULTS,
        stamp=make_stamp_input("page"),
    output:
        add_to_report("figures/index.html"),
    log:
        "data/logs/figures/index.log",
    params:
        job=make_job_param(
            "article.page",
            title="Which regularizer helps, and is the gain significant?",
            subtitle="The experiments of the article “Regularization: fitting less to generalize "
            "better”, rebuilt.",
            links=lambda w: LAYOUT.list_links("figures", DEFAULT_TARGET, OVERVIEWS),
        ),
