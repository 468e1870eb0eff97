"""The task of a user's arrays or data function, and the notices about their values."""

from pathlib import Path

import numpy as np
import pytest

from fitless import datasets
from fitless.core import user_code
from fitless.core.errors import UserError
from fitless.datasets import function, metadata, targets
from fitless.datasets.arrays import ArraySource
from fitless.datasets.function_summary import summarize_function

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(150, 4)), RNG.normal(size=150)
LABELS = RNG.integers(3, size=150)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    user_code.unload_user_modules()


def load_arrays(task=None, **arrays):
    np.savez("a.npz", **arrays)
    datasets.run("data.nc", ArraySource, {"source": "arrays", "arrays": "a.npz", "task": task}, [1])
    return metadata.read_dataset("data.nc")[1:]


def load_function(task=None, *, x, y):
    """The function returns the rows of `x`, with noise if they are floats, and those of `y`."""
    np.savez("a.npz", x=x, y=y)
    Path("mine.py").write_text(
        "import numpy as np\n"
        "def draw(rng, size):\n"
        "    x, y = np.load('a.npz').values()\n"
        "    rows = rng.permutation(size)\n"
        "    noise = rng.normal(1, 0.01, x.shape) if x.dtype == float else 1\n"
        "    return x[rows] * noise, y[rows]\n"
    )
    sizes = {"train_size": len(x), "validation_size": 0, "test_size": len(x)}
    source = function.FunctionSource(source="function", function="mine.py:draw", task=task, **sizes)
    function.run(Path("data.nc"), source, [0, 1], summarize_function(source, 2))
    return metadata.read_dataset("data.nc")[1:]


both_sources = pytest.mark.parametrize("load", [load_arrays, load_function])


@both_sources
@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (LABELS.astype(np.float32), LABELS),
        (np.eye(3)[LABELS], LABELS),
        (np.eye(3, dtype=bool)[LABELS], LABELS),
        (LABELS * 20, LABELS * 20),
    ],
    ids=["whole floats", "one-hot floats", "one-hot booleans", "sparse integers"],
)
def test_ambiguous_targets_require_the_task(load, y, labels):
    with pytest.raises(UserError, match=r"classes or quantities. Set data.task"):
        load(x=X, y=y)
    examples, dataset_metadata = load("classification", x=X, y=y)
    assert (dataset_metadata.classes, examples.y.ndim) == (labels.max() + 1, 1)
    assert examples.y.mean() == pytest.approx(labels.mean())
    examples, dataset_metadata = load("regression", x=X, y=y)
    assert (dataset_metadata.classes, examples.y.dtype.kind) == (0, "f")
    assert examples.y.mean(axis=0) == pytest.approx(y.mean(axis=0))


@pytest.mark.parametrize(
    ("y", "class_count"),
    [(NOISE, 0), (1e5 + LABELS, 0), (1.0 * (X > 0), 0), (LABELS + 1, 4), (NOISE > 0, 2)],
)
def test_unambiguous_targets_need_no_task(y, class_count):
    assert load_arrays(x=X, y=y)[1].classes == class_count


@both_sources
@pytest.mark.parametrize("class_count", [2, 5])
def test_per_position_labels_keep_their_ignored_positions(load, class_count):
    y = np.random.default_rng(3).integers(class_count, size=(150, 4), dtype=np.int16)
    y[::3, :2] = targets.IGNORED_LABEL
    examples, dataset_metadata = load(x=X, y=y)
    assert (dataset_metadata.classes, dataset_metadata.positions) == (class_count, 4)
    assert (examples.y.dtype, examples.y.mean()) == (np.int16, pytest.approx(y.mean()))
    assert (examples.rows["train"] >= 0).all()
    y[7] = targets.IGNORED_LABEL
    with pytest.raises(UserError, match="-100 at every position"):
        load(x=X, y=y)


def test_integer_rows_of_zeros_and_ones_require_the_task():
    with pytest.raises(UserError, match="rows of the integers 0 and 1"):
        load_arrays(x=X, y=(X > 0).astype(int))


@pytest.mark.parametrize("y", [NOISE, LABELS - 1, LABELS * 1000])
def test_classification_requires_class_indices(y):
    with pytest.raises(UserError, match="class indices are whole numbers from 0"):
        load_arrays("classification", x=X, y=y)


@pytest.mark.parametrize(
    ("test_y", "message"),
    [
        (LABELS[100:] + 1, "Class 3 occurs .* in the test set's y, and never in the training"),
        (np.zeros(50, int), "in the training set's y, and never in the test"),
    ],
)
def test_sets_with_different_classes_are_rejected(test_y, message):
    with pytest.raises(UserError, match=message):
        load_arrays(x_train=X[:100], y_train=LABELS[:100], x_test=X[100:], y_test=test_y)


def test_randomly_divided_sets_have_the_same_classes():
    rng, exclusive_count = np.random.default_rng(1), 0
    for _ in range(300):
        frequencies = rng.dirichlet(np.full(rng.integers(2, 200), 0.3))
        train_y, test_y = (
            rng.choice(len(frequencies), rng.integers(10, 500), p=frequencies) for _ in range(2)
        )
        targets.check_same_classes(train_y, test_y, "test", "a.npz")
        exclusive_count += set(train_y) != set(test_y)
    assert exclusive_count > 200


@both_sources
@pytest.mark.parametrize(
    ("x", "y", "names"),
    [
        (X, NOISE, ""),
        (X * [1, 1, 300, 1], NOISE, "x"),
        (X / 1e4, NOISE + 50, "xy"),
        (X, NOISE / 1e3, "y"),
        (X * [1, 1, 0, 1], LABELS, ""),
    ],
)
def test_values_far_from_unit_scale_get_a_notice(load, x, y, names):
    notices = load(x=x, y=y)[1].notices
    assert [notice.split(" are far from unit scale")[0][-1] for notice in notices] == list(names)


def test_test_examples_that_also_train_are_counted():
    rows = np.r_[0:7, 120:150]
    sets = {"x": X[:100], "y": LABELS[:100], "x_test": X[rows], "y_test": LABELS[rows]}
    sets |= {"x_validation": X[100:120], "y_validation": LABELS[100:120]}
    (notice,) = load_arrays(**sets)[1].notices
    assert notice.startswith("7 of the first replicate's 37 test examples are also in its training")


def test_function_with_a_finite_set_of_token_sequences_gets_a_notice():
    tokens = np.random.default_rng(2).integers(30, size=(150, 12))
    (notice,) = load_function(x=tokens, y=LABELS)[1].notices
    assert notice.startswith("150 of the first replicate's 150 test examples")
