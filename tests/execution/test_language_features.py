"""User code with lazy imports, deferred annotations and immutable containers."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError, validate_call

from fitless.core import user_code
from fitless.core.errors import UserError
from plain import SEQUENTIAL_EAGER, VECTORIZED_TRACED, make_run_config, make_toy_data, run_training

MODEL = """\
{header}
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        self.options = {options}

    def forward(self, x):
        return super().forward(x) * {gain}
"""
DATACLASS = "import dataclasses\n@dataclasses.dataclass({})\nclass Options:\n    gain: float"
NAMED_TUPLE = "import typing\nclass Options(typing.NamedTuple):\n    gain: float"
DECORATOR = """\
import functools
class Decorator:
    def __init__(self, function):
        functools.update_wrapper(self, function)
    def __call__(self):
        return self.__wrapped__()
class Options:
    @Decorator
    def get_gain() -> float:
        return 2.0
"""
TYPE_CHECKING_IMPORT = "import typing\nif typing.TYPE_CHECKING:\n    from torch import Tensor\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    user_code.unload_user_modules()


def train_model(header="", options="None", gain="2.0"):
    user_code.unload_user_modules()
    Path("mine.py").write_text(MODEL.format(header=header, options=options, gain=gain))
    return run_training(make_run_config(model={"module": "mine.py:Net"}, steps=6), make_toy_data())


@pytest.mark.parametrize(
    ("header", "options", "gain"),
    [
        (DATACLASS.format(""), "Options(2.0)", "self.options.gain"),
        (DATACLASS.format("frozen=True, slots=True"), "Options(2.0)", "self.options.gain"),
        (NAMED_TUPLE, "Options(2.0)", "self.options.gain"),
        ("class Options[T]:\n    gain: T = 2.0", "Options()", "self.options.gain"),
        (DECORATOR, "Options()", "self.options.get_gain()"),
        ("", "frozendict(gain=2.0)", "self.options['gain']"),
        ("import types", "types.MappingProxyType({'gain': 2.0})", "self.options['gain']"),
        ("", "torch.Size([2])", "self.options[0]"),
        ("UNSET = sentinel('UNSET')", "UNSET", "2.0"),
        ("type Gain = float", "Gain", "2.0"),
        ("lazy import helper", "None", "helper.GAIN"),
        ("lazy from helper import GAIN", "None", "GAIN"),
        ("lazy from helper import GAIN", "None", "(2.0 if self.training else GAIN)"),
        ("lazy import helper", "None", "(2.0 if self.options is None else helper.GAIN)"),
        ("lazy import absent", "None", "(2.0 if self.options is None else absent.GAIN)"),
    ],
)
def test_constant_state_is_vectorized_and_traced(header, options, gain):
    Path("helper.py").write_text("GAIN = 2.0")
    expected = train_model()
    actual = train_model(header, options, gain)
    assert actual["mode"].startswith(VECTORIZED_TRACED)
    np.testing.assert_array_equal(actual["test_loss"], expected["test_loss"])


@pytest.mark.parametrize(
    ("header", "options", "history"),
    [
        (DATACLASS.format("frozen=True"), "Options([])", "self.options.gain"),
        (NAMED_TUPLE, "Options([])", "self.options.gain"),
        ("", "frozendict(history=[])", "self.options['history']"),
        ("import types", "types.MappingProxyType({'history': []})", "self.options['history']"),
        ("lazy import helper", "None", "helper.history"),
        ("lazy from helper import history", "None", "history"),
    ],
)
def test_a_mutation_behind_an_immutable_or_lazy_value_is_detected(header, options, history):
    Path("helper.py").write_text("history = []")
    actual = train_model(header, options, f"({history}.append(1) or 2.0)")
    assert actual["mode"].startswith(f"{SEQUENTIAL_EAGER} (the code changes the Python value")


@pytest.mark.parametrize(
    ("header", "gain"),
    [
        ("lazy import effects.noise", "effects.noise.GAIN"),
        ("lazy from effects import noise", "noise.GAIN"),
        ("lazy import helper", "helper.GAIN"),
        ("__lazy_modules__ = ['helper']\nimport helper", "helper.GAIN"),
    ],
)
def test_a_lazy_import_runs_under_the_import_seed(header, gain):
    Path("helper.py").write_text("lazy from effects.noise import GAIN")
    Path("effects").mkdir()
    Path("effects/__init__.py").touch()
    Path("effects/noise.py").write_text("import random\nGAIN = random.random()")
    expected = train_model(gain=random.Random(user_code.IMPORT_SEED).random())
    actual = train_model(header, gain=gain)
    assert actual["mode"].startswith(VECTORIZED_TRACED)
    np.testing.assert_array_equal(actual["test_loss"], expected["test_loss"])
    assert sys.get_lazy_imports_filter() is None


def test_lazy_imports_may_be_circular():
    Path("mine.py").write_text("from first import get_gain")
    Path("first.py").write_text("lazy from second import GAIN\ndef get_gain(): return GAIN")
    Path("second.py").write_text("from first import get_gain\nGAIN = 2.0")
    assert user_code.load_reference("mine.py:get_gain")() == 2.0


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("helper", "helper.py, line 1: AttributeError"),
        ("absent", "mine.py:Net: ModuleNotFoundError: No module named 'absent'"),
    ],
)
def test_a_failing_lazy_import_of_the_referenced_name_is_a_user_error(module, message):
    Path("helper.py").write_text("None.gain")
    Path("mine.py").write_text(f"lazy from {module} import Net")
    with pytest.raises(UserError, match=message):
        user_code.load_reference("mine.py:Net")


def test_a_failing_lazy_import_is_reported_at_its_first_use():
    message = "mine.py, line 10: ModuleNotFoundError"
    with pytest.raises(UserError, match=message), user_code.wrap_user_errors():
        train_model("lazy import absent", gain="absent.GAIN")


def test_annotations_may_name_what_is_imported_only_for_type_checking():
    expected = train_model()
    Path("typed.py").write_text(
        MODEL.format(header=TYPE_CHECKING_IMPORT, options="None", gain="2.0")
        + "def build_model(initial: Tensor | None = None): return Net()\n"
        "def compute_penalty(model, x: Tensor, y: Tensor) -> Tensor: return 0 * x.sum()\n"
    )
    model, definitions = {"module": "typed.py:build_model"}, {"zero": "typed.py:compute_penalty"}
    actual = run_training(
        make_run_config({"zero": 1}, model=model, definitions=definitions, steps=6), make_toy_data()
    )
    assert actual["mode"].startswith(VECTORIZED_TRACED)
    np.testing.assert_allclose(actual["test_loss"], expected["test_loss"])


def test_a_jobs_arguments_are_validated_against_lazily_imported_types():
    namespace = {"__name__": __name__}
    exec(
        "lazy from fractions import Fraction\nlazy from pathlib import PurePath\n"
        "from pydantic import BaseModel\n"
        "class Settings(BaseModel, defer_build=True):\n    ratio: Fraction\n"
        "def run(out: PurePath, settings: Settings): return out.suffix, settings.ratio * 4",
        namespace,
    )
    run_job = validate_call(namespace["run"])
    assert run_job(out="run.nc", settings={"ratio": "1/2"}) == (".nc", 2)
    with pytest.raises(ValidationError, match="ratio"):
        run_job(out="run.nc", settings={"ratio": "half"})
