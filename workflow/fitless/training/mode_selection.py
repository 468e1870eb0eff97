"""Select the fastest execution mode whose results equal those of a plain loop.

The mode depends on the task alone, and never on a timing or on free memory.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fitless.core.rng import RngState
from fitless.execution.errors import (
    ExecutionModeError,
    TraceError,
    VectorizationError,
    convert_errors,
)
from fitless.execution.executor import Executor
from fitless.execution.jit.nodes import Node
from fitless.execution.jit.tracer import trace_function
from fitless.execution.modes import ExecutionMode, get_fallback_mode
from fitless.execution.sampling import is_supported_sampler
from fitless.execution.snapshots import Snapshot, hash_arrays
from fitless.execution.vmap import CallLogger, get_gradient_hooks, is_vectorizable
from fitless.models.parameters import get_named_tensors
from fitless.training.settings import is_code_reference
from fitless.training.task import TrainingTask
from fitless.training.trainer import Trainer

# In bytes for each operation of one network's step. As that grows, arithmetic outweighs Python.
#: Tracing saves half to three quarters of a step at 10 kB, and about a fifth at this size.
MAX_TRACED_BYTES = 256_000
#: Vectorizing ten saves up to three quarters of the rest at 7 kB, a quarter at 33, nothing at 66.
MAX_VECTORIZED_BYTES = 48_000


def select_execution_mode(task: TrainingTask) -> ExecutionMode:
    """Return the mode to try first. A guard may still reject it during training."""
    mode = _get_configured_mode(task)
    try:
        if mode.traced:
            _validate_hooks(task)
        if mode.traced and task.has_user_code_in_network:
            _probe_network(task, mode.vectorized)
    except ExecutionModeError as error:
        return get_fallback_mode(mode, error, task.has_user_code_in_network)
    return mode


def _get_configured_mode(task: TrainingTask) -> ExecutionMode:
    training = task.run.training
    if not training.static:
        return ExecutionMode(False, False, "training.static is false")
    if training.augment:
        return ExecutionMode(False, True, "training.augment uses the global random generators")
    if training.precision == "bfloat16":
        return ExecutionMode(False, True, "vmap changes which operators autocast rounds")
    return ExecutionMode(vectorized=True, traced=True)


def _validate_hooks(task: TrainingTask) -> None:
    """User hooks that run between traced steps could change what the next step should do."""
    if task.has_user_code_in_step and task.find_unverified_regularizers("should_stop"):
        raise TraceError("a should_stop hook runs user code between traced steps")
    has_custom_optimizer = is_code_reference(task.run.training.optimizer)
    if has_custom_optimizer and task.find_unverified_regularizers("after_update"):
        raise TraceError("an after_update hook runs after training.optimizer, outside the trace")


class _ProbeTrainer(Trainer):
    """Logs the torch calls of one network's code, and compares the replicates' modules."""

    def __init__(self, task: TrainingTask, vectorized: bool):
        self.call_logger = CallLogger()
        self._is_vectorized = vectorized
        self._first_module: Snapshot | None = None
        super().__init__(task, Executor(ExecutionMode(vectorized, False), has_user_code=True))

    def build_replicate(self, seed: int) -> nn.Module:
        """`vmap` runs one module for all, so they may differ only in parameters and buffers."""
        module = super().build_replicate(seed)
        if self._is_vectorized:
            stacked_ids = {id(tensor) for tensor in get_named_tensors(module).values()}
            snapshot = Snapshot(
                [module], lambda t: None if id(t) in stacked_ids else hash_arrays(t)
            )
            self._first_module = self._first_module or snapshot
            if name := self._first_module.find_difference(snapshot):
                raise VectorizationError(f"the Python value {name!r} differs between replicates")
        return module

    def forward_replicate(self, module: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        with self.call_logger:
            return super().forward_replicate(module, x, y)

    def predict_batch(self) -> Tensor:
        return self.predict_inputs(self.networks, self.x)

    def get_last_results(self) -> list[Tensor]:
        """Return the last replicate's gradient, predictions, parameters and buffers."""
        gradient = torch.cat([values[-1].flatten() for values in self.gradient.parameters.values()])
        state = (values[-1] for values in self.networks.state.values())
        return [gradient, self.predict_batch()[-1], *state]


class _SequentialResults(NamedTuple):
    """Of two passes of the last replicate over one batch."""

    x: Tensor
    y: Tensor
    calls: list[str]
    tensors: list[Tensor]


def _probe_network(task: TrainingTask, vectorized: bool) -> None:
    """Raise an `ExecutionModeError` if the network cannot be traced, or not be `vectorized`."""
    expected = _probe_sequential(task, vectorized)
    if expected:
        convert_errors(_probe_vectorized, VectorizationError)(task, expected)


def _probe_sequential(task: TrainingTask, vectorized: bool) -> _SequentialResults | None:
    # The last replicate is the stricter test, since vmap runs the first one's module.
    probe = _ProbeTrainer(task.select_replicates([len(task.run.seeds) - 1]), vectorized=False)
    probe.x, probe.y = next(probe.create_batch_iterator())
    rng_state = RngState()
    _, trace = convert_errors(trace_function, TraceError)(probe.compute_gradient)
    if trace.bytes_per_node > MAX_TRACED_BYTES:
        raise TraceError(_describe_size(trace.bytes_per_node, "tracing", MAX_TRACED_BYTES))
    if not vectorized:
        return None

    if rng_state.has_python_or_numpy_advanced():
        raise VectorizationError("the code draws from the global generator of Python or NumPy")
    module = probe.runner.module
    owners: list[Tensor | nn.Module] = [*module.parameters(), *module.modules()]
    if any(map(get_gradient_hooks, owners)):
        raise VectorizationError("the module has gradient hooks")
    if trace.bytes_per_node > MAX_VECTORIZED_BYTES:
        reason = _describe_size(trace.bytes_per_node, "vectorization", MAX_VECTORIZED_BYTES)
        raise VectorizationError(reason)
    nodes, _ = trace.allocate_nodes()
    _validate_nodes(node for node in nodes if not is_supported_sampler(node))
    try:
        _, evaluation_trace = convert_errors(trace_function, TraceError)(probe.predict_batch)
    except TraceError as error:  # a sequential mode evaluates eagerly
        raise VectorizationError(f"in evaluation mode, {error}") from error.__cause__
    _validate_nodes(evaluation_trace.nodes)

    probe.compute_gradient()  # a second pass, since the first may initialize state
    return _SequentialResults(probe.x, probe.y, probe.call_logger.calls, probe.get_last_results())


def _describe_size(bytes_per_node: float, feature: str, limit: int) -> str:
    size_kb = bytes_per_node / 1000
    return f"{size_kb:,.0f} kB per operation exceeds the {feature} limit of {limit // 1000} kB"


def _validate_nodes(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if not is_vectorizable(node):
            name = node.name or node.op
            raise VectorizationError(f"this use of {name} is not known to be equivalent under vmap")


def _probe_vectorized(task: TrainingTask, sequential: _SequentialResults) -> None:
    probe = _ProbeTrainer(task, vectorized=True)
    replicate_count = len(task.run.seeds)
    probe.x, probe.y = (t.expand(replicate_count, *t.shape[1:]) for t in sequential[:2])
    for _ in range(2):
        probe.compute_gradient()
    if probe.call_logger.calls != sequential.calls:
        raise VectorizationError("the code calls other torch functions under vmap")
    for actual, expected in zip(probe.get_last_results(), sequential.tensors, strict=True):
        error_norm = (actual.double() - expected.double()).norm()
        if not error_norm <= 1e-4 * expected.double().norm():  # also true for NaN
            raise VectorizationError("vectorized and sequential results differ")
