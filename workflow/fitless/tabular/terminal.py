"""A table's lines in the terminal output after a build. The Snakefile imports this module."""

import re
import shlex
from pathlib import Path

from fitless.core.text import format_command


def format_predict_command(model_path: Path) -> str:
    return f"{format_command('fitless-predict')} {shlex.quote(str(model_path))} NEW.csv"


def format_prediction_hints(outputs: list[Path]) -> list[str]:
    """Return one line for each saved model among a build's `outputs`."""
    models = sorted(path for path in outputs if path.name == "model.nc" and path.exists())
    return [f"To predict: {format_predict_command(path.absolute())}" for path in models]


def is_table_output(path: Path) -> bool:
    """Whether `path` is in the directory of a study that `--config table=…` created."""
    return bool(re.search(r"-[0-9a-f]{8}$", path.parent.name))
