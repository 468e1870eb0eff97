# config → dataset → runs → results → figures. docs/architecture.md is the guide.

from snakemake.utils import min_version

min_version("9.27")


# Constants and input functions. Each file uses only those before it.
include: "workflow/rules/common/internals.smk"
include: "workflow/rules/common/plan.smk"
include: "workflow/rules/common/jobs.smk"
include: "workflow/rules/common/article.smk"
include: "workflow/rules/common/tabular.smk"
include: "workflow/rules/common/runs.smk"
include: "workflow/rules/common/gpus.smk"
include: "workflow/rules/common/figures.smk"
include: "workflow/rules/common/targets.smk"
include: "workflow/rules/common/report.smk"
# The comparison, for any study.
include: "workflow/rules/data.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/results.smk"
include: "workflow/rules/render.smk"
include: "workflow/rules/studies.smk"
# Model selection for tables.
include: "workflow/rules/tabular.smk"
# The article.
include: "workflow/rules/article.smk"
include: "workflow/rules/deep.smk"
# Progress and the final message.
include: "workflow/rules/common/terminal.smk"


rule all:
    """The article's figures, tables, scorecard and page; or the studies in `only`."""
    default_target: True
    input:
        list_existing_outputs() if IS_REPORT else DEFAULT_TARGETS,


rule article:
    """Figures 9.1–9.3 alone."""
    input:
        ARTICLE_TARGETS,


rule deep:
    """The rest of the article's regularizers, mostly on MNIST-1D."""
    input:
        DEEP_TARGETS,
