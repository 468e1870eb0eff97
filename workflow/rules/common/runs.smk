# Input functions that look up a dataset, a run or a smoke test from the wildcards.
# fitless/pipeline/run_status.py explains which inputs are `ancient`.

from fitless.pipeline.plan import get_smoke_test_path
from fitless.pipeline.run_status import RunStatus, get_job_priority, is_rerun_requested

RUN_STATUS = RunStatus(PLAN, apply_module_prefix, IN_CLUSTER_JOB or is_rerun_requested(CLI_OPTIONS))


def get_dataset_job(wildcards):
    name = f"{wildcards.source}/{wildcards.name}.{wildcards.digest}"
    path, log = f"data/datasets/{name}.nc", f"data/logs/dataset/{name}.log"
    return PLAN.find_dataset(path) or reject_output(path, apply_module_prefix(log))


def get_run_job(wildcards):
    name = f"{wildcards.name}.{wildcards.digest}"
    path, log = f"data/runs/{name}.nc", f"data/logs/train/{name}.log"
    return PLAN.find_run(Path(name).parts[0], path) or reject_output(path, apply_module_prefix(log))


def get_smoke_test_job(wildcards):
    return PLAN.get_smoke_test(wildcards.study)


def get_run_group(wildcards):
    return PLAN.groups[wildcards.directory]


def get_gathered_runs(wildcards):
    directory, name = wildcards.directory, wildcards.name
    if name not in get_run_group(wildcards).gathered_results:
        raise WorkflowError(f"The current config does not produce {directory}/{name}.")
    return PLAN.list_runs(directory, name)


def get_user_files(job):
    """The digest covers their content, so they are ancient. Braces would parse as wildcards."""
    return [ancient(local(name)) for name in job.spec.user_files if "{" not in name]


def mark_ancient_if_complete(job, path):
    return ancient(path) if RUN_STATUS.is_complete(job) else path


def get_dataset_input(wildcards):
    job = get_run_job(wildcards)
    return mark_ancient_if_complete(job, job.dataset.path)


def get_pretraining_inputs(wildcards):
    job = get_run_job(wildcards)
    return [mark_ancient_if_complete(job, run.path) for run in job.pretraining_runs]


def get_smoke_test_inputs(wildcards):
    job = get_run_job(wildcards)
    if not job.uses_user_code:
        return []
    path = get_smoke_test_path(job.study_name, "passed")
    if RUN_STATUS.needs_smoke_test(job.study_name):
        return [path]
    return [mark_ancient_if_complete(job, path)]


def get_run_resources(wildcards, input_mb=0):
    return RUN_STATUS.get_resources(get_run_job(wildcards), input_mb)


def get_run_priority(wildcards):
    return get_job_priority(PLAN, get_run_job(wildcards), RUN_PRIORITIES)
