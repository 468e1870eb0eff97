"""The parameters and buffers of all replicates, stacked along a first axis."""

import copy
from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from fitless.core.errors import UserError

SHAPE_DEPENDS_ON_SEED = (
    "model.module: the parameters' shapes depend on the seed. Build the same shapes for every seed."
)


def get_named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers by name. A shared tensor appears once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


class StackedParameters:
    """Trainable parameters are views of one vector, `flat`, so that an update is one operation.

    The weights, which penalties act on, come first in that vector.
    """

    def __init__(self, modules: Sequence[nn.Module]):
        states = [get_named_tensors(module) for module in modules]
        shapes = [{name: tensor.shape for name, tensor in state.items()} for state in states]
        if any(replicate_shapes != shapes[0] for replicate_shapes in shapes):
            raise UserError(SHAPE_DEPENDS_ON_SEED)
        trainable = [name for name, tensor in states[0].items() if tensor.requires_grad]
        _validate_tensors(states[0], trainable)
        weight_names = _find_weight_names(modules[0])
        self.weight_names = [name for name in trainable if name in weight_names]
        other_names = [name for name in trainable if name not in self.weight_names]
        self.trainable_names = self.weight_names + other_names
        self._allocate_tensors(
            {name: torch.stack([state[name].detach() for state in states]) for name in states[0]}
        )

    def _allocate_tensors(self, stacked: dict[str, Tensor]) -> None:
        trainable = {name: stacked[name] for name in self.trainable_names}
        self.flat = torch.cat([tensor.flatten() for tensor in trainable.values()])
        views = self.flat.split([tensor.numel() for tensor in trainable.values()])
        #: The trainable parameters by name, as views of `flat`.
        self.parameters = {
            name: view.view_as(trainable[name]) for name, view in zip(trainable, views, strict=True)
        }
        #: Those, the frozen parameters and the buffers.
        self.state = {
            name: self.parameters[name] if name in trainable else tensor.clone()
            for name, tensor in stacked.items()
        }
        self.weights = [self.parameters[name] for name in self.weight_names]

    @property
    def flat_weights(self) -> Tensor:
        if not self.weights:
            raise UserError("model.module has no weights (matrices or kernels) to regularize.")
        return self.flat[: sum(weights.numel() for weights in self.weights)]

    def copy(self) -> StackedParameters:
        duplicate = copy.copy(self)
        duplicate._allocate_tensors(self.state)
        return duplicate

    def create_zeros(self) -> StackedParameters:
        zeros = self.copy()
        for tensor in zeros.state.values():
            tensor.zero_()
        return zeros

    def copy_values(self, source: StackedParameters) -> None:
        self.flat.copy_(source.flat)
        for name in self.state.keys() - self.parameters.keys():
            self.state[name].copy_(source.state[name])


class BestCheckpoint:
    """For each replicate, a copy of `source` from the step with the lowest validation metric."""

    def __init__(self, source: StackedParameters):
        self.source, self.networks = source, source.copy()
        replicate_count = len(next(iter(source.parameters.values())))
        self.values = source.flat.new_full((replicate_count,), torch.inf, dtype=torch.float64)
        self.steps = torch.zeros_like(self.values, dtype=torch.int64)

    def update_best(self, step: int, values: Tensor) -> None:
        """`values` has each replicate's metric at `step`. NaN never counts as an improvement."""
        improved = values < self.values
        for index in improved.nonzero()[:, 0].tolist():
            for name, tensor in self.networks.state.items():
                tensor[index] = self.source.state[name][index]
        self.values = values.where(improved, self.values)
        self.steps.masked_fill_(improved, step)


def _validate_tensors(tensors: dict[str, Tensor], trainable: list[str]) -> None:
    if not trainable:
        raise UserError("model.module has no trainable parameters. Unfreeze or add some.")
    if any(tensors[name].is_complex() for name in trainable):
        raise UserError("model.module has complex parameters. Store them as pairs of real ones.")
    if name := next((name for name in tensors if tensors[name].layout != torch.strided), None):
        raise UserError(f"model.module: {name} is sparse. Keep it in an unregistered attribute.")
    # Stacking gives each tensor its own memory, which would untie aliases.
    names = {tensors[name].data_ptr(): name for name in trainable if tensors[name].data_ptr()}
    for name, tensor in tensors.items():
        alias = names.get(tensor.data_ptr(), name)
        if alias != name:
            raise UserError(
                f"model.module: {name} and {alias} are two tensors in the same memory. "
                "To tie them, assign one nn.Parameter to both attributes; otherwise clone one."
            )


def _find_weight_names(module: nn.Module) -> set[str]:
    """Return the matrices and kernels, except those that a `no_weight_decay()` method lists."""
    names, exempt_patterns = set(), []
    for path, submodule in module.named_modules():
        prefix = f"{path}." if path else ""
        if callable(list_exempt := getattr(submodule, "no_weight_decay", None)):  # as in timm
            exempt_patterns += [prefix + pattern for pattern in list_exempt()]
        if not isinstance(submodule, nn.LayerNorm | nn.RMSNorm):
            for name, parameter in submodule.named_parameters(recurse=False):
                if parameter.ndim > 1 and "bias" not in name:
                    names.add(prefix + name)
    return {name for name in names if not any(fnmatchcase(name, p) for p in exempt_patterns)}
