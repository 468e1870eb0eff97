"""The `data`, `model` and `training` sections of a study, and overrides of their keys."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import PlainValidator, SerializeAsAny, ValidationError

from fitless import datasets
from fitless.core.fields import (
    ConfigSection,
    LearningRate,
    SortedUniqueList,
    format_validation_error,
    make_unknown_name_error,
)
from fitless.models import ModelConfig
from fitless.tabular.source import Table
from fitless.training.settings import TrainingConfig

#: The data sources that are defined outside datasets/, by their name in the config.
EXTERNAL_SOURCES: dict[str, type[datasets.DataSource]] = {"table": Table}
SECTIONS = ["data", "model", "training"]
#: New values by dotted key, as in {"model.arguments.width": 32}.
Overrides = dict[str, Any]


def _list_source_names() -> list[str]:
    return sorted([*datasets.list_sources(), *EXTERNAL_SOURCES])


def get_source_name(section: Any) -> str | None:
    """Return the source of a raw `data` section. A key such as `table` implies `source`."""
    if not isinstance(section, dict):
        return None
    implied = [name for name in _list_source_names() if name in section]
    requested = implied[0] if implied else section.get("source")
    return None if requested is None else str(requested).strip().lower()


def _parse_data_source(section: Any) -> datasets.DataSource:
    name, names = get_source_name(section), _list_source_names()
    if name is None or name not in names:
        raise ValueError(f"source must be one of {', '.join(names)}; got {name or section!r}")
    source_class = EXTERNAL_SOURCES.get(name) or datasets.load_source_class(name)
    return source_class.model_validate(section | {"source": name})


class TrainingSection(TrainingConfig):
    """The config's `training` section. It may list several learning rates; a job takes one."""

    learning_rate: SortedUniqueList[LearningRate]  # type: ignore[assignment]

    def select_learning_rate(self, learning_rate: float) -> TrainingConfig:
        settings = self.model_dump(exclude_unset=True)
        return TrainingConfig.model_validate(settings | {"learning_rate": learning_rate})


class ExperimentConfig(ConfigSection):
    """The three sections that define an unregularized training run."""

    data: Annotated[SerializeAsAny[datasets.DataSource], PlainValidator(_parse_data_source)]
    model: ModelConfig
    training: TrainingSection

    @property
    def tuned_learning_rates(self) -> list[float]:
        """The learning rates to select among on the validation set. Empty if there is only one."""
        learning_rates = self.training.learning_rate
        return learning_rates if len(learning_rates) > 1 else []

    def has_same_settings(self, other: ExperimentConfig) -> bool:
        """Whether all three sections are equal, whether a value is explicit or a default."""
        return all(
            getattr(self, name).model_dump() == getattr(other, name).model_dump()
            for name in SECTIONS
        )

    def apply_overrides(self, overrides: Overrides) -> ExperimentConfig:
        """Return a validated copy with `overrides` applied, or `self` if there are none."""
        if not overrides:
            return self
        settings = {name: getattr(self, name).model_dump(exclude_unset=True) for name in SECTIONS}
        if overrides.get("model.module") and not self.model.module:
            settings["model"] = {}  # the keys of a built-in network do not apply to a custom module
        if any(overrides.get(f"training.{key}") for key in ("steps", "epochs")):
            # The longer of the two applies, so the inherited one could mask the override.
            settings["training"] |= {"steps": None, "epochs": None}
        for key, value in overrides.items():
            _set_dotted_key(settings, key, value)
        try:
            return ExperimentConfig.model_validate(settings)
        except ValidationError as error:
            raise ValueError(format_validation_error(error)) from None


def validate_section_name(key: str) -> None:
    """Reject a dotted `key` whose first component is not in `SECTIONS`."""
    if (section := key.partition(".")[0]) not in SECTIONS:
        raise make_unknown_name_error("section", section, SECTIONS)


def _set_dotted_key(settings: dict[str, Any], key: str, value: Any) -> None:
    validate_section_name(key)
    *parents, leaf = key.split(".")
    section = settings
    for name in parents:
        section = section.setdefault(name, {})
        if not isinstance(section, dict):
            raise ValueError(f"{key}: {name} is not a section, so it has no keys")
    section[leaf] = value


def parse_number(value: Any) -> int | float | None:
    """Return `value` as a number, or None. A whole number becomes an int."""
    with suppress(ValueError):
        number = float(str(value))
        return int(number) if number.is_integer() else number
    return None
