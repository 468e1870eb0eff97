"""The cost of each `training` key in a whole job, against a plain loop that evaluates as often."""

import math
from time import process_time

import custom_code
import torch
from cases import CASES, generate_data, get_recorded_steps, sample_batch_indices
from timing import print_table
from with_fitless import CUSTOM_CODE_FILE, time_job
from with_torch import build_network

from parts.steps import BRIEF_STEPS

CASE = CASES["table"]._replace(l2=0, steps=1500)
REPLICATE_COUNT, SPLITS = 10, ("train", "validation", "test")
OVERRIDES = {
    "none of them": {},
    "schedule": {"schedule": "cosine"},
    "warmup": {"warmup": 5},
    "clip_norm": {"clip_norm": 1},
    "optimizer": {"optimizer": f"{CUSTOM_CODE_FILE}:build_rmsprop"},
    "loss": {"loss": f"{CUSTOM_CODE_FILE}:compute_huber_loss"},
    "metric": {"metric": f"{CUSTOM_CODE_FILE}:compute_absolute_error"},
    "augment": {"augment": f"{CUSTOM_CODE_FILE}:add_jitter"},
}


def compute_squared_error(output, y):
    return (output[:, 0] - y).square()


def time_plain_loop(case, overrides):
    """Return one network's CPU seconds and final training loss."""
    x, y = map(torch.tensor, generate_data(case))
    network = build_network(case, seed=0)
    compute_loss = custom_code.compute_huber_loss if "loss" in overrides else compute_squared_error
    if "optimizer" in overrides:
        optimizer = custom_code.build_rmsprop(network, case.learning_rate)
    else:
        optimizer = torch.optim.Adam(network.parameters(), lr=case.learning_rate)
    (group,) = optimizer.param_groups
    evaluation_steps = get_recorded_steps(case.steps)

    start = process_time()
    for step, rows in enumerate(torch.tensor(sample_batch_indices(case, seed=0))):
        if "schedule" in overrides:
            group["lr"] = case.learning_rate * (1 + math.cos(math.pi * step / case.steps)) / 2
        if "warmup" in overrides:
            group["lr"] = case.learning_rate * min((step + 1) / overrides["warmup"], 1)
        inputs, targets = x[rows], y[rows]
        if "augment" in overrides:
            inputs, targets = custom_code.add_jitter(inputs, targets)
        optimizer.zero_grad()
        compute_loss(network(inputs), targets).mean().backward()
        if "clip_norm" in overrides:
            torch.nn.utils.clip_grad_norm_(network.parameters(), overrides["clip_norm"])
        optimizer.step()
        if step + 1 in evaluation_steps:
            for _ in SPLITS:
                with torch.no_grad():
                    output = network(x)
                final_loss = compute_loss(output, y).mean().item()
                if "metric" in overrides:
                    custom_code.compute_absolute_error(output, y).mean().item()
    return process_time() - start, final_loss


def main(options):
    brief_case = CASE._replace(steps=BRIEF_STEPS)
    case = brief_case if options.brief else CASE
    rows = []
    for name, overrides in OVERRIDES.items():
        time_job(brief_case, 2, "cpu", SPLITS, **overrides)  # a warm-up, to exclude imports
        time_plain_loop(brief_case, overrides)
        seconds, fitless_loss = time_job(
            case, REPLICATE_COUNT, "cpu", SPLITS, records=80, **overrides
        )
        fitless_cost = seconds / REPLICATE_COUNT / case.steps * 1e6
        seconds, plain_loss = time_plain_loop(case, overrides)
        plain_cost = seconds / case.steps * 1e6
        costs = f"{fitless_cost:,.1f}", f"{plain_cost:,.1f}", f"{fitless_cost / plain_cost:.3f}"
        rows.append([name, *costs, f"{fitless_loss:.4f}", f"{plain_loss:.4f}"])
    header = ["key", "fitless", "plain loop", "fitless ÷ it", "final loss", "the plain loop's"]
    print_table("Microseconds a network-step, with measuring", header, rows)
