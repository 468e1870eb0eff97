# From runs to the xarray datasets in data/results.


rule gather:
    """Concatenate the runs of one sweep into a labelled result."""
    input:
        runs=lambda w: [job.path for job in get_gathered_runs(w)],
        stamp=make_stamp_input("gather"),
    output:
        "data/results/{directory}/{name}.nc",
    log:
        "data/logs/results/{directory}/{name}.log",
    wildcard_constraints:
        directory=match_any(PLAN.groups),
        name=match_any(name for group in PLAN.groups.values() for name in group.gathered_results),
    priority: 50
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param(
            "analysis.gather",
            places=lambda w: [
                (job.coordinates, job.path.removeprefix("data/")) for job in get_gathered_runs(w)
            ],
            study=lambda w: get_run_group(w).study_name,
            name=lambda w: w.name,
            sweep=lambda w: get_run_group(w).sweeps.get(w.name),
            vary=lambda w: get_run_group(w).study.varied_key,
            members=lambda w: get_run_group(w).contains_members(w.name),
            transferred=lambda w: get_run_group(w).pretraining_group is not None,
        ),
        files=serialize_files,
    message:
        "Gathering {wildcards.directory}/{wildcards.name}"
    shell:
        LAUNCH_COMMAND


rule average:
    """Average the predictions of an ensemble's members."""
    input:
        members=lambda w: get_result_path(w.directory, get_run_group(w).ensemble_results[w.name]),
        stamp=make_stamp_input("average"),
    output:
        "data/results/{directory}/{name}.nc",
    log:
        "data/logs/results/{directory}/{name}.log",
    wildcard_constraints:
        directory=match_any(PLAN.groups),
        name=match_any(name for group in PLAN.groups.values() for name in group.ensemble_results),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param(
            "analysis.ensembles",
            files=lambda w: list_scoring_files(get_run_group(w).study),
            code=lambda w: list_scoring_code(get_run_group(w).study),
            name=lambda w: w.name,
            size=lambda w: get_run_group(w).study.ensemble_size,
        ),
        files=serialize_files,
    message:
        "Gathering {wildcards.directory}/{wildcards.name}"
    shell:
        LAUNCH_COMMAND


rule compare:
    """Select each method's hyperparameters, and test it against its baseline."""
    input:
        baseline=lambda w: PLAN.get_compared_path(w.study, "baseline"),
        sweeps=lambda w: PLAN.list_sweep_paths(w.study),
        others=lambda w: PLAN.list_extra_method_paths(w.study) + get_tabular_baselines(w.study),
        stamp=make_stamp_input("compare"),
    output:
        "data/results/{study}/comparison.nc",
    log:
        "data/logs/results/{study}/comparison.log",
    wildcard_constraints:
        study=match_any(name for name, study in CONFIG.studies.items() if study.has_comparison),
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        job=make_job_param(
            lambda w: get_comparison_module(w.study),
            references=lambda w: PLAN.get_baseline_overrides(w.study),
            tables=lambda w: len(SUMMARIZED_STUDIES) if w.study in SUMMARIZED_STUDIES else 1,
        ),
        files=serialize_files,
    message:
        "Gathering {wildcards.study}/comparison"
    shell:
        LAUNCH_COMMAND
