# Snakemake's report rejects a target that is not fully built. So with `--report`, the default
# target is every existing output, of any target and of any table.

from fitless.tabular.terminal import is_table_output

IS_REPORT = bool(CLI_OPTIONS.report or CLI_OPTIONS.reporter) and not (
    CLI_OPTIONS.report_after_run or IS_MODULE
)


def add_unplanned_file_to_report(path):
    """No rule of this config produces `path`, so its caption cannot refer to a rule's output."""
    if path.suffix != ".png":
        return add_to_report(str(path))
    text = CAPTION_TEMPLATE.read_text().replace(
        "{{ snakemake.output.caption }}", str(path.with_suffix(".txt"))
    )
    caption = write_once(STATE_DIRECTORY / f"caption-{compute_digest(text)}.rst", text)
    return add_to_report(str(path), str(caption))


def list_existing_outputs():
    planned = [str(path) for path in sorted(RENDERED_PATHS) if path.exists()]
    patterns = "*.png", "index.html", "summary.html"
    existing = {path for pattern in patterns for path in Path("figures").rglob(pattern)}
    unplanned = existing - RENDERED_PATHS
    table_outputs = filter(is_table_output, sorted(unplanned))
    return planned + [add_unplanned_file_to_report(path) for path in table_outputs]
