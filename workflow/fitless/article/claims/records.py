"""A claim of the article, and the result of checking it. Field names are stored in claims.nc."""

import math
from dataclasses import dataclass, field
from enum import StrEnum


class ClaimType(StrEnum):
    """`scorecard.RULES` states how each type is checked."""

    ARITHMETIC = "arithmetic"
    EXACT = "exact"
    EXTREMUM = "extremum"
    CHAOTIC = "chaotic"
    STATEMENT = "statement"
    GIVEN = "given"
    REPEAT = "repeat"


class ClaimVerdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    WITHIN_NOISE = "within the draws' noise"
    WITHIN_SPREAD = "within the spread"
    OUTSIDE_SPREAD = "outside the spread"
    TOO_VARIABLE = "too variable to tell"
    HOLDS = "holds"
    DOES_NOT_HOLD = "does not hold"
    DIVERGED = "diverged"
    NOT_APPLICABLE = "does not apply"
    GIVEN = "taken as given"
    REPEATED = "counted elsewhere"


@dataclass(kw_only=True)
class Claim:
    section: str
    id: str
    kind: ClaimType
    claim: str
    printed: str
    #: The rounding precision of a number that is printed after "about".
    unit: float = math.nan
    #: Whether the value lies between 0 and 1, as a correlation does.
    below_one: bool = False
    #: A description of `ScoredClaim.found`.
    found_is: str = ""
    #: A known cause, which is shown if the claim does not reproduce.
    why: str = ""


@dataclass
class ClaimCheck:
    verdict: ClaimVerdict
    #: The first replicate's values; for a statement, 1 or 0.
    rebuilt: list[float] = field(default_factory=list)
    #: The 95% prediction interval for a new replicate.
    low: float = math.nan
    high: float = math.nan
    #: The number of replicates, and the fraction of replicates or resamples that support the claim.
    seeds: int = 0
    share: float = math.nan


@dataclass(kw_only=True)
class ScoredClaim(Claim, ClaimCheck):
    """A row of claims.nc."""

    #: The median of the measurement that a statement is derived from.
    found: float = math.nan
