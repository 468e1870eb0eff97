# The outputs in a study's directory below figures/. The article's studies use article.smk instead.


use rule render as study_comparison with:
    input:
        comparison=get_comparison_input,
        stamp=make_stamp_input("study_comparison"),
    output:
        **get_figure_outputs("{directory}/comparison"),
    log:
        "data/logs/figures/{directory}/comparison.log",
    params:
        job=make_figure_param("reporting.figures.comparison"),


use rule render as study_curves with:
    input:
        comparison=get_comparison_input,
        stamp=make_stamp_input("study_curves"),
    output:
        **get_figure_outputs("{directory}/curves"),
    log:
        "data/logs/figures/{directory}/curves.log",
    params:
        job=make_figure_param("reporting.figures.curves"),


use rule render as study_learning with:
    input:
        comparison=get_comparison_input,
        stamp=make_stamp_input("study_learning"),
    output:
        **get_figure_outputs("{directory}/learning"),
    log:
        "data/logs/figures/{directory}/learning.log",
    params:
        job=make_figure_param("reporting.figures.learning_curves"),


use rule render as study_sweeps with:
    input:
        comparison=get_comparison_input,
        baseline=make_result_input("baseline"),
        sweeps=lambda w: PLAN.list_sweep_paths(get_study_name(w)),
        stamp=make_stamp_input("study_sweeps"),
    output:
        **get_figure_outputs("{directory}/sweeps"),
    log:
        "data/logs/figures/{directory}/sweeps.log",
    params:
        job=make_figure_param("reporting.figures.sweeps"),


use rule render as study_widths with:
    input:
        baseline=make_result_input("baseline"),
        sweeps=lambda w: PLAN.list_single_network_paths(get_study_name(w)),
        stamp=make_stamp_input("study_widths"),
    output:
        **get_figure_outputs("{directory}/widths"),
    log:
        "data/logs/figures/{directory}/widths.log",
    params:
        job=make_figure_param("reporting.figures.widths"),


use rule render as study_circle with:
    input:
        baseline=make_result_input("baseline"),
        l2=make_result_input("l2"),
        stamp=make_stamp_input("study_circle"),
    output:
        **get_figure_outputs("{directory}/circle"),
    log:
        "data/logs/figures/{directory}/circle.log",
    params:
        job=make_figure_param("reporting.figures.circle"),


use rule render as study_summary with:
    input:
        comparisons=lambda w: [get_comparison_input(w)],
        stamp=make_stamp_input("study_summary"),
    output:
        **get_summary_outputs("figures/{directory}"),
    log:
        "data/logs/figures/{directory}/summary.log",
    params:
        job=make_report_param("reporting.summary", lambda w: [get_study_name(w)]),


use rule render as study_page with:
    input:
        figures=lambda w: [f"figures/{name}.png" for name in LAYOUT.list_figures(w.directory)],
        captions=lambda w: [f"figures/{name}.txt" for name in LAYOUT.list_figures(w.directory)],
        comparisons=lambda w: [get_comparison_input(w)],
        stamp=make_stamp_input("study_page"),
    output:
        add_to_report("figures/{directory}/index.html"),
    log:
        "data/logs/figures/{directory}/index.log",
    params:
        job=make_report_param(
            "reporting.page.index",
            lambda w: [get_study_name(w)],
            title=lambda w: LAYOUT.get_study(w.directory).title or "",
            subtitle=lambda w: LAYOUT.get_study(w.directory).about or "",
            links=lambda w: LAYOUT.list_study_links(w.directory, OVERVIEWS),
        ),
