"""Whichever execution mode is selected for user code, its results equal those of a plain loop."""

import random
import runpy
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from fitless.core.rng import RngState
from fitless.execution.errors import TraceError
from fitless.execution.jit.guards import GuardedTracedFunction
from fitless.execution.preservation import preserve_state
from fitless.execution.runners import SequentialRunner
from fitless.execution.snapshots import Snapshot
from fitless.regularizers import Regularizer
from fitless.training import mode_selection
from fitless.training.stored import load_network
from plain import (
    SEQUENTIAL_EAGER,
    SEQUENTIAL_TRACED,
    VECTORIZED_TRACED,
    assert_same_state,
    build_seeded_network,
    compute_mse,
    get_tensors,
    make_run_config,
    make_toy_data,
    run_job,
    run_training,
    step_optimizer,
)

PATTERNS_FILE = Path(__file__).parents[1] / "user_code" / "code_patterns.py"
DATA, STEPS, SEEDS = make_toy_data(), 14, (3, 8)
# The first optimizer imports torch's compiler. Do that before the heap is frozen, so that each
# replicate's garbage collection skips those modules.
torch.optim.SGD([torch.zeros(1)])


def run_patterns_file():
    """Run `PATTERNS_FILE` as a fresh interpreter would, and return its globals."""
    sys.path.insert(0, str(PATTERNS_FILE.parent))
    sys.modules.pop("helper_module", None)
    namespace = runpy.run_path(str(PATTERNS_FILE))
    del sys.path[0], sys.modules["helper_module"]
    return namespace


def make_pattern_config(name, penalty=None, strength=None, **options):
    model = {"module": f"{PATTERNS_FILE}:{name}"}
    options = {"steps": STEPS, "records": 4, "seeds": SEEDS} | options
    if penalty:
        options["regularizers"] = {"penalty": strength}
        options["definitions"] = {"penalty": f"{PATTERNS_FILE}:{penalty}"}
    return make_run_config(model=model, **options)


def assert_matches_plain_loop(
    result, name, data, penalty=None, strength=0, batch_size=12, atol=1e-7
):
    x, y = get_tensors(data)
    for index, seed in enumerate(SEEDS):
        namespace = run_patterns_file()
        network = build_seeded_network(namespace[name], seed)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        for step in range(STEPS):
            rows = (step * batch_size + torch.arange(batch_size)) % 12
            loss = compute_mse(network, x[rows], y[rows])
            if penalty:
                loss = loss + strength * namespace[penalty](network, x[rows], y[rows])
            step_optimizer(optimizer, loss)
        assert_same_state(result, index, network, atol)
        expected = compute_mse(network.eval(), *get_tensors(data, "test")).item()
        assert result["test_loss"][index, -1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "mode", "reason"),
    [
        ("GlobalConstant", VECTORIZED_TRACED, ""),
        ("CachedConstant", VECTORIZED_TRACED, ""),
        ("Configured", VECTORIZED_TRACED, ""),
        ("BranchOnMode", VECTORIZED_TRACED, ""),
        ("BufferAsCounter", VECTORIZED_TRACED, ""),
        ("TensorAsCounter", VECTORIZED_TRACED, ""),
        ("ForwardHook", VECTORIZED_TRACED, ""),
        ("ClippingHook", SEQUENTIAL_TRACED, "gradient hooks"),
        ("ClippingInForward", SEQUENTIAL_TRACED, "other torch functions"),
        ("BackwardHook", SEQUENTIAL_TRACED, "gradient hooks"),
        ("AccumulationHook", SEQUENTIAL_TRACED, "gradient hooks"),
        ("ParameterAlias", SEQUENTIAL_TRACED, "results differ"),
        ("RandomThreshold", SEQUENTIAL_TRACED, "'threshold' differs between replicates"),
        ("GlobalInitializer", SEQUENTIAL_TRACED, "'RNG' differs between replicates"),
        ("MergedForEvaluation", SEQUENTIAL_TRACED, "RuntimeError in vectorized mode"),
        ("CustomBackward", SEQUENTIAL_TRACED, "RuntimeError in vectorized mode"),
        ("StochasticDepth", SEQUENTIAL_EAGER, "global generator of Python"),
        ("PrivateGenerator", SEQUENTIAL_EAGER, "value 'rng'"),
        ("Reseeding", SEQUENTIAL_EAGER, "calls "),
        ("GlobalCounter", SEQUENTIAL_EAGER, "value 'call_count'"),
        ("ClassCounter", SEQUENTIAL_EAGER, "value 'call_count'"),
        ("HelperCounter", SEQUENTIAL_EAGER, "value 'step'"),
        ("ClosureCounter", SEQUENTIAL_EAGER, "value 'count'"),
        ("ArrayCounter", SEQUENTIAL_EAGER, "value 'count'"),
        ("DefaultArgumentCounter", SEQUENTIAL_EAGER, "changes the Python value"),
        ("IteratorCounter", SEQUENTIAL_EAGER, "'steps' is an opaque count"),
        ("CounterInHook", SEQUENTIAL_EAGER, "value 'history'"),
        ("FeatureCaptureHook", SEQUENTIAL_EAGER, "value 'first'"),
        ("BranchOnValue", SEQUENTIAL_EAGER, "reads a tensor's values"),
        ("ClockReading", SEQUENTIAL_EAGER, "calls time()"),
        ("Printing", SEQUENTIAL_EAGER, "calls print()"),
    ],
)
def test_a_model_pattern_selects_its_mode_and_matches_a_plain_loop(name, mode, reason):
    result = run_training(make_pattern_config(name), DATA)
    assert_matches_plain_loop(result, name, DATA)
    assert result["mode"].startswith(mode)
    assert reason in result["mode"]


def test_a_padding_index_prevents_vectorization_though_the_first_batch_has_no_padding():
    data = make_toy_data()
    for split in ("train", "validation", "test"):
        data[f"x_{split}"] = (data[f"x_{split}"] * 9 % 4 + 1).astype(int)
    data["x_train"][0, 4:, -1] = 0
    result = run_training(make_pattern_config("PaddedEmbedding", batch_size=4, shuffle=False), data)
    assert_matches_plain_loop(result, "PaddedEmbedding", data, batch_size=4)
    assert result["mode"].startswith(SEQUENTIAL_TRACED)


@pytest.mark.parametrize(
    ("penalty", "strength", "mode"),
    [
        ("compute_expiring_penalty", 1, SEQUENTIAL_EAGER),
        ("compute_trainable_penalty", 1e-6, SEQUENTIAL_TRACED),
    ],
)
def test_a_penalty_pattern_selects_its_mode_and_matches_a_plain_loop(penalty, strength, mode):
    result = run_training(make_pattern_config("Net", penalty, strength), DATA)
    assert_matches_plain_loop(result, "Net", DATA, penalty, strength, atol=1e-11)
    assert result["mode"].startswith(mode)


@pytest.mark.parametrize("static", [True, False])
def test_a_random_global_is_the_same_in_any_seed_batch_and_after_loading(static, tmp_path):
    single = run_training(make_pattern_config("GlobalConstant", seeds=[3], static=static), DATA)
    batched = run_training(make_pattern_config("GlobalConstant", seeds=[8, 3], static=static), DATA)
    np.testing.assert_allclose(single["test_loss"][0], batched["test_loss"][1])
    path = run_job(tmp_path, make_pattern_config("GlobalConstant", static=static), DATA)
    network = load_network(path, 3)
    loss = compute_mse(network, *get_tensors(DATA, "test")).item()
    assert loss == pytest.approx(single["test_loss"][0, -1])


def test_a_job_with_user_code_logs_its_mode_and_fallback_reason_in_one_line(tmp_path, capsys):
    # With more steps the counter would change the outputs, and the run could not be loaded.
    run_job(tmp_path, make_pattern_config("ClassCounter", steps=3), DATA)
    assert capsys.readouterr().err == (
        f"fitless: {PATTERNS_FILE}:ClassCounter: execution mode: sequential, eager "
        "(the code changes the Python value 'call_count')\n"
    )
    run_job(tmp_path, make_run_config(steps=2), DATA)
    assert not capsys.readouterr().err


def test_static_defaults_to_true_and_false_gives_the_same_results_eagerly():
    assert make_run_config(static=True).model_dump() == make_run_config().model_dump()
    strengths = {"dropout": 0.2, "l2": 0.01, "mixup": 0.3, "early_stopping": 5}
    traced, eager = (
        run_training(make_run_config(strengths, static=static, batch_size=5), DATA)
        for static in (True, False)
    )
    assert traced.pop("mode").startswith(VECTORIZED_TRACED)
    assert eager.pop("mode") == f"{SEQUENTIAL_EAGER} (training.static is false)"
    assert traced.keys() == eager.keys()
    for name, values in traced.items():
        np.testing.assert_allclose(eager[name], values, atol=1e-6, err_msg=name)


class PeriodicDecay(Regularizer):
    """Its state has the initial value in every step at which the guards check it."""

    is_active = False

    def should_stop(self, step):
        self.is_active = step % 5 == 0
        return False

    def after_update(self):
        if self.is_active:
            self.trainer.networks.flat.mul_(self.strength)


class GradientNoise(Regularizer):
    def revise_gradient(self):
        gradient = self.trainer.gradient.flat
        gradient += self.strength * torch.randn_like(gradient)


class StreamNoise(Regularizer):
    def after_update(self):
        noise = self.random.draw(lambda rng: rng.random(1) < 0.2)
        self.trainer.networks.parameters["dense.0.bias"].add_(self.strength * noise)


class GlobalRandomAugmentation(Regularizer):
    def augment(self, x, y):
        return x + self.strength * random.random(), y


@pytest.mark.parametrize(
    "regularizer", [PeriodicDecay, GradientNoise, StreamNoise, GlobalRandomAugmentation]
)
def test_a_hook_on_stacked_replicates_matches_a_single_replicate(regularizer):
    options = {"definitions": {"custom": f"{__file__}:{regularizer.__name__}"}, "steps": 14}
    batched = run_training(make_run_config({"custom": 0.5}, **options), DATA)
    config = make_run_config({"custom": 0.5}, seeds=[8], static=False, **options)
    single = run_training(config, DATA)
    np.testing.assert_allclose(batched["weight_0"][1], single["weight_0"][0], atol=1e-9)


def build_wide_network():
    return nn.Sequential(nn.Linear(3, 4000), nn.Tanh(), nn.Linear(4000, 1))


def test_a_large_model_trains_eagerly():
    config = make_run_config(model={"module": f"{__file__}:build_wide_network"}, steps=2)
    result = run_training(config, make_toy_data(size=64))
    assert result["mode"].startswith(SEQUENTIAL_EAGER)
    assert result["mode"].endswith("kB per operation exceeds the tracing limit of 256 kB)")


def test_mode_selection_costs_a_large_model_one_forward_pass(monkeypatch):
    monkeypatch.setattr(mode_selection, "MAX_TRACED_BYTES", 0)
    grad_flags = []
    monkeypatch.setattr(torch.Tensor, "tanh", lambda h: grad_flags.append(h.requires_grad) or h)
    run_training(make_pattern_config("Net"), DATA)
    assert sum(grad_flags) == 2 * (1 + STEPS * len(SEEDS))


def test_sequential_replicates_are_in_memory_one_at_a_time(monkeypatch):
    live_modules = weakref.WeakSet()
    live_counts = set()
    run_backward = SequentialRunner.run_backward

    def count_live_modules(runner, loss):
        live_modules.add(runner.module)
        live_counts.add(len(live_modules))
        run_backward(runner, loss)

    monkeypatch.setattr(SequentialRunner, "run_backward", count_live_modules)
    options = {"seeds": range(4), "steps": 2}
    config = make_pattern_config("FeatureCaptureHook", "compute_expiring_penalty", 1, **options)
    run_training(config, DATA)
    assert live_counts == {1}


def test_only_one_copy_of_a_user_modules_globals_is_in_memory(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch, weakref\n"
        "DATA = torch.zeros(3)\n"
        "torch.copies.append(weakref.ref(DATA))\n"
        "assert sum(copy() is not None for copy in torch.copies) == 1\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x + DATA)\n"
    )
    model = {"module": f"{tmp_path}/mine.py:Net"}
    model["arguments"] = {"in_features": 3, "out_features": 1}
    with mock.patch.object(torch, "copies", [], create=True):
        result = run_training(make_run_config(model=model, steps=5), DATA)
        assert result["mode"].startswith(VECTORIZED_TRACED)
        run_training(make_run_config(model=model, steps=5, static=False), DATA)


def call_until_trace_error(function):
    traced = GuardedTracedFunction(function, [])
    with pytest.raises(TraceError) as error:
        for _ in range(500):
            traced()
    return traced.call_count, str(error.value)


def test_a_periodic_comparison_detects_a_change_that_snapshots_miss():
    total, increments = torch.zeros(()), iter([1, 1, 1] + [2] * 500)
    assert call_until_trace_error(lambda: total.add_(next(increments))) == (
        40,
        "the operations of step 40 differ from the trace",
    )


def test_a_replay_that_differs_from_the_eager_result_is_detected():
    """The operator's schema declares no mutation, so dead code elimination removes it."""
    library = torch.library.Library("fitless_patterns", "FRAGMENT")
    library.define("undeclared_increment(Tensor count) -> Tensor")
    library.impl("undeclared_increment", lambda count: count.add_(1).clone(), "CPU")
    count = torch.zeros(1)

    def increment_count():
        torch.ops.fitless_patterns.undeclared_increment(count)

    reason = "traced and eager results differ: error norm 1 exceeds 0.03"
    assert call_until_trace_error(increment_count) == (4, reason)


def test_a_snapshot_distinguishes_equal_objects_by_identity():
    stages = [nn.Tanh(), nn.Tanh()]
    state = {"current": stages[0], "stages": stages}
    before = Snapshot([state])
    state["current"] = stages[1]
    assert before.find_difference(Snapshot([state]))


def test_preserve_state_restores_each_type_of_python_state():
    namespace = run_patterns_file()
    class_names = ["PrivateGenerator", "GlobalCounter", "ClassCounter", "ClosureCounter"]
    class_names += ["FeatureCaptureHook", "ArrayCounter", "DefaultArgumentCounter"]
    networks = [namespace[name]() for name in class_names]
    for network in networks:
        before = Snapshot([network])
        with preserve_state([network]):
            network(torch.ones(2, 3))
            assert before.find_difference(Snapshot([network]))
        assert before.find_difference(Snapshot([network])) is None


def test_rng_state_allows_cuda_generators_to_appear_after_it_is_saved(monkeypatch):
    rng_state, first_sample = RngState(), torch.rand(())
    monkeypatch.setattr(torch.cuda, "default_generators", (torch.Generator(),))
    rng_state.restore_generators()
    assert not rng_state.has_advanced()
    assert torch.rand(()) == first_sample
