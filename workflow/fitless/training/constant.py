"""The best constant prediction, which a model must beat to have learned anything."""

from collections.abc import Callable

import torch
from torch import Tensor

from fitless.training.losses import Loss, PlaygroundLoss, to_single_logit

#: For `minimize_constant`. The step size adapts geometrically, so it reaches any scale.
ITERATION_COUNT, INITIAL_STEP_SIZE = 60, 0.1


def compute_constant_output(loss: Loss, total: Tensor, count: Tensor, output_count: int) -> Tensor:
    """Return the mean target or the log class frequencies, of shape (replicates, 1, outputs).

    `total`, of shape (replicates, targets), is the sum of `count` encoded training targets.
    """
    total, count = total[:, None], count[:, None, None]
    if isinstance(loss, PlaygroundLoss):
        return loss.from_prediction(total / (count + 1))
    if loss.class_count:
        # The pseudocount keeps the log loss finite for a class without training examples.
        logits = ((total + 0.5) / (count + 0.5 * loss.class_count)).log()
        return to_single_logit(logits) if output_count == 1 else logits
    mean = total / count
    return mean if mean.shape[2] == output_count else mean.new_zeros(len(mean), 1, output_count)


@torch.enable_grad()
def minimize_constant(compute_losses: Callable[[Tensor], Tensor], output: Tensor) -> Tensor:
    """Minimize each replicate's loss over its constant `output` with Rprop.

    A custom loss may read its output in any parametrization, such as the logarithm of a rate.
    Rprop uses only the gradient's sign, so it needs neither a scale nor a smooth loss.
    """
    step_size, previous_sign = torch.full_like(output, INITIAL_STEP_SIZE), torch.zeros_like(output)
    best_output, best_losses = output, output.new_full((len(output),), torch.inf)
    for _ in range(ITERATION_COUNT):
        losses = compute_losses(leaf := output.detach().requires_grad_())
        if not losses.requires_grad:  # such as a loss that only a penalty complements
            break
        sign = torch.autograd.grad(losses.sum(), leaf, materialize_grads=True)[0].sign()
        is_better = losses < best_losses
        best_output = output.where(is_better[:, None, None], best_output)
        best_losses = losses.detach().where(is_better, best_losses)
        is_reversed = sign * previous_sign < 0
        step_size = step_size * torch.where(is_reversed, 0.4, 1 + 0.5 * previous_sign.abs())
        output = (output - sign * step_size).where(losses.isfinite()[:, None, None], best_output)
        previous_sign = sign.where(~is_reversed, 0)
    return best_output
