"""Traversal of the Python state that user code can reach.

That state is the attributes of its objects and classes, its closures and default arguments, and
the module globals that its functions name. An installed library's globals count as constant.
"""

import enum
import inspect
import logging
import random
import re
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAliasType

import numpy as np
import torch
from torch import Tensor, nn

from fitless import regularizers
from fitless.core.import_scanner import is_user_file
from fitless.core.paths import PACKAGE
from fitless.execution.vmap import get_gradient_hooks

#: A value, with the name of the nearest attribute or variable that refers to it.
NamedValue = tuple[str, Any]

NAMED_TUPLE_FIELD = type(vars(namedtuple("Single", "field"))["field"])
#: A logger is mutable, but only through calls that the guards detect.
IMMUTABLE_TYPES = (
    *(types.NoneType, int, float, complex, str, bytes, range, slice, types.EllipsisType),
    *(enum.Enum, PurePath, re.Pattern, logging.Logger, np.generic, np.dtype, np.ufunc),
    *(types.CodeType, types.GenericAlias, types.UnionType, types.MemberDescriptorType),
    *(types.LazyImportType, TypeAliasType, sentinel, NAMED_TUPLE_FIELD),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
)
#: Most of an `nn.Module`'s state has these types, so they are tested first.
COMMON_DICT_TYPES = {dict, OrderedDict}
MAPPING_TYPES = (dict, frozendict, types.MappingProxyType)
COLLECTION_TYPES = (list, tuple, set, frozenset, deque)
RNG_TYPES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
#: C types whose whole state can be inspected.
INSPECTABLE_C_TYPES = {
    *(object, OrderedDict, defaultdict, types.SimpleNamespace, partial),
    *MAPPING_TYPES,
    *COLLECTION_TYPES,
}
#: The attributes that hold Python's functions for evaluating annotations, which no step calls.
ANNOTATE_ATTRIBUTES = ("__annotate__", "__annotate_func__")
UNSET = sentinel("UNSET")


class TracksAttributeIdentity:
    """A base for classes of this package on whose instances user code may assign attributes."""


class ModuleGlobals(NamedTuple):
    namespace: dict[str, Any]
    #: The names that the inspected code refers to.
    names: Iterable[str]


def iter_reachable(roots: Iterable[object]) -> Iterator[tuple[str, Any, list[NamedValue] | None]]:
    """Yield each mutable value once, as (name, value, children). Opaque values have None."""
    pending: list[NamedValue] = [(type(root).__name__, root) for root in roots]
    visited = {}  # keeps the values alive, so that no id is reused
    while pending:
        name, value = pending.pop()
        if id(value) not in visited:
            visited[id(value)] = value
            children = _get_children(name, value)
            yield name, value, children
            if children:
                pending += [child for child in children if not is_immutable(child[1])]


def contains_user_function(root: object) -> bool:
    functions = (value for _, value, _ in iter_reachable([root]) if inspect.isfunction(value))
    return any(_is_tracked_file(function.__code__.co_filename) for function in functions)


def is_immutable(value: object) -> bool:
    if type(value) in COMMON_DICT_TYPES:
        return False
    return isinstance(value, IMMUTABLE_TYPES) or type(value) is object


def _is_tracked_file(filename: str | None) -> bool:
    """Users may add regularizers to the package's directory, so those count as user code."""
    if not filename:
        return False
    return is_user_file(filename) or filename.startswith(tuple(regularizers.__path__))


def is_tracked_class(cls: type) -> bool:
    if module := sys.modules.get(cls.__module__):
        return _is_tracked_file(getattr(module, "__file__", None))
    methods = [value for value in vars(cls).values() if isinstance(value, types.FunctionType)]
    return any(_is_tracked_file(method.__code__.co_filename) for method in methods)


def _is_training_infrastructure(value: object) -> bool:
    """The trainer and its parts change in every step by design, and are not traversed."""
    is_from_package = type(value).__module__.startswith(f"{PACKAGE.name}.")
    return is_from_package and not isinstance(value, nn.Module | regularizers.Regularizer)


def _get_children(name: str, value: Any) -> list[NamedValue] | None:
    """Return the values that `value` refers to directly, or None if it is opaque."""
    if type(value) in COMMON_DICT_TYPES:
        return _get_items(name, value)
    if isinstance(value, ModuleGlobals):
        return _get_named_globals(value)
    if isinstance(value, Tensor):
        return [(name, hook) for hook in get_gradient_hooks(value)] + list(vars(value).items())
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else []
    if isinstance(value, RNG_TYPES) or _is_training_infrastructure(value):
        return []
    if isinstance(value, types.ModuleType):
        if not _is_tracked_file(getattr(value, "__file__", None)):
            return []
        return [(name, ModuleGlobals(vars(value), [key for key in vars(value) if key[:2] != "__"]))]
    if isinstance(value, type):
        return _get_class_children(value)
    if isinstance(value, types.CellType):
        with suppress(ValueError):
            return [(name, value.cell_contents)]
        return [(name, UNSET)]
    if isinstance(value, weakref.ref):
        return [(name, value())]
    if isinstance(value, property):
        return [(name, value.fget), (name, value.fset)]
    if isinstance(value, partial):
        return [(name, value.func), (name, value.args), (name, value.keywords)]
    if isinstance(value, types.FunctionType):
        return _get_function_children(value)
    if inspect.isroutine(value) and not is_tracked_class(type(value)):
        # A bound method, a cached function or a C function.
        attributes = ("__self__", "__func__", "__wrapped__", "__name__")
        return [(name, getattr(value, attribute, None)) for attribute in attributes]
    return _get_instance_children(name, value)


def _get_items(name: str, mapping: Mapping[Any, Any]) -> list[NamedValue]:
    children = []
    for key, value in mapping.items():
        if isinstance(key, str):
            if key not in ANNOTATE_ATTRIBUTES:
                children.append((key, value))
        elif name.endswith("_hooks"):  # the keys come from a process-wide counter
            children.append((name, value))
        else:
            children += [(name, key), (name, value)]
    return children


def _get_named_globals(module_globals: ModuleGlobals) -> list[NamedValue]:
    children = []
    for name in module_globals.names:
        if name in module_globals.namespace:
            children.append((name, module_globals.namespace[name]))
        elif _is_tracked_file(getattr(sys.modules.get(name), "__file__", None)):
            children.append((name, sys.modules[name]))  # imported inside a function
    return children


def _get_function_children(function: types.FunctionType) -> list[NamedValue]:
    code, name = function.__code__, function.__name__
    children: list[NamedValue] = [(name, code)]
    children += zip(code.co_freevars, function.__closure__ or (), strict=True)
    if _is_tracked_file(code.co_filename):
        children.append((name, ModuleGlobals(function.__globals__, _get_referenced_names(code))))
        children += [(name, function.__defaults__), (name, function.__kwdefaults__)]
        children.append((name, vars(function)))
    return children


@cache
def _get_referenced_names(code: types.CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _get_referenced_names(constant)
        elif isinstance(constant, str):  # as in globals()["calls"]
            names.append(constant)
    return names


def get_class_attributes(cls: type) -> dict[str, Any]:
    """Omit Python's bookkeeping, and `__init__`, which no step calls again."""
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in ("__init__", "_abc_impl", *ANNOTATE_ATTRIBUTES)
        and (not name.startswith("__") or isinstance(value, types.FunctionType))
    }


def _get_class_children(cls: type) -> list[NamedValue]:
    if not is_tracked_class(cls):
        return []
    return [*get_class_attributes(cls).items(), *((cls.__name__, base) for base in cls.__bases__)]


def list_slots(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def _get_instance_children(name: str, value: Any) -> list[NamedValue] | None:
    cls = type(value)
    children: list[NamedValue] = [(name, cls)]
    for base in cls.__mro__:
        if base not in INSPECTABLE_C_TYPES and inspect.isbuiltin(vars(base).get("__new__")):
            return None
    children += [(slot, getattr(value, slot, UNSET)) for slot in list_slots(cls)]
    if hasattr(value, "__dict__"):
        children.append((name, vars(value)))
    if isinstance(value, MAPPING_TYPES):
        return children + _get_items(name, value)
    if isinstance(value, COLLECTION_TYPES):
        return children + [(name, item) for item in value]
    if hasattr(value, "__dict__") or hasattr(cls, "__slots__"):
        return children
    return None  # such as an iterator
