"""Restoring the Python state that is reachable from some objects."""

import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from fitless.core.rng import get_generator_state, set_generator_state
from fitless.execution.object_graph import (
    RNG_TYPES,
    UNSET,
    ModuleGlobals,
    get_class_attributes,
    is_tracked_class,
    iter_reachable,
    list_slots,
)
from fitless.execution.snapshots import get_tensor_identity


@contextmanager
def preserve_state(roots: Iterable[object], exclude: Iterable[object] = ()) -> Iterator[None]:
    """On exit, restore every inspectable value that is reachable from `roots`."""
    excluded_ids = {id(value) for value in exclude}
    values = (value for _, value, _ in iter_reachable(roots) if id(value) not in excluded_ids)
    restorers = list(map(_create_restorer, values))
    yield
    for restore in filter(None, restorers):
        restore()


def _create_restorer(value: Any) -> Callable[[], object] | None:
    """Return a function that restores the current shallow state of `value`."""
    if isinstance(value, ModuleGlobals):
        value = value.namespace
    if isinstance(value, dict):
        return partial(_restore_dict, value, dict(value))
    if isinstance(value, list | set | deque):
        return partial(_restore_collection, value, list(value))
    if isinstance(value, Tensor):
        is_dense = isinstance(get_tensor_identity(value), tuple)
        if is_dense and (value.is_contiguous() or 0 not in value.stride()):  # 0 is a broadcast
            return partial(value.data.copy_, value.data.clone())
    elif isinstance(value, np.ndarray):
        if value.flags.writeable and not isinstance(value, np.memmap):
            return partial(np.copyto, value, value.copy())
    elif isinstance(value, RNG_TYPES):
        return partial(set_generator_state, value, get_generator_state(value))
    elif isinstance(value, types.CellType):
        with suppress(ValueError):
            return partial(setattr, value, "cell_contents", value.cell_contents)
    elif isinstance(value, type) and is_tracked_class(value):
        return partial(_restore_class, value, get_class_attributes(value))
    elif is_tracked_class(type(value)) and (slots := list_slots(type(value))):
        return partial(_restore_slots, value, {slot: getattr(value, slot, UNSET) for slot in slots})
    return None


def _restore_slots(instance: object, saved: dict[str, Any]) -> None:
    for slot, value in saved.items():
        if value is not UNSET:
            object.__setattr__(instance, slot, value)  # also of a frozen dataclass
        elif hasattr(instance, slot):
            object.__delattr__(instance, slot)


def _restore_dict(values: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if values or saved:
        for key in values.keys() - saved.keys():
            del values[key]
        for key, value in saved.items():
            values[key] = value


def _restore_collection(values: Any, saved: list[Any]) -> None:
    values.clear()
    if isinstance(values, set):
        values.update(saved)
    else:
        values.extend(saved)


def _restore_class(cls: type, saved: dict[str, Any]) -> None:
    for name, value in get_class_attributes(cls).items():
        if name not in saved:
            delattr(cls, name)
        elif value is not saved[name]:
            setattr(cls, name, saved[name])
