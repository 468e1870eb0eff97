"""Construction of one replicate's untrained module, built in or the user's."""

import copy

import torch
from torch import Tensor, nn

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.rng import seed_global_generators
from fitless.models import ModelConfig
from fitless.models.layers import Network


def build_module(
    model: ModelConfig, seed: int, x: Tensor, output_count: int, dtype: torch.dtype
) -> nn.Module:
    """Build the module for batches like `x`. The global generators stay seeded with `seed`."""
    if not model.module:
        seed_global_generators(seed)
        network = Network(model, x[0].numel(), output_count).to(dtype)
        network.initialize_parameters(model.init, seed)
        return network.to(x.device)

    # Imported before seeding, since an import may seed or draw.
    factory = user_code.load_reference(model.module)
    try:
        user_code.get_signature(factory).bind(**model.arguments)
    except TypeError as error:
        raise UserError(
            f"model.arguments do not match the signature of {model.module}: {error}."
        ) from None
    seed_global_generators(seed)
    module = factory(**copy.deepcopy(model.arguments))  # it may mutate a list argument
    if not isinstance(module, nn.Module):
        raise UserError(
            f"model.module: {model.module} returns a {type(module).__name__}, not an nn.Module."
        )
    _cast_module(module, dtype)
    if any(map(nn.parameter.is_lazy, module.parameters())):
        # Lazy layers initialize on their first batch: on the CPU, to be the same on every device.
        module.to("cpu").eval()
        module(x.to("cpu", copy=True))
    module.to(x.device)
    module.train()
    return module


def _cast_module(module: nn.Module, dtype: torch.dtype) -> None:
    """Cast the floating-point tensors, except buffers that are more precise than the parameters."""
    if dtype == torch.float64:
        module.double()  # unlike `to(dtype)`, this keeps complex tensors complex
        return
    has_double_parameters = any(p.dtype == torch.float64 for p in module.parameters())
    precise_buffers = [
        (submodule, name, buffer)
        for submodule in module.modules()
        for name, buffer in submodule.named_buffers(recurse=False)
        if buffer.dtype == torch.float64 and not has_double_parameters
    ]
    module.float()
    for submodule, name, buffer in precise_buffers:
        setattr(submodule, name, buffer)
