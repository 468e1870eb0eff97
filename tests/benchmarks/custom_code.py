"""The benchmarks' user code: models, an optimizer, a loss, a metric and an augmentation."""

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.first, self.last = nn.Linear(1, width), nn.Linear(width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU()) for _ in range(2)
        )

    def forward(self, x):
        h = self.first(x)
        for block in self.blocks:
            h = h + block(h)
        return self.last(h)


def build_mlp():
    first, second = ([nn.Linear(inputs, 64), nn.ReLU(), nn.Dropout(0.1)] for inputs in (12, 64))
    return nn.Sequential(*first, *second, nn.Linear(64, 1))


def build_cnn():
    """Return a CNN for images of 28 × 28 pixels, with 1,025,866 parameters."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 320),
        nn.ReLU(),
        nn.Linear(320, 10),
    )


def build_adamw(model, learning_rate):
    return torch.optim.AdamW(model.parameters(), lr=learning_rate)


def build_rmsprop(model, learning_rate):
    return torch.optim.RMSprop(model.parameters(), lr=learning_rate)


def compute_huber_loss(output, y):
    return nn.functional.huber_loss(output[:, 0], y, reduction="none")


def compute_absolute_error(output, y):
    return (output[:, 0] - y).abs()


def add_jitter(x, y):
    return x + 0.05 * torch.randn_like(x), y
