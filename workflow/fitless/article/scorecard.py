"""The scorecard as Markdown, CSV and HTML: the counts, the failed claims, then all claims."""

import math
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fitless.analysis.intervals import SIGNIFICANCE_LEVEL
from fitless.article.claims import job
from fitless.article.claims.records import ClaimType, ClaimVerdict, ScoredClaim
from fitless.article.claims.verdicts import MAX_INTERVAL_RATIO, MIN_REPLICATES
from fitless.core.text import TableRows, escape_markdown, format_markdown_table, format_measurement
from fitless.reporting.page import document
from fitless.storage.files import OutputPaths, write_text

TEMPLATE = Path(__file__).parent / "scorecard.html"
DEFINITIONS = (
    "A replicate repeats an experiment with another random seed, and a measured number is the "
    "first replicate's. The article prints no seeds; those used here are inferred."
)
RULES = {
    ClaimType.EXACT: "A deterministic measurement. It must agree to the printed digits, or to a "
    "stated rounding where the article says “about”.",
    ClaimType.EXTREMUM: "The location of a minimum or maximum. It must be the printed one in the "
    f"data, or in at least {SIGNIFICANCE_LEVEL:.0%} of their bootstrap resamples.",
    ClaimType.CHAOTIC: "A measurement that depends on rounding and on the seed. The printed value "
    "must lie in the 95% prediction interval for a new replicate, up to its last digit's rounding. "
    f"If so, but the interval spans more than a factor of {MAX_INTERVAL_RATIO}, the claim is "
    "inconclusive.",
    ClaimType.STATEMENT: "It must hold in more than half of the replicates.",
    ClaimType.ARITHMETIC: "A calculation that needs no experiment. It must agree with the printed "
    "result.",
    ClaimType.GIVEN: "An input or an external fact, which is not checked.",
    ClaimType.REPEAT: "A number that is printed twice, and checked elsewhere.",
}
#: The outcome that each verdict is counted as.
OUTCOMES = {
    ClaimVerdict.AGREES: "reproduced",
    ClaimVerdict.WITHIN_NOISE: "reproduced",
    ClaimVerdict.WITHIN_SPREAD: "reproduced",
    ClaimVerdict.HOLDS: "reproduced",
    ClaimVerdict.DIFFERS: "failed",
    ClaimVerdict.OUTSIDE_SPREAD: "failed",
    ClaimVerdict.DOES_NOT_HOLD: "failed",
    ClaimVerdict.DIVERGED: "failed",
    ClaimVerdict.TOO_VARIABLE: "inconclusive",
    ClaimVerdict.NOT_APPLICABLE: "not checked",
    ClaimVerdict.GIVEN: "not checked",
    ClaimVerdict.REPEATED: "not checked",
}
#: The headings of the CSV columns that the pages show.
HEADINGS = {
    "section": "Section",
    "kind": "Kind",
    "claim": "Claim",
    "printed": "Article",
    "rebuilt": "Measured",
    "outcome": "Outcome",
    "evidence": "Evidence",
}


class Scorecard(NamedTuple):
    headline: str
    counts: TableRows
    #: One sentence for each failed claim.
    failures: list[str]
    claims: TableRows
    definitions: str = DEFINITIONS


def _format_measured(claim: ScoredClaim) -> str:
    if claim.verdict in (ClaimVerdict.HOLDS, ClaimVerdict.DOES_NOT_HOLD):
        truth = "true" if claim.rebuilt[0] else "false"
        return f"true in {claim.share:.0%}" if claim.seeds > 1 else truth
    digits = 4 if claim.kind == ClaimType.CHAOTIC else 5
    return ", ".join(f"{value:.{digits}g}" for value in claim.rebuilt)


def _describe_evidence(claim: ScoredClaim) -> str:
    """Return a clause on what decides the verdict. It is empty if the measured value does."""
    if claim.verdict == ClaimVerdict.DIVERGED:
        return "networks diverged"
    if claim.verdict == ClaimVerdict.NOT_APPLICABLE:
        if claim.seeds:
            return f"the check needs {MIN_REPLICATES} replicates, and has {claim.seeds}"
        return "the config is not the article's"
    if math.isfinite(claim.low):
        bounds = f"{format_measurement(claim.low)} to {format_measurement(claim.high)}"
        return f"the 95% prediction interval from {claim.seeds} replicates is {bounds}"
    if claim.seeds > 1:
        clause = f"it holds in {claim.share * claim.seeds:.0f} of {claim.seeds} replicates"
        median = f", and the median {claim.found_is} is {claim.found:.3g}"
        return clause + median if claim.found_is else clause
    if claim.kind == ClaimType.EXTREMUM:
        return (
            f"the measured location is {_format_measured(claim)}, and {claim.share:.0%} of the "
            f"bootstrap resamples give {claim.printed}"
        )
    if math.isfinite(claim.unit):
        return f"the result is {_format_measured(claim)}, compared to the nearest {claim.unit:g}"
    return ""


def _describe_failure(claim: ScoredClaim) -> str:
    evidence = _describe_evidence(claim) or f"the result is {_format_measured(claim)}"
    subject = f"{claim.claim} (section {claim.section}, {claim.kind})"
    return f"{subject}: the article says {claim.printed}, but {evidence}."


def _format_cells(claim: ScoredClaim) -> dict[str, str]:
    """Return a row of the CSV file."""
    cause = claim.why if OUTCOMES[claim.verdict] == "failed" else ""
    return {
        "section": claim.section,
        "id": claim.id,
        "kind": claim.kind,
        "claim": claim.claim,
        "printed": claim.printed,
        "rebuilt": _format_measured(claim),
        "verdict": claim.verdict,
        "evidence": "; ".join(filter(None, [_describe_evidence(claim), cause])),
        "outcome": OUTCOMES[claim.verdict],
    }


def _count_outcomes(claims: list[ScoredClaim]) -> dict[str, int]:
    outcomes = [OUTCOMES[claim.verdict] for claim in claims]
    return {outcome: outcomes.count(outcome) for outcome in OUTCOMES.values()}


def build_scorecard(claims: list[ScoredClaim]) -> Scorecard:
    counts = []
    for kind, rule in RULES.items():
        totals = _count_outcomes([claim for claim in claims if claim.kind == kind])
        cells = {outcome.capitalize(): str(count) for outcome, count in totals.items()}
        counts.append({"Kind": kind, **cells, "Rule": rule})
    summary = ", ".join(f"{count} {outcome}" for outcome, count in _count_outcomes(claims).items())
    headline = f"Of the article's {len(claims)} claims: {summary}."
    if skipped_count := sum(claim.verdict == ClaimVerdict.NOT_APPLICABLE for claim in claims):
        headline += f" The last include {skipped_count} for which the config is not the article's."
    failures = [_describe_failure(claim) for claim in claims if OUTCOMES[claim.verdict] == "failed"]
    rows = [
        {heading: cells[key] for key, heading in HEADINGS.items()}
        for cells in map(_format_cells, claims)
    ]
    return Scorecard(headline, counts, failures, rows)


def run(out: OutputPaths, claims: Path) -> None:
    scored = job.read_scored_claims(claims)
    scorecard = build_scorecard(scored)
    blocks = ["# Scorecard\n", f"**{escape_markdown(scorecard.headline)}**\n", f"{DEFINITIONS}\n"]
    blocks.append(format_markdown_table(scorecard.counts))
    if scorecard.failures:
        items = (f"- {escape_markdown(sentence)}\n" for sentence in scorecard.failures)
        blocks += ["## Failed claims\n", "".join(items)]
    blocks += ["## All claims\n", format_markdown_table(scorecard.claims)]
    write_text(out["md"], "\n".join(blocks))
    frame = pd.DataFrame(map(_format_cells, scored))
    write_text(out["csv"], frame.to_csv(index=False, lineterminator="\n"))
    document.write_page(out["html"], TEMPLATE, "Scorecard", scorecard=scorecard)
