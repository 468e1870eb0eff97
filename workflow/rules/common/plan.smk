# CONFIG, the validated config, and PLAN, the jobs that it expands to.

from contextlib import contextmanager

import yaml

from fitless.config import DEFAULT_CONFIG_PATH, load_config, yaml_parsing
from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest
from fitless.core.paths import PROJECT
from fitless.pipeline import fork_server
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.fingerprinter import Fingerprinter
from fitless.pipeline.plan import Plan, get_result_path, list_scoring_code, list_scoring_files
from fitless.storage.files import check_writable, compute_file_digest, write_once

STATE_DIRECTORY = Path(".snakemake/fitless")
REQUIREMENTS_PATH = PROJECT / "envs" / "requirements.txt"


@contextmanager
def exit_on_user_error():
    """Print a `UserError` as one line, without Snakemake's traceback."""
    try:
        yield
    except UserError as error:
        sys.exit(f"fitless: {error}")


def get_config_overrides():
    """Return the keys that are merged over the config files: those of `--config`, or a caller's."""
    if arguments := list_config_arguments():
        return yaml_parsing.parse_config_arguments(arguments)
    return yaml_parsing.repair_parsed_config(get_caller_config())


def write_config_file():
    overrides = get_config_overrides()
    path = STATE_DIRECTORY / f"config-{compute_digest(overrides)}.yaml"
    # Quoting every scalar preserves its type.
    return write_once(path, yaml.safe_dump(overrides, default_style='"', sort_keys=False))


# `load_config` merges this file over the defaults. As a module, the workflow reads only `config:`.
_local_config = Path("config.yaml")
if not IS_MODULE and _local_config.is_file() and not _local_config.samefile(DEFAULT_CONFIG_PATH):
    with exit_on_user_error():
        yaml_parsing.read_config_file(_local_config)  # Snakemake's error has no line number

    configfile: "config.yaml"


os.environ[fork_server.ADDRESS_VARIABLE] = fork_server.start_server() if USES_FORK_SERVER else ""

with exit_on_user_error():
    _output_directories = [Path(apply_module_prefix(name)) for name in ("data/logs", "figures")]
    check_writable(Path(), STATE_DIRECTORY, *_output_directories)
    CONFIG = load_config(get_config_overrides(), list_config_files())
    _requirements_digest = compute_file_digest(REQUIREMENTS_PATH) if USES_CONDA else ""
    PLAN = Plan(CONFIG, JobSpecBuilder(_requirements_digest, IN_CLUSTER_JOB))
    PLAN.get_fingerprint_ids = Fingerprinter(PLAN, apply_module_prefix, CACHE_DIRECTORIES).get_ids
    if not IN_CLUSTER_JOB:
        PLAN.validate_selected_studies()

forward_config_as_file(write_config_file)
