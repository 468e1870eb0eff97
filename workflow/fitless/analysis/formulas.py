"""Closed-form expressions that apply to any study."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

#: A number, or a NumPy or xarray array of numbers.
Numeric = Any


def count_mlp_parameters(layer_sizes: Sequence[int]) -> int:
    """Count the weights and biases of a fully connected network."""
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(layer_sizes))


def compute_map_penalty(noise_sd: float, prior_sd: float, examples: int) -> float:
    """Return the L2 strength λ that gives the MAP weights under a normal prior and normal noise."""
    return noise_sd**2 / (examples * prior_sd**2)


def compute_ensemble_variance(correlation: Numeric, member_count: Numeric) -> Numeric:
    """Equation 9.7: the error variance of the members' mean, as a fraction of one member's."""
    return correlation + (1 - correlation) / member_count
