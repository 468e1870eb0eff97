"""Trace a function, then replay its tensor operations without its Python.

On small tensors, Python, autograd and allocation cost far more than the arithmetic. A replay has
none of the three.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fitless.execution.errors import TraceError
from fitless.execution.jit.lowering import Operation, lower_node
from fitless.execution.jit.passes import optimize_nodes
from fitless.execution.jit.tracer import Tracer, trace_function


class TracedFunction:
    """Traces `function` until two consecutive traces match, and replays that trace from then on.

    Arguments are copied into static input tensors, unless they are the same objects as in the
    previous call. Each call overwrites the previous call's result. Python control flow that
    changes later is not detected; `guards.GuardedTracedFunction` adds that.
    """

    def __init__(self, function: Callable[..., Any]):
        self.function = function
        self.traces: list[Tracer] = []
        #: The lowered nodes, or None until the trace is stable.
        self.program: list[Operation] | None = None
        self.static_inputs: list[Tensor] = []
        self._previous_inputs: Sequence[Tensor] = ()

    def __call__(self, *inputs: Tensor) -> Any:
        self._load_inputs(inputs)
        return self._run_step()

    def _load_inputs(self, inputs: Sequence[Tensor]) -> None:
        if not self.static_inputs:
            self.static_inputs = [tensor.new_empty(tensor.shape).copy_(tensor) for tensor in inputs]
        for tensor, static, previous in zip(
            inputs, self.static_inputs, self._previous_inputs, strict=False
        ):
            if tensor is not previous:
                if tensor.shape != static.shape or tensor.dtype != static.dtype:
                    raise TraceError("the shape or dtype of the batches varies")
                static.copy_(tensor)
        self._previous_inputs = inputs

    def _run_step(self) -> Any:
        if self.program is None:
            self._trace_and_compile()
        else:
            # Private. Skipping autograd's bookkeeping saves 3-12% of a small step, which is 1-4%
            # more than `inference_mode` saves.
            with torch._C._AutoDispatchBelowADInplaceOrView():
                for operation in self.program:
                    operation()
        return self.result

    def _call_function(self) -> Any:
        return self.function(*self.static_inputs)

    def _trace_and_compile(self) -> None:
        self.result, trace = trace_function(self._call_function)
        if self.traces and trace.matches_trace(self.traces[-1]):
            nodes = optimize_nodes(*trace.allocate_nodes())
            self.program = list(map(lower_node, nodes))
        elif len(self.traces) == 2:  # only the first call may differ, since it initializes state
            raise TraceError("the operations differ between consecutive steps")
        self.traces.append(trace)
