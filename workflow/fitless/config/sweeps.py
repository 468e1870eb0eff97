"""Parse the entries of a study's `sweeps` into `Sweep` records."""

import json
import math
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationInfo

from fitless import regularizers
from fitless.analysis.axes import Sweep, SweepAxis, is_config_key
from fitless.config.experiment import SECTIONS, parse_number
from fitless.core.fields import Number, SortedUniqueList, make_unknown_name_error

#: The most training jobs that a config may expand to.
MAX_JOBS = 20_000
_STRENGTH_LIST: TypeAdapter[list[float]] = TypeAdapter(SortedUniqueList[Number])
#: The values of one setting, by their coordinate on the `strength` dimension.
Grid = dict[Any, Any]


class RawSweep(NamedTuple):
    """An unvalidated sweep. `settings` has a value or a list per regularizer and config key."""

    name: str
    settings: dict[str, Any]
    #: The regularizers in `combine_with` that `settings` sets to null.
    omitted: tuple[str, ...] = ()
    is_ablation: bool = False


def get_regularizer_class(name: str) -> type[regularizers.Regularizer]:
    """Return a built-in class, or the base class for a custom one, which would import torch."""
    if name in regularizers.list_names():
        return regularizers.load_class(name)
    return regularizers.Regularizer


def _parse_regularizer_grid(name: str, raw_values: Any, custom_names: list[str]) -> Grid:
    known_names = [*regularizers.list_names(), *custom_names]
    if name in SECTIONS:
        raise ValueError(
            f"{name} is a section; use a dotted key, as in {{training.steps: [50, 500]}}"
        )
    if name not in known_names:
        raise make_unknown_name_error("regularizer", name, known_names)
    regularizer_class = get_regularizer_class(name)
    valid_range = regularizer_class.describe_range()
    if raw_values == []:
        raise ValueError(f"the sweep is empty; list {valid_range}, or remove it with null")
    strengths = _STRENGTH_LIST.validate_python(raw_values)
    for strength in strengths:
        if not regularizer_class.allows_strength(strength):
            hint = " (the unregularized baseline is always trained)" if strength == 0 else ""
            raise ValueError(f"{strength:g} is not allowed{hint}; {name} takes {valid_range}")
    return {strength: strength for strength in strengths}


def _parse_key_grid(key: str, raw_values: Any) -> Grid:
    """Sort the values of a config key. `Study` validates them later, against its sections."""
    if key.startswith("data."):
        raise ValueError(f"{key}: a method's candidates must share their data; put it under vary")
    values = raw_values if isinstance(raw_values, list) else [raw_values]
    if not values:
        raise ValueError(f"the sweep is empty; list values of {key}, or remove it with null")
    grid: Grid
    if all(parse_number(value) is not None for value in values):
        grid = {float(value): value for value in values}
    else:
        grid = {_format_coordinate(value): value for value in values}
    return {strength: grid[strength] for strength in sorted(grid)}


def _format_coordinate(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


def parse_sweep(raw: RawSweep, info: ValidationInfo) -> Sweep:
    """Validate `raw`. `info.context` lists the names of the custom regularizers."""
    grids: dict[str, Grid] = {}
    for setting, raw_values in raw.settings.items():
        if raw_values is None:
            continue
        if is_config_key(str(setting)):
            grids[str(setting)] = _parse_key_grid(str(setting), raw_values)
        else:
            grids[setting] = _parse_regularizer_grid(setting, raw_values, info.context or [])
    if not grids:
        raise ValueError("the sweep sets nothing, so it equals the baseline; remove it with null")
    if (candidate_count := math.prod(map(len, grids.values()))) > MAX_JOBS:
        raise ValueError(
            f"the grid's {candidate_count:,} candidates exceed the limit of {MAX_JOBS:,} "
            "training jobs; shorten its lists"
        )

    # If every setting has one value, sweep the first that is written as a list, or else the first.
    multivalued = [setting for setting in grids if len(grids[setting]) > 1]
    list_settings = [setting for setting in grids if isinstance(raw.settings.get(setting), list)]
    first_axis, *crossed = (
        _build_axis(setting, grids.pop(setting))
        for setting in multivalued or [*list_settings, *grids][:1]
    )
    return Sweep(
        **dict(first_axis),
        name=raw.name,
        crossed=crossed,
        fixed={setting: next(iter(grids[setting].values())) for setting in sorted(grids)},
        omitted={name: getattr(get_regularizer_class(name), "title", name) for name in raw.omitted},
        is_ablation=raw.is_ablation,
    )


def _build_axis(setting: str, grid: Grid) -> SweepAxis:
    values = list(grid.values()) if is_config_key(setting) else []
    return SweepAxis(swept=setting, strengths=list(grid), values=values)


def normalize_sweep(name: str, entry: Any, combine_with: dict[str, Any]) -> RawSweep:
    """Expand the shorthand `l2: [...]` to `l2: {l2: [...]}`, and add `combine_with` to it."""
    if is_config_key(name):
        raise ValueError(f"a sweep of a config key needs a name, as in mine: {{{name}: […]}}")
    settings = dict(entry) if isinstance(entry, dict) else {name: entry}
    for regularizer, strength in combine_with.items():
        settings.setdefault(regularizer, strength)
    omitted = tuple(regularizer for regularizer in combine_with if settings[regularizer] is None)
    added = [
        key for key, value in settings.items() if value is not None and key not in combine_with
    ]
    return RawSweep(name, settings, omitted, is_ablation=bool(omitted and not added))
