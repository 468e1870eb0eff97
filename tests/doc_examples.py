"""The studies of docs/examples.md."""

import re
from pathlib import Path

import yaml

from support import ROOT


def write_example(title):
    """Write the section's files to the current directory, and return its config."""
    page = (ROOT / "docs/examples.md").read_text(encoding="utf-8")
    section = page.split(f"## {title}")[1].split("\n## ")[0]
    files = dict(re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", section))
    config = yaml.safe_load(files.pop("config.yaml"))
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    return config
