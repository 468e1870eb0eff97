# Snakemake loads this profile automatically. Each key here replaces the same key of a user's
# profile, so this one sets no resources.
__use_yte__: true
__definitions__:
  - from importlib.util import find_spec
# The plugin is installed with the package. Without it, Snakemake's default logger is used.
?if find_spec("snakemake_logger_plugin_fitless"):
  logger: [fitless]
rerun-incomplete: true
show-failed-logs: true
quiet: [reason, host]
# Jobs are similar and use one core each, so the ILP scheduler would only cost time.
scheduler: greedy
# Larger inputs would be compared by modification time only, so `touch` would cause a rebuild.
max-checksum-file-size: 4000000000
