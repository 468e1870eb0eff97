"""The axes along which a study's runs differ. The config defines them and `gather` reads them."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from typing import Any

from pydantic import computed_field

from fitless.core.fields import Record

#: Ensemble member m of replicate r has the seed r + m × MEMBER_SEED_STRIDE, so member 0 is the
#: replicate's single network.
MEMBER_SEED_STRIDE = 1_000_000
#: Result names of unregularized networks: the study's baseline, the members of its ensembles, and
#: the networks trained without the study's warm start.
BASELINE, MEMBERS, SCRATCH = "baseline", "members", "scratch"
#: The name of the sweep that trains only the regularizers in `combine_with`.
SHARED_SWEEP = "shared"
#: The dimension that a result has if `training.learning_rate` is a list.
LEARNING_RATE_DIM = "learning_rate"
#: The config key of the learning rate, by which sweeps and method records refer to it.
LEARNING_RATE_KEY = f"training.{LEARNING_RATE_DIM}"
#: The dimension of a sweep's first axis. Further axes are `strength_2`, `strength_3` and so on.
STRENGTH_DIM = "strength"

#: A candidate's coordinate on each axis of its sweep.
type SweepPoint = tuple[float | str, ...]


def is_config_key(setting: str) -> bool:
    """Return whether `setting` is a dotted key such as `training.steps`, not a regularizer."""
    return "." in setting


def get_last_component(key: str) -> str:
    return key.rpartition(".")[2]


def list_tuned_dims(dims: Iterable[Hashable]) -> list[str]:
    """Return those of a result's `dims` along which validation selects, in canonical order."""
    names = set(dims)
    candidates = [*map(_get_axis_dim, range(len(names))), LEARNING_RATE_DIM]
    return [dim for dim in candidates if dim in names]


def _get_axis_dim(index: int) -> str:
    return f"{STRENGTH_DIM}_{index + 1}" if index else STRENGTH_DIM


class SweepAxis(Record):
    """The values of one regularizer or config key."""

    swept: str
    #: The coordinates: ascending numbers, or string labels.
    strengths: list[float] | list[str]
    #: If `swept` is a config key: its value at each strength, which may be a list, bool or None.
    values: list[Any] = []

    def get_value(self, strength: Any) -> Any:
        return self.values[self.strengths.index(strength)] if self.values else strength


class Sweep(SweepAxis):
    """The candidates of one method: a first axis, crossed with any others, and fixed settings."""

    name: str = ""
    crossed: list[SweepAxis] = []
    fixed: dict[str, Any] = {}
    #: The title of each regularizer in `combine_with` that this sweep omits, by its name.
    omitted: dict[str, str] = {}
    #: Whether it omits regularizers from `combine_with` and adds no setting.
    is_ablation: bool = False
    #: The values that the study's `not_compared` has removed from `strengths`.
    not_compared: list[float] = []
    #: The point that is equivalent to the sweep's baseline, if the grid includes it.
    baseline_point: SweepPoint | None = None

    @property
    def axes(self) -> dict[str, SweepAxis]:
        """Every axis, by the name of its dimension."""
        return {_get_axis_dim(index): axis for index, axis in enumerate([self, *self.crossed])}

    @property
    def points(self) -> list[SweepPoint]:
        return list(product(self.strengths, *(axis.strengths for axis in self.crossed)))

    @property
    def settings(self) -> list[str]:
        """The regularizers and config keys: first the swept ones, then the fixed ones."""
        return [self.swept, *(axis.swept for axis in self.crossed), *self.fixed]

    @property
    def regularizers(self) -> list[str]:
        return [setting for setting in self.settings if not is_config_key(setting)]

    @property
    def keys(self) -> list[str]:
        return [setting for setting in self.settings if is_config_key(setting)]

    def get_settings(self, point: SweepPoint) -> dict[str, Any]:
        """Return the value of each regularizer and config key at `point`."""
        pairs = zip(self.axes.values(), point, strict=True)
        return {axis.swept: axis.get_value(strength) for axis, strength in pairs} | self.fixed

    def get_regularizer_strengths(self, point: SweepPoint) -> dict[str, float]:
        settings = self.get_settings(point)
        return {name: settings[name] for name in self.regularizers}


def build_study_config(sweep: Sweep | None, coordinates: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that reduce a result to the candidate at `coordinates`, by dimension."""
    learning_rate = coordinates.get(LEARNING_RATE_DIM)
    config = {"training": {"learning_rate": learning_rate}} if learning_rate else {}
    if sweep is None:
        return config
    point = tuple(coordinates[dim] for dim in sweep.axes)
    if sweep.name == SHARED_SWEEP:
        return config | {"combine_with": sweep.get_settings(point)}
    if point == sweep.baseline_point:  # the study trains it anyway, and would reject it as a sweep
        return config

    settings = sweep.get_settings(point)
    if learning_rate and LEARNING_RATE_KEY in settings:  # the sweep has its own list of rates
        settings[LEARNING_RATE_KEY], config = learning_rate, {}
    entry: dict[str, Any] = {}
    for setting, value in settings.items():
        # An unwrapped list would be swept, and an unwrapped null would remove the setting.
        is_wrapped = setting not in sweep.fixed or value is None or isinstance(value, list)
        entry[setting] = [value] if is_wrapped else value
    entry |= dict.fromkeys(sweep.omitted)
    is_shorthand = list(entry) == [sweep.name]
    return config | {"sweeps": {sweep.name: entry[sweep.name] if is_shorthand else entry}}


class VariedKey(Record):
    """A study's `vary`: one config key, at each of whose levels all methods are trained."""

    key: str
    #: Ascending numbers, or the names of alternatives in the config's order.
    levels: list[int] | list[float] | list[str]
    #: The baseline level, which is the first in the config.
    reference: int | float | str
    #: By level: the other config keys that the level overrides, and their values.
    also: dict[str, dict[str, Any]] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dimension(self) -> str:
        return get_last_component(self.key)

    @property
    def is_data_key(self) -> bool:
        """Whether the levels are conditions, such as the training set size, and not choices."""
        return self.key.startswith("data.")


class CandidateCoordinates(Record):
    """The coordinates of a candidate in its result. None for an absent axis."""

    strengths: SweepPoint = ()
    learning_rate: float | None = None
    level: int | float | str | None = None
