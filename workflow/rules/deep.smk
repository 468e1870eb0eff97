# The figure that two deep studies share, and the page that shows all deep studies.


use rule render as random_labels with:
    input:
        true="data/results/true_labels/baseline.nc",
        random="data/results/random_labels/baseline.nc",
        stamp=make_stamp_input("random_labels"),
    output:
        **get_figure_outputs("deep/random_labels"),
    log:
        "data/logs/figures/deep/random_labels.log",
    params:
        job=make_figure_param("article.figures.random_labels"),


use rule render as deep_page with:
    input:
        figures=[f"figures/{name}.png" for name in DEEP_FIGURES],
        captions=[f"figures/{name}.txt" for name in DEEP_FIGURES],
        comparisons=[
            get_result_path(name, "comparison")
            for name in DEEP_STUDIES.values()
            if LAYOUT.has_summary(name)
        ],
        stamp=make_stamp_input("deep_page"),
    output:
        add_to_report("figures/deep/index.html"),
    log:
        "data/logs/figures/deep/index.log",
    params:
        job=make_report_param(
            "reporting.page.index",
            list(DEEP_STUDIES.values()),
            title=DEEP_TITLE,
            subtitle="More experiments on “Regularization: fitting less to generalize better”.",
            headings=LAYOUT.list_headings(DEEP_FIGURES),
            links=lambda w: LAYOUT.list_links(DEEP_DIRECTORY, DEEP_TARGET, OVERVIEWS),
        ),
