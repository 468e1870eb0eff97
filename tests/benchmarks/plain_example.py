"""A plain loop for a study of docs/examples.md: plain_example.py SETTINGS_JSON ARRAYS CURVE_SIZE

As a training job does, it evaluates `CURVE_SIZE` examples at each record, and all at the end.
"""

import json
import runpy
import sys

import numpy as np
import torch
from torch.nn import functional

torch.set_num_threads(1)
torch.set_flush_denormal(True)
settings, arrays_path, curve_size = json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3])
training, (file, name) = settings["training"], settings["model"]["module"].split(":")
network = runpy.run_path(file)[name](**settings["model"]["arguments"])
with np.load(arrays_path) as arrays:
    x, y = torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"])


def compute_loss(rows):
    inputs = x[rows] / 255 if x.dtype == torch.uint8 else x[rows].long()
    return functional.cross_entropy(network(inputs).flatten(0, -2), y[rows].long().flatten())


@torch.no_grad()
def evaluate_examples(count):
    network.eval()
    total = sum(compute_loss(rows).item() for rows in torch.arange(count).split(32))
    network.train()
    return total


optimizer = torch.optim.AdamW(network.parameters(), training["learning_rate"], weight_decay=0.1)
for step in range(1, training["steps"] + 1):
    optimizer.zero_grad()
    compute_loss(torch.randint(len(x), (training["batch_size"],))).backward()
    optimizer.step()
    if step % (training["steps"] // training["records"]) == 0:
        evaluate_examples(curve_size)
print(evaluate_examples(len(x)) if curve_size < len(x) else "")
