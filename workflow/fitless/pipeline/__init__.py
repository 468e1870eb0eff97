"""From a config to jobs: planning, cache keys, resource requests and staleness checks."""
