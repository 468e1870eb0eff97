# Outputs, inputs and params of the rendering rules. fitless/pipeline/figure_layout.py decides
# which figures a study gets.

from fitless.config import BUILT_IN_STYLES
from fitless.pipeline.figure_layout import (
    FigureLayout,
    get_figure_files,
    get_summary_files,
)

LAYOUT = FigureLayout(CONFIG, CUSTOM_FIGURE_STUDIES, SUMMARIZED_STUDIES)
#: The captions of Snakemake's report: a template for figures, and one file for each page's name.
CAPTION_DIRECTORY = PROJECT / "workflow" / "rules" / "common" / "captions"
CAPTION_TEMPLATE = CAPTION_DIRECTORY / "figure.rst"


def add_to_report(pattern, caption=None):
    """Flag a PNG or HTML output for Snakemake's report, which can display no other format."""
    return report(
        pattern,
        caption=caption or str(CAPTION_DIRECTORY / f"{Path(pattern).stem}.rst"),
        category=lambda wildcards: str(Path(pattern.format(**wildcards)).parent),
        labels=lambda wildcards: {"file": Path(pattern.format(**wildcards)).name},
    )


def get_figure_outputs(name):
    files = get_figure_files(name)
    return files | {"png": add_to_report(files["png"], str(CAPTION_TEMPLATE))}


def get_summary_outputs(directory):
    files = get_summary_files(directory)
    return files | {"html": add_to_report(files["html"])}


def make_figure_param(module, **settings):
    """As `make_job_param`, for a figure. A custom style file is part of the job's digest."""
    style_files = [] if CONFIG.style in BUILT_IN_STYLES else [CONFIG.style]
    return make_job_param(module, files=style_files, style=CONFIG.style, **settings)


def make_report_param(module, studies, **settings):
    """As `make_job_param`, for a job whose `build_report` argument depends on its `studies`."""

    def serialize_job(wildcards):
        plugin = get_report_module(resolve_value(studies, wildcards))
        builder = f"fitless.{plugin}:build_report"
        return make_job_param(module, plugins=[plugin], build_report=builder, **settings)(wildcards)

    return serialize_job


def get_study_name(wildcards):
    return LAYOUT.study_names[wildcards.directory]


def make_result_input(result):
    """Return an input function for `result` of the study whose directory is being rendered."""
    return lambda wildcards: PLAN.get_compared_path(get_study_name(wildcards), result)


def get_comparison_input(wildcards):
    return get_result_path(get_study_name(wildcards), "comparison")
