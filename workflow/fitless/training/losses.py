"""Losses, each defined once for both training and scoring.

Outputs and targets have shape (…, examples, outputs).
"""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.training.metadata import LossType

#: With fewer classes, a softmax along the last axis is slow.
MANY_CLASSES = 16


def to_single_logit(logits: Tensor) -> Tensor:
    """Convert the logits of two classes to the log odds of the second."""
    return logits[..., 1:] - logits[..., :1]


class Loss:
    """Mean squared error (equation 9.1), and the base class of the other losses."""

    type = LossType.SQUARED_ERROR
    #: Multiplies the penalties, so that a strength keeps the meaning of λ in equation 9.2.
    scale = 1.0

    def __init__(self, class_count: int):
        self.class_count = class_count

    def encode_targets(self, y: Tensor) -> Tensor:
        """Convert a dataset's `y` to shape (examples, outputs). Classes become one-hot rows.

        Per-position labels give (…, positions, classes), with zeros for an ignored position.
        """
        if self.class_count:
            return (y[..., None] == torch.arange(self.class_count, device=y.device)).to(y.dtype)
        return y.reshape(len(y), -1)

    def to_prediction(self, output: Tensor) -> Tensor:
        """Return what is stored, plotted and averaged by ensembles, such as probabilities."""
        return output

    def from_prediction(self, prediction: Tensor) -> Tensor:
        """Invert `to_prediction`."""
        return prediction

    def decode_classes(self, output: Tensor) -> Tensor:
        """Return the class indices of outputs or of encoded targets. One column is a logit."""
        return (output[..., 0] > 0).long() if output.shape[-1] == 1 else output.argmax(-1)

    def from_logits(self, output: Tensor) -> Tensor:
        """Convert a linear model's output, with one logit a class, to what this loss takes."""
        return output

    def compute_per_example(self, output: Tensor, target: Tensor) -> Tensor:
        squares = mse_loss(self.to_prediction(output), target, reduction="none")
        if squares.shape[-1] == 1:  # a view, where a mean would add an operation to every step
            return squares.squeeze(-1) * self.scale
        return squares.mean(-1) * self.scale


class PlaygroundLoss(Loss):
    """Half the squared error of a tanh output against labels of ±1."""

    type = LossType.PLAYGROUND
    scale = 0.5

    def encode_targets(self, y: Tensor) -> Tensor:
        return 2 * y[:, None] - 1

    def to_prediction(self, output: Tensor) -> Tensor:
        return output.tanh()

    def from_prediction(self, prediction: Tensor) -> Tensor:
        return prediction.atanh()


class CrossEntropyLoss(Loss):
    type = LossType.LOG_LOSS

    def to_prediction(self, output: Tensor) -> Tensor:
        return output.softmax(-1)

    def from_prediction(self, prediction: Tensor) -> Tensor:
        return prediction.clamp(min=torch.finfo(torch.float32).tiny).log()

    def compute_per_example(self, output: Tensor, target: Tensor) -> Tensor:
        if output.shape[-1] >= MANY_CLASSES:
            return -(output.log_softmax(-1) * target).sum(-1)
        return -(output.mT.log_softmax(-2) * target.mT).sum(-2)


class PerExampleFunction:
    """Adapts a user's loss or metric, which takes one network's outputs and targets."""

    def __init__(self, reference: str, class_count: int):
        self.reference, self.class_count = reference, class_count
        self.function = user_code.load_reference(reference)

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        if output.ndim > 2:
            return torch.stack([self(*pair) for pair in zip(output, target, strict=True)])
        y = target if self.class_count else target.squeeze(1)
        with user_code.wrap_user_errors(self.reference):
            values = self.function(output.clone(), y.clone())  # it may mutate either
        if not isinstance(values, Tensor) or values.shape not in ((len(y),), (len(y), 1)):
            actual = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise UserError(
                f"{self.reference} returns {actual} for an output of shape {tuple(output.shape)} "
                f"and y of shape {tuple(y.shape)}. It must return a tensor of one value per "
                f'example, of shape ({len(y)},), as reduction="none" does.'
            )
        return values.reshape(len(y)).to(output.dtype)


class CustomLoss(Loss):
    type = LossType.CUSTOM

    def __init__(self, class_count: int, reference: str):
        super().__init__(class_count)
        self.adapter = PerExampleFunction(reference, class_count)

    def compute_per_example(self, output: Tensor, target: Tensor) -> Tensor:
        return self.adapter(output, target)

    def from_logits(self, output: Tensor) -> Tensor:
        return to_single_logit(output) if self.takes_single_logit(output) else output

    def takes_single_logit(self, template: Tensor) -> bool:
        """Return whether one column lowers the loss by being negative for class 0, else positive.

        `template` gives the dtype and the device.
        """
        if self.class_count != 2:
            return False
        target, logit = template.new_tensor([[1, 0], [0, 1]]), template.new_tensor([[-0.5], [0.5]])
        try:
            return bool((self.adapter(logit, target) < self.adapter(0 * logit, target)).all())
        except UserError:
            return False


def build_loss(name: str, class_count: int) -> Loss:
    """`name` is the value of `training.loss`. `class_count` is 0 for regression."""
    if name == "auto":
        return CrossEntropyLoss(class_count) if class_count else Loss(class_count)
    if name == "playground":
        if class_count != 2:
            raise UserError(
                f"training.loss: playground needs two classes, and the data have {class_count}. "
                "Use auto."
            )
        return PlaygroundLoss(class_count)
    return CustomLoss(class_count, name)
