"""The job that checks each of the article's claims and writes claims.nc."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import yaml
from pydantic import TypeAdapter

from fitless.analysis import results
from fitless.article.claims import verdicts
from fitless.article.claims.measured import MEASUREMENTS
from fitless.article.claims.records import Claim, ClaimCheck, ClaimType, ClaimVerdict, ScoredClaim
from fitless.article.claims.worked import compute_worked_examples
from fitless.core.paths import PROJECT
from fitless.storage import netcdf
from fitless.storage.netcdf import make_variable

UNCHECKED_VERDICTS = {ClaimType.GIVEN: ClaimVerdict.GIVEN, ClaimType.REPEAT: ClaimVerdict.REPEATED}
COLUMNS = {
    "section": "section of the article",
    "id": "name of the claim",
    "kind": "arithmetic, exact, extremum, chaotic, statement, given or repeat",
    "claim": "what the claim is about",
    "printed": "what the article prints",
    "verdict": "verdict",
    "low": "lower end of the 95% prediction interval for a new replicate",
    "high": "upper end of the 95% prediction interval for a new replicate",
    "seeds": "number of replicates",
    "share": "fraction of the replicates, or of bootstrap resamples, that support the claim",
    "unit": "the rounding of a number that is printed after 'about'",
    "found": "median of a measurement behind a statement",
    "found_is": "what that measurement is",
    "why": "a known reason, for when the claim does not reproduce",
}


def read_article() -> dict[str, Any]:
    return yaml.safe_load((PROJECT / "data" / "claims.yaml").read_text(encoding="utf-8"))


def _parse_claims(article: dict[str, Any]) -> Iterator[Claim]:
    for section, entries in article["claims"].items():
        for name, (claim_type, claim, printed, *extra) in entries.items():
            fields = {"section": section, "id": name, "claim": claim, "printed": printed}
            yield Claim(kind=ClaimType(claim_type), **fields, **dict(*extra))


def _matches_subset(actual: Any, expected: Any) -> bool:
    """Return whether `actual` equals `expected`, ignoring dict keys that `expected` lacks."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            _matches_subset(actual.get(key), expected[key]) for key in expected
        )
    return bool(actual == expected)


def _select_article_setup(result: xr.Dataset, setup: dict[str, Any]) -> xr.Dataset | None:
    """Return `result` at the article's strengths, or None if its settings differ from `setup`."""
    settings = dict(setup)
    required_coordinates = settings.pop("contains", {})
    if "learning_rate" in result.dims or not _matches_subset(
        result.attrs, settings | {"vary": None}
    ):
        return None
    if not all(
        np.isin(values, result[axis]).all() for axis, values in required_coordinates.items()
    ):
        return None
    return (
        result.sel(strength=required_coordinates["strength"])
        if "strength" in required_coordinates
        else result
    )


def score_claims(article: dict[str, Any], datasets: dict[str, xr.Dataset]) -> list[ScoredClaim]:
    """Check every claim. A claim does not apply if one of its inputs is absent or mismatched."""
    matching = {
        name: _select_article_setup(dataset, article["setup"][name])
        for name, dataset in datasets.items()
    }
    actual = compute_worked_examples()
    for measure in MEASUREMENTS:
        arguments = [matching.get(name) for name in inspect.signature(measure).parameters]
        if all(result is not None for result in arguments):
            actual |= measure(*arguments)

    rows = []
    for claim in _parse_claims(article):
        if claim.id in actual:
            check = verdicts.check_claim(claim, np.atleast_1d(actual[claim.id]))
        else:
            check = ClaimCheck(UNCHECKED_VERDICTS.get(claim.kind, ClaimVerdict.NOT_APPLICABLE))
        measurement = float(np.median(actual.get(f"{claim.id}_found", np.nan)))
        rows.append(ScoredClaim(**vars(claim), **vars(check), found=measurement))
    return rows


def run(out: Path, **inputs: Path) -> None:
    """Write claims.nc. The keys of `inputs` are those of `setup` in the claims file."""
    rows = score_claims(
        read_article(), {name: results.load_dataset(path) for name, path in inputs.items()}
    )
    variables = {
        name: make_variable("row", [getattr(row, name) for row in rows], description)
        for name, description in COLUMNS.items()
    }
    values = np.full((len(rows), max(len(row.rebuilt) for row in rows)), np.nan)
    for padded, row in zip(values, rows, strict=True):
        padded[: len(row.rebuilt)] = row.rebuilt
    variables["rebuilt"] = make_variable(
        "row value", values, "the first replicate's values, padded with NaN"
    )
    netcdf.write_file(out, variables, {"title": "Scorecard"})


def read_scored_claims(path: Path) -> list[ScoredClaim]:
    variables, _ = netcdf.read_file(path)
    rows = []
    for index, values in enumerate(variables["rebuilt"].values):
        cells = {name: variables[name].values.item(index) for name in COLUMNS}
        cells["rebuilt"] = values[~np.isnan(values)].tolist()
        rows.append(cells)
    return TypeAdapter(list[ScoredClaim]).validate_python(rows)
