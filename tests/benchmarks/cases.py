"""The benchmark cases. Only NumPy is imported, so a contender's start-up has only its imports."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    #: The width of each dense layer, from the inputs to the outputs.
    layer_sizes: tuple[int, ...]
    row_count: int
    batch_size: int
    steps: int
    learning_rate: float = 0.003
    optimizer: str = "adam"
    loss: str = "squared_error"
    l2: float = 0.0
    dropout: float = 0.0
    #: The kernel sizes of convolutions with `CHANNELS` channels, before the dense layers.
    kernels: tuple[int, ...] = ()
    #: A model in `custom_code`, in place of the built-in network.
    custom_model: str = ""

    @property
    def class_count(self):
        return {"squared_error": 0, "playground": 2, "cross_entropy": self.layer_sizes[-1]}[
            self.loss
        ]

    @property
    def weight_decay(self):
        """The penalty's gradient divided by the weight. The playground loss halves its penalty."""
        return self.l2 if self.loss == "playground" else 2 * self.l2


SINE = Case((1, 64, 64, 1), row_count=20, batch_size=20, steps=3000)
CASES = {
    "L2": SINE._replace(l2=0.003),
    "dropout": SINE._replace(dropout=0.3),
    "circle": Case((2, 8, 8, 8, 1), 50, 10, 4000, 0.03, "sgd", loss="playground", l2=0.03),
    "table": Case((12, 64, 64, 1), row_count=640, batch_size=64, steps=2000, l2=0.001),
    "CNN": Case((40, 10), 4000, 100, steps=120, loss="cross_entropy", kernels=(5, 3, 3)),
    "own": Case((1, 1), row_count=20, batch_size=20, steps=10_000, custom_model="Residual"),
    "ordinary": Case((12, 1), 640, 64, 10_000, optimizer="adamw", custom_model="build_mlp"),
}
CHANNELS = 25


def generate_data(case):
    """Return synthetic x and y. The cost of a step depends only on their shapes."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (case.row_count, case.layer_sizes[0])).astype(np.float32)
    if case.loss == "cross_entropy":
        return x, x[:, : case.layer_sizes[-1]].argmax(1)
    if case.loss == "playground":
        return x, (np.linalg.norm(x, axis=1) < 0.8).astype(int)
    return x, (np.sin(3 * x[:, 0]) + rng.normal(0, 0.25, case.row_count)).astype(np.float32)


def sample_initial_weights(case, seed):
    """Return fitless's He initialization, of shape (outputs, inputs[, kernel]) for each layer."""
    shapes, channels, length = [], 1, case.layer_sizes[0]
    for kernel in case.kernels:
        shapes.append((CHANNELS, channels, kernel))
        channels, length = CHANNELS, (length + 2 - kernel) // 2 + 1
    shapes += [pair[::-1] for pair in pairwise((channels * length, *case.layer_sizes[1:]))]
    rng = np.random.default_rng(seed)
    return [
        rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32) for shape in shapes
    ]


def sample_batch_indices(case, seed):
    """Return row indices of shape (steps, batch_size), shuffled in each epoch."""
    index_count = case.steps * case.batch_size
    epochs = np.tile(np.arange(case.row_count), (math.ceil(index_count / case.row_count), 1))
    shuffled = np.random.default_rng(seed).permuted(epochs, axis=1)
    return shuffled.ravel()[:index_count].reshape(case.steps, case.batch_size)


def get_recorded_steps(steps):
    """Return the steps at which a plain loop evaluates, as often as fitless does by default."""
    return set(np.geomspace(1, steps, 80).round().astype(int).tolist())
