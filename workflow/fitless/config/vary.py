"""Parse a study's `vary`, which sets one config key to several levels."""

import re
from typing import Any, NamedTuple

from fitless.analysis.axes import Sweep, SweepPoint, VariedKey, get_last_component
from fitless.config.experiment import (
    SECTIONS,
    ExperimentConfig,
    Overrides,
    parse_number,
    validate_section_name,
)


class Level(NamedTuple):
    """One value of the varied key, and the config that results from it."""

    #: The coordinate on the varied dimension. None for the only level of a study without `vary`.
    name: int | float | str | None
    overrides: Overrides
    experiment: ExperimentConfig

    def apply_sweep(self, sweep: Sweep, point: SweepPoint) -> ExperimentConfig:
        """Return `experiment` with the config keys that `sweep` sets at `point`."""
        settings = sweep.get_settings(point)
        return self.experiment.apply_overrides({key: settings[key] for key in sweep.keys})


def make_slug(value: Any) -> str:
    """Format `value` for a path. It has no comma, which separates a cluster job's wildcards."""
    return "-".join(re.findall(r"[a-z0-9_]+", str(value).lower())) or "none"


def _label_values(key: str, raw_levels: Any) -> list[tuple[Any, Any]]:
    """Return (label, value) pairs in the config's order. In a list, a value is its own label."""
    if isinstance(raw_levels, dict):
        return [(name, value) for name, value in raw_levels.items() if value is not None]
    if key in SECTIONS:
        raise ValueError(f"vary: {key} takes named settings; got {raw_levels!r}")
    if not isinstance(raw_levels, list):
        raise ValueError(
            f"vary: {key} takes a list of values or named settings; got {raw_levels!r}"
        )
    return [
        (value[get_last_component(key)] if _has_sibling_keys(key, value) else value, value)
        for value in raw_levels
    ]


def _has_sibling_keys(key: str, value: Any) -> bool:
    """Whether `value` sets `key` and its siblings, as in `{batch_size: 10, epochs: 5}`."""
    return isinstance(value, dict) and get_last_component(key) in value


def _build_overrides(key: str, value: Any) -> Overrides:
    if key in SECTIONS:
        if not isinstance(value, dict):
            raise ValueError(f"{key} takes a section; got {value!r}")
        section = key
    elif _has_sibling_keys(key, value):
        section = key.rpartition(".")[0]
    else:
        return {key: value}
    return {f"{section}.{name}": setting for name, setting in value.items()}


def _build_levels(base: ExperimentConfig, key: str, raw_levels: Any) -> list[Level]:
    levels: dict[int | float | str, Level] = {}
    for label, value in _label_values(key, raw_levels):
        try:
            overrides = _build_overrides(key, value)
            experiment = base.apply_overrides(overrides)
        except ValueError as error:
            raise ValueError(f"vary: at {label}: {error}") from None
        number = parse_number(label)
        name = make_slug(label) if number is None else number
        if name in levels and not levels[name].experiment.has_same_settings(experiment):
            raise ValueError(f"vary: {key}: two levels are labelled {label}; give them names")
        levels.setdefault(name, Level(name, overrides, experiment))
    return list(levels.values())


def _cast_names(levels: list[Level]) -> list[Level]:
    """Cast all level names to one coordinate type: str if any is a str, else float if any is."""
    for name_type in (str, float):
        if any(isinstance(level.name, name_type) for level in levels):
            return [level._replace(name=name_type(str(level.name))) for level in levels]
    return levels


def _get_sibling_overrides(key: str, level: Level) -> dict[str, Any]:
    """Return what `level` overrides besides `key`. A key that is a section covers all of it."""
    if key in SECTIONS:
        return {}
    return {
        get_last_component(other): value for other, value in level.overrides.items() if other != key
    }


def parse_vary(base: ExperimentConfig, key: str, raw_levels: Any) -> tuple[VariedKey, list[Level]]:
    """Set `key` of `base` to each of `raw_levels`, a list of values or a dict of named values."""
    validate_section_name(key)
    levels = _build_levels(base, key, raw_levels)
    if not levels:
        raise ValueError(f"vary: {key} needs at least one value")
    for level in levels:
        if level.experiment.data.capabilities != base.data.capabilities:
            raise ValueError(
                f"vary: at {level.name}: {key} must not change the type of data, "
                "such as its task or whether it has a validation set"
            )

    levels = _cast_names(levels)
    names: list[Any] = [level.name for level in levels]
    siblings = {str(level.name): _get_sibling_overrides(key, level) for level in levels}
    varied_key = VariedKey(
        key=key,
        levels=names if isinstance(names[0], str) else sorted(names),
        reference=names[0],
        also={name: overrides for name, overrides in siblings.items() if overrides},
    )
    return varied_key, levels
