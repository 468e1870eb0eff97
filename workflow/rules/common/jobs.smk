# How rules call the package. Each rule has the params `job` and `files`, and runs LAUNCH_COMMAND.

import re
import json
from dataclasses import asdict, replace

from fitless.analysis.axes import BASELINE
from fitless.core.paths import PACKAGE

# The paths are environment variables, because the command's text is part of each job's hash.
# Literal paths would tie every run, and every entry of the shared cache, to one checkout.
os.environ.update(
    FITLESS_PYTHON="python" if USES_CONDA else sys.executable,
    FITLESS_LAUNCH=str(PACKAGE / "launch.py"),
)
#: stdin and stdout stay connected to the terminal, for `breakpoint()`.
LAUNCH_COMMAND = (
    '"$FITLESS_PYTHON" -P "$FITLESS_LAUNCH" '
    "<(printf '%s\\n' {params.job:q} {params.files:q}) 2> {log:q}"
)


def write_conda_environment():
    """Inline requirements.txt, since Snakemake hashes and containerizes only the YAML file."""
    pins = "\n      - ".join(re.findall(r"(?m)^\w\S+", REQUIREMENTS_PATH.read_text()))
    text = (PROJECT / "envs" / "environment.yaml").read_text()
    text = f"{text[: text.index('-r requirements.txt')]}{pins}\n"
    return write_once(STATE_DIRECTORY / f"environment-{compute_digest(text)}.yaml", text)


#: Snakemake formats this absolute path with the wildcards, so its braces are escaped.
CONDA_ENVIRONMENT = re.sub("[{}]", r"\g<0>\g<0>", str(write_conda_environment()))


def make_job_param(module, plugins=(), files=(), code=(), **settings):
    """Return the param `job`, which runs `fitless.<module>.run(**settings)`.

    `plugins` are the modules that it imports by name, `files` the user's files that it reads, and
    `code` the references to user code that it calls. All but `plugins` may be functions of the
    wildcards.
    """

    def serialize_job(wildcards):
        spec = PLAN.spec_builder.build_spec(
            resolve_value(module, wildcards),
            {name: resolve_value(value, wildcards) for name, value in settings.items()},
            plugins,
            resolve_value(files, wildcards),
            resolve_value(code, wildcards),
        )
        if resolve_value(code, wildcards):
            spec = replace(spec, fingerprints=get_baseline_fingerprints(wildcards))
        return serialize_spec(spec)

    return serialize_job


def get_baseline_fingerprints(wildcards):
    """For a job that scores predictions: the baseline's runs call the same loss and metric."""
    directory = wildcards.get("directory") or PLAN.get_compared_group(wildcards.study).directory
    return PLAN.list_runs(directory, BASELINE)[0].spec.fingerprints


def resolve_value(value, wildcards):
    return value(wildcards) if callable(value) else value


def serialize_spec(spec):
    return json.dumps(asdict(spec), sort_keys=True)


def serialize_files(wildcards, input, output):
    """The param `files`: inputs and outputs by name, without the dependency-only inputs."""
    inputs = {
        name: paths if isinstance(paths, str) else list(paths)
        for name, paths in input.items()
        if name not in ("files", "smoke_test")
    }
    return json.dumps({"input": inputs, "output": dict(output.items()) or {"": output[0]}})


def make_stamp_input(rule_name):
    """Return the input that invalidates the outputs of a rule whose paths contain no digest.

    Snakemake compares params only through .snakemake/metadata, and only under the default rerun
    triggers. A stamp is an empty file, named by the digest of the job's settings, code and inputs.
    A new stamp is newer than the output, so it triggers a rerun in every case. The job removes the
    other stamps of its output, and fails if its own stamp has been removed.
    """

    def write_stamp(wildcards):
        stamped_rule = getattr(rules, rule_name)
        inputs = {
            name: resolve_value(paths, wildcards)
            for name, paths in stamped_rule.input.items()
            if name not in ("stamp", "files")
        }
        output = str(stamped_rule.output[0]).format(**wildcards)
        job_digest = compute_digest([stamped_rule.params.job(wildcards), inputs])
        path = STATE_DIRECTORY / "stamps" / compute_digest(output) / job_digest
        if IN_CLUSTER_JOB and not path.exists():
            reject_output(output, log=str(stamped_rule.log[0]).format(**wildcards))
        write_once(path, "")
        return local(str(path))

    return write_stamp


def reject_output(output, log):
    """Fail for an `output` that is not in the plan. On a cluster, the user sees only `log`."""
    if not IN_CLUSTER_JOB:
        raise WorkflowError(f"The current config and code do not produce {output}.")
    message = "The config or the code was edited after jobs were submitted. Run the workflow again."
    Path(log).parent.mkdir(parents=True, exist_ok=True)
    Path(log).write_text(f"fitless: {message}\n")
    raise WorkflowError(message)


def match_any(names):
    """Return a wildcard constraint that matches exactly `names`."""
    return "|".join(map(re.escape, dict.fromkeys(names))) or "(?!)"


def exclude_prefixes(names):
    """Return a negative lookahead for `names`, to prepend to a wildcard constraint."""
    return f"(?!{match_any(names)})"
