"""The links, messages and config keys that the docs refer to exist."""

import ast
import re
from pathlib import Path

import pytest
import snakemake.exceptions

from fitless import datasets
from fitless.config import Config
from fitless.config.study import Study
from fitless.models import ModelConfig
from fitless.tabular.source import Table
from fitless.training.settings import TrainingConfig
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "figures/README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the IDs that GitHub gives to the headings of `page`."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_relative_links(page):
    """Return (absolute path, anchor) for each link and image of `page`."""
    urls = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in urls]


def list_string_literals(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [str(node.value) for node in nodes if isinstance(node, ast.Constant)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken_links = [
        (path, anchor)
        for path, anchor in list_relative_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_the_readme_links_to_every_page():
    assert {path for path, _ in list_relative_links(PAGES[0])} >= set(PAGES[1:])


def test_every_message_in_troubleshooting_is_in_the_source():
    sources = [*ROOT.glob("workflow/**/*.py"), Path(snakemake.exceptions.__file__)]
    literals = [literal for path in sources for literal in list_string_literals(path)]
    text = "\n".join([*literals, (ROOT / "envs/run").read_text(encoding="utf-8")])
    tables = read_prose(ROOT / "docs/troubleshooting.md").split("## ", 1)[1]
    first_column = " ".join(re.findall(r"(?m)^\|([^|]*)", tables))
    messages = re.findall(r"`(.*?)`", first_column)
    fragments = [fragment.strip() for message in messages for fragment in message.split("…")]
    assert fragments
    assert [fragment for fragment in fragments if fragment not in text] == []


def test_every_config_key_is_documented():
    sources = map(datasets.load_source_class, datasets.list_sources())
    schemas = [Config, Study, ModelConfig, TrainingConfig, Table, *sources]
    text = "".join(
        read_prose(ROOT / f"docs/{name}.md") for name in ("configuration", "data", "tables")
    )
    documented_keys = set(re.findall(r"`(\w+)[`:]", text))
    assert {key for schema in schemas for key in schema.model_fields} - documented_keys == set()
