"""The JAX contenders. Each `time_` function returns its seconds and the final loss."""

from functools import partial
from time import perf_counter, process_time

import jax
import jax.numpy as jnp
import numpy as np
from cases import generate_data, sample_batch_indices, sample_initial_weights


class JaxTrainer:
    """Trains one network. `use_slices` computes convolutions as a matmul of sliced windows."""

    def __init__(self, case, device, use_slices):
        jax.config.update("jax_platforms", device)  # disables the fallback to the CPU
        jax.config.update("jax_default_matmul_precision", "highest")  # disables TF32 on a GPU
        self.case, self.use_slices = case, use_slices
        self.read_clock = process_time if device == "cpu" else perf_counter
        self.x, self.y = map(jnp.asarray, generate_data(case))

    def apply_convolution(self, h, weights):
        if not self.use_slices:
            return jax.lax.conv_general_dilated(
                h, weights, (2,), [(1, 1)], dimension_numbers=("NWC", "WIO", "NWC")
            )
        h, kernel = jnp.pad(h, [(0, 0), (1, 1), (0, 0)]), len(weights)
        windows = [h[:, offset : h.shape[1] - kernel + offset + 1 : 2] for offset in range(kernel)]
        return jnp.concatenate(windows, 2) @ weights.reshape(-1, weights.shape[2])

    def compute_loss(self, layers, x, y, key=None):
        case = self.case
        h = x[..., None] if case.kernels else x
        for layer_index, (weights, biases) in enumerate(layers[:-1]):
            h = self.apply_convolution(h, weights) if case.kernels else h @ weights
            h = jax.nn.relu(h + biases)
            if key is not None:  # split each random word into 16-bit numbers, as fitless does
                layer_key = jax.random.fold_in(key, layer_index)
                words = jax.random.bits(layer_key, (h.size // 2,), jnp.uint32)
                numbers = jax.lax.bitcast_convert_type(words, jnp.uint16).reshape(h.shape)
                h = jnp.where(numbers >= round(case.dropout * 2**16), h / (1 - case.dropout), 0)
        if case.kernels:
            h = h.mT.reshape(len(h), -1)
        out = h @ layers[-1][0] + layers[-1][1]
        if case.loss == "cross_entropy":
            return -jnp.mean(jnp.sum(jax.nn.log_softmax(out) * jax.nn.one_hot(y, out.shape[1]), 1))
        if case.loss == "playground":
            return jnp.mean((jnp.tanh(out[:, 0]) - (2 * y - 1)) ** 2) / 2
        return jnp.mean((out[:, 0] - y) ** 2)

    def run_step(self, seed, state, step_inputs):
        case, (layers, m, v), (step_number, rows) = self.case, state, step_inputs
        is_full_batch = case.batch_size == case.row_count
        batch = (self.x, self.y) if is_full_batch else (self.x[rows], self.y[rows])
        key = jax.random.fold_in(jax.random.key(seed), step_number) if case.dropout else None
        update = jax.grad(self.compute_loss)(layers, *batch, key)
        if case.l2:
            pairs = zip(update, layers, strict=True)
            update = [(gw + case.weight_decay * w, gb) for (gw, gb), (w, _) in pairs]
        if case.optimizer == "adam":
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, update)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, update)
            a, b = 1 / (1 - 0.9**step_number), 1 / (1 - 0.999**step_number)
            update = jax.tree.map(lambda m, v: a * m / (jnp.sqrt(b * v) + 1e-8), m, v)
        return (jax.tree.map(lambda p, u: p - case.learning_rate * u, layers, update), m, v), None

    def train_replicate(self, inputs, loop=jax.lax.scan):
        layers, rows, seed = inputs
        zeros = jax.tree.map(jnp.zeros_like, layers)
        step_inputs = (np.arange(1, self.case.steps + 1), rows)
        (layers, _, _), _ = loop(partial(self.run_step, seed), (layers, zeros, zeros), step_inputs)
        return layers

    def create_inputs(self, replicate_count):
        """Return the stacked (layers, batch indices, seed), and the seconds spent shuffling."""
        case = self.case
        weights_by_layer = zip(
            *(sample_initial_weights(case, seed) for seed in range(replicate_count)), strict=True
        )
        weights = [np.stack([w.T for w in layer]) for layer in weights_by_layer]
        layers = [(w, np.zeros((replicate_count, w.shape[-1]), np.float32)) for w in weights]
        start = self.read_clock()
        rows = np.stack([sample_batch_indices(case, seed) for seed in range(replicate_count)])
        shuffle_seconds = self.read_clock() - start if case.batch_size < case.row_count else 0
        return (layers, rows, np.arange(replicate_count)), shuffle_seconds

    def time_training(self, train, shuffle_seconds):
        """Add `shuffle_seconds`, since the other contenders' steps include shuffling."""
        start = self.read_clock()
        trained = jax.block_until_ready(train())
        seconds = self.read_clock() - start + shuffle_seconds
        first_replicate = jax.tree.map(lambda stacked: stacked[0], trained)
        return seconds, float(self.compute_loss(first_replicate, self.x, self.y))


def time_scan(case, replicate_count, device, vmap_size=1, use_slices=False):
    """Time the whole run as one compiled scan, over `vmap_size` replicates at a time."""
    trainer = JaxTrainer(case, device, use_slices)
    stacked_inputs, shuffle_seconds = trainer.create_inputs(replicate_count)
    batch_size = min(vmap_size, replicate_count) if vmap_size > 1 else None
    train_all = partial(jax.lax.map, trainer.train_replicate, batch_size=batch_size)
    train = jax.jit(train_all).lower(stacked_inputs).compile()
    jax.block_until_ready(train(stacked_inputs))  # the first call has a one-time overhead
    return trainer.time_training(partial(train, stacked_inputs), shuffle_seconds)


def time_jitted_steps(case, replicate_count, device, use_slices=False):
    """Time a jitted step in a Python loop."""
    trainer = JaxTrainer(case, device, use_slices)
    stacked_inputs, shuffle_seconds = trainer.create_inputs(replicate_count)
    run_step = jax.jit(partial(trainer.run_step, 0))

    def run_loop(_, state, steps):
        for step_inputs in zip(*steps, strict=True):
            state, _ = run_step(state, step_inputs)
        return state, None

    def train_replicates(count=replicate_count):
        replicate_inputs = [
            jax.tree.map(lambda stacked, index=index: stacked[index], stacked_inputs)
            for index in range(count)
        ]
        trained = [trainer.train_replicate(inputs, run_loop) for inputs in replicate_inputs]
        return jax.tree.map(lambda *layers: np.stack(layers), *trained)

    train_replicates(count=1)  # compiles
    return trainer.time_training(train_replicates, shuffle_seconds)
