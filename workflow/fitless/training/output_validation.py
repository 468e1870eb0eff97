"""Checks that a user's outputs, loss and metric fit the targets and each other."""

import torch
from torch import Tensor

from fitless.core.enums import MetricType
from fitless.core.errors import UserError
from fitless.training.losses import CustomLoss
from fitless.training.metadata import LossType
from fitless.training.metrics import Outputs, Scorer
from fitless.training.trainer import Trainer

EXAMPLE_COUNT = 64
#: The standard deviations of the noise on the parameters, in `_returns_probabilities`.
NOISE_SCALES = (0.1, -0.1, 1, -1, 5, -5)
#: The magnitude of a confident logit, and a wrong output's distance in standard deviations.
LARGE_DISTANCE = 10


def validate_outputs(trainer: Trainer, outputs: Outputs) -> None:
    """`outputs` are the networks' on some training examples."""
    scorer, loss = trainer.scorer, trainer.loss
    returns_logits = loss.class_count and loss.type is not LossType.PLAYGROUND
    if trainer.model.module and returns_logits and _returns_probabilities(trainer, outputs):
        raise UserError(
            f"model.module: {trainer.model.module} returns probabilities, but a classifier must "
            "return logits. Remove its final softmax or sigmoid."
        )
    if isinstance(loss, CustomLoss):
        is_single_logit = loss.class_count and outputs.output.shape[2] == 1
        if is_single_logit and not loss.takes_single_logit(outputs.output):
            raise UserError(
                f"training.loss: {loss.adapter.reference} must be lower for a single logit that is "
                "positive for class 1 and negative for class 0, as "
                "binary_cross_entropy_with_logits(output[:, 0], y[:, 1]) is."
            )
        if loss.class_count or scorer.primary_metric is MetricType.LOSS:
            subject = f"training.loss: {loss.adapter.reference}"
            _validate_direction(scorer, MetricType.LOSS, outputs, subject)
    if scorer.metric:
        subject = f"metric: {scorer.metric.reference}"
        _validate_direction(scorer, MetricType.METRIC, outputs, subject)


def _returns_probabilities(trainer: Trainer, outputs: Outputs) -> bool:
    """Logits may lie in [0, 1] by chance, but leave it when the parameters are perturbed."""

    def has_logit(output: Tensor) -> bool:
        return bool(((output < 0) | (output > 1)).any())

    if has_logit(outputs.output) or not outputs.output.isfinite().all():
        return False
    perturbed, flat = trainer.networks.copy(), trainer.networks.flat
    noise = torch.randn(flat.shape, generator=torch.Generator().manual_seed(0)).to(flat)
    rows = trainer.rows["train"][:, :EXAMPLE_COUNT]
    for scale in NOISE_SCALES:
        perturbed.flat.copy_(flat + scale * noise)
        if has_logit(trainer.evaluate_rows(perturbed, rows).output):
            return False
    return True


def _validate_direction(
    scorer: Scorer, metric_type: MetricType, outputs: Outputs, subject: str
) -> None:
    """Require that a perfect output scores lower than at least one wrong output.

    For regression those lie on either side of the target. So a function passes that reads the
    output through a monotonic link, for which the target itself is not the perfect output.
    """
    output_count, class_count = outputs.output.shape[2], scorer.loss.class_count
    if class_count:
        target = torch.eye(min(class_count, EXAMPLE_COUNT), class_count).to(outputs.target)
        perfect = LARGE_DISTANCE * (2 * target[:, -output_count:] - 1)
        candidates = [perfect, -perfect]
    else:
        target = outputs.target[0][outputs.valid_mask[0]][:EXAMPLE_COUNT]
        if target.shape[1] not in (1, output_count):  # the outputs' layout is unknown
            return
        perfect = target.expand(-1, output_count)
        distance = LARGE_DISTANCE * target.std(0, correction=0).clamp(min=1)
        candidates = [perfect, perfect - distance, perfect + distance]

    def compute_mean(output: Tensor) -> float:
        shape = len(outputs.output), -1, -1  # each replicate has its own target scaling
        stacked = outputs._replace(output=output.expand(shape), target=target.expand(shape))
        try:
            values = scorer.compute_per_example(metric_type, stacked)
        except UserError:  # outside the function's domain, as for a negative variance
            return torch.nan
        return values[0].mean().item()

    perfect_score, *wrong_scores = map(compute_mean, candidates)
    # Several outputs for one target may be the logits of bins, which a common shift leaves equal.
    may_tie = not class_count and output_count != target.shape[1]
    margin = 1e-4 * abs(perfect_score) if may_tie else 0
    if all(perfect_score >= score + margin for score in wrong_scores):
        raise UserError(
            f"{subject} gives {perfect_score:.3g} for a perfect output and {wrong_scores[0]:.3g} "
            "for a wrong one. It must be 0 for a perfect output and higher for a worse, as an "
            "error rate is and an accuracy is not."
        )
