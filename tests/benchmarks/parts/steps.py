"""The cost of a built-in network's step, against JAX, a plain loop and another checkout."""

from importlib.util import find_spec
from typing import NamedTuple

from cases import CASES
from timing import measure_contender, print_table


class Workload(NamedTuple):
    case: str
    replicate_count: int
    #: The JAX contenders, of which the fastest is reported.
    jax_variants: list[str]
    #: The fraction of the case's steps that is run.
    step_fraction: float = 1


WORKLOADS = [
    Workload("L2", 10, ["scan"]),
    Workload("L2", 20, ["scan", "scan, vmap of all"]),
    Workload("dropout", 20, ["scan", "scan, vmap of all"]),
    Workload("circle", 100, ["scan", "scan, vmap of 10", "scan, vmap of all"]),
    Workload("table", 10, ["scan", "scan, vmap of all"]),
    Workload("CNN", 10, ["scan, slices", "jitted steps", "jitted steps, slices"]),
]
ROUND_COUNT = 3
BRIEF_STEPS = 10


def measure_workload(workload, options, device):
    """Return each contender's lowest cost, and the name of the fastest JAX variant."""
    full_steps = round(CASES[workload.case].steps * workload.step_fraction)
    steps = BRIEF_STEPS if options.brief else full_steps
    arguments = workload.case, workload.replicate_count, steps, device
    variants = workload.jax_variants if find_spec("jax") else []
    fitless_costs, beside_costs, jax_costs = [], [], []
    for _ in range(1 if options.brief else ROUND_COUNT):  # interleaved, so drift affects all
        fitless_costs.append(measure_contender("fitless", *arguments))
        if options.beside and device == "cpu":
            beside_costs.append(measure_contender("fitless", *arguments, root=options.beside))
        jax_costs += [(measure_contender(variant, *arguments), variant) for variant in variants]
        if jax_costs:
            variants = [min(jax_costs)[1]]
    best_costs = {"fitless": min(fitless_costs)}
    if beside_costs:
        best_costs["the other checkout"] = min(beside_costs)
    if jax_costs:
        best_costs["JAX"] = min(jax_costs)[0]
    best_costs["plain loop"] = measure_contender("plain loop", workload.case, 1, steps, device)
    return best_costs, "".join(variants)


def compare_contenders(workloads, options, device):
    cost_rows, loss_rows = [], []
    for workload in workloads:
        best_costs, variant = measure_workload(workload, options, device)
        fitless_cost, *other_costs = (cost.microseconds for cost in best_costs.values())
        cells = [f"{fitless_cost:,.2f}"]
        for other in other_costs:
            cells += [f"{other:,.2f}", f"{fitless_cost / other:.3f}"]
        cost_rows.append([workload.case, workload.replicate_count, *cells, variant])
        loss_rows.append([workload.case, *(f"{cost.loss:.4f}" for cost in best_costs.values())])
    header = ["case", "stacked", "fitless"]
    for other in list(best_costs)[1:]:
        header += [other, "fitless ÷ it"]
    print_table(f"Microseconds a network-step, on {device}", [*header, "JAX's form"], cost_rows)
    print_table(
        "Final training loss, to show that the work is the same", ["case", *best_costs], loss_rows
    )


def main(options):
    compare_contenders(WORKLOADS, options, "cpu")
