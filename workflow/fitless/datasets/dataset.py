"""A user's torch `Dataset`. It is converted once into an .npz file, which `ArraySource` reads."""

import fcntl
from pathlib import Path

import numpy as np

from fitless.core import user_code
from fitless.core.enums import DatasetCapability
from fitless.core.errors import UserError
from fitless.core.input_checks import verify_inputs
from fitless.datasets import DatasetSize, ResplitSource, write_dataset
from fitless.datasets.arrays import ArraySource
from fitless.datasets.dataset_conversion import convert_to_arrays
from fitless.storage.files import flush_file, write_atomically

#: For resource estimates, since the config does not specify the size. The example count is low,
#: because an overestimate can stop a build; the storage is that of CIFAR-10.
ASSUMED_SIZE = DatasetSize(3200, 5000, 3072, 10, shared_bytes=60_000 * 3072)


class TorchDatasetSource(ResplitSource):
    title = "Custom"
    #: A function that returns a map-style dataset of (x, y), or one for each split by name.
    dataset: user_code.CodeReference

    @property
    def capabilities(self) -> set[DatasetCapability]:
        return super().capabilities | {DatasetCapability.SIGNALS}

    @property
    def code(self) -> list[str]:
        return [self.dataset]

    def estimate_size(self) -> DatasetSize:
        return ASSUMED_SIZE


def _write_arrays_once(path: Path, reference: str) -> None:
    """Each batch of replicates has a job. The first one converts, and the others wait for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists():
            return
        arrays = convert_to_arrays(user_code.load_reference(reference), reference)
        verify_inputs()  # a later job would reuse the arrays without running the user's code
        with write_atomically([path]) as (temporary_path,):
            with temporary_path.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            flush_file(temporary_path)


def run(
    out: Path,
    data: TorchDatasetSource,
    replicates: list[int] | None,
    arrays_path: Path,
) -> None:
    """The `dataset` job. `arrays_path` has the digest of the user's code and of `files`."""
    _write_arrays_once(arrays_path, data.dataset)
    options = data.model_dump(exclude={"dataset"})
    try:
        variables, attrs = ArraySource(arrays=str(arrays_path), **options).build_dataset(replicates)
    except UserError as error:
        raise UserError(str(error).replace(str(arrays_path), data.dataset)) from None
    write_dataset(out, data, replicates, (variables, attrs | {"arrays_path": str(arrays_path)}))
