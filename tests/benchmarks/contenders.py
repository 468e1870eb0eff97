"""Run one contender on one case: python contenders.py NAME CASE REPLICATES STEPS [DEVICE]

It prints the duration of the steps in seconds and the first replicate's final training loss, as
JSON. `--beside` runs older checkouts through this command line, so its arguments and the names of
contenders and cases must not change.
"""

import importlib
import json
import os
import sys

from cases import CASES

#: Each contender's module, function and options. A process imports only that module.
CONTENDERS = {
    "fitless": ("with_fitless", "time_steps", {}),
    "fitless job": ("with_fitless", "time_job", {}),
    "fitless job, not static": ("with_fitless", "time_job", {"static": False}),
    "plain loop": ("with_torch", "time_plain_loop", {}),
    "torch.func": ("with_torch", "time_vmap", {}),
    "torch.compile": ("with_torch", "time_compiled_step", {}),
    "scan": ("with_jax", "time_scan", {}),
    "scan, vmap of 10": ("with_jax", "time_scan", {"vmap_size": 10}),
    "scan, vmap of all": ("with_jax", "time_scan", {"vmap_size": 1000}),
    "scan, slices": ("with_jax", "time_scan", {"use_slices": True}),
    "jitted steps": ("with_jax", "time_jitted_steps", {}),
    "jitted steps, slices": ("with_jax", "time_jitted_steps", {"use_slices": True}),
}


def run_contender(name, case, replicate_count, steps, device="cpu"):
    module, function, options = CONTENDERS[name]
    contender = getattr(importlib.import_module(module), function)
    return contender(
        CASES[case]._replace(steps=int(steps)), int(replicate_count), device, **options
    )


if __name__ == "__main__":
    print(json.dumps(run_contender(*sys.argv[1:])), flush=True)
    os._exit(0)  # skip the interpreter's shutdown, as fitless's jobs do
