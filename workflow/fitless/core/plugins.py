"""Plugin packages: each module defines one class, and the module's name is its config key."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from fitless.core.errors import UserError


@cache
def list_modules(package: str) -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in modules)


@cache
def load_plugin_class(module: str, base: type) -> Any:
    """Return the subclass of `base` that `module` defines, ignoring those that it imports."""
    classes = [
        value
        for value in vars(importlib.import_module(module)).values()
        if isinstance(value, type) and issubclass(value, base) and value.__module__ == module
    ]
    if len(classes) != 1:
        raise UserError(f"{module} must define one {base.__name__}, and has {len(classes)}.")
    return classes[0]
