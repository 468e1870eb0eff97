"""A fingerprint: what a run's user code read and computed when it was called during planning."""

import math
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fitless.core.hashing import compute_digest

#: This build's fingerprints by ID, which tell jobs what they may read.
CURRENT_DIRECTORY = Path(".snakemake/fitless/fingerprints")
#: The tolerances relative to a tensor's norm, by the first word of its name. Rounding can flip a
#: ReLU, which changes a gradient by far more than it changes an output.
TOLERANCES = {"state": 1e-4, "result": 1e-3, "gradient": 1e-2}
ABSOLUTE_TOLERANCE = 1e-6
#: In place of the digest of a file that was only checked for existence.
PRESENT = "present"


class Fingerprint(BaseModel):
    #: Each tensor's norm, followed by its random projections. None if repeated calls disagree.
    summaries: dict[str, list[float] | None] = {}
    #: The digest of each named file that was read, or `PRESENT`.
    files: dict[str, str] = {}

    # The remaining fields do not affect the ID.
    #: The named files that were looked for and absent, or that were written.
    other_files: list[str] = []
    #: The libraries that read files that they located. `summaries` cover the effect of those.
    libraries: list[str] = []
    #: The `ProbeRequest` that produced this.
    request: dict[str, Any] = {}
    #: Why the call did not finish.
    error: str = ""

    def compute_id(self, code_digest: str) -> str:
        return compute_digest([code_digest, self.summaries, self.files])

    def list_differences(self, other: Fingerprint) -> list[str]:
        """Return the names of the summaries in both that differ by more than rounding explains."""
        return [
            name
            for name, summary in self.summaries.items()
            if summary and (other_summary := other.summaries.get(name))
            if math.dist(summary, other_summary) / math.sqrt(len(summary))
            > TOLERANCES[name.split()[0]] * summary[0] + ABSOLUTE_TOLERANCE
        ]

    def matches(self, other: Fingerprint) -> bool:
        return (
            self.files == other.files
            and self.summaries.keys() == other.summaries.keys()
            and not self.list_differences(other)
        )


def get_current_path(fingerprint_id: str) -> Path:
    return CURRENT_DIRECTORY / f"{fingerprint_id}.json"


def read_fingerprint(path: Path) -> Fingerprint:
    return Fingerprint.model_validate_json(path.read_bytes())
