"""An ablation of the JIT's optimizations: the slowdown of a traced step without each one."""

from time import process_time
from unittest import mock

from cases import CASES
from timing import print_table
from with_fitless import build_case_trainer

from fitless.execution.jit import lowering, matmul, passes

REPLICATE_COUNTS = {"L2": 20, "circle": 100, "table": 10, "CNN": 10, "own": 10}
ROUND_COUNT, SECONDS_PER_ROUND = 15, 0.01
#: After this many steps, the trace is compiled and its first comparison with an eager call is done.
WARMUP_STEPS = 5


def create_ablation_patches():
    """Return the patch that disables each optimization. "nothing" measures the noise."""
    patches = {"nothing": mock.patch.object(passes, "PASSES", passes.PASSES)}
    for omitted in passes.PASSES:
        remaining = [run_pass for run_pass in passes.PASSES if run_pass is not omitted]
        patches[omitted.__name__] = mock.patch.object(passes, "PASSES", remaining)
    patches["NumPy's products"] = mock.patch.object(matmul, "should_use_numpy", lambda *_: False)
    patches["torch's functions in place of its operators"] = mock.patch.multiple(
        lowering, TORCH_FUNCTIONS=set(), TENSOR_METHODS=set()
    )
    return patches


def start_training(name, round_count, steps_per_round):
    """Return an iterator past its warm-up, which trains `steps_per_round` steps at each `next`."""
    pause_steps = [WARMUP_STEPS + index * steps_per_round for index in range(round_count + 1)]
    case = CASES[name]._replace(steps=pause_steps[-1])
    training = build_case_trainer(case, REPLICATE_COUNTS[name]).train_until(pause_steps)
    next(training)
    return training


def time_round(training):
    start = process_time()
    next(training)
    return process_time() - start


def measure_slowdowns(name, round_count):
    seconds_per_step = time_round(start_training(name, 1, 10)) / 10
    steps_per_round = max(round(SECONDS_PER_ROUND / seconds_per_step), 2)
    trainings = [start_training(name, round_count, steps_per_round)]
    for patch in create_ablation_patches().values():
        with patch:
            trainings.append(start_training(name, round_count, steps_per_round))
    seconds_by_round = [list(map(time_round, trainings)) for _ in range(round_count)]
    full_seconds, *ablated_seconds = map(min, zip(*seconds_by_round, strict=True))
    return [f"{seconds / full_seconds - 1:+.0%}" for seconds in ablated_seconds]


def main(options):
    round_count = 1 if options.brief else ROUND_COUNT
    columns = [measure_slowdowns(name, round_count) for name in REPLICATE_COUNTS]
    rows = zip(create_ablation_patches(), *columns, strict=True)
    print_table("How much longer a replayed step takes", ["without", *REPLICATE_COUNTS], rows)
