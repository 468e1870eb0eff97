rule render:
    """The base rule that every figure, table and page inherits. It has no output."""
    log:
        "data/logs/figures/render.log",
    wildcard_constraints:
        directory=match_any(LAYOUT.study_names),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        files=serialize_files,
    message:
        "Rendering {output[0]}"
    shell:
        LAUNCH_COMMAND
