"""The config of a training job. The Snakefile imports this file, so it must not import torch."""

import math
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, model_validator

from fitless.core.fields import (
    MAX_STEPS,
    CaseInsensitive,
    ConfigSection,
    Integer,
    LearningRate,
    Number,
    Positive,
    StepCount,
)
from fitless.core.user_code import CodeReference
from fitless.models import ModelConfig

Precision = CaseInsensitive[Literal["float32", "float64", "bfloat16"]]


def build_name_validator(*keywords: str) -> AfterValidator:
    """Accept one of `keywords` in any letter case, or a reference to user code."""

    def validate_name(name: str) -> str:
        if name.strip().lower() in keywords:
            return name.strip().lower()
        if not is_code_reference(name):
            raise ValueError(f"{name!r} is not {', '.join(keywords)} or a name as in mine.py:name")
        return TypeAdapter(CodeReference).validate_python(name)

    return AfterValidator(validate_name)


LossName = Annotated[str, build_name_validator("auto", "playground")]
MetricName = Annotated[str, build_name_validator("loss", "error")]
OptimizerName = Annotated[str, build_name_validator("adam", "sgd")]


def is_code_reference(name: str | None) -> bool:
    """Return whether `name` has the form `mine.py:name`, and so is not a built-in keyword."""
    return name is not None and ":" in name


class Schedule(StrEnum):
    """The decay of the learning rate after the warm-up."""

    CONSTANT = "constant"
    LINEAR = "linear"
    COSINE = "cosine"


class TrainingConfig(ConfigSection):
    steps: StepCount | None = None
    epochs: StepCount | None = None
    learning_rate: LearningRate
    schedule: CaseInsensitive[Schedule] = Schedule.CONSTANT
    #: The number of steps over which the learning rate rises to `learning_rate`.
    warmup: Annotated[Integer, Field(ge=0, le=MAX_STEPS)] = 0
    #: The maximum norm of one network's whole gradient.
    clip_norm: Positive | None = None
    optimizer: OptimizerName = "adam"
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    batch_size: Annotated[Integer, Field(ge=1)] | None = None
    shuffle: bool = True
    loss: LossName = "auto"
    augment: CodeReference | None = None
    check_every: StepCount = 1
    records: Annotated[Integer, Field(ge=2, le=2000)] = 80
    precision: Precision = "float32"
    baseline_precision: Precision | None = None
    #: False disables vectorization and tracing, which are otherwise used wherever they are safe.
    static: bool = True

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if not (self.steps or self.epochs):
            raise ValueError("give steps or epochs")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum needs optimizer: sgd")
        return self

    def get_batch_size(self, train_size: int) -> int:
        return min(self.batch_size or train_size, train_size)

    def get_step_count(self, train_size: int) -> int:
        """If both `steps` and `epochs` are set, the longer one applies."""
        epoch_steps = math.ceil((self.epochs or 0) * train_size / self.get_batch_size(train_size))
        return max(self.steps or 0, epoch_steps)

    @property
    def has_schedule(self) -> bool:
        return self.schedule is not Schedule.CONSTANT or self.warmup > 0

    def compute_schedule_factor(self, step: int, step_count: int) -> float:
        """Return the multiplier of `learning_rate` at the zero-based `step`."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        progress = (step - self.warmup) / (step_count - self.warmup)
        if self.schedule is Schedule.LINEAR:
            return 1 - progress
        if self.schedule is Schedule.COSINE:
            return (1 + math.cos(math.pi * progress)) / 2
        return 1.0


class RunConfig(ConfigSection):
    """One candidate, for one batch of seeds."""

    model: ModelConfig
    training: TrainingConfig
    seeds: list[int]
    #: For a warm start: for each of `seeds`, the seed of the stored network that it loads.
    origins: list[int] = []
    regularizers: dict[str, float] = {}
    #: The reference to the user code of each custom regularizer.
    definitions: dict[str, CodeReference] = {}
    #: Their hook order. It defaults to that of `definitions`, which a job's sorted JSON loses.
    order: list[str] = []
    #: The metric of early stopping and of the best recorded step. None depends on the task.
    metric: MetricName | None = None
    device: Literal["cpu", "cuda"] = "cpu"
    #: Whether to store the prediction for every example, as an ensemble needs.
    predictions: bool = False

    @model_validator(mode="after")
    def _set_default_order(self) -> Self:
        if not self.order:
            self.order = [name for name in self.definitions if name in self.regularizers]
        return self

    @property
    def training_code(self) -> list[str]:
        """The references to all user code that affects training, such as `mine.py:Net`."""
        training = self.training
        names = [self.model.module, training.loss, training.optimizer, training.augment]
        names += [self.definitions[name] for name in self.order]
        return [name for name in names if name and is_code_reference(name)]
