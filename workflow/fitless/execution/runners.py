"""Run code that is written for one network on all replicates at once, or on a single one.

Both runners take and return tensors whose first axis is the replicate.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fitless.core.errors import UserError
from fitless.core.rng import RngState, preserve_rng_state
from fitless.execution.preservation import preserve_state
from fitless.execution.sampling import ReplicateSampler
from fitless.execution.vmap import get_vmap_level
from fitless.models.parameters import StackedParameters

#: Takes one module and its slice of each stacked input, and returns a tuple of tensors.
ModuleFunction = Callable[..., tuple[Tensor, ...]]


class VectorizedRunner:
    """Maps a module of the first seed over all replicates' parameters with `torch.vmap`."""

    #: The nesting level of the running `vmap`.
    vmap_level: int | None = None

    def __init__(self, build_module: Callable[[int], nn.Module], seeds: Sequence[int]):
        # An operator without a batching rule falls back to a loop.
        warnings.filterwarnings("ignore", "There is a performance drop")
        self.module = build_module(seeds[0])
        #: Each replicate's untrained module.
        self.modules: list[nn.Module] = []
        generators = []
        for seed in seeds:
            self.modules.append(build_module(seed))
            generators.append(torch.default_generator.clone_state())  # where a plain loop goes on
        self._sampler = ReplicateSampler(generators)
        self.networks = StackedParameters(self.modules)
        self.gradient = self.networks.create_zeros()
        self._leaves = {
            name: values.detach().requires_grad_()
            for name, values in self.networks.parameters.items()
        }
        #: The parameters to which the last backward pass gave a gradient.
        self.reached_names: set[str] = set()
        # Code that bypasses `functional_call` must get NaN, not the first replicate's values.
        for parameter in self.module.parameters():
            if parameter.is_floating_point():
                parameter.data = torch.full_like(parameter, torch.nan)

    def run_forward(self, function: ModuleFunction, *inputs: Tensor) -> tuple[Tensor, ...]:
        state = self.networks.state | self._leaves
        with self._sampler:
            return self._map_function(function, state, inputs, randomness="different")

    def run_backward(self, loss: Tensor) -> None:
        """Write the gradient of `loss` into `self.gradient`."""
        gradients = torch.autograd.grad(loss, list(self._leaves.values()), allow_unused=True)
        self.reached_names = set()
        for name, gradient in zip(self._leaves, gradients, strict=True):
            if gradient is None:
                self.gradient.parameters[name].zero_()
            else:
                self.reached_names.add(name)
                self.gradient.parameters[name].copy_(gradient)

    def use_for_evaluation(self, networks: StackedParameters) -> AbstractContextManager[None]:
        return nullcontext()  # `run_evaluation` is self-contained, so that it can be traced

    def run_evaluation(
        self, function: ModuleFunction, networks: StackedParameters, x: Tensor
    ) -> tuple[Tensor, ...]:
        # The passes remove the clones of all tensors that the module does not mutate.
        state = {name: values.clone() for name, values in networks.state.items()}

        def evaluate_module(module: nn.Module, module_x: Tensor) -> tuple[Tensor, ...]:
            module.eval()  # inside vmap, since a user's `train` method may mutate parameters
            return function(module, module_x)

        with _preserve_python_state(self.module):
            return self._map_function(evaluate_module, state, [x], randomness="error")

    def _map_function(
        self,
        function: ModuleFunction,
        state: dict[str, Tensor],
        inputs: Sequence[Tensor],
        randomness: str,
    ) -> tuple[Tensor, ...]:
        def run_replicate(tensors: dict[str, Tensor], args: Sequence[Tensor]) -> tuple[Tensor, ...]:
            self.vmap_level = get_vmap_level()
            before = {f"network.{name}": values for name, values in tensors.items()}
            after = dict(before)
            results = functional_call(_FunctionModule(self.module), after, (function, *args))
            for name, values in before.items():
                if after[name] is not values:  # the module has reassigned a buffer
                    values.copy_(after[name].detach())
            return results

        return torch.vmap(run_replicate, randomness=randomness)(state, inputs)

    def split_for_optimizer(self, networks: StackedParameters) -> list[Tensor]:
        """Return the views of `networks` that an optimizer treats as its parameters."""
        return [networks.flat]

    def get_updated_names(self, has_weight_penalty: bool) -> list[str]:
        """As in `torch.optim`, a parameter without a gradient from loss or penalty is skipped."""
        penalized_names = self.networks.weight_names if has_weight_penalty else ()
        return [
            name for name in self._leaves if name in self.reached_names or name in penalized_names
        ]

    def get_update_indices(self, names: list[str]) -> list[int]:
        """Return the indices in `split_for_optimizer` that hold the parameters `names`."""
        return [0]

    def get_gradients(self) -> list[Tensor]:
        """Return the stacked gradient of each trainable parameter."""
        return list(self.gradient.parameters.values())


class _FunctionModule(nn.Module):
    """Runs any function of the network under `functional_call`, which only calls `forward`."""

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, function: ModuleFunction, *inputs: Tensor) -> tuple[Tensor, ...]:
        return function(self.network, *inputs)


class SequentialRunner:
    """Runs one replicate as a plain loop does: on its module, with the global generators."""

    vmap_level = None

    def __init__(self, module: nn.Module, seed: int):
        self.module = module
        self.networks = StackedParameters([module])
        self.gradient = self.networks.create_zeros()
        #: Holds the trained values while the module evaluates other ones.
        self._backup = self.networks.copy()
        #: Each parameter and buffer, as its submodule, its attribute and its view of `networks`.
        self._bindings = []
        submodules = dict(module.named_modules())  # TorchScript has no `get_submodule`
        for name, values in self.networks.state.items():
            path, _, attribute = name.rpartition(".")
            self._bindings.append((submodules[path], attribute, values[0]))
        self.bind_module_tensors()
        # Frozen parameters are included, since the module may unfreeze them.
        self.leaves: dict[str, Tensor] = dict(module.named_parameters())
        self._leaf_indices = {name: index for index, name in enumerate(self.leaves)}
        self._leaf_gradients = self.split_for_optimizer(self.gradient)
        #: The parameters to which the last backward pass gave a gradient.
        self.reached_names: set[str] = set()
        #: Those of its gradients that were sparse, by the parameter's name.
        self.sparse_gradients: dict[str, Tensor] = {}
        with preserve_rng_state(seed=2**32 - 1 - seed):
            self._evaluation_rng_state = RngState()

    def bind_module_tensors(self) -> None:
        """Make the module's tensors views of `networks`, also after its code has replaced one."""
        for submodule, attribute, view in self._bindings:
            tensor = getattr(submodule, attribute)
            if tensor.data_ptr() != view.data_ptr():
                if _describe_type(tensor) != _describe_type(view):
                    raise UserError(
                        f"The model replaces {attribute}, which holds {_describe_type(view)}, with "
                        f"{_describe_type(tensor)}. Register it with its final shape and dtype."
                    )
                view.copy_(tensor.detach())
                if isinstance(tensor, nn.Parameter):
                    tensor.data = view
                else:
                    setattr(submodule, attribute, view.data)

    def run_forward(self, function: ModuleFunction, *inputs: Tensor) -> tuple[Tensor, ...]:
        results = function(self.module, *(values[0] for values in inputs))
        return tuple(result[None] for result in results)

    def run_backward(self, loss: Tensor) -> None:
        loss.backward()
        self.reached_names, self.sparse_gradients = set(), {}
        for (name, leaf), target in zip(self.leaves.items(), self._leaf_gradients, strict=True):
            if leaf.grad is not None:
                self.reached_names.add(name)
                if leaf.grad.is_sparse:
                    self.sparse_gradients[name] = leaf.grad
                target.copy_(leaf.grad.to_dense())
                leaf.grad = None
            elif leaf.requires_grad:
                target.zero_()
        self.bind_module_tensors()

    @contextmanager
    def use_for_evaluation(self, networks: StackedParameters) -> Iterator[None]:
        """Load `networks` into the module in evaluation mode, and undo every effect on exit."""
        self._backup.copy_values(self.networks)
        self.networks.copy_values(networks)
        with preserve_rng_state():
            self._evaluation_rng_state.restore_generators()
            with _preserve_python_state(self.module):
                self.module.eval()
                yield
            self._evaluation_rng_state = RngState()
        self.bind_module_tensors()
        self.networks.copy_values(self._backup)

    def run_evaluation(
        self, function: ModuleFunction, networks: StackedParameters, x: Tensor
    ) -> tuple[Tensor, ...]:
        return self.run_forward(function, x)

    def split_for_optimizer(self, networks: StackedParameters) -> list[Tensor]:
        return [networks.state[name][0] for name in self.leaves]

    def get_updated_names(self, has_weight_penalty: bool) -> list[str]:
        penalized_names = set(self.networks.weight_names if has_weight_penalty else ())
        return [
            name
            for name, leaf in self.leaves.items()
            if name in self.reached_names or (name in penalized_names and leaf.requires_grad)
        ]

    def get_update_indices(self, names: list[str]) -> list[int]:
        return [self._leaf_indices[name] for name in names]

    def get_gradients(self) -> list[Tensor]:
        pairs = zip(self.leaves.values(), self._leaf_gradients, strict=True)
        return [gradient[None] for leaf, gradient in pairs if leaf.requires_grad]


Runner = VectorizedRunner | SequentialRunner


def _describe_type(tensor: Tensor) -> str:
    element_type = "floats" if tensor.is_floating_point() else "integers"
    return f"{element_type} of shape {tuple(tensor.shape)}"


@contextmanager
def _preserve_python_state(module: nn.Module) -> Iterator[None]:
    """Restore the module's counters and its `training` flags, but not its registered tensors."""
    # TorchScript keeps that flag outside Python.
    scripted = [(m, m.training) for m in module.modules() if isinstance(m, torch.jit.ScriptModule)]
    with preserve_state([module], exclude=[*module.parameters(), *module.buffers()]):
        yield
    for submodule, is_training in scripted:
        submodule.training = is_training
