"""Optimization passes over a list of nodes. They change results by rounding at most.

`scratch` is the set of storages that only these nodes reference, so that a pass may skip writing
them or reuse them. docs/performance.md gives the measured gain of each pass.
"""

from collections import defaultdict

import torch
from torch import Tensor

from fitless.execution.jit.decompositions import decompose_node
from fitless.execution.jit.lowering import lower_node
from fitless.execution.jit.nodes import ALLOCATION_OPS, Node, collect_tensors
from fitless.execution.jit.storages import (
    Storage,
    can_overlap,
    get_byte_offset,
    get_layout,
    get_storage,
    get_storages,
    index_by_storage,
    move_view,
)

aten = torch.ops.aten


def optimize_nodes(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    for run_pass in PASSES:
        nodes = run_pass(nodes, scratch)
    return [node for node in nodes if node.name not in ALLOCATION_OPS]


def eliminate_dead_code(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Remove nodes that have no side effect and write only unread `scratch` storages."""
    live_nodes = []
    unread = set(scratch)
    for node in reversed(nodes):
        if node.has_side_effect or not unread.issuperset(get_storages(node.writes)):
            live_nodes.append(node)
            unread.difference_update(get_storages(node.reads))
    return live_nodes[::-1]


def fold_constants(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Run nodes that read only constants once, now, and remove their outputs from `scratch`."""
    remaining = []
    constants: set[Storage] = set()
    writers = index_by_storage(node.writes for node in nodes)
    for node in nodes:
        written = get_storages(node.writes)
        is_only_writer = all(s in scratch and len(writers[s]) == 1 for s in written)
        reads_constants = constants.issuperset(get_storages(node.reads))
        if is_only_writer and reads_constants and not node.has_side_effect:
            lower_node(node)()
            constants.update(written)
        else:
            remaining.append(node)
    scratch.difference_update(constants)
    return remaining


def propagate_copies(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Remove clones and multiplications by 1 whose source is unchanged until their last use."""
    users = index_by_storage(node.operands for node in nodes)
    writers = index_by_storage(node.writes for node in nodes)
    sources: dict[Storage, Tensor] = {}

    def redirect_to_source(tensor: Tensor) -> Tensor:
        source = sources.get(get_storage(tensor))
        if source is None:
            return tensor
        return move_view(tensor, get_storage(source), get_byte_offset(source))

    def can_propagate(source: Tensor, copy: Tensor, index: int) -> bool:
        storage = get_storage(copy)
        if storage not in scratch or len(writers[storage]) > 1:
            return False
        if get_layout(source) != get_layout(copy):
            return False
        last_use = users[storage][-1]
        return not any(index < write <= last_use for write in writers[get_storage(source)])

    remaining = []
    for index, original in enumerate(nodes):
        node = original.map_operands(redirect_to_source)
        if _is_identity(node) and can_propagate(node.args[0], node.outputs[0], index):
            sources[get_storage(node.outputs[0])] = node.args[0]
        else:
            remaining.append(node)
    return remaining


def _is_identity(node: Node) -> bool:
    if node.name == "mul":
        factor = node.args[1]
        return not isinstance(factor, Tensor) and factor == 1
    return node.name == "clone"


def fuse_additions(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Fuse a producer with the next node, where that is an addition and its only consumer."""
    users = index_by_storage(node.operands for node in nodes)
    fused = nodes[:1]
    for index, node in enumerate(nodes[1:], start=1):
        addend = _find_addend(fused[-1], node)
        if addend is not None:
            storage = get_storage(fused[-1].outputs[0])
            if storage in scratch and users[storage] == [index - 1, index]:
                fused += _fuse_addend(addend, fused.pop(), *node.outputs)
                continue
        fused.append(node)
    return fused


def _find_addend(producer: Node, addition: Node) -> Tensor | None:
    """Return what `addition` adds to the output of `producer`, if no cast or view is involved."""
    if producer.name not in ("bmm", "mul", "slice_backward") or addition.name != "add":
        return None
    if producer.kwargs or addition.kwargs or len(addition.reads) != 2:
        return None
    if producer.name != "slice_backward" and len(producer.reads) != 2:
        return None
    (result,) = producer.outputs
    types = {(tensor.dtype, tensor.device) for tensor in producer.operands + addition.operands}
    if len(types) > 1 or not result.is_floating_point():
        return None
    consumed, addend = addition.reads
    storage = get_storage(result)
    if get_storage(addend) is storage:
        consumed, addend = addend, consumed
    if get_storage(consumed) is not storage or get_storage(addend) is storage:
        return None
    if get_layout(consumed) == get_layout(result) == get_layout(addition.outputs[0]):
        return addend
    return None


def _fuse_addend(addend: Tensor, producer: Node, out: Tensor) -> list[Node]:
    if producer.name == "bmm":
        return [Node(aten.baddbmm.default, [addend, *producer.args], {}, [out])]
    if producer.name == "mul":
        return [Node(aten.addcmul.default, [addend, *producer.args], {}, [out])]
    source, _, *slice_args = producer.args  # slice_backward is 0 outside the slice
    return [
        Node(aten.clone.default, [addend.expand_as(out)], {}, [out]),
        Node(aten.add_.Tensor, [aten.slice(out, *slice_args), source], {}, []),
    ]


def eliminate_output_copies(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Where a result's only consumer is a `copy_`, write it into that copy's target instead."""
    nodes = list(nodes)
    users = index_by_storage(node.operands for node in nodes)
    removed = set()
    for index, copy in enumerate(nodes):
        if copy.name != "copy_":
            continue
        target, source = copy.args[:2]
        producer_index, *consumers = users[get_storage(source)]
        if get_storage(source) not in scratch or consumers != [index]:
            continue
        between = [tensor for node in nodes[producer_index:index] for tensor in node.operands]
        if any(can_overlap(target, tensor) for tensor in between):
            continue
        redirected = _redirect_output(nodes[producer_index], source, target)
        if redirected is not None:
            nodes[producer_index] = redirected
            removed.add(index)
    return [node for index, node in enumerate(nodes) if index not in removed]


def _redirect_output(node: Node, source: Tensor, target: Tensor) -> Node | None:
    """Return `node` with an output for which its view `source` coincides with `target`."""
    if len(node.outputs) != 1:
        return None
    (result,) = node.outputs
    order = sorted(range(source.ndim), key=source.stride, reverse=True)
    is_dense = result.is_contiguous() and source.permute(order).is_contiguous()
    matches = source.shape == target.shape and result.dtype == source.dtype == target.dtype
    if not (is_dense and matches and source.device == target.device):
        return None
    try:
        out = target.permute(order).view(result.shape)
    except RuntimeError:  # the strides of `target` allow no such view
        return None
    if out.is_contiguous() or (node.name == "bmm" and out.mT.is_contiguous()):
        return node._replace(outputs=[out])
    return None


def apply_decompositions(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Replace each node by its faster decomposition, if it has one."""
    existing = set(get_storages(tensor for node in nodes for tensor in collect_tensors(node)))
    nodes = [replacement for node in nodes for replacement in decompose_node(node)]
    written = get_storages(tensor for node in nodes for tensor in node.writes)
    scratch.update(set(written) - existing)  # the decompositions' temporaries
    return nodes


def reuse_buffers(nodes: list[Node], scratch: set[Storage]) -> list[Node]:
    """Assign each `scratch` storage to a buffer that is dead by then, and likely still cached."""
    users = index_by_storage(node.operands for node in nodes)
    buffers: dict[Storage, Storage] = {}
    free_lists: dict[tuple[int, torch.device], list[Storage]] = defaultdict(list)
    for index, node in enumerate(nodes):
        storages = [storage for storage in get_storages(node.operands) if storage in scratch]
        allocated = [storage for storage in storages if storage not in buffers]
        released = [storage for storage in storages if users[storage][-1] == index]
        for storage in allocated:
            inputs = [candidate for candidate in released if _can_run_in_place(node, candidate)]
            free_list = free_lists[storage.nbytes(), storage.device]
            if inputs:
                buffers[storage] = buffers[inputs[0]]
                released.remove(inputs[0])
            elif free_list:
                buffers[storage] = free_list.pop()
            else:
                buffers[storage] = storage
        for storage in released:
            free_lists[buffers[storage].nbytes(), storage.device].append(buffers[storage])

    def move_to_buffer(tensor: Tensor) -> Tensor:
        storage = get_storage(tensor)
        return move_view(tensor, buffers.get(storage, storage))

    return [node.map_operands(move_to_buffer) for node in nodes]


def _can_run_in_place(node: Node, storage: Storage) -> bool:
    """Return whether each output element depends only on the element of `storage` it replaces."""
    if not node.is_pointwise or len(node.outputs) != 1:
        return False
    inputs = [tensor for tensor in node.reads if get_storage(tensor) is storage]
    if not inputs:
        return False
    views = {(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in (*inputs, *node.outputs)}
    return len(views) == 1


PASSES = [
    eliminate_dead_code,
    fold_constants,
    propagate_copies,
    fuse_additions,
    eliminate_output_copies,
    apply_decompositions,
    reuse_buffers,
]
