"""Random operators under `torch.vmap`, such as dropout's, with the samples of a plain loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fitless.execution.jit.nodes import Node
from fitless.execution.jit.tracer import DispatchMode, register_host_callback

aten = torch.ops.aten
#: For each supported random operator, the method that fills a tensor with the same samples.
SAMPLERS: dict[Any, Any] = {
    aten.bernoulli_.float: Tensor.bernoulli_,
    aten.bernoulli.p: Tensor.bernoulli_,
    aten.normal_.default: Tensor.normal_,
    aten.randn.default: Tensor.normal_,
    aten.randn_like.default: Tensor.normal_,
    aten.uniform_.default: Tensor.uniform_,
    aten.rand.default: Tensor.uniform_,
    aten.rand_like.default: Tensor.uniform_,
}


def is_supported_sampler(node: Node) -> bool:
    """Return whether `ReplicateSampler` reproduces this node of a plain loop's trace."""
    if node.op not in SAMPLERS or node.kwargs.get("generator") is not None:
        return False
    (samples,) = node.writes
    return samples.is_cpu and samples.is_contiguous()  # torch samples in the order of memory


class ReplicateSampler(DispatchMode):
    """Draws each replicate's slice of a stacked random tensor from that replicate's generator.

    With `randomness="different"`, `vmap` calls a random operator once, with replicates first.
    """

    def __init__(self, generators: Sequence[torch.Generator]):
        super().__init__()
        self._generators = generators

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op not in SAMPLERS:
            return op(*args, **kwargs)
        template, *parameters = args

        def fill_samples(out: Tensor) -> None:
            for row, generator in zip(out.unbind(), self._generators, strict=True):
                SAMPLERS[op](row, *parameters, generator=generator)

        if isinstance(template, Tensor):
            samples = template.new_empty(template.shape, dtype=kwargs.get("dtype"))
        else:
            samples = torch.empty(template, dtype=kwargs.get("dtype"))
        register_host_callback(fill_samples, samples)
        return template.copy_(samples) if op._schema.is_mutable else samples
