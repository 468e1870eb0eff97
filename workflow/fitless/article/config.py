"""The config sections of the article's exact fits."""

from typing import Annotated

from pydantic import Field

from fitless.core.fields import (
    ConfigSection,
    Integer,
    NonNegative,
    Number,
    Positive,
    Seed,
    SortedUniqueList,
    StepCount,
)

MAX_UNITS = 100_000
#: Figure 9.3's numbers of hidden units for the article's sample, of `ARTICLE_TRAIN_SIZE` points.
ARTICLE_UNITS = [
    *range(1, 11),
    12,
    14,
    *range(16, 22),
    23,
    26,
    30,
    40,
    60,
    100,
    200,
    400,
    1000,
    3000,
]
ARTICLE_TRAIN_SIZE = 20


class QuadraticConfig(ConfigSection):
    penalty: Positive
    learning_rate: Positive
    steps: StepCount


class PolynomialConfig(ConfigSection):
    seed: Seed
    train_size: Annotated[Integer, Field(ge=2, le=10_000)]
    noise: Annotated[Number, Field(ge=0, le=10)]
    max_degree: Annotated[Integer, Field(ge=1, le=15)]
    penalties: Annotated[SortedUniqueList[NonNegative], Field(max_length=40)]


class DoubleDescentConfig(ConfigSection):
    """Figure 9.3. `units` and `frequency_sd` default to values derived from the sample size."""

    units: SortedUniqueList[Annotated[Integer, Field(ge=1, le=MAX_UNITS)]] | None = None
    penalties: SortedUniqueList[NonNegative]
    draws: Annotated[Integer, Field(ge=1, le=10_000)]
    seed: Seed
    frequency_sd: Positive | None = None

    def get_unit_counts(self, train_size: int) -> list[int]:
        """Return `units`, or the article's grid, scaled to be densest at `train_size` - 1."""
        if self.units:
            return self.units
        scale = train_size / ARTICLE_TRAIN_SIZE
        counts = [round((count + 1) * scale) - 1 for count in ARTICLE_UNITS]
        counts += [1, train_size - 2, train_size - 1, train_size]
        # The error has levelled off at 20 units per example, so more would only cost time.
        limit = min(max(ARTICLE_UNITS[-1], 20 * train_size), MAX_UNITS)
        return sorted({min(count, limit) for count in counts if count >= 1})

    def get_frequency_sd(self, train_size: int) -> float:
        """The smallest gap between n random inputs shrinks as 1/n², so frequencies grow as n²."""
        return self.frequency_sd or max(40.0, train_size**2 / 10)

    def estimate_bytes(self, train_size: int, example_count: int) -> int:
        """Return the peak size of the job's float64 arrays, including a grid of 201 points."""
        unit_counts = self.get_unit_counts(train_size)
        features = 4 * (example_count + 201) * max(unit_counts)
        results = len(self.penalties) * len(unit_counts) * (2 * self.draws + 201)
        return 8 * (features + results)
