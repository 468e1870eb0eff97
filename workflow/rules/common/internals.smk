# Every use of Snakemake's undocumented `workflow` object and modules, each with its purpose.
# pyproject.toml caps Snakemake's version because of this file.

import os
import sys
from contextlib import redirect_stderr
from pathlib import Path

from snakemake.caching.local import OutputFileCache
from snakemake.cli import get_argument_parser, parse_args
from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.settings.types import DeploymentMethod

# A checkout imports the package next to its rules, even if another version is installed.
sys.path.insert(0, str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1]))

#: As a module, the workflow leaves config files and terminal output to the importing workflow.
IS_MODULE = not workflow.modifier.is_main_snakefile()
#: A cluster job parses the workflow again. It must compute the same plan as the submitting process.
IN_CLUSTER_JOB = workflow.remote_exec
#: Jobs then use the versions in envs/requirements.txt, and not those installed here.
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
#: An unconditional `cache: True` would warn of a missing cache in every build.
USES_CACHE = workflow.workflow_settings.cache is not None
#: The directory of the shared cache, if one is used.
_cache_location = os.environ.get("SNAKEMAKE_OUTPUT_CACHE")
CACHE_DIRECTORIES = [Path(_cache_location)] if USES_CACHE and _cache_location else []
#: Maps a rule's path to its location, which differs if the workflow is a module with a prefix.
apply_module_prefix = workflow.modifier.path_modifier.modify

#: The parsed command line, which is the only source of `--report`, `--forcerun` and
#: `--delete-all-output` while the rules are parsed. Under Snakemake's API, these are the defaults.
_is_cli = "snakemake" in Path(sys.argv[0]).parts[-2:]
CLI_OPTIONS = get_argument_parser().parse_args(sys.argv[1:] if _is_cli else [])
#: Jobs need processes of their own in a conda environment or a container. A cluster job has no
#: other job to share imports with, and on macOS, system libraries are unsafe after a fork.
USES_FORK_SERVER = (
    _is_cli
    and sys.platform == "linux"
    and not (IN_CLUSTER_JOB or workflow.deployment_settings.deployment_method)
)


def list_config_files():
    """Return the files that Snakemake merged into `config`, in ascending order of precedence."""
    if IS_MODULE:
        return []
    explicit_files = workflow.overwrite_configfiles
    if explicit_files and workflow.config_settings.replace_workflow_config:
        return explicit_files
    return [file for file in workflow.configfiles if file not in explicit_files] + explicit_files


def list_config_arguments():
    """Return the unparsed `key=value` arguments of `--config`, including those of a profile."""
    return workflow.config_settings.config_args if _is_cli and not IS_MODULE else []


def get_caller_config():
    """Return the config that an importing workflow or a caller of Snakemake's API provides."""
    return config if IS_MODULE else workflow.config_settings.config


def list_planned_outputs():
    """Return the outputs of all jobs in the DAG, so that the final message covers only those."""
    return [Path(path) for job in workflow.dag.jobs for path in job.output]


def list_planned_logs():
    """Return the logs of all jobs in the DAG, whose messages are printed at the end."""
    return [Path(path) for job in workflow.dag.jobs for path in job.log]


def get_pending_jobs():
    """Return (rule name, wildcards, first output) by job ID, to estimate the remaining time."""
    return {
        workflow.dag.jobid(job): (job.name, job.wildcards, next(iter(job.output), ""))
        for job in workflow.dag.needrun_jobs()
    }


def is_nothing_to_do(record):
    """Whether the log `record` says that all outputs are up to date, outside a dry run."""
    return record.msg == NOTHING_TO_BE_DONE_MSG and not workflow.dryrun


def has_resource_limit(resource):
    """Whether the user has set `resource` under `--resources`, or in a profile."""
    return resource in workflow.global_resources


def set_resource_limit(resource, amount):
    """Act as `--resources`, which in the workflow's profile would replace the user's limits."""
    workflow.register_resource(resource, amount)


def is_submitting_jobs():
    """Whether the executor is a cluster's. It may come from a profile, which CLI_OPTIONS omits."""
    if IN_CLUSTER_JOB or not _is_cli:
        return False
    with redirect_stderr(None):  # it would name the profiles again
        _, options = parse_args(sys.argv[1:])
    return options.executor not in (None, "local", "dryrun", "touch")


def has_gpu_gres(rule_name):
    """Whether the user requests that rule's GPU through Slurm's `gres` resource."""
    settings = workflow.resource_settings
    requests = [settings.default_resources, settings.overwrite_resources.get(rule_name)]
    return any(
        "gpu" in str(request["gres"].raw) for request in requests if "gres" in (request or {})
    )


def forward_cache_option(rule_name):
    """Snakemake passes `--cache` to cluster jobs only if it names a rule."""
    if USES_CACHE and not workflow.workflow_settings.cache:
        workflow.workflow_settings.cache = [rule_name]


def forward_config_as_file(write_file):
    """Pass `--config` to cluster jobs as a file, since their shells would expand a $ in it."""
    if workflow.is_main_process and workflow.config_settings.config:
        workflow.config_settings.configfiles = [
            *workflow.overwrite_configfiles,
            write_file(),
        ]
        workflow.config_settings.config_args = []


# Snakemake makes cache entries world-writable. Without this method they keep the umask's mode.
OutputFileCache.set_permissions = lambda self, entry: None

# Snakemake puts `sys.executable` into a cluster job's command without quotes.
if " " in sys.executable:
    _directory, sys.executable = os.path.split(sys.executable)
    os.environ.update(PATH=os.pathsep.join([_directory, *os.get_exec_path()]))
