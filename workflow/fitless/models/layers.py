"""The built-in network: 1-D convolutions, then dense layers."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from fitless.core.errors import UserError
from fitless.models import ModelConfig

ACTIVATIONS = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
}


class Convolution(nn.Conv1d):
    """Unfolds and multiplies, since vmap turns a convolution into a slow grouped one."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int):
        super().__init__(in_channels, out_channels, kernel_size, stride=2, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        (kernel,) = self.kernel_size
        # The layout (channel, position, example) makes each slice a few long contiguous runs.
        padded = nn.functional.pad(input.permute(1, 2, 0), (0, 0, 1, 1))
        last = padded.shape[1] - kernel + 1
        windows = torch.stack([padded[:, k : k + last : 2] for k in range(kernel)], 1)
        product = self.weight.flatten(1) @ windows.flatten(0, 1).flatten(1)
        assert self.bias is not None
        return (product + self.bias[:, None]).unflatten(1, (-1, len(input))).permute(2, 0, 1)


class Network(nn.Module):
    def __init__(self, model: ModelConfig, input_count: int, output_count: int):
        super().__init__()
        self.skip = model.skip
        self.activation = ACTIVATIONS[model.activation]()
        self.convolutions = nn.ModuleList()
        channels, length = 1, input_count
        for kernel in model.kernels:
            self.convolutions.append(Convolution(channels, model.channels, kernel))
            channels, length = model.channels, (length + 2 - kernel) // 2 + 1
            if length < 1:
                raise UserError(
                    f"model.kernels: {model.kernels} are too long for {input_count} inputs."
                )
        sizes = [channels * length, *model.hidden_sizes, output_count]
        self.dense = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        widths = [model.channels] * len(model.kernels) + model.hidden_sizes
        norm = nn.BatchNorm1d if model.batch_norm else nn.Identity
        self.norms = nn.ModuleList(norm(width) for width in widths)

    def forward(self, x: Tensor) -> Tensor:
        norms = iter(self.norms)
        h = x.reshape(len(x), 1, -1)
        for convolution in self.convolutions:
            h = self.activation(next(norms)(convolution(h)))
        h = h.flatten(1)
        *hidden, last = self.dense
        for layer in hidden:
            output = self.activation(next(norms)(layer(h)))
            h = h + output if self.skip and output.shape == h.shape else output
        return last(h)

    def initialize_parameters(self, scheme: str, seed: int) -> None:
        """Sample with NumPy, in the order that reproduces the article's network."""
        rng = np.random.default_rng(seed)
        for layer in (*self.convolutions, *self.dense):
            weight, bias = (parameter.detach() for parameter in layer.parameters())
            fan_in = weight[0].numel()
            if scheme == "he":
                weights = rng.normal(0, np.sqrt(2 / fan_in), weight.shape)
                biases = np.zeros(len(bias))
            elif scheme == "playground":
                weights = rng.uniform(-0.5, 0.5, weight.shape)
                biases = np.full(len(bias), 0.1)
            else:
                bound = fan_in**-0.5  # as torch.nn.Linear
                weights = rng.uniform(-bound, bound, weight.shape)
                biases = rng.uniform(-bound, bound, len(bias))
            weight.copy_(torch.from_numpy(weights))
            bias.copy_(torch.from_numpy(biases))
