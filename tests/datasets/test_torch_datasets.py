"""The sources that call user code in the dataset job: `data.dataset` and `data.curve`."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from fitless.core import user_code
from fitless.core.enums import Sampling
from fitless.core.errors import UserError
from fitless.datasets import dataset, metadata
from fitless.datasets.sine import Sine
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.dataset_jobs import build_dataset_spec
from fitless.pipeline.subprocess_jobs import run_in_subprocess
from support import ROOT, build_in_process, load_result, make_sine_config, plan_runs

PAGE = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("data.md", "reproduction.md"))
DOCUMENTED_FILES = {name: text for text, name in re.findall(r"(?s)```\w+\n(# (\S+)\n.*?)```", PAGE)}
MODULE = """
import numpy as np, torch
from torch.utils.data import DataLoader, Subset, TensorDataset
from torch.utils.data.datapipes.map import SequenceWrapper
X = torch.tensor(np.random.default_rng(0).normal(size=(60, 3)))
PAIRS = TensorDataset(X, (X[:, 0] > 0).long())
class Mapped:
    def __init__(self, get_item): self.get_item = get_item
    def __len__(self): return 60
    def __getitem__(self, index): return self.get_item(index)
def make():
    open("calls.log", "a").write(".")
    return {}
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    user_code.unload_user_modules()


def make_source(expression, **options):
    user_code.unload_user_modules()
    Path("mine.py").write_text(MODULE.format(expression))
    return dataset.TorchDatasetSource(source="dataset", dataset="mine.py:make", **options)


def load_dataset(expression, replicates=range(2), **options):
    source = make_source(expression, **options)
    settings = build_dataset_spec(JobSpecBuilder(), source, replicates, 4).settings
    dataset.run(Path("data.nc"), source, list(replicates), Path(settings["arrays_path"]))
    return metadata.read_dataset(Path("data.nc"))[1:]


def test_dataset_is_converted_once_for_all_replicates_and_options():
    examples, dataset_metadata = load_dataset("PAIRS")
    np.testing.assert_array_equal(examples.x, np.random.default_rng(0).normal(size=(60, 3)))
    np.testing.assert_array_equal(examples.y, examples.x[:, 0] > 0)
    assert (dataset_metadata.classes, dataset_metadata.folds) == (2, 5)
    assert load_dataset("PAIRS", range(2, 4), task="regression")[1].classes == 0
    assert Path("calls.log").read_text() == "."


def test_provided_test_set_is_kept():
    expression = '{"test": Subset(PAIRS, range(20)), "train": Subset(PAIRS, range(20, 60))}'
    examples, dataset_metadata = load_dataset(expression)
    expected = np.random.default_rng(0).normal(size=(60, 3))[:20]
    np.testing.assert_array_equal(examples.x[examples.rows["test"]], [expected] * 2)
    assert dataset_metadata.sampling == Sampling.TEST_SET


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "Mapped(lambda i: (X[i].flip(0) if torch.rand(1) < 0.1 else X[i], 0.5))",
            "training.augment",
        ),
        ("Mapped(lambda i: (X[i, : 3 - i // 50], 0.5))", r"float64 \(2,\) at example 50"),
        ("Mapped(lambda i: (X[i], 0.5 if i else 0))", "y as float64 .* at example 1, but as int64"),
        ("Mapped(lambda i: (X[i], 'cat'))", "must be numeric"),
        ("Mapped(lambda i: X[i])", r"pair \(x, y\)"),
        ("Mapped(lambda i: (X[i], 1 / (i - 7)))", "mine.py, line .*ZeroDivisionError"),
        ("Mapped(lambda i: (X[i], i % 2.0))", "^mine.py:make gives floats .* data.task"),
        ("DataLoader(PAIRS)", "map-style Dataset.*got DataLoader"),
        ("Subset(PAIRS, [])", "nonempty"),
        ("{'train': PAIRS, 'val': PAIRS}", "must be train, test and optionally validation"),
    ],
)
def test_invalid_dataset_raises_user_error(expression, message):
    with pytest.raises(UserError, match=message):
        load_dataset(expression)


def test_files_that_a_library_dataset_reads_must_be_declared():
    paths = [Path(f"{index}.txt") for index in range(30)]
    for index, path in enumerate(paths):
        path.write_text(f"{index**2 % 31} {index}")
    inputs = "SequenceWrapper([f'{index}.txt' for index in range(30)]).map(np.loadtxt)"
    source = make_source(f"{inputs}.zip(SequenceWrapper(X[:30, 0]))")

    def launch_job(files):
        spec = build_dataset_spec(JobSpecBuilder(), source, range(2), 2, files)
        run_in_subprocess(spec, Path("data.nc"), source.dataset)

    with pytest.raises(UserError, match=r"reads 29\.txt, which is an undeclared input"):
        launch_job(paths[:-1])
    launch_job(paths)
    np.testing.assert_array_equal(metadata.read_dataset(Path("data.nc"))[1].x[:, 1], range(30))


def test_a_missing_file_that_a_dataset_looks_for_must_be_in_a_listed_directory():
    source = make_source("None if __import__('os').path.exists('extra/more.npy') else PAIRS")
    Path("extra").mkdir()

    def launch_job(files):
        spec = build_dataset_spec(JobSpecBuilder(), source, range(2), 2, files)
        run_in_subprocess(spec, Path("data.nc"), source.dataset)

    for _ in range(2):  # the first attempt must leave no converted arrays for the second
        with pytest.raises(UserError, match=r"looks for extra/more\.npy"):
            launch_job([])
    launch_job([Path("extra")])
    assert len(metadata.read_dataset(Path("data.nc"))[1].x) == 60


def test_documented_image_study_learns_and_retrains_after_a_change(tmp_path):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green"]):
        Path("images", name).mkdir(parents=True)
        for index in range(50):
            pixels = rng.integers(100, size=(12, 12, 3), dtype=np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(f"images/{name}/{index}.png")
    Path("images.py").write_text(DOCUMENTED_FILES["images.py"])
    config = yaml.safe_load(DOCUMENTED_FILES["config.yaml"]) | {"seeds": 2}
    build_in_process(tmp_path, config, targets=["data/results/images/baseline.nc"])
    assert load_result(tmp_path, "images/baseline").final_test_error.mean() < 0.1

    before = {run.path for run in plan_runs(config).values()}
    Image.fromarray(pixels[::-1]).save("images/green/49.png")
    assert before.isdisjoint(run.path for run in plan_runs(config).values())


def build_curve_dataset(code):
    Path("curve.py").write_text(code)
    sizes = {"train_size": 9, "validation_size": 9, "test_size": 9}
    return Sine(source="sine", noise=0, curve="curve.py:compute_curve", **sizes).build_dataset([0])


def test_documented_curve_replaces_the_sine_and_drops_mirror():
    variables, attrs = build_curve_dataset(DOCUMENTED_FILES["curve.py"])
    for x, y in (
        ("x_train", "y_train"),
        ("x_grid", "true_grid"),
        ("x_validation", "true_validation"),
    ):
        expected = np.abs(4 * variables[x].values[..., 0] - 2) - 1
        np.testing.assert_allclose(variables[y].values, expected)
    assert "mirror" in attrs["notices"][0]

    config = make_sine_config(data={"curve": "curve.py:compute_curve"}) | {"only": "sine"}
    runs = plan_runs(config).values()
    assert not any("mirror" in run.settings.regularizers for run in runs)
    Path("curve.py").write_text(DOCUMENTED_FILES["curve.py"].replace("- 1", "- 0.5"))
    assert {run.path for run in runs}.isdisjoint(run.path for run in plan_runs(config).values())


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1.0", r"y of shape \(\)"),
        ("np.log(x)", "-inf at x = 0"),
        ("np.random.normal(x)", "determ"),
    ],
)
def test_invalid_curve_raises_user_error(expression, message):
    with pytest.raises(UserError, match=message):
        build_curve_dataset(f"import numpy as np\ncompute_curve = lambda x: {expression}")
