"""Models and their parameters. The Snakefile imports this file, so it must not import torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fitless.core.fields import CaseInsensitive, ConfigSection, Integer
from fitless.core.user_code import CodeReference

Width = Annotated[Integer, Field(ge=1, le=8192)]


class ModelConfig(ConfigSection):
    """A built-in network (convolutions, then dense layers), or a user's `module`."""

    hidden: Annotated[list[Width], Field(max_length=32), BeforeValidator(lambda v: v or [])] = []
    #: Replaces every size in `hidden`.
    width: Width | None = None
    init: CaseInsensitive[Literal["he", "torch", "playground"]] = "he"
    activation: CaseInsensitive[Literal["relu", "tanh", "gelu", "silu", "sigmoid"]] = "relu"
    batch_norm: bool = False
    #: Adds a dense layer's input to its output, where they are the same size.
    skip: bool = False
    #: One 1-D convolution for each kernel size, with stride 2 and padding 1.
    kernels: Annotated[list[Width], Field(max_length=8)] = []
    channels: Width = 25

    module: CodeReference | None = None
    arguments: dict[str, Any] = {}

    @model_validator(mode="after")
    def _validate_model_type(self) -> Self:
        keys = sorted(self.model_dump(exclude_defaults=True).keys() - {"module", "arguments"})
        if self.module and keys:
            hint = "set it to null" if keys[0] == "hidden" else "remove it"
            raise ValueError(f"{keys[0]} is for built-in networks; {hint} to use a module")
        if self.arguments and not self.module:
            raise ValueError("arguments are for a module; give one, as in mine.py:Net")
        return self

    @property
    def hidden_sizes(self) -> list[int]:
        return [self.width or size for size in self.hidden]
