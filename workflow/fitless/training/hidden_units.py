"""Forward hooks through which regularizers such as dropout modify any module's hidden units."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from fitless.core.errors import UserError
from fitless.models.layers import Network

LAYER_TYPES = (
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


class HiddenUnits:
    """Hidden units are the inputs of `LAYER_TYPES`, after the first layer with parameters.

    Gradient checkpointing calls a layer again in the backward pass. The hooks then get the random
    samples of that layer's call in the forward pass.
    """

    def __init__(self) -> None:
        #: The regularizers' `hidden` hooks.
        self.hooks: list[Callable[[Tensor], Tensor]] = []
        self.is_enabled = False
        self._is_past_first_layer = False
        #: True until a forward pass of a user's module has reached hidden units.
        self._lacks_hidden_units = False
        self._tracker = ModuleTracker()
        #: For each call of each layer in this step, its samples, or None if it ran no hook.
        self._calls: dict[nn.Module, list[list[Tensor] | None]] = defaultdict(list)
        #: Those of the call whose hooks are running.
        self._samples: list[Tensor] | None = None

    def attach_hooks(self, module: nn.Module) -> None:
        # Closures, since `copy.deepcopy` of the module would copy a bound method's instance.
        def start_pass(module: nn.Module, inputs: Any) -> None:
            self._is_past_first_layer = False

        def transform_input(layer: nn.Module, inputs: Any) -> Any:
            if not (self.is_enabled and isinstance(layer, LAYER_TYPES) and inputs):
                return inputs
            return self._run_hooks(layer, inputs[0]), *inputs[1:]

        def finish_layer(layer: nn.Module, inputs: Any, output: Any) -> None:
            self._is_past_first_layer = True

        # A built-in network may have no hidden layer, as one level of `vary`.
        self._lacks_hidden_units = not isinstance(module, Network)
        for name, layer in module.named_modules():
            if isinstance(layer, torch.jit.ScriptModule) and list(layer.parameters()):
                raise UserError(
                    f"model.module: {name or 'the module'} is TorchScript, so its hidden units "
                    "cannot be dropped or changed. Do not script it, or remove that sweep."
                )
        module.register_forward_pre_hook(start_pass)
        for layer in module.modules():
            if isinstance(layer, LAYER_TYPES) or list(layer.parameters(recurse=False)):
                layer.register_forward_pre_hook(transform_input)
                layer.register_forward_hook(finish_layer)

    def _run_hooks(self, layer: nn.Module, h: Tensor) -> Tensor:
        calls = self._calls[layer]
        if not self._tracker.is_bw:
            self._samples = [] if self._is_past_first_layer else None
            calls.append(self._samples)
        elif all(samples is None for samples in calls):
            self._samples = None
        elif len(calls) == 1:
            self._samples = list(calls[0] or ())
        else:
            raise UserError(
                f"model.module recomputes {layer} under gradient checkpointing, and calls it "
                f"{len(calls)} times in a step, so the dropout masks cannot be repeated. Use "
                "nn.Dropout in the module, or disable checkpointing."
            )
        if self._samples is not None:
            self._lacks_hidden_units = False
            for hook in self.hooks:
                h = hook(h)
        self._samples = None
        return h

    def get_sample(self, draw_sample: Callable[[], Tensor]) -> Tensor:
        """Return `draw_sample()`, or in a recomputed layer what it returned in the forward pass."""
        if self._samples is None:
            return draw_sample()
        if self._tracker.is_bw:
            return self._samples.pop(0)
        self._samples.append(draw_sample())
        return self._samples[-1]

    @contextmanager
    def enable_hooks(self) -> Iterator[None]:
        self.is_enabled = True
        yield
        self.is_enabled = False
        self._calls.clear()
        if self._lacks_hidden_units:
            raise UserError(
                "model.module has no hidden units to drop or change: no nn.Linear or nn.Conv layer "
                "follows another layer. Remove that sweep."
            )
