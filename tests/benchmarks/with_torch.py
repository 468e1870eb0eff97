"""The PyTorch contenders. Each `time_` function returns its seconds and the final loss."""

import os
import tempfile
from itertools import repeat
from time import perf_counter, process_time

import custom_code
import numpy as np
import torch
from cases import generate_data, sample_batch_indices, sample_initial_weights
from torch import nn

#: The first steps, which may trace or compile, count as start-up.
WARMUP_STEPS = 3
LOSSES = {
    "squared_error": lambda out, y: nn.functional.mse_loss(out[:, 0], y),
    "playground": lambda out, y: nn.functional.mse_loss(out[:, 0].tanh(), 2.0 * y - 1) / 2,
    "cross_entropy": nn.functional.cross_entropy,
}


def read_clock(device):
    """Return CPU time in seconds, or for a GPU the wall time after synchronizing."""
    if device == "cpu":
        return process_time()
    torch.cuda.synchronize()
    return perf_counter()


def configure_torch():
    """Use one thread and flush denormals, both of which are faster here, and disable TF32."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.conv.fp32_precision = "ieee"


def build_network(case, seed):
    if case.custom_model:
        torch.manual_seed(seed)
        return getattr(custom_code, case.custom_model)()
    modules = [nn.Unflatten(1, (1, -1))] if case.kernels else []
    *hidden_weights, output_weights = sample_initial_weights(case, seed)
    for weights in hidden_weights:
        modules += [_build_layer(weights), nn.ReLU()]
        if case.dropout:
            modules.append(nn.Dropout(case.dropout))
    if case.kernels:
        modules.append(nn.Flatten())
    return nn.Sequential(*modules, _build_layer(output_weights))


def _build_layer(weights):
    outputs, inputs, *kernel = weights.shape
    if kernel:
        layer = nn.Conv1d(inputs, outputs, *kernel, stride=2, padding=1)
    else:
        layer = nn.Linear(inputs, outputs)
    layer.weight.data = torch.tensor(weights)
    nn.init.zeros_(layer.bias)
    return layer


def time_plain_loop(case, replicate_count, device):
    """Time `torch.optim` on one replicate at a time."""
    configure_torch()
    x, y = (torch.tensor(values, device=device) for values in generate_data(case))
    compute_loss = LOSSES[case.loss]
    seconds, losses = 0, []
    for seed in range(replicate_count):
        network = build_network(case, seed).to(device)
        groups = [
            {
                "params": [p for p in network.parameters() if p.ndim > 1],
                "weight_decay": case.weight_decay,
            },
            {"params": [p for p in network.parameters() if p.ndim == 1]},
        ]
        optimizer_class = torch.optim.SGD if case.optimizer == "sgd" else torch.optim.Adam
        optimizer = optimizer_class(groups, lr=case.learning_rate)
        if case.optimizer == "adamw":
            optimizer = custom_code.build_adamw(network, case.learning_rate)
        for step, rows in enumerate(torch.tensor(sample_batch_indices(case, seed), device=device)):
            if step == WARMUP_STEPS:
                start = read_clock(device)
            inputs, targets = (x, y) if case.batch_size == case.row_count else (x[rows], y[rows])
            optimizer.zero_grad()
            compute_loss(network(inputs), targets).backward()
            optimizer.step()
        seconds += (read_clock(device) - start) * case.steps / (case.steps - WARMUP_STEPS)
        losses.append(compute_loss(network.eval()(x), y).item())
    return seconds, losses[0]


class StackedReplicates:
    """The stacked parameters of all replicates, their batches, and one replicate's loss."""

    def __init__(self, case, replicate_count, device):
        configure_torch()
        self.case, self.device = case, device
        self.x, self.y = (torch.tensor(values, device=device) for values in generate_data(case))
        self.networks = [build_network(case, seed).to(device) for seed in range(replicate_count)]
        self.parameters, _ = torch.func.stack_module_state(self.networks)
        self.weight_decay = 0.01 if case.optimizer == "adamw" else 0.0  # AdamW's default

    def compute_loss(self, parameters, x, y):
        output = torch.func.functional_call(self.networks[0], parameters, x)
        return (output[:, 0] - y).square().mean()

    def iter_batches(self):
        case, count = self.case, len(self.networks)
        if case.batch_size == case.row_count:
            return repeat([t.expand(count, *t.shape) for t in (self.x, self.y)], case.steps)
        indices = np.stack([sample_batch_indices(case, seed) for seed in range(count)], axis=1)
        return ((self.x[rows], self.y[rows]) for rows in torch.tensor(indices, device=self.device))

    def time_steps(self, run_step):
        for step, batch in enumerate(self.iter_batches()):
            if step == WARMUP_STEPS:
                start = read_clock(self.device)
            run_step(*batch)
        seconds = (read_clock(self.device) - start) * self.case.steps / (step + 1 - WARMUP_STEPS)
        self.networks[0].eval()
        first = {name: values[0] for name, values in self.parameters.items()}
        return seconds, self.compute_loss(first, self.x, self.y).item()


def time_vmap(case, replicate_count, device):
    """Time `torch.vmap` with autograd and fused AdamW."""
    stack = StackedReplicates(case, replicate_count, device)
    optimizer = torch.optim.AdamW(
        stack.parameters.values(), case.learning_rate, weight_decay=stack.weight_decay, fused=True
    )
    compute_losses = torch.vmap(stack.compute_loss, randomness="different")

    def run_step(x, y):
        optimizer.zero_grad()
        compute_losses(stack.parameters, x, y).sum().backward()
        optimizer.step()

    return stack.time_steps(run_step)


def time_compiled_step(case, replicate_count, device):
    """Time the vectorized gradient and AdamW's update as one `torch.compile` graph."""
    stack = StackedReplicates(case, replicate_count, device)
    parameters = {name: p.detach() for name, p in stack.parameters.items()}
    moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in parameters.values()]
    step_number = torch.zeros((), device=device)
    compute_gradients = torch.vmap(torch.func.grad(stack.compute_loss), randomness="different")

    def run_step(x, y):
        gradients = compute_gradients(parameters, x, y).values()
        step_number.add_(1)
        for p, g, (m, v) in zip(parameters.values(), gradients, moments, strict=True):
            m.lerp_(g, 0.1)
            v.lerp_(g * g, 0.001)
            scale = (v / (1 - 0.999**step_number)).sqrt() + 1e-8
            direction = m / (1 - 0.9**step_number) / scale + stack.weight_decay * p
            p.sub_(case.learning_rate * direction)

    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache_directory  # a cold cache, as for a new model
        return stack.time_steps(torch.compile(run_step, fullgraph=True))
