"""Data functions: validation of their return values, and detection of changed data."""

import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.core.rng import preserve_rng_state
from fitless.datasets import function, metadata
from fitless.datasets.function_summary import summarize_function
from fitless.pipeline import dataset_jobs
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.storage import netcdf

SIZES = {"train_size": 6, "validation_size": 4, "test_size": 5}
LARGE_SIZES = {"train_size": 100, "validation_size": 100, "test_size": 300}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / ".hidden/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / ".hidden/project")
    yield
    user_code.unload_user_modules()


def make_source(body, module_code="", **settings):
    user_code.unload_user_modules()
    code = f"import numpy as np\ndef draw(rng, size):\n    x = rng.random((size, 3))\n    {body}"
    Path("mine.py").write_text(f"{code}\n{module_code}")
    return function.FunctionSource(source="function", function="mine.py:draw", **SIZES | settings)


def run_dataset_job(spec):
    settings = spec.settings
    data, summary = function.FunctionSource(**settings["data"]), settings["summary"]
    user_code.unload_user_modules()
    function.run(Path("data.nc"), data, settings["replicates"], function.DataSummary(**summary))
    return metadata.read_dataset(Path("data.nc"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x, np.where(np.arange(size) == 2, np.nan, 1)", "gives nan in y, at example 2"),
        ("return x, x[..., None]", r"y of shape \(6, 3, 1\)"),
        ("return x", "two arrays"),
        ("return x[1:], x[1:, 0]", "5 examples, not 6"),
        ("return x, np.arange(size) - 1", "from -1 to 4.*data.task"),
        ("return x, np.array(['a'] * size)", "must be numeric"),
        ("return x[:, : size - 3], x[:, 0]", "same shape"),
        ("return x, 1 / 0", r"mine.py, line 4: ZeroDivisionError"),
        ("return x, np.random.default_rng().random(size)", "called again with the same rng"),
        ("return np.ones(size, int), np.arange(size)", "same examples in every replicate"),
    ],
)
def test_invalid_function_raises_user_error(body, message):
    with pytest.raises(UserError, match=message):
        summarize_function(make_source(body), 2)
    with pytest.raises(UserError, match=r"defines no drew\. Did you mean draw"):
        user_code.load_reference("mine.py:drew")


def sample_global_generators():
    return random.random(), np.random.normal(), torch.rand(1).item()


def test_global_generators_are_seeded_per_replicate():
    body = "return np.c_[np.random.rand(size), torch.rand(size)], x[:, 0] * 0 + random.random()"
    data = make_source(body, "import random, torch")
    batch = data.build_dataset([0, 1, 2])[0]
    sample_global_generators()
    single, reseeded = data.build_dataset([2])[0], make_source(body, "import random, torch", seed=1)
    for name in ("x_test", "y_test"):
        np.testing.assert_array_equal(batch[name].values[2], single[name].values[0])
        all_values = np.concatenate(
            [batch[name].values, reseeded.build_dataset([0])[0][name].values]
        )
        assert len(np.unique(all_values[:, 0])) == all_values[:, 0].size


def test_import_neither_uses_nor_changes_the_global_rng_state():
    Path("lab.py").write_text("import torch\nNOISE = torch.randn(1).item()")
    module_code = "import lab, random, torch\nDRAWN = lab.NOISE, random.random(), np.random.rand()"
    sampled = []
    for seed in (1, 2):
        make_source(
            "pass", f"{module_code}\ntorch.manual_seed(42); random.seed(42); np.random.seed(42)"
        )
        with preserve_rng_state(seed):
            expected = sample_global_generators(), sample_global_generators()
        with preserve_rng_state(seed):
            before = sample_global_generators()
            sampled.append(user_code.load_reference("mine.py:DRAWN"))
            assert (before, sample_global_generators()) == expected
        sys.modules["lab"].NOISE = "left by an earlier network"
    assert sampled[0] == sampled[1]


def test_torch_is_seeded_when_the_user_file_imports_it_first():
    data = make_source(
        "return x @ MIXING, x[:, 0]", "import torch\nMIXING = torch.randn(3, 2).numpy()"
    )
    assert run_dataset_job(dataset_jobs.build_dataset_spec(JobSpecBuilder(), data, range(2), 2))[
        1
    ].x.shape == (30, 2)


@pytest.mark.parametrize(
    "body",
    [
        "x = np.random.default_rng(0).random(size); return x, x + rng.integers(2)",
        "np.random.seed(0); return np.random.rand(size, 2), rng.integers(2, size=size)",
        "x = POOL[rng.integers(len(POOL), size=size)]; return x, x[:, 0]",
        "x = POOL[rng.integers(150, size=size)].round(1) * 9; return x.round(1), x[:, 0] > 0",
        "x = POOL[rng.integers(2000, size=size)] * 40; return x.astype('u1')[:, None], x[:, 0]",
    ],
)
def test_continuous_examples_shared_between_splits_are_rejected(body):
    data = make_source(body, "POOL = np.random.normal(size=(60_000, 4))", **LARGE_SIZES)
    with pytest.raises(UserError, match=r"to more than one split or replicate.*arrays"):
        summarize_function(data, 10)


@pytest.mark.parametrize(
    "body",
    [
        "x = rng.integers(5, size=(size, 3)); return x, x.sum(1)",
        "x = np.eye(30)[rng.integers(30, size=size)]; return x, x.argmax(1)",
        "x = rng.integers(97, size=(size, 2)); return x / 97, x.sum(1) % 97",
        "x = rng.normal(size=size).round(2); return x, x > 0",
        "x = rng.random(size, np.float32); return x, x > 0.5",
        "x = rng.normal(size=(size, 2)).clip(-1, 1); return x, x.sum(1)",
        "x = np.geomspace(1, 2, size); return x, rng.normal(x)",
        "return x[rng.integers(size, size=size)], np.full(size, 0.5)",
    ],
)
def test_random_collisions_are_allowed(body):
    assert len(set(summarize_function(make_source(body, **LARGE_SIZES), 20).digests)) == 20


def save_netcdf(value):
    netcdf.write_file(Path("a1.nc"), {"shift": netcdf.make_variable("one", [value], "")}, {})


def save_sqlite(value):
    with closing(sqlite3.connect("a1.db")) as database:
        database.execute(f"pragma user_version = {value}")


def save_in_hidden_directory(value):
    Path(".cache").mkdir(exist_ok=True)
    np.save(".cache/a1.npy", value)


@pytest.mark.parametrize(
    ("save", "read_expression"),
    [
        (save_netcdf, "netcdf.read_file(Path(f'a{1}.nc'))[0]['shift'].values"),
        (save_sqlite, "sqlite3.connect(f'a{1}.db').execute('pragma user_version').fetchone()"),
        (lambda value: Path("a1.bin").write_bytes(bytes([value])), "np.memmap(f'a{1}.bin')"),
        (save_in_hidden_directory, "np.load(f'.cache/a{1}.npy')"),
        (None, "int(os.environ['SHIFT'])"),
    ],
)
def test_changed_data_change_the_cache_key_however_they_are_read(
    save, read_expression, monkeypatch
):
    module_code = "import os, sqlite3\nfrom pathlib import Path\nfrom fitless.storage import netcdf"
    data = make_source(
        f"open('draw.log', 'a').write('called'); return x, x[:, 0] + {read_expression}", module_code
    )

    def save_and_build_spec(value):
        if save:
            save(value)
        else:
            monkeypatch.setenv("SHIFT", str(value))
        return dataset_jobs.build_dataset_spec(JobSpecBuilder(), data, range(2), 2)

    first, second = save_and_build_spec(1), save_and_build_spec(2)
    assert first != second
    assert run_dataset_job(second)[1].y.min() > 2
    with pytest.raises(UserError, match="different examples than at the start of this build"):
        run_dataset_job(first)


def test_key_is_independent_of_replicate_count_and_cluster_jobs_reuse_the_summary():
    data = make_source("open('draw.log', 'a').write('.'); return x, x > 0.5")
    builder = JobSpecBuilder()
    first, second = (
        dataset_jobs.build_dataset_spec(builder, data, replicates, 4)
        for replicates in (range(2), range(2, 4))
    )
    call_log = Path("draw.log").read_text()
    assert len(call_log) == 3 * (4 + 1)
    assert (
        dataset_jobs.build_dataset_spec(JobSpecBuilder(remote=True), data, range(2, 4), 4)
        == second
        != first
    )
    assert Path("draw.log").read_text() == call_log
    assert dataset_jobs.build_dataset_spec(JobSpecBuilder(), data, range(2), 2) == first

    _, examples, dataset_metadata = run_dataset_job(first)
    np.testing.assert_array_equal(examples.y, examples.x > 0.5)
    assert dataset_metadata.classes == 0


def test_class_count_includes_classes_of_other_replicates():
    data = make_source("return x, 5 * (x[:, 0] < 0.03)", task="classification")
    class_counts = [data.build_dataset([replicate])[1]["classes"] for replicate in range(10)]
    assert set(class_counts) == {2, 6}
    replicate = class_counts.index(2)
    spec = dataset_jobs.build_dataset_spec(
        JobSpecBuilder(), data, range(replicate, replicate + 1), 10
    )
    assert run_dataset_job(spec)[2].classes == 6


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("print('noise'); 1 / 0", r"^mine.py, line 4: ZeroDivisionError: division by zero$"),
        ("raise SystemExit('no data')", "mine.py:draw exited with status 1. no data"),
    ],
)
def test_failing_function_stops_the_build_before_any_job(body, message):
    with pytest.raises(UserError, match=message):
        dataset_jobs.build_dataset_spec(JobSpecBuilder(), make_source(body), range(2), 2)
