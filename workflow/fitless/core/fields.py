"""Pydantic types for the config: sections that reject unknown keys, and coercing field types."""

from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

T = TypeVar("T")
MAX_STEPS = 10_000_000


def make_unknown_name_error(category: str, name: object, allowed: list[str]) -> ValueError:
    matches = get_close_matches(str(name).lower(), allowed, n=1)
    hint = f" (did you mean {matches[0]!r}?)" if matches else ""
    return ValueError(f"unknown {category} {name!r}{hint}; allowed: {', '.join(allowed)}")


class Record(BaseModel):
    """A model whose schema is built on first use, which keeps imports fast."""

    model_config = ConfigDict(defer_build=True)


class ConfigSection(Record):
    """A mapping in the config. An unknown key is an error that suggests the closest valid key."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            raise ValueError(f"expected a section with the keys {', '.join(cls.model_fields)}")
        for key in section:
            if key not in cls.model_fields:
                raise make_unknown_name_error("key", key, list(cls.model_fields))
        return section


def _parse_number(value: Any) -> Any:
    """Accept 1e-3, which YAML parses as a string, and reject `yes`, which it parses as True."""
    try:
        return float(str(value))
    except ValueError:
        raise ValueError(
            f"{value!r} is not a number; write it as in 0.003, 3e-3 or 30000"
        ) from None


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _reject_empty(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("the list is empty; give at least one value")
    return values


def _sort_unique(values: list[Any]) -> list[Any]:
    return sorted(set(values))


def _parse_names(value: Any) -> Any:
    if value is None:
        return []
    return (
        [name.strip() for name in value.split(",")] if isinstance(value, str) else _to_list(value)
    )


Number = Annotated[float, BeforeValidator(_parse_number)]
Integer = Annotated[int, BeforeValidator(_parse_number)]
Positive = Annotated[Number, Field(gt=0)]
LearningRate = Annotated[Positive, Field(le=1e12)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Seed = Annotated[Integer, Field(ge=0, lt=2**32)]
#: A string that is stripped and converted to lower case before validation.
CaseInsensitive = Annotated[T, BeforeValidator(lambda value: str(value).strip().lower())]
#: A scalar or a list, whose order is preserved.
NonEmptyList = Annotated[list[T], BeforeValidator(_to_list), AfterValidator(_reject_empty)]
#: A scalar or a list, whose order and duplicates are irrelevant.
SortedUniqueList = Annotated[NonEmptyList[T], AfterValidator(_sort_unique)]
NameList = Annotated[list[str], BeforeValidator(_parse_names), AfterValidator(sorted)]
Size = Annotated[Integer, Field(ge=2, le=1_000_000)]
StepCount = Annotated[Integer, Field(ge=1, le=MAX_STEPS)]
NonNegative = Annotated[Number, Field(ge=0)]


def format_validation_error(error: ValidationError) -> str:
    """Format the first error as one line, `dotted.key: message`."""
    details = error.errors()[0]
    keys = [str(key) for key in details["loc"] if not isinstance(key, int) and key != "[key]"]
    if details["type"] == "value_error":
        message = str(details["ctx"]["error"])
    elif details["type"] == "missing":
        message = "this key is required"
    elif details["type"] == "string_pattern_mismatch":
        message = "a name takes lower-case letters, digits, _, + and -"
    else:
        message = f"{details['input']!r} is not allowed; {details['msg'].replace('Input', 'it', 1)}"
    return f"{'.'.join(keys)}: {message}" if keys else message
