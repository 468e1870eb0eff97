"""The input and output of the smoke test. The Snakefile imports this file, so it needs no torch."""

from fitless.core.fields import Record
from fitless.training.settings import RunConfig


class ProfileRequest(Record):
    """A run that represents all that differ from it only in strengths, learning rate and seeds."""

    run: RunConfig
    #: An index into the job's datasets.
    dataset_index: int
    #: Runs with the same key share their data, training config and user code, and so their cost.
    cost_key: str


class ReplicateCost(Record):
    seconds_per_step: float
    #: The size of the replicate's results, which a job holds until it writes its file.
    stored_bytes: int


class ProfileResult(Record):
    #: The smoke test's peak resident memory, including the libraries and the data.
    peak_mb: int
    #: By `ProfileRequest.cost_key`.
    costs: dict[str, ReplicateCost]
