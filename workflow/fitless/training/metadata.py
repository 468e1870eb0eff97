"""The attributes of a run's file."""

from enum import StrEnum
from typing import Any

from fitless.core.enums import DatasetCapability, MetricType
from fitless.core.errors import UserError
from fitless.datasets.metadata import DatasetMetadata

#: The prefix of the variables that describe a run's best recorded step.
BEST_STEP_PREFIX = "stopped_"


class LossType(StrEnum):
    """The values are part of the file format."""

    SQUARED_ERROR = "mean squared error"
    LOG_LOSS = "log loss"
    PLAYGROUND = "half the mean squared error of the tanh output"
    CUSTOM = "own loss"


class RunMetadata(DatasetMetadata):
    """A model that is not a network has these too, with the network's fields at their defaults."""

    loss: LossType
    #: The config's sections.
    model: dict[str, Any] = {}
    training: dict[str, Any] = {}
    #: As in the config: `loss`, `error`, `mine.py:name`, or empty for the default.
    metric: str = ""
    device: str = ""
    #: The number of trainable parameters of one network.
    parameters: int = 0
    libraries: dict[str, str] = {}
    #: The shape of one example as the network takes it.
    input_shape: list[int] = []
    #: 1 if the inputs are integer token ids.
    tokens: int = 0


def get_primary_metric(metric: str | None, data: DatasetMetadata) -> MetricType:
    """Return the metric that selects settings and decides verdicts, given the config's `metric`."""
    if not metric:
        is_ranked_by_loss = data.positions or DatasetCapability.RANKED_BY_LOSS in data.traits
        uses_error_rate = data.classes and not is_ranked_by_loss
        return MetricType.ERROR if uses_error_rate else MetricType.LOSS
    if metric == MetricType.ERROR and not data.classes:
        raise UserError("metric: error needs classes, but the task is regression. Use loss.")
    return (
        MetricType(metric) if metric in (MetricType.LOSS, MetricType.ERROR) else MetricType.METRIC
    )
