"""Record the tensor operations of one call of a function.

Torch has no public way to intercept each operator, so the tracer is a private `TorchDispatchMode`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from fitless.execution.errors import TraceError
from fitless.execution.jit.nodes import Node, collect_tensors, map_nested
from fitless.execution.jit.storages import Storage, get_storage
from fitless.execution.jit.unsupported import TensorReadDetector, check_operator, check_tensors

aten = torch.ops.aten


def trace_function(function: Callable[[], Any]) -> tuple[Any, Tracer]:
    """Call `function` once. Return its result, and the tracer that holds its operations."""
    tracer = Tracer()
    with tracer, TensorReadDetector(tracer.reject_trace):
        result = function()
    if tracer.rejection_reason:
        raise TraceError(tracer.rejection_reason)
    return result, tracer


def reject_current_trace(reason: str) -> None:
    """If a function is being traced, make that trace fail with `reason`."""
    if tracer := _find_current_tracer():
        tracer.reject_trace(reason)


def register_host_callback(fill: Callable[[Tensor], object], out: Tensor) -> None:
    """Call `fill(out)` now, and at this position in every replay of the current trace."""
    tracer = _find_current_tracer()
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        fill(out)
        if tracer:
            callback = HostCallback(fill, out.clone())
            tracer.host_callbacks.append(callback)
            tracer.nodes.append(Node(callback, [tracer.describe_tensor(out)], {}, []))


def _find_current_tracer() -> Tracer | None:
    modes = _get_current_dispatch_mode_stack()
    return next((mode for mode in modes if isinstance(mode, Tracer)), None)


class HostCallback:
    """A Python function that fills a tensor during a replay."""

    def __init__(self, fill: Callable[[Tensor], object], traced_values: Tensor):
        self.fill = fill
        #: What `fill` wrote while it was traced.
        self.traced_values = traced_values
        #: If set, the next call writes these values and does not call `fill`.
        self.next_values: Tensor | None = None

    def __call__(self, out: Tensor) -> None:
        if self.next_values is None:
            self.fill(out)
        else:
            out.copy_(self.next_values)
            self.next_values = None


class TensorMetadata(NamedTuple):
    """Stands for a tensor in a trace, since a reference would keep its storage alive."""

    storage_index: int
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]


class StorageMetadata(NamedTuple):
    byte_count: int
    device: torch.device


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch's compiler, which takes a second


class Tracer(DispatchMode):
    """Collects `nodes` whose operands are `TensorMetadata`.

    An unsupported operation sets `rejection_reason` and raises nothing, since the traced function
    might catch an exception.
    """

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.host_callbacks: list[HostCallback] = []
        self.storage_indices: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()
        self.storage_metadata: list[StorageMetadata] = []
        #: The storages that existed before the trace, each with the dtype of its first use.
        self.external_storages: dict[Storage, torch.dtype] = {}
        self.rejection_reason = ""

    def reject_trace(self, reason: str) -> None:
        self.rejection_reason = self.rejection_reason or reason

    def describe_tensor(self, tensor: Tensor, is_new: bool = False) -> TensorMetadata:
        storage = get_storage(tensor)
        if storage not in self.storage_indices:
            self.storage_indices[storage] = len(self.storage_metadata)
            self.storage_metadata.append(StorageMetadata(storage.nbytes(), tensor.device))
            if not is_new:
                self.external_storages[storage] = tensor.dtype
        index, offset = self.storage_indices[storage], int(tensor.storage_offset())
        return TensorMetadata(index, tensor.dtype, offset, tensor.shape, tensor.stride())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.reject_trace(check_operator(op, args) or check_tensors([args, kwargs]))
        if self.rejection_reason:
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:  # dispatched by torch.tensor(…)
            (constant,) = args
            outputs = [self.describe_tensor(constant, is_new=True)]
            options = {"dtype": constant.dtype}
            self.nodes.append(Node(torch.tensor, (constant.tolist(),), options, outputs))
            return constant

        node = Node(op, args, kwargs, []).map_operands(self.describe_tensor)
        storages = _collect_storages([args, kwargs])
        result = op(*args, **kwargs)
        self.reject_trace(check_tensors(result))
        if _collect_storages([args, kwargs]) != storages:
            self.reject_trace(f"the code replaces a tensor's storage, in {op}")
        if not self.rejection_reason:
            self._record_node(node, result)
        return result

    def _record_node(self, node: Node, result: Any) -> None:
        """Views are not recorded, since `TensorMetadata` already describes them."""
        storage_count = len(self.storage_metadata)
        results = list(result) if isinstance(result, tuple | list) else [result]
        outputs = map_nested(lambda tensor: self.describe_tensor(tensor, is_new=True), results)
        for storage in _collect_storages(results):
            if storage.nbytes() != self.storage_metadata[self.storage_indices[storage]].byte_count:
                self.reject_trace(f"the code resizes a tensor, in {node.op}")
        mutates_values = node.op._schema.is_mutable and Tag.inplace_view not in node.op.tags
        if len(self.storage_metadata) > storage_count:
            self.nodes.append(node._replace(outputs=outputs))
        elif mutates_values or result is None:
            self.nodes.append(node)

    def matches_trace(self, other: Tracer) -> bool:
        """Return whether both traces apply the same operations to the same external storages."""
        nodes, other_nodes = (
            [node.args if node.is_host_callback else node for node in tracer.nodes]
            for tracer in (self, other)
        )
        same_storages = list(self.external_storages) == list(other.external_storages)
        return same_storages and repr(nodes) == repr(other_nodes)

    @property
    def bytes_per_node(self) -> float:
        return sum(storage.byte_count for storage in self.storage_metadata) / len(self.nodes)

    def get_external_tensors(self) -> list[Tensor]:
        """Return a flat view of each external storage."""
        return [
            torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
            for storage, dtype in self.external_storages.items()
        ]

    def allocate_nodes(self) -> tuple[list[Node], set[Storage]]:
        """Return the nodes with real tensors, and the scratch storages allocated for them."""
        alive = {index: storage for storage, index in self.storage_indices.items()}
        storages = [
            alive[index] if index in alive else Storage(byte_count, device=device)
            for index, (byte_count, device) in enumerate(self.storage_metadata)
        ]

        def create_view(metadata: TensorMetadata) -> Tensor:
            storage = storages[metadata.storage_index]
            empty = torch.empty(0, dtype=metadata.dtype, device=storage.device)
            return empty.set_(storage, metadata.offset, metadata.shape, metadata.strides)

        nodes = [node.map_operands(create_view, TensorMetadata) for node in self.nodes]
        return nodes, set(storages) - set(alive.values())


def _collect_storages(values: Any) -> list[Storage]:
    return list(map(get_storage, collect_tensors(values)))
