import gc
import os

import pytest
from filelock import FileLock

from support import SMALL_CONFIG, Checkout, build_in_process

# Test workers run in parallel, so each gets one thread, as jobs do.
os.environ.setdefault("OMP_NUM_THREADS", "1")

#: These files are scheduled first, so that no worker runs one after the others have finished.
SLOWEST_FILES = {
    "test_cluster.py",
    "test_rebuilding.py",
    "test_table_study.py",
    "test_smoke_test.py",
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Training runs `gc.collect` per replicate, which would traverse earlier modules' objects."""
    gc.freeze()


def build_shared_directory(factory, name, build):
    """Call `build(directory)` in one xdist worker. Return the directory and the call's output."""
    base = factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with FileLock(base / f"{name}.lock"):
        if not (output_file := base / f"{name}.txt").exists():
            output_file.write_text(build(base / name) or "", encoding="utf-8")
    return base / name, output_file.read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A read-only `Checkout` after a cold build, whose path has a space and an accent."""
    directory, output = build_shared_directory(
        tmp_path_factory, "my étude", lambda path: Checkout(path).run_snakemake()
    )
    checkout = Checkout(directory)
    checkout.output = output
    return checkout


@pytest.fixture
def checkout(built, tmp_path):
    """A writable copy of `built`."""
    return Checkout(tmp_path / "a {cöpy}", built)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A directory with every output of the default build, from short runs."""
    return build_shared_directory(
        tmp_path_factory, "small", lambda path: build_in_process(path, SMALL_CONFIG)
    )[0]
