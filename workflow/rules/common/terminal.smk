# Terminal output. The logger plugin reads three extras of these log records: `workloads` for the
# remaining time, `final_message` and `failure_cause`. As a module, the workflow prints none of it.

import time

from fitless.reporting import terminal
from fitless.tabular.terminal import format_prediction_hints, is_table_output

START_TIME = time.time()


def build_final_message():
    # With a table or `only`, files in the directories of other studies are not stale.
    directories = {path.parent for path in RENDERED_PATHS} if CONFIG.only else {Path("figures")}
    stale_outputs = terminal.find_stale_outputs(directories, RENDERED_PATHS, is_table_output)
    outputs = list_planned_outputs()
    return terminal.format_final_message(outputs, stale_outputs, format_prediction_hints(outputs))


def collect_job_messages():
    return terminal.collect_log_messages(list_planned_logs(), START_TIME)


def estimate_workload(rule_name, wildcards, output):
    """Return the fields of the plugin's `Workload`: category, subcategory and relative cost."""
    if rule_name != "train":  # imports dominate these jobs, and the plotting libraries are slowest
        return "other", rule_name, 3 if output.endswith(".png") else 1
    job = get_run_job(wildcards)
    return "train", job.study_name, 10 + job.estimate.seconds


def attach_final_message(record):
    """A log filter for builds without jobs, after which Snakemake does not call `onsuccess`."""
    if is_nothing_to_do(record):
        record.final_message = build_final_message()
    return True


if not IS_MODULE:
    logger.addFilter(attach_final_message)


onstart:
    workloads = {job_id: estimate_workload(*job) for job_id, job in get_pending_jobs().items()}
    logger.info(f"Jobs to run: {len(workloads)}", extra={"workloads": workloads})


onsuccess:
    text = "\n".join([build_final_message(), *collect_job_messages()])
    logger.info(text, extra={"final_message": text})


onerror:
    text = terminal.format_failure_cause(collect_job_messages())
    logger.error(text or "fitless: A job failed.", extra={"failure_cause": text})
