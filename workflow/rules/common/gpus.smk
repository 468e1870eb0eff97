# GPU requests. fitless/pipeline/gpus.py assigns each job to one of a machine's GPUs.

from fitless.pipeline import gpus

USES_GPU = CONFIG.device == "cuda"
#: On a cluster the scheduler allocates GPUs, so those of the login node must not count.
USES_LOCAL_GPUS = USES_GPU and not is_submitting_jobs()
GPU_POOL = gpus.find_gpu_pool() if USES_LOCAL_GPUS else None
#: Jobs share each GPU up to its free memory, unless the user has set a limit.
LIMITS_GPU_MEMORY = USES_LOCAL_GPUS and not any(map(has_resource_limit, ["gpu", "gpu_mb"]))
#: Snakemake lowers a larger request to the limit.
WHOLE_GPU_MB = GPU_POOL.capacity_mb if GPU_POOL and LIMITS_GPU_MEMORY else 10**9
GPU_LAUNCH_COMMAND = gpus.REQUEST_VARIABLE + "={resources.gpu_mb} " + LAUNCH_COMMAND

gpus.publish_gpu_pool(GPU_POOL, LIMITS_GPU_MEMORY)
if LIMITS_GPU_MEMORY:  # without a pool, one job runs at a time
    set_resource_limit("gpu_mb", WHOLE_GPU_MB * len(GPU_POOL.device_ids) if GPU_POOL else 1)


def get_gpu_count(rule_name):
    """Slurm's plugin would add `--gpus` to a request that `gres` already makes."""
    return int(USES_GPU and not has_gpu_gres(rule_name))


def get_run_gpu_mb(wildcards):
    """User code may allocate any amount of memory, so it gets a whole GPU."""
    job = get_run_job(wildcards)
    return WHOLE_GPU_MB if job.uses_user_code else min(job.estimate.gpu_mb, WHOLE_GPU_MB)
