# A table's baselines and its saved model.

from fitless.pipeline.resource_estimates import BASE_MB


rule simple_model:
    """Fit a table's constant or linear model, as a baseline for its networks."""
    input:
        data=lambda w: [job.path for job in PLAN.list_datasets(w.study)],
        stamp=make_stamp_input("simple_model"),
    output:
        "data/results/{study}/{kind,constant|linear}.nc",
    log:
        "data/logs/results/{study}/{kind}.log",
    wildcard_constraints:
        study=match_any(MODEL_SELECTION_STUDIES),
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=lambda w, input, attempt: attempt * round(BASE_MB + 3 * input.size_mb),
        runtime=lambda w, input, attempt: attempt * round(10 + input.size_mb / 20),
    params:
        job=make_job_param(
            "tabular.baselines",
            files=lambda w: list_scoring_files(CONFIG.studies[w.study]),
            code=lambda w: list_scoring_code(CONFIG.studies[w.study]),
            kind=lambda w: w.kind,
            loss=lambda w: CONFIG.studies[w.study].training.loss,
            metric=lambda w: CONFIG.studies[w.study].metric,
        ),
        files=serialize_files,
    message:
        "Solving {wildcards.study}/{wildcards.kind}"
    shell:
        LAUNCH_COMMAND


rule recommended_model:
    """Save the model that a table's comparison recommends, for fitless-predict."""
    input:
        comparison="data/results/{study}/comparison.nc",
        constant="data/results/{study}/constant.nc",
        linear="data/results/{study}/linear.nc",
        data=lambda w: [job.path for job in PLAN.list_datasets(w.study)],
        runs=lambda w: sorted(job.path for job in PLAN.list_study_runs(w.study)),
        stamp=make_stamp_input("recommended_model"),
    output:
        "data/results/{study}/model.nc",
    log:
        "data/logs/results/{study}/model.log",
    wildcard_constraints:
        study=match_any(MODEL_SELECTION_STUDIES),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param("tabular.model_export"),
        files=serialize_files,
    message:
        "Gathering {wildcards.study}/model"
    shell:
        LAUNCH_COMMAND
