"""Aliasing and memory layout of tensors."""

from collections import defaultdict
from collections.abc import Iterable

from torch import Tensor, UntypedStorage

Storage = UntypedStorage


def get_storage(tensor: Tensor) -> Storage:
    return tensor.untyped_storage()


def get_storages(tensors: Iterable[Tensor]) -> list[Storage]:
    """Return the distinct storages, in order of first use."""
    return list(dict.fromkeys(map(get_storage, tensors)))


def index_by_storage(groups: Iterable[list[Tensor]]) -> dict[Storage, list[int]]:
    """Map each storage to the indices of the `groups` that contain a view of it."""
    indices = defaultdict(list)
    for index, tensors in enumerate(groups):
        for storage in get_storages(tensors):
            indices[storage].append(index)
    return indices


def get_layout(tensor: Tensor) -> object:
    """Return a key that is equal for tensors that differ at most in their storage and offset."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    strides = tuple(stride for size, stride in axes if size > 1)
    return tensor.dtype, tensor.device, tensor.shape, strides


def get_byte_offset(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.itemsize


def move_view(tensor: Tensor, storage: Storage, byte_shift: int = 0) -> Tensor:
    """Return the same view of `storage`, with its offset increased by `byte_shift`."""
    offset = tensor.storage_offset() + byte_shift // tensor.itemsize
    return tensor.new_empty(0).set_(storage, offset, tensor.shape, tensor.stride())


def can_overlap(a: Tensor, b: Tensor) -> bool:
    if get_storage(a) is not get_storage(b):
        return False
    return get_byte_offset(a) < _get_byte_end(b) and get_byte_offset(b) < _get_byte_end(a)


def _get_byte_end(tensor: Tensor) -> int:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    last_element = sum((size - 1) * stride for size, stride in axes)
    return get_byte_offset(tensor) + (last_element + 1) * tensor.itemsize
