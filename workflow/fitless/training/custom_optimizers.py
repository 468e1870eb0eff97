"""Adapters for the `torch.optim.Optimizer` that the function `training.optimizer` returns."""

from typing import Any

from torch import Tensor, nn, optim

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.rng import RngState
from fitless.execution.errors import TraceError, VectorizationError
from fitless.execution.object_graph import contains_user_function
from fitless.execution.runners import Runner, SequentialRunner, VectorizedRunner
from fitless.execution.snapshots import Snapshot, hash_arrays
from fitless.execution.vmap import has_global_optimizer_hooks
from fitless.training.optimizers import LearningRateScheduler

#: These update each element on its own, so one instance can update stacked replicates.
ELEMENTWISE_OPTIMIZERS = {
    *(optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.SGD, optim.ASGD, optim.RMSprop, optim.Adadelta),
}


class CustomOptimizer[R: Runner]:
    #: The tensors that `optimizer` may update, by the parameter's name.
    leaves: dict[str, Tensor]
    optimizer: optim.Optimizer

    def __init__(self, runner: R, scheduler: LearningRateScheduler):
        self.runner, self.scheduler = runner, scheduler
        self.reference = scheduler.training.optimizer
        #: The parameters after `optimizer.eval()`, if it has that method as schedule-free ones do.
        self.evaluated_networks = runner.networks
        self._initialize_optimizer()
        self.base_rates = [group.get("lr") or 0.0 for group in self.optimizer.param_groups]
        if scheduler.training.static:
            _prefer_fused_adam(self.optimizer)

    def _initialize_optimizer(self) -> None:
        raise NotImplementedError

    def _call_factory(self, module: nn.Module) -> optim.Optimizer:
        with user_code.wrap_user_errors(self.reference):
            factory = user_code.load_reference(self.reference)
            optimizer = factory(module, self.scheduler.training.learning_rate)
        if not isinstance(optimizer, optim.Optimizer):
            raise UserError(
                f"training.optimizer: {self.reference} returns a {type(optimizer).__name__}, "
                "not a torch.optim.Optimizer."
            )
        return optimizer

    def get_rate_ratios(self) -> dict[str, float]:
        """Return each optimized parameter's learning rate, relative to the scheduler's."""
        training = self.scheduler.training
        names = {id(leaf): name for name, leaf in self.leaves.items()}
        ratios: dict[str, float] = {}
        for group, base_rate in zip(self.optimizer.param_groups, self.base_rates, strict=True):
            rate = base_rate if training.has_schedule else group.get("lr")
            ratio = 1.0 if rate is None else float(rate) / training.learning_rate
            ratios |= {names[id(leaf)]: ratio for leaf in group["params"] if id(leaf) in names}
        return ratios

    def update_parameters(self, names: list[str]) -> None:
        for name in names:
            self.leaves[name].grad = self._get_gradient(name)
        with user_code.wrap_user_errors(self.reference):
            if self.scheduler.training.has_schedule:
                for group, rate in zip(self.optimizer.param_groups, self.base_rates, strict=True):
                    group["lr"] = rate * self.scheduler.factor
            self.optimizer.step()
        for name in names:
            self.leaves[name].grad = None

    def _get_gradient(self, name: str) -> Tensor:
        return self.runner.gradient.state[name]

    def update_evaluated_networks(self) -> None:
        """Call this after each update."""


class SequentialOptimizer(CustomOptimizer[SequentialRunner]):
    """Any optimizer, on one replicate's module."""

    def _initialize_optimizer(self) -> None:
        runner = self.runner
        self.leaves = runner.leaves
        self.optimizer = self._call_factory(runner.module)
        if all(callable(getattr(self.optimizer, name, None)) for name in ("train", "eval")):
            self.evaluated_networks, self._backup = runner.networks.copy(), runner.networks.copy()
            with user_code.wrap_user_errors(self.reference):
                self.optimizer.train()  # type: ignore[attr-defined]
            runner.bind_module_tensors()

    def update_parameters(self, names: list[str]) -> None:
        super().update_parameters(names)
        self.runner.bind_module_tensors()

    def _get_gradient(self, name: str) -> Tensor:
        """Return a new tensor, since the optimizer may keep it. A sparse gradient stays sparse."""
        gradient = super()._get_gradient(name)[0]
        original = self.runner.sparse_gradients.get(name)
        if original is not None:
            sparse = gradient.sparse_mask(original.coalesce())
            if sparse.values().count_nonzero() == gradient.count_nonzero():  # no penalty filled it
                return sparse
        return gradient.clone()

    def update_evaluated_networks(self) -> None:
        """Copy the parameters of `optimizer.eval()`, and leave the trained ones bit for bit."""
        runner, evaluated = self.runner, self.evaluated_networks
        if evaluated is runner.networks:
            return
        self._backup.copy_values(runner.networks)
        evaluated.copy_values(runner.networks)
        with user_code.wrap_user_errors(self.reference):
            self.optimizer.eval()  # type: ignore[attr-defined]
            for name, leaf in self.leaves.items():
                evaluated.state[name][0].copy_(leaf.detach())
            self.optimizer.train()  # type: ignore[attr-defined]
        runner.bind_module_tensors()
        runner.networks.copy_values(self._backup)


class VectorizedOptimizer(CustomOptimizer[VectorizedRunner]):
    """One of `ELEMENTWISE_OPTIMIZERS`, with the stacked parameters in place of one replicate's."""

    def _initialize_optimizer(self) -> None:
        (self.optimizer, groups), *others = map(self._build_without_effects, self.runner.modules)
        for optimizer, other_groups in others:
            if type(optimizer) is not type(self.optimizer) or other_groups != groups:
                raise VectorizationError("training.optimizer differs between replicates")
        self.leaves = {name: p.detach() for name, p in self.runner.networks.parameters.items()}
        for group, named_group in zip(self.optimizer.param_groups, groups, strict=True):
            trainable_names = [name for name in named_group["params"] if name in self.leaves]
            group["params"] = [self.leaves[name] for name in trainable_names]

    def _build_without_effects(self, module: nn.Module) -> tuple[optim.Optimizer, list[Any]]:
        """Return the optimizer of `module`, and its groups with names in place of parameters."""
        roots = [module, user_code.load_reference(self.reference)]
        before, rng_state = _take_snapshot(roots), RngState()
        optimizer = self._call_factory(module)
        if not _is_elementwise(optimizer):
            raise VectorizationError("training.optimizer is not an elementwise one of torch.optim")
        if name := before.find_difference(_take_snapshot(roots)):
            raise VectorizationError(f"training.optimizer changes the Python value {name!r}")
        if rng_state.has_advanced():
            raise VectorizationError("training.optimizer draws from a global random generator")
        names = {id(parameter): name for name, parameter in module.named_parameters()}
        groups = [
            group | {"params": [names.get(id(p)) for p in group["params"]]}
            for group in optimizer.param_groups
        ]
        if any(None in group["params"] for group in groups):
            raise VectorizationError("training.optimizer updates a tensor outside the module")
        return optimizer, groups


def build_custom_optimizer(
    runner: Runner, scheduler: LearningRateScheduler
) -> CustomOptimizer[Any]:
    if isinstance(runner, VectorizedRunner):
        return VectorizedOptimizer(runner, scheduler)
    return SequentialOptimizer(runner, scheduler)


def _take_snapshot(roots: list[Any]) -> Snapshot:
    try:
        return Snapshot(roots, lambda tensor: (hash_arrays(tensor), tensor.requires_grad))
    except TraceError as error:  # an opaque value, which sequential replicates do not share
        raise VectorizationError(str(error)) from None


def _is_elementwise(optimizer: optim.Optimizer) -> bool:
    """A hook, a replaced `step` or an initial state could depend on the whole tensor."""
    has_hooks = contains_user_function(optimizer) or has_global_optimizer_hooks()
    is_modified = has_hooks or "step" in vars(optimizer) or optimizer.state
    return type(optimizer) in ELEMENTWISE_OPTIMIZERS and not is_modified


def _prefer_fused_adam(optimizer: optim.Optimizer) -> None:
    """Where a group leaves the implementation to torch, choose the fastest one."""
    if type(optimizer) in (optim.Adam, optim.AdamW) and not optimizer.state:
        for group in optimizer.param_groups:
            if group["fused"] is None and group["foreach"] is None:
                group["fused"] = True
