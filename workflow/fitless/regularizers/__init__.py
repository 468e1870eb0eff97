"""Regularizers. Each module here defines one class, and the module's name is its key in the config.

The Snakefile reads these classes, so they use the tensors that they are given and import torch
only lazily, for annotations. A run depends only on the modules that it uses: adding one retrains
nothing.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

lazy import numpy as np
lazy from torch import Tensor, nn

from fitless.core import plugins, user_code
from fitless.core.errors import UserError
lazy from fitless.models.parameters import StackedParameters

REQUIREMENTS = {
    "validation": "a validation set",
    "ensembles": "an ensemble_size",
    "cross_entropy": "cross-entropy, which takes classes and loss: auto",
    "mirror_symmetry": "data with a mirror symmetry, such as source: sine",
    "signals": "inputs whose last axis is a position, and one label per example",
}
#: `Protocol` evaluates its annotations, and this alias keeps that from importing torch.
type Networks = StackedParameters


class TrainerView(Protocol):
    """The part of the trainer that a regularizer may use."""

    networks: Networks
    #: With the same layout as `networks`.
    gradient: Networks
    #: The networks that are reported and saved: `networks`, unless a regularizer replaces them.
    kept: Networks
    #: The config's section.
    training: Any
    loss: Any
    steps: int
    steps_per_epoch: float
    #: Has `value`, the current learning rate (a tensor under a schedule), and `descend`.
    rate: Any
    #: One Boolean a replicate. A regularizer that ends one replicate's training clears it in place.
    is_running: Any

    def list_updated_weights(self) -> list[tuple[Tensor, float]]:
        """Return the weights that this step updates, each with its learning rate over `rate`."""

    def compute_gradient(self) -> None:
        """Write `gradient` for the current batch and `networks`, including every penalty."""

    def mean_loss(self, networks: Networks, split: str) -> Tensor:
        """Return each replicate's loss on a whole split, in evaluation mode."""

    def watched(self, networks: Networks) -> Tensor:
        """Return each replicate's primary metric on its whole validation set."""


class Random(Protocol):
    """A random stream for each replicate, independent of the device and the seed batch."""

    @property
    def generators(self) -> list[np.random.Generator]:
        """One for each replicate."""

    def draw(self, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Return each replicate's `sample`, stacked along a first axis."""

    def like(self, h: Tensor, sample: Callable[[np.random.Generator, int], np.ndarray]) -> Tensor:
        """For `hidden`: return a tensor like `h` from `sample(rng, count)`, new in every step."""


class Regularizer:
    """Describes a method, and changes training by overriding hooks, which run in this order."""

    title: ClassVar[str]
    symbol: ClassVar[str] = "strength"
    # The columns of the summary table.
    changes: ClassVar[str] = ""
    typical: ClassVar[str] = ""
    cost: ClassVar[str] = "None"
    #: A strength must lie above 0 and below this.
    limit: ClassVar[float] = 1e6
    whole_number: ClassVar[bool] = False
    #: What the study must have, from `REQUIREMENTS`.
    needs: ClassVar[tuple[str, ...]] = ()
    #: Whether it needs floating-point inputs, and so rejects token ids.
    continuous: ClassVar[bool] = False
    #: Whether the method is evaluated as the average of `ensemble_size` networks.
    averaged: ClassVar[bool] = False
    #: Whether it uses `training.check_every`.
    checks: ClassVar[bool] = False
    #: Declares that a built-in regularizer can be vectorized and traced without guards.
    static: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.title = getattr(cls, "title", cls.__name__)

    def __init__(self, strength: float, trainer: TrainerView, random: Random):
        self.strength, self.trainer, self.random = strength, trainer, random

    def resample(self, rows: list[np.ndarray]) -> list[np.ndarray]:
        """Return each replicate's training rows. It is called once."""
        return rows

    def augment(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Transform the next batches, of shape (replicates, steps, examples, …)."""
        return x, y

    def hidden(self, h: Tensor) -> Tensor:
        """Transform one network's hidden units, differentiably."""
        return h

    def penalty(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """Return a scalar to add to one network's loss on one batch."""
        return x.new_zeros(())

    def penalty_gradient(self) -> None:
        """Add a penalty's gradient to `trainer.gradient`, where that is faster than autograd."""

    def revise_gradient(self) -> None:
        """Modify the complete `trainer.gradient`, or recompute it at other parameters."""

    def before_update(self) -> None:
        """Modify `trainer.networks`, once the gradient is final."""

    def after_update(self) -> None:
        """Modify or record the updated `trainer.networks`."""

    def should_stop(self, step: int) -> bool:
        """Return True to end training. It runs after each step, outside the trace."""
        return False

    def results(self) -> dict[str, tuple[Tensor, str]]:
        """Return further variables to store, as (one value a replicate, description)."""
        return {}

    @classmethod
    def overrides_hook(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Regularizer, hook)

    @classmethod
    def get_labels(cls) -> dict[str, str]:
        return {
            key: str(getattr(cls, key)) for key in ("title", "symbol", "changes", "typical", "cost")
        }

    @classmethod
    def allows_strength(cls, strength: float) -> bool:
        if cls.whole_number and strength % 1:
            return False
        return 0 < strength < cls.limit

    @classmethod
    def describe_range(cls) -> str:
        numbers = "whole numbers" if cls.whole_number else "numbers"
        return f"{numbers} above 0 and below {cls.limit:g}"

    @classmethod
    def check_requirements(cls, strength: float, capabilities: set[str]) -> str | None:
        """Return the first unmet requirement as the predicate of a sentence, or None."""
        if not cls.allows_strength(strength):
            return f"needs {cls.describe_range()}, not {strength:g}"
        if cls.continuous and "continuous" not in capabilities:
            return "needs inputs that are floating-point numbers, and these are integers"
        for requirement in cls.needs:
            if requirement not in capabilities:
                return f"needs {REQUIREMENTS.get(requirement, requirement)}"
        return None


def list_names() -> list[str]:
    return plugins.list_modules(__name__)


def load_class(name: str, definition: str | None = None) -> type[Regularizer]:
    """Return a built-in regularizer, or the class or penalty function that `definition` names."""
    if not definition:
        return plugins.load_plugin_class(f"{__name__}.{name}", Regularizer)
    implementation = user_code.load_reference(definition)
    if isinstance(implementation, type) and issubclass(implementation, Regularizer):
        return implementation
    try:
        user_code.get_signature(implementation).bind("model", "x", "y")
    except TypeError:
        expected = "a function (model, x, y) or a Regularizer subclass"
        raise UserError(f"regularizers.{name}: {definition} must be {expected}.") from None

    class Penalty(Regularizer):
        title, symbol, cost = name, "λ", "Computing the penalty"
        changes = f"λ times {definition} is added to the loss"

        def penalty(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
            with user_code.wrap_user_errors(str(definition)):
                return self.strength * implementation(model, x, y)

    return Penalty
