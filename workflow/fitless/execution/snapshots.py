"""Detecting changes to the Python state that is reachable from some objects."""

import inspect
import types
import zlib
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

import numpy as np
from torch import Tensor

from fitless.core.rng import get_generator_state
from fitless.execution.errors import TraceError
from fitless.execution.object_graph import (
    RNG_TYPES,
    NamedValue,
    TracksAttributeIdentity,
    is_immutable,
    iter_reachable,
)


def get_tensor_identity(tensor: Tensor) -> object:
    """Omit the values: a replay reads those anew, as long as the tensor keeps its address."""
    try:
        return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad
    except RuntimeError:  # a sparse tensor, or a batched one that has escaped from vmap
        return id(tensor)


def hash_arrays(value: Any) -> object:
    """Replace arrays and tensors, also inside dicts, by checksums that `==` can compare."""
    if isinstance(value, Tensor):
        return hash_arrays(value.numpy(force=True))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, zlib.crc32(value.ravel().view(np.uint8).data)
    if isinstance(value, dict):
        return {key: hash_arrays(item) for key, item in value.items()}
    return value


class Snapshot:
    """The state reachable from `roots`. `describe_tensor` returns what is compared of a tensor."""

    def __init__(
        self,
        roots: Iterable[object],
        describe_tensor: Callable[[Tensor], object] = get_tensor_identity,
    ):
        self._entries: list[NamedValue] = []
        self._references = []  # prevents another tensor from reusing an address
        indices: dict[int, int] = {}  # identifies the object that each reference points to
        for name, value, children in iter_reachable(roots):
            type_name = type(value).__name__
            if children is None:
                raise TraceError(f"the Python value {name!r} is an opaque {type_name}")
            self._references.append(value)
            state = describe_tensor(value) if isinstance(value, Tensor) else _get_leaf_state(value)
            self._entries.append((name, (type_name, state)))
            for child_name, child in children:
                if is_immutable(child):
                    self._entries.append((child_name, child))
                else:
                    index = indices.setdefault(id(child), len(indices))
                    self._entries.append((child_name, [index]))
            self._entries.append((name, len(children)))

    def find_difference(self, other: Snapshot) -> str | None:
        """Return the name of the first value that differs."""
        for entry, other_entry in zip_longest(self._entries, other._entries):
            if entry != other_entry:
                return (other_entry or entry)[0]
        return None


def _get_leaf_state(value: Any) -> object:
    """Return the state of `value` that its children do not cover."""
    if isinstance(value, np.ndarray):
        return hash_arrays(value)
    if isinstance(value, RNG_TYPES):
        return hash_arrays(get_generator_state(value))
    if isinstance(value, type | types.ModuleType):
        return value.__name__
    if inspect.isroutine(value) and hasattr(value, "cache_info"):
        return value.cache_info().misses
    if isinstance(value, TracksAttributeIdentity):
        return {name: id(attribute) for name, attribute in vars(value).items()}
    return None
