"""Vectorized replicates draw the samples that each would draw in a plain loop."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from plain import (
    SEQUENTIAL_TRACED,
    VECTORIZED_TRACED,
    assert_same_state,
    build_seeded_network,
    get_reference,
    make_run_config,
    make_toy_data,
    run_training,
    train_plainly,
)

#: Past the guards' comparisons at steps 4 and 40, which must not consume samples.
DATA, STEP_COUNT = make_toy_data(), 45

VECTORIZED_NOISES = {
    "dropout": lambda h: functional.dropout(h, 0.3),
    "in-place dropout": lambda h: functional.dropout(h + 1, 0.3, inplace=True),
    "channel dropout": lambda h: functional.dropout1d(h, 0.3),
    "alpha dropout": lambda h: functional.alpha_dropout(h, 0.3, training=True),
    "attention dropout": lambda h: functional.scaled_dot_product_attention(h, h, h, dropout_p=0.3),
    "stochastic depth": lambda h: h * h.new_empty(len(h), 1, 1).bernoulli_(0.8),
    "like a tensor": lambda h: h * torch.rand_like(h) + torch.randn_like(h, dtype=torch.float32),
    "of a size": lambda h: h * torch.rand(4) + torch.randn(2, 1, dtype=h.dtype),
    "in place": lambda h: (
        h * torch.empty_like(h).uniform_(1, 2) + h.new_empty(h.shape).normal_(1, 0.5)
    ),
}
SEQUENTIAL_NOISES = {
    "transposed": lambda h: functional.dropout(h.mT, 1e-9).mT,
    "integers": lambda h: h + torch.randint(3, (4,)),
    "a shared tensor": lambda h: h + torch.empty(4).normal_(),
}


class NoisyNetwork(nn.Module):
    def __init__(self, noise, in_evaluation=False):
        super().__init__()
        self.first, self.last = nn.Linear(3, 8), nn.Linear(8, 1)
        self.add_noise = (VECTORIZED_NOISES | SEQUENTIAL_NOISES)[noise]
        self.in_evaluation = in_evaluation

    def forward(self, x):
        h = self.first(x).view(-1, 2, 4)
        if self.training or self.in_evaluation:
            h = self.add_noise(h)
        return self.last(h.flatten(1).tanh())


def train_and_compare(seeds=(3, 8), **arguments):
    """Assert that each replicate equals its plain loop, and return the execution mode."""
    model = {"module": get_reference(NoisyNetwork), "arguments": arguments}
    config = make_run_config(model=model, seeds=seeds, steps=STEP_COUNT, records=4)
    result = run_training(config, DATA)
    for index, seed in enumerate(seeds):
        network = build_seeded_network(lambda: NoisyNetwork(**arguments), seed)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        train_plainly(network, optimizer, DATA, STEP_COUNT)
        assert_same_state(result, index, network)
    return result["mode"]


@pytest.mark.parametrize("noise", VECTORIZED_NOISES)
def test_supported_noise_is_vectorized_and_matches_a_plain_loop(noise):
    assert train_and_compare(noise=noise) == VECTORIZED_TRACED


@pytest.mark.parametrize("seeds", [[8], [8, 1, 3]])
def test_dropout_matches_a_plain_loop_in_any_seed_batch(seeds):
    assert train_and_compare(seeds, noise="dropout") == VECTORIZED_TRACED


@pytest.mark.parametrize("noise", SEQUENTIAL_NOISES)
def test_other_noise_is_sequential_and_matches_a_plain_loop(noise):
    assert train_and_compare(noise=noise).startswith(SEQUENTIAL_TRACED)


def test_sampling_in_evaluation_mode_is_sequential():
    mode = train_and_compare(noise="dropout", in_evaluation=True)
    assert mode.startswith(f"{SEQUENTIAL_TRACED} (this use of bernoulli_")
