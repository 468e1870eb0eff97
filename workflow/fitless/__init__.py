"""Regularization experiments, rebuilt as a Snakemake workflow."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """Export `load_network`. A `lazy import` would add torch to the cache key of every job."""
    if name == "load_network":
        return importlib.import_module("fitless.training.stored").load_network
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
