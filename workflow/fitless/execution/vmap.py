"""Helpers for running code under `torch.vmap`, and the operators known to be equivalent there.

The private names have no public counterpart, except for passing a stacked tensor into running
code: the public way indexes it with a mapped `arange`, which copies it in every step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tag, Tensor, nn
from torch._C import _functorch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.overrides import TorchFunctionMode

from fitless.execution.jit.nodes import Node, map_nested
from fitless.execution.jit.tracer import register_host_callback

#: The non-pointwise operators that tests/execution/test_vmap.py compares with a Python loop.
VECTORIZABLE_OPS = set(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward adaptive_max_pool2d
    adaptive_max_pool2d_backward addmm addmv amax amin arange argmax avg_pool2d avg_pool2d_backward
    baddbmm binary_cross_entropy_with_logits bmm cat constant_pad_nd convolution
    convolution_backward copy_ cumprod cumsum dot elu_backward embedding embedding_dense_backward
    empty empty_like eye fill_ flip full full_like gather glu glu_backward hardsigmoid_backward
    hardswish hardswish_backward hardtanh_backward huber_loss huber_loss_backward index index_add
    index_put index_select leaky_relu_backward linalg_vector_norm linspace log_sigmoid_backward
    log_sigmoid_forward _log_softmax _log_softmax_backward_data logsumexp masked_fill_ max
    max_pool2d_with_indices max_pool2d_with_indices_backward mean min mish_backward mm mse_loss
    mse_loss_backward mv native_batch_norm native_batch_norm_backward native_group_norm
    native_group_norm_backward native_layer_norm native_layer_norm_backward new_empty
    new_empty_strided new_ones new_zeros nll_loss_backward nll_loss_forward ones ones_like
    _prelu_kernel _prelu_kernel_backward prod reflection_pad1d reflection_pad1d_backward
    reflection_pad2d reflection_pad2d_backward repeat roll _safe_softmax scalar_tensor
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward
    scatter scatter_add select_backward slice_backward smooth_l1_loss smooth_l1_loss_backward
    _softmax _softmax_backward_data softplus_backward sort stack std sum _to_copy topk tril triu var
    var_mean zero_ zeros zeros_like
    """.split()  # noqa: SIM905
)
#: The same for operators that only a GPU uses, which `pytest -m gpu` compares.
VECTORIZABLE_CUDA_OPS = {
    *("cudnn_batch_norm", "cudnn_batch_norm_backward"),
    *("_fused_rms_norm", "_fused_rms_norm_backward"),
    *(
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_efficient_attention_backward",
    ),
}


def is_vectorizable(node: Node) -> bool:
    if not node.is_operator:
        return True
    is_listed = node.name in VECTORIZABLE_OPS or node.name in VECTORIZABLE_CUDA_OPS
    if not node.name or Tag.nondeterministic_seeded in node.op.tags:
        return is_listed  # attention has this tag even without dropout
    if node.name == "embedding_dense_backward":
        # vmap concatenates the tables, and then masks the padding row of the first one only.
        *_, padding_index, scale_by_frequency = node.args
        return padding_index < 0 and not scale_by_frequency
    return node.is_pointwise or is_listed


def get_gradient_hooks(owner: Tensor | nn.Module) -> list[Callable[..., Any]]:
    """Return the backward hooks of a tensor or module, which `vmap` silently ignores."""
    if isinstance(owner, Tensor):
        registries = [owner._backward_hooks, owner._post_accumulate_grad_hooks]
    else:
        registries = [owner._backward_hooks, owner._backward_pre_hooks]
    return [hook for registry in registries if registry for hook in registry.values()]


def has_global_optimizer_hooks() -> bool:
    """Return whether a hook for all optimizers is registered. It would see stacked parameters."""
    return bool(_global_optimizer_pre_hooks or _global_optimizer_post_hooks)


class CallLogger(TorchFunctionMode):
    """Logs the torch functions that code calls, with their non-tensor arguments.

    Under `vmap` a parameter is no `nn.Parameter` and has `requires_grad=False`, so the same Python
    may take another branch there.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        arguments = map_nested(lambda _: None, [args, kwargs])
        self.calls.append(f"{func.__name__}{arguments}")
        return func(*args, **kwargs)


def get_vmap_level() -> int:
    """Call this first in the mapped function."""
    return _functorch.current_level()


def create_host_filled_tensor(
    fill: Callable[[Tensor], object], replicate_count: int, template: Tensor, level: int | None
) -> Tensor:
    """Return the running replicate's slice of a stacked tensor that `fill` writes in every step.

    Each slice has the shape of `template`. `level` is that of the `vmap`, or None outside one.
    """
    with torch._C._DisableFuncTorch(), torch._C.DisableTorchFunction():
        shape = replicate_count, *template.shape
        stacked = torch.empty(shape, dtype=template.dtype, device=template.device)
        register_host_callback(fill, stacked)
        if level is None:
            return stacked[0]
        return _functorch._add_batch_dim(stacked, 0, level)
