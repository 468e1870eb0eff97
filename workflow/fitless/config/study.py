"""The schema of a study: its data, model and training sections, and the sweeps to compare."""

from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, ValidationInfo, field_validator, model_validator

from fitless.analysis.axes import LEARNING_RATE_DIM, SHARED_SWEEP, Sweep, VariedKey
from fitless.article.config import DoubleDescentConfig
from fitless.config.equivalence import find_baseline_point, validate_distinct_levels
from fitless.config.experiment import ExperimentConfig
from fitless.config.sweeps import RawSweep, get_regularizer_class, normalize_sweep, parse_sweep
from fitless.config.vary import Level, parse_vary
from fitless.core.enums import DatasetCapability, MetricType
from fitless.core.fields import (
    ConfigSection,
    Integer,
    NameList,
    NonEmptyList,
    Number,
    SortedUniqueList,
)
from fitless.models import Width
from fitless.regularizers import REQUIREMENTS
from fitless.training.settings import MetricName

ReplicateCount = Annotated[Integer, Field(ge=1, le=10_000)]
#: A name that is safe in a path, also on a case-insensitive file system.
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_+-]{0,79}$")]

#: The results that share a directory with a study's sweeps, so no sweep may have these names.
RESERVED_RESULTS = (
    "baseline best best_step comparison constant double_descent linear members model scratch"
)
#: The dimensions that results already have, so no varied key may end in these names.
RESERVED_DIMENSIONS = (
    "seed step epoch strength grid input class member group size technique quantity run"
)


class ResourceOverrides(ConfigSection):
    """The resources that each training job of a study requests instead of the estimate."""

    mem_mb: Annotated[Integer, Field(ge=1, le=100_000_000)] | None = None
    #: In minutes.
    runtime: Annotated[Integer, Field(ge=1, le=1_000_000)] | None = None


class Study(ExperimentConfig):
    title: str | None = None
    about: str | None = None
    #: The strength of each regularizer that is added to every sweep.
    combine_with: dict[str, Any] | None = None
    #: Adds a sweep `without_<name>` for each regularizer in `combine_with`.
    leave_one_out: bool = False
    sweeps: dict[Name, Annotated[Sweep, PlainValidator(parse_sweep)]] = Field(
        {}, validate_default=True
    )
    #: Strengths that are trained only on the fixed sample of `keep_sample`, for its figures.
    not_compared: dict[Name, SortedUniqueList[Number]] | None = None
    metric: MetricName | None = None
    seeds: ReplicateCount | None = None
    draws: ReplicateCount | None = None
    keep_sample: bool = False
    deep: bool = False
    vary: dict[str, Any] | None = None
    widths: NonEmptyList[Width] | None = None
    start_from: Name | None = None
    files: NameList = []
    resources: ResourceOverrides | None = None
    ensemble_size: Annotated[Integer, Field(ge=2, le=100)] | None = None
    double_descent: DoubleDescentConfig | None = None

    @field_validator("combine_with")
    @classmethod
    def _parse_combine_with(cls, settings: dict[str, Any] | None, info: ValidationInfo) -> Any:
        if not settings or all(value is None for value in settings.values()):
            return None
        sweep = parse_sweep(RawSweep(SHARED_SWEEP, settings), info)
        if len(sweep.points) > 1 or sweep.keys:
            raise ValueError(
                f"expected one value for each regularizer and no config keys; got {settings}"
            )
        return sweep.get_settings(sweep.points[0])

    @field_validator("sweeps", mode="before")
    @classmethod
    def _normalize_sweeps(cls, entries: Any, info: ValidationInfo) -> Any:
        entries, combine_with = entries or {}, info.data.get("combine_with") or {}
        if not isinstance(entries, dict):
            return entries
        if info.data.get("leave_one_out"):  # an explicit entry replaces or removes an ablation
            entries = {f"without_{name}": {name: None} for name in combine_with} | entries
        return {
            name: normalize_sweep(str(name), entry, combine_with)
            for name, entry in entries.items()
            if entry is not None
        }

    @cached_property
    def _parsed_vary(self) -> tuple[VariedKey | None, list[Level]]:
        entries = {"model.width": self.widths} | (self.vary or {})
        entries = {key: levels for key, levels in entries.items() if levels is not None}
        if len(entries) > 1:
            raise ValueError(f"vary takes one key; got {' and '.join(entries)}")
        if not entries:
            return None, [Level(None, {}, self)]
        return parse_vary(self, *entries.popitem())

    @property
    def varied_key(self) -> VariedKey | None:
        """The dimension that `vary` or `widths` adds to every result."""
        return self._parsed_vary[0]

    @property
    def levels(self) -> list[Level]:
        return self._parsed_vary[1]

    @property
    def has_extra_dimensions(self) -> bool:
        """Whether the results have a dimension for a varied key or for the learning rate."""
        return bool(self.varied_key or self.tuned_learning_rates)

    @property
    def has_comparison(self) -> bool:
        """Whether the study gets verdicts. Selecting among strengths needs a validation set."""
        if DatasetCapability.VALIDATION in self.data.capabilities:
            return True
        if any(len(sweep.points) > 1 for sweep in self.sweeps.values()):
            return False
        return bool(self.vary or self.start_from)

    @property
    def baseline_sweeps(self) -> dict[str, str]:
        """For each sweep that adds to or omits from `combine_with`, the sweep of `combine_with`."""
        shared_sweep = self._find_shared_sweep()
        if not (shared_sweep and self.combine_with):
            return {}
        return {
            name: shared_sweep
            for name, sweep in self.sweeps.items()
            if set(sweep.settings) != set(self.combine_with)
        }

    def _find_shared_sweep(self) -> str | None:
        """Return the name of the sweep whose only candidate is `combine_with`, if there is one."""
        for name, sweep in self.sweeps.items():
            if list(map(sweep.get_settings, sweep.points)) == [self.combine_with]:
                return name
        return None

    @field_validator("leave_one_out")
    @classmethod
    def _validate_leave_one_out(cls, is_enabled: bool, info: ValidationInfo) -> bool:
        combination = info.data.get("combine_with") or {}
        if is_enabled and len(combination) < 2:
            raise ValueError(f"needs two or more regularizers in combine_with; got {combination}")
        return is_enabled

    @model_validator(mode="after")
    def _drop_mirror_sweeps(self) -> Self:
        """Remove the sweeps that need the sine's symmetry, if `data.curve` replaces the sine."""
        capabilities, symmetry = self.data.capabilities, DatasetCapability.MIRROR_SYMMETRY
        if DatasetCapability.CURVE in capabilities and symmetry not in capabilities:
            for name, sweep in list(self.sweeps.items()):
                if any(symmetry in get_regularizer_class(key).needs for key in sweep.regularizers):
                    del self.sweeps[name]
        return self

    @model_validator(mode="after")
    def _add_shared_sweep(self, info: ValidationInfo) -> Self:
        """Add the sweep of `combine_with`, and validate the ablations that refer to it."""
        combination = self.combine_with or {}
        if combination and SHARED_SWEEP in self.sweeps:
            raise ValueError(f"sweeps.{SHARED_SWEEP}: the name is reserved for combine_with")
        # `combine_with` is the sweeps' baseline, so that its effect is not attributed to them.
        if combination and not self._find_shared_sweep():
            shared_sweep = parse_sweep(RawSweep(SHARED_SWEEP, combination), info)
            self.sweeps = {SHARED_SWEEP: shared_sweep} | self.sweeps
        for name in combination if self.leave_one_out else []:
            sweep = self.sweeps.get(f"without_{name}")
            if sweep and set(sweep.settings) != combination.keys() - {name}:
                raise ValueError(
                    f"sweeps.{sweep.name}: with leave_one_out, this sweep must set "
                    f"{name}: null and add nothing to combine_with; rename it"
                )
        return self

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        sweep_dims = [dim for sweep in self.sweeps.values() for dim in sweep.axes]
        if self.varied_key and self.varied_key.dimension in [
            *RESERVED_DIMENSIONS.split(),
            *sweep_dims,
        ]:
            dimension = self.varied_key.dimension
            raise ValueError(f"vary: results already have a dimension named {dimension}")
        capabilities, source = self.data.capabilities, self.data.source
        if self.keep_sample and DatasetCapability.ONE_SAMPLE not in capabilities:
            raise ValueError(
                f"keep_sample needs a data.source with a fixed sample, such as sine; got {source}"
            )
        if self.double_descent and DatasetCapability.CURVE not in capabilities:
            raise ValueError(
                f"double_descent needs a data.source with a true curve, such as sine; got {source}"
            )
        if self.metric == MetricType.ERROR and not self._may_be_classification:
            raise ValueError("metric: error needs classes, but the task is regression")
        self._validate_experiments([level.experiment for level in self.levels])
        baseline_sweeps = {name: self.sweeps[other] for name, other in self.baseline_sweeps.items()}
        for name, sweep in self.sweeps.items():
            if name in RESERVED_RESULTS.split() or name.endswith("ensemble"):
                raise ValueError(f"sweeps.{name}: the name is reserved for another result")
            self._validate_requirements(sweep)
            try:
                self._validate_swept_keys(sweep)
                baseline = baseline_sweeps.get(name)
                sweep.baseline_point = find_baseline_point(self.levels, sweep, baseline)
            except ValueError as error:
                raise ValueError(f"sweeps.{name}: {error}") from None
        if self.varied_key:
            validate_distinct_levels(self.levels, list(self.sweeps.values()))
        return self

    @property
    def _may_be_classification(self) -> bool:
        class_capabilities = {DatasetCapability.CLASSES, DatasetCapability.MAYBE_CLASSES}
        return bool(self.data.capabilities & class_capabilities)

    def _validate_requirements(self, sweep: Sweep) -> None:
        """Reject a regularizer whose `needs` this study does not satisfy."""
        satisfied: set[str] = set(self.data.capabilities)
        if self.ensemble_size:
            satisfied.add("ensembles")
        if self._may_be_classification and self.training.loss == "auto":
            satisfied.add("cross_entropy")
        for regularizer in sweep.regularizers:
            for requirement in get_regularizer_class(regularizer).needs:
                if requirement not in satisfied:
                    raise ValueError(f"sweeps.{sweep.name} needs {REQUIREMENTS[requirement]}")

    def _validate_swept_keys(self, sweep: Sweep) -> None:
        experiments = [
            level.apply_sweep(sweep, point) for level in self.levels for point in sweep.points
        ]
        self._validate_experiments(experiments)

    def _validate_experiments(self, experiments: list[ExperimentConfig]) -> None:
        """Validate configs whose runs are gathered into one result."""
        capabilities = self.data.capabilities
        for experiment in experiments:
            loss, learning_rates = experiment.training.loss, experiment.tuned_learning_rates
            if loss != self.training.loss:
                raise ValueError(
                    f"training.loss: {loss} differs from the study's {self.training.loss}, "
                    "and different losses cannot be compared"
                )
            if loss == "playground" and DatasetCapability.TWO_CLASSES not in capabilities:
                raise ValueError(
                    f"training.loss: playground needs data.source: circle; got {self.data.source}"
                )
            self.data.validate_training(experiment.training.batch_size, len(self.sweeps))
            if learning_rates and DatasetCapability.VALIDATION not in capabilities:
                raise ValueError(
                    f"training.learning_rate: selecting among {learning_rates} "
                    "needs a validation set"
                )
            if (
                learning_rates
                and self.varied_key
                and self.varied_key.dimension == LEARNING_RATE_DIM
            ):
                raise ValueError(
                    f"vary: the list {learning_rates} is already a dimension "
                    f"named {LEARNING_RATE_DIM}"
                )
            if learning_rates != experiments[0].tuned_learning_rates:
                raise ValueError(
                    "training.learning_rate: a list must be the same at every level or value; got "
                    f"{experiments[0].training.learning_rate} and "
                    f"{experiment.training.learning_rate}. Override it in all of them, or in none"
                )
