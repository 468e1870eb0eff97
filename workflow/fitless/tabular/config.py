"""Expand the config's table options into a complete study."""

import copy
import re
from pathlib import Path
from typing import Any

from snakemake.utils import update_config

from fitless.core.errors import UserError
from fitless.core.hashing import compute_digest
from fitless.tabular.source import TableOptions


def expand_table_options(config: TableOptions) -> dict[str, Any]:
    """Return the `studies` and `only` keys for a top-level `table=`, or {} without one.

    The study's name ends in a digest of the options, so different options get different names.
    """
    options = config.model_dump(include=set(TableOptions.model_fields), exclude_defaults=True)
    if not options:
        return {}
    if not (config.table and config.target):
        raise UserError("config: a table needs both table=FILE and target=COLUMN.")
    options["table"] = str(Path(config.table))
    words = re.findall(r"[a-z0-9_]+", f"{Path(config.table).stem} {config.target}".lower())
    name = f"{'-'.join(words)[:60].lstrip('_-') or 'table'}-{compute_digest(options)[:8]}"
    return {"studies": {name: {"data": options}}, "only": [name]}


def apply_table_defaults(study: Any, table_defaults: dict[str, Any]) -> Any:
    """Merge an unvalidated `study` over `table_defaults` if its data source is a table."""
    data = study.get("data") if isinstance(study, dict) else None
    if not (isinstance(data, dict) and "table" in data):
        return study
    merged = copy.deepcopy(table_defaults)
    update_config(merged, study)
    if isinstance(model := merged.get("model"), dict) and model.get("module"):
        model.pop("hidden", None)
    return merged
