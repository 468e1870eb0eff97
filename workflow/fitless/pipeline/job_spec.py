"""The description of a job that the Snakefile passes to the launcher, without its file paths."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class JobSpec:
    """A call of `fitless.<module>.run`, with all that determines its output except its inputs."""

    module: str
    #: The JSON-serializable keyword arguments of `run`.
    settings: dict[str, Any]
    #: The digest of each file, by its path in the package. For Python files, see `SourceSummary`.
    package_files: dict[str, str]
    #: The digest of each user source file, of its imports and of the study's `files`, by path.
    #: A directory has one digest.
    user_files: dict[str, str]
    #: The version of each library, or the digest of requirements.txt if jobs use conda.
    libraries: dict[str, str] | str
    #: The digests of the environment variables that string literals in user code name.
    named_variables: dict[str, str] = field(default_factory=dict)
    #: The IDs of the fingerprints of its user code, which cover the files that the code reads.
    fingerprints: list[str] = field(default_factory=list)
    #: Whether user code may read any file, because every build hashes its return values.
    is_fingerprinted: bool = False

    @property
    def user_source_files(self) -> list[Path]:
        """The user's Python files."""
        return [Path(name).absolute() for name in self.user_files if name.endswith(".py")]
