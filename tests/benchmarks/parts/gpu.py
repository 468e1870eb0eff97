"""Steps of 20 and 1,000 replicates on a GPU, against JAX and a plain loop. See `--device`."""

from parts.steps import Workload, compare_contenders

JAX_VARIANTS = ["scan, vmap of all"]
WORKLOADS = [
    Workload("L2", 20, JAX_VARIANTS),
    Workload("L2", 1000, JAX_VARIANTS, step_fraction=0.1),
    Workload("dropout", 20, JAX_VARIANTS),
    Workload("dropout", 1000, JAX_VARIANTS, step_fraction=0.1),
    Workload("table", 20, JAX_VARIANTS),
    Workload("table", 1000, JAX_VARIANTS, step_fraction=0.1),
]


def main(options):
    workloads = WORKLOADS
    if options.device == "cpu":  # one core is slow enough to time far fewer steps
        workloads = [
            workload._replace(step_fraction=workload.step_fraction / 10) for workload in WORKLOADS
        ]
    compare_contenders(workloads, options, options.device)
