"""The tracer's intermediate representation: one node for each tensor operation.

The private `_schema` is torch's only description of which arguments an operator mutates.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from torch import Tag, Tensor

#: Operators that allocate memory without initializing it.
ALLOCATION_OPS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
#: Operators that use the shape or dtype of their first argument, but not its values.
TEMPLATE_OPS = {
    *("empty_like", "zeros_like", "ones_like", "full_like"),
    *("rand_like", "randn_like", "randint_like"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}


def map_nested(function: Callable[[Any], Any], value: Any, leaf_type: type = Tensor) -> Any:
    """Apply `function` to each `leaf_type` instance in nested dicts, lists and tuples."""
    if isinstance(value, leaf_type):
        return function(value)
    if isinstance(value, dict):
        return {key: map_nested(function, item, leaf_type) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_nested(function, item, leaf_type) for item in value]
    return value


def collect_tensors(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_nested(tensors.append, value)
    return tensors


class Node(NamedTuple):
    #: An overload from `torch.ops`, or a Python function.
    op: Any
    args: Any
    kwargs: dict[str, Any]
    #: The newly allocated tensors that `op` returns.
    outputs: list[Any]

    def map_operands(self, function: Callable[[Any], Any], leaf_type: type = Tensor) -> Node:
        operands = map_nested(function, [self.args, self.kwargs, self.outputs], leaf_type)
        return Node(self.op, *operands)

    @property
    def is_operator(self) -> bool:
        return hasattr(self.op, "overloadpacket")

    @property
    def is_host_callback(self) -> bool:
        return not self.is_operator and not self.outputs

    @property
    def name(self) -> str:
        """The ATen name, such as "add". Empty in other namespaces, whose semantics are unknown."""
        if self.is_operator and self.op.namespace == "aten":
            return self.op.overloadpacket.__name__
        return ""

    @property
    def is_pointwise(self) -> bool:
        return self.is_operator and Tag.pointwise in self.op.tags

    @property
    def has_side_effect(self) -> bool:
        """Whether it does more than write tensors, such as advancing an RNG or asserting."""
        if not self.is_operator:
            return self.is_host_callback
        return Tag.nondeterministic_seeded in self.op.tags or not self.writes

    @property
    def reads(self) -> list[Tensor]:
        if self.name in TEMPLATE_OPS:
            return collect_tensors([self.args[1:], self.kwargs])
        return collect_tensors([self.args, self.kwargs])

    @property
    def writes(self) -> list[Tensor]:
        if not self.is_operator:
            return collect_tensors([self.args, self.outputs])
        mutated = [
            self.args[index] if index < len(self.args) else self.kwargs.get(name)
            for index, name in _get_mutated_arguments(self.op)
        ]
        return collect_tensors([mutated, self.outputs])

    @property
    def operands(self) -> list[Tensor]:
        return self.reads + self.writes


@cache
def _get_mutated_arguments(op: Any) -> list[tuple[int, str]]:
    # Batch norm mutates its running statistics, although its schema does not declare it.
    return [
        (index, argument.name)
        for index, argument in enumerate(op._schema.arguments)
        if argument.is_write or argument.name in ("running_mean", "running_var")
    ]
