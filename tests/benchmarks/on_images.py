"""Train one network on the images in the working directory: python on_images.py job|plain

`job` is fitless's training job, and `plain` is the loop that a user would write. Both print the
seconds spent on evaluation and the test error, as JSON.
"""

import copy
import gc
import json
import os
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
import yaml
from cases import get_recorded_steps
from custom_code import build_cnn
from torch.nn.functional import cross_entropy
from with_torch import configure_torch

lazy from fitless.storage import netcdf
lazy from fitless.training import job
lazy from fitless.training.recorder import Recorder
lazy from fitless.training.settings import RunConfig

VALIDATION_FRACTION = 0.16
#: Each split's fraction of the examples evaluated for a curve, and its minimum size, as in fitless.
SUBSETS = {"train": (0.2, 100), "validation": (0.6, 300), "test": (0.2, 100)}


def run_training_job(study):
    durations = []

    def record_duration(method):
        def call_method(*args):
            start = perf_counter()
            result = method(*args)
            durations.append(perf_counter() - start)
            return result

        return call_method

    Recorder.record_step = record_duration(Recorder.record_step)
    Recorder.collect_results = record_duration(Recorder.collect_results)
    dataset = max(Path("data/datasets").rglob("*.nc"), key=os.path.getsize)
    config = RunConfig(model=study["model"], training=study["training"], seeds=[0])
    gc.freeze()  # as the launcher does
    job.run(Path("run.nc"), dataset, config)
    variables, _ = netcdf.read_file(Path("run.nc"))
    return {"evaluation_seconds": sum(durations), "error": variables["test_error"].values[0, -1]}


@torch.no_grad()
def evaluate_network(network, x, y):
    """Return the error rate, and the loss that breaks its ties."""
    output = torch.cat([network.eval()(chunk / 255) for chunk in x.split(128)])
    network.train()
    return (output.argmax(1) != y).float().mean().item(), cross_entropy(output, y).item()


def run_plain_loop(study):
    """Evaluate as fitless does: on subsets for the curves, and on whole splits at the end."""
    configure_torch()
    torch.manual_seed(0)
    arrays = {name: torch.from_numpy(values) for name, values in np.load("images.npz").items()}
    x, y = arrays["x_train"], arrays["y_train"]
    validation_size = round(VALIDATION_FRACTION * len(x))
    splits = {
        "train": (x[validation_size:], y[validation_size:]),
        "validation": (x[:validation_size], y[:validation_size]),
        "test": (arrays["x_test"], arrays["y_test"]),
    }
    steps, batch_size = study["training"]["steps"], study["training"]["batch_size"]
    evaluation_steps = get_recorded_steps(steps)
    examples_per_record = steps * batch_size // (4 * len(evaluation_steps))
    network = build_cnn()
    optimizer = torch.optim.Adam(network.parameters(), lr=study["training"]["learning_rate"])

    x, y = splits["train"]
    order = torch.cat([torch.randperm(len(x)) for _ in range(steps * batch_size // len(x) + 1)])
    evaluation_seconds, best_metrics = 0, (np.inf, np.inf)
    for step, rows in enumerate(order.split(batch_size)[:steps], start=1):
        optimizer.zero_grad()
        cross_entropy(network(x[rows] / 255), y[rows]).backward()
        optimizer.step()
        if step in evaluation_steps:
            start, metrics = perf_counter(), {}
            for name, (inputs, targets) in splits.items():
                fraction, min_size = SUBSETS[name]
                size = max(round(examples_per_record * fraction), min_size)
                metrics[name] = evaluate_network(network, inputs[:size], targets[:size])
            if metrics["validation"] < best_metrics:
                best_metrics, best_step = metrics["validation"], step
                best_network = copy.deepcopy(network)
            evaluation_seconds += perf_counter() - start

    start = perf_counter()
    final_metrics = {
        name: evaluate_network(network, *examples) for name, examples in splits.items()
    }
    if best_step != steps:
        evaluate_network(best_network, *splits["validation"])
        evaluate_network(best_network, *splits["test"])
    torch.save([network.state_dict(), best_network.state_dict()], "networks.pt")
    return {
        "evaluation_seconds": evaluation_seconds + perf_counter() - start,
        "error": final_metrics["test"][0],
    }


if __name__ == "__main__":
    config = yaml.safe_load(Path("config.yaml").read_text())
    run_contender = {"job": run_training_job, "plain": run_plain_loop}[sys.argv[1]]
    print(json.dumps(run_contender(config["studies"]["images"])))
