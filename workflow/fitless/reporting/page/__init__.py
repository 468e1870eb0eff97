"""Self-contained HTML pages, which need no network access."""
