# The jobs that run torch.


# On a cluster, the scheduler allocates the GPUs.
resource_scopes:
    gpu="local",
    gpu_mb="local",


forward_cache_option("train")
if not IN_CLUSTER_JOB:
    RUN_STATUS.remove_dangling_links()


rule trial:
    """Smoke test: train user code for a few steps, to detect errors and to profile its jobs."""
    input:
        data=lambda w: get_smoke_test_job(w).dataset_paths,
        files=lambda w: get_user_files(get_smoke_test_job(w)),
        stamp=make_stamp_input("trial"),
    output:
        passed="data/runs/{study}/trial.passed",
        findings="data/runs/{study}/trial.json",
    log:
        "data/logs/trial/{study}.log",
    wildcard_constraints:
        study=match_any(filter(RUN_STATUS.needs_smoke_test, CONFIG.studies)),
    priority: 60
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=lambda w, attempt: attempt * get_smoke_test_job(w).resources.mem_mb,
        runtime=lambda w, attempt: attempt * get_smoke_test_job(w).resources.runtime,
        gpu=get_gpu_count("trial"),
        gpu_mb=WHOLE_GPU_MB if USES_GPU else 0,
    params:
        job=lambda w: serialize_spec(get_smoke_test_job(w).spec),
        files=serialize_files,
    message:
        "Testing {wildcards.study}"
    shell:
        GPU_LAUNCH_COMMAND


rule train:
    """Train one candidate for one batch of seeds."""
    input:
        data=get_dataset_input,
        start=get_pretraining_inputs,
        smoke_test=get_smoke_test_inputs,
        files=lambda w: get_user_files(get_run_job(w)),
    output:
        "data/runs/{name}.{digest}.nc",
    log:
        "data/logs/train/{name}.{digest}.log",
    wildcard_constraints:
        digest=exclude_prefixes(RUN_STATUS.get_completed_run_digests()) + "[0-9a-f]+",
    cache: USES_CACHE
    priority: get_run_priority
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=lambda w, input, attempt: attempt * get_run_resources(w, input.size_mb).mem_mb,
        runtime=lambda w, attempt: attempt * get_run_resources(w).runtime,
        gpu=get_gpu_count("train"),
        gpu_mb=get_run_gpu_mb if USES_GPU else 0,
    params:
        job=lambda w: serialize_spec(get_run_job(w).spec),
        files=serialize_files,
    message:
        "Training {wildcards.name}"
    shell:
        GPU_LAUNCH_COMMAND
