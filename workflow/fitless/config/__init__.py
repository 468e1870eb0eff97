"""The config schema. `load_config` merges the config's sources and validates the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from snakemake.utils import update_config

from fitless import regularizers
from fitless.article.config import PolynomialConfig, QuadraticConfig
from fitless.config import yaml_validation
from fitless.config.experiment import SECTIONS, ExperimentConfig, get_source_name
from fitless.config.study import Name, ReplicateCount, Study
from fitless.config.yaml_parsing import read_config_file
from fitless.core.errors import UserError
from fitless.core.fields import (
    CaseInsensitive,
    Integer,
    NameList,
    format_validation_error,
    make_unknown_name_error,
)
from fitless.core.paths import PROJECT
from fitless.core.user_code import CodeReference
from fitless.tabular.config import apply_table_defaults, expand_table_options
from fitless.tabular.source import TableOptions

DEFAULT_CONFIG_PATH = PROJECT / "config.yaml"
BUILT_IN_STYLES = ("paper", "slides")
ReplicatesPerJob = Annotated[Integer, Field(ge=1, le=1000)]


class Config(TableOptions):
    device: CaseInsensitive[Literal["cpu", "cuda"]]
    seeds: ReplicateCount
    seeds_per_job: ReplicatesPerJob
    draws: ReplicateCount
    draws_per_job: ReplicatesPerJob
    style: str
    regularizers: dict[Name, CodeReference] = {}
    #: If not empty, build these studies and no article outputs. The `table` option sets it too.
    only: NameList = []
    studies: dict[Name, Study]
    quadratic: QuadraticConfig
    polynomial: PolynomialConfig | None
    table_defaults: dict[str, Any]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.style not in BUILT_IN_STYLES and not Path(self.style).is_file():
            raise ValueError(f"style: {self.style!r} is not paper, slides or a style file")
        for name in self.regularizers:
            if name in regularizers.list_names():
                raise ValueError(f"regularizers: {name} is built in; choose another name")
        if "deep" in self.studies:
            raise ValueError("studies.deep: the name is reserved for a target; choose another")
        for name, study in self.studies.items():
            if not study.start_from:
                continue
            if study.start_from not in self.studies:
                error = make_unknown_name_error("study", study.start_from, list(self.studies))
                raise ValueError(f"studies.{name}.start_from: {error}")
            pretraining = self.studies[study.start_from]
            if pretraining.start_from or pretraining.has_extra_dimensions:
                raise ValueError(
                    f"studies.{name}.start_from: the study {study.start_from!r} must have "
                    "one learning rate, and no vary or start_from"
                )
        return self

    @property
    def selected_studies(self) -> dict[str, Study]:
        """The studies that `only` lists, or all studies if it is empty."""
        names = self.only or self.studies
        return {name: study for name, study in self.studies.items() if name in names}


def load_config(overrides: dict[str, Any], files: Sequence[str | Path] = ()) -> Config:
    """Merge `files` and then `overrides` over the default config, and validate the result.

    An invalid config raises a one-line `UserError`.
    """
    paths = [Path(file) for file in files]
    user_config: dict[str, Any] = {}
    for layer in [*map(read_config_file, paths), overrides]:
        update_config(user_config, layer)
    raw = read_config_file(DEFAULT_CONFIG_PATH)
    update_config(raw, user_config)
    yaml_validation.validate_files(raw, DEFAULT_CONFIG_PATH, paths)
    try:
        # The top-level keys are validated first, because they supply the studies' defaults.
        top_level = Config.model_validate({**raw, "studies": {}})
        for name in top_level.only:
            if _is_study_definition(name, user_config):
                raw["studies"][name] = user_config["studies"][name]
        raw |= expand_table_options(top_level)
        studies = _apply_study_defaults(raw.get("studies") or {}, top_level.table_defaults)
        custom_names = list(top_level.regularizers)
        config = Config.model_validate({**raw, "studies": studies}, context=custom_names)
    except ValidationError as error:
        raise UserError(f"config: {format_validation_error(error)}") from None
    for name in config.only:
        if name not in config.studies:
            unknown_study = make_unknown_name_error("study", name, list(config.studies))
            raise UserError(f"config: only: {unknown_study}")
    if "seeds" not in user_config:  # predefined splits then set the replicate count
        for study in config.selected_studies.values():
            study.seeds = study.seeds or study.data.provided_split_count
    return config


def _is_study_definition(name: str, user_config: dict[str, Any]) -> bool:
    """Whether the user's study `name` is a definition, and not a change to a built-in study.

    A definition has another data source, or complete `data`, `model` and `training` sections.
    """
    try:
        study = user_config["studies"][name]
        source = get_source_name(study["data"])
        built_in = read_config_file(DEFAULT_CONFIG_PATH)["studies"][name]
        if source not in (None, get_source_name(built_in["data"])):
            return True
        ExperimentConfig.model_validate({section: study[section] for section in SECTIONS})
    except KeyError, TypeError, ValidationError:
        return False
    return True


def _apply_study_defaults(studies: Any, table_defaults: dict[str, Any]) -> Any:
    """Drop the studies that are null, and merge each table study over `table_defaults`."""
    if not isinstance(studies, dict):
        return studies
    return {
        name: apply_table_defaults(study, table_defaults)
        for name, study in studies.items()
        if study is not None
    }
