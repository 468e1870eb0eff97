"""User models with common code patterns. Many change their behaviour only after several steps."""

import functools
import itertools
import random
import time
from dataclasses import dataclass

import helper_module
import numpy as np
import torch
from torch import nn
from torch.nn import functional

torch.manual_seed(42)
np.random.seed(42)
PROJECTION = torch.randn(6, 6, dtype=torch.float64)
RNG = np.random.default_rng(0)
#: The number of calls after which a stateful pattern changes its behaviour.
SWITCH_STEP = 6
call_count = 0


class Net(nn.Module):
    """The base of the patterns, which override `add_members` and `transform_hidden`."""

    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 6), nn.Linear(6, 6), nn.Linear(6, 1)
        self.add_members()

    def add_members(self):
        pass

    def transform_hidden(self, h):
        return h

    def forward(self, x):
        return self.last(self.transform_hidden(self.middle(self.first(x).tanh())).tanh())


# These run the same operations in every step and for every replicate.


class GlobalConstant(Net):
    def transform_hidden(self, h):
        return h @ PROJECTION


@functools.lru_cache
def get_positions(width):
    return torch.arange(width) / width


class CachedConstant(Net):
    def transform_hidden(self, h):
        return h + get_positions(h.shape[1])


@dataclass
class Options:
    gain: float = 2.0


class Configured(Net):
    def add_members(self):
        self.options, self.activation, self.mask = Options(), functional.silu, None

    def transform_hidden(self, h):
        if self.mask is None:
            self.mask = torch.arange(6) % 2
        self.batch_size = len(h)
        return self.activation(h) * self.options.gain * self.mask


class BranchOnMode(Net):
    def transform_hidden(self, h):
        return h * 2 if self.training else h


class BufferAsCounter(Net):
    def add_members(self):
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(6))

    def transform_hidden(self, h):
        self.count += 1
        self.mean = 0.9 * self.mean + 0.1 * h.detach().mean(0)
        return (h - self.mean) * (self.count / SWITCH_STEP).clamp(max=1)


class TensorAsCounter(Net):
    def add_members(self):
        self.count = torch.zeros(())

    def transform_hidden(self, h):
        self.count += 1
        return h * (self.count / SWITCH_STEP).clamp(max=1)


class ForwardHook(Net):
    def add_members(self):
        self.gain = nn.Parameter(torch.ones(6))
        self.middle.register_forward_hook(lambda layer, inputs, h: h * self.gain)


# These run the same operations in every step, but behave differently under vmap.


class ClippingHook(Net):
    """The first step's gradients are zero, so the hook takes effect only in later steps."""

    def add_members(self):
        nn.init.zeros_(self.last.weight)
        self.first.weight.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))


class ClippingInForward(Net):
    def add_members(self):
        nn.init.zeros_(self.last.weight)

    def transform_hidden(self, h):
        if h.requires_grad:
            h.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
        return h


class BackwardHook(Net):
    def add_members(self):
        nn.init.zeros_(self.last.weight)
        self.middle.register_full_backward_hook(
            lambda _, gradients, __: (gradients[0].clamp(max=1e-4),)
        )


class AccumulationHook(Net):
    def add_members(self):
        def clip_gradient(parameter):
            parameter.grad.clamp_(-1e-3, 1e-3)

        self.first.weight.register_post_accumulate_grad_hook(clip_gradient)


class PaddedEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = nn.Embedding(5, 2, padding_idx=0), nn.Linear(6, 1)

    def forward(self, x):
        return self.last(self.embedding(x).flatten(1))


class ParameterAlias(Net):
    """`gains` aliases a parameter that starts equal in all replicates, with a zero gradient."""

    def add_members(self):
        nn.init.zeros_(self.last.weight)
        self.gain = nn.Parameter(torch.ones(6))
        self.gains = [self.gain]

    def transform_hidden(self, h):
        return h * self.gains[0]


class RandomThreshold(Net):
    def add_members(self):
        self.register_buffer("count", torch.zeros(()))
        self.threshold = random.uniform(3, 9)

    def transform_hidden(self, h):
        self.count += 1
        return h * (1 + (self.count > self.threshold))


class GlobalInitializer(Net):
    def add_members(self):
        self.first.weight.data = torch.tensor(RNG.normal(size=(6, 3)))


class MergedForEvaluation(Net):
    """Merges a zero-initialized parameter into a bias for evaluation, as a LoRA adapter does."""

    def add_members(self):
        self.extra = nn.Parameter(torch.zeros(6))

    def train(self, mode=True):
        if mode != self.training:
            self.middle.bias.data += -self.extra if mode else self.extra
        return super().train(mode)

    def transform_hidden(self, h):
        return h + self.extra if self.training else h


class GradientReversal(torch.autograd.Function):
    @staticmethod
    def forward(context, h):
        return h.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


class CustomBackward(Net):
    def transform_hidden(self, h):
        return GradientReversal.apply(h)


# These have Python state, data-dependent control flow or I/O, which a trace would freeze.


class StochasticDepth(Net):
    def transform_hidden(self, h):
        return 0 * h if self.training and random.random() < 0.1 else h


class PrivateGenerator(Net):
    def add_members(self):
        self.rng = np.random.default_rng(torch.initial_seed())

    def transform_hidden(self, h):
        return 0 * h if self.rng.random() < 0.1 else h


class Reseeding(Net):
    def transform_hidden(self, h):
        torch.manual_seed(0)
        return h + torch.randn_like(h)


class GlobalCounter(Net):
    def transform_hidden(self, h):
        global call_count
        call_count += 1
        return 2 * h if call_count > SWITCH_STEP else h


class ClassCounter(Net):
    call_count = 0

    def transform_hidden(self, h):
        ClassCounter.call_count += 1
        return 2 * h if self.call_count > SWITCH_STEP else h


class HelperCounter(Net):
    def transform_hidden(self, h):
        helper_module.progress["step"] += 1
        return 2 * h if helper_module.progress["step"] > SWITCH_STEP else h


class ClosureCounter(Net):
    def add_members(self):
        count = 0

        def count_call():
            nonlocal count
            count += 1
            return count > SWITCH_STEP

        self.count_call = count_call

    def transform_hidden(self, h):
        return 2 * h if self.count_call() else h


class ArrayCounter(Net):
    def add_members(self):
        self.count = np.zeros(1)

    def transform_hidden(self, h):
        self.count += 1
        return 2 * h if self.count[0] > SWITCH_STEP else h


class DefaultArgumentCounter(Net):
    def transform_hidden(self, h, history=[]):  # noqa: B006
        history.append(len(h))
        return 2 * h if len(history) > SWITCH_STEP else h


class IteratorCounter(Net):
    def add_members(self):
        self.steps = itertools.count()

    def transform_hidden(self, h):
        return 2 * h if self.training and next(self.steps) > SWITCH_STEP else h


class CounterInHook(Net):
    def add_members(self):
        history = []

        def clip_later_gradients(gradient):
            history.append(1)
            return gradient.clamp(-1e-3, 1e-3) if len(history) > SWITCH_STEP else gradient

        self.first.weight.register_hook(clip_later_gradients)


class FeatureCaptureHook(Net):
    def add_members(self):
        self.features = {}
        self.first.register_forward_hook(lambda _, __, h: self.features.update(first=h))

    def transform_hidden(self, h):
        return h + self.features["first"]


class BranchOnValue(Net):
    def transform_hidden(self, h):
        return 2 * h if self.last.bias.abs() > 0.3 else h


class ClockReading(Net):
    def transform_hidden(self, h):
        return h if time.time() > 0 else -h


class Printing(Net):
    def transform_hidden(self, h):
        if self.training:
            print("a step")
        return h


# Penalties


def compute_expiring_penalty(model, x, y):
    global call_count
    call_count += 1
    return model.last.weight.square().sum() * (call_count <= SWITCH_STEP)


def compute_trainable_penalty(model, x, y):
    """It is zero under vmap, where `requires_grad` is False. Tests use too low a λ to show that."""
    return sum((p.square().sum() for p in model.parameters() if p.requires_grad), x.new_zeros(()))
