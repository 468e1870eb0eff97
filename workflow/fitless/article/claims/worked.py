"""The article's worked examples and problems, from their stated inputs."""

import math
from typing import Any

import numpy as np

from fitless.exact import equations


def _check_noise_equation() -> bool:
    """Check equation 9.10 by two-point quadrature in each input, which is exact for a quadratic."""
    w, x, y, noise_sd = np.array([0.7, -1.3]), np.array([2.0, 0.5]), 0.4, 0.3
    shifts = noise_sd * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    expected = np.mean(((x + shifts) @ w - y) ** 2)
    return math.isclose(expected, equations.compute_input_noise_loss(w, x, y, noise_sd))


def compute_worked_examples() -> dict[str, Any]:
    decay = equations.compute_decay_factor(learning_rate=0.1, penalty=0.01)
    descent_shrinkage = equations.compute_descent_shrinkage(0.01, learning_rate=0.1, steps=1000)
    penalty_shrinkage = equations.compute_penalty_shrinkage(0.01, penalty=0.005)
    logits, one = np.array([2.0, 0.5, -1.0]), np.ones(1)
    return {
        "decay_factor": decay,
        "decay_left": decay**1000,
        "map_penalty": equations.compute_map_penalty(noise_sd=0.25, prior_sd=1, examples=20),
        "equivalent_steps": equations.compute_equivalent_steps(learning_rate=0.1, penalty=0.005),
        "kept_by_penalty": penalty_shrinkage,
        "kept_by_descent": descent_shrinkage,
        "variance_of_five": equations.compute_ensemble_variance(0.5, 5),
        "predicted_factor": equations.compute_ensemble_variance(0.73, 5),
        "predicted_deviation": equations.compute_ensemble_variance(0.73, 5) * 0.089,
        "dropout_example": equations.apply_inverted_dropout(
            np.array([0.8, 1.2, 0, 2.0]), np.array([1, 0, 1, 1]), rate=0.5
        ),
        "dropout_factor": equations.compute_dropout_loss(w=one, x=one, y=1, rate=0.5),
        "probabilities": equations.compute_softmax(logits),
        "smoothed_target": equations.compute_smoothed_target(0, classes=3, smoothing=0.1),
        "smoothed_signal": equations.compute_smoothed_gradient(logits, 0, smoothing=0.1),
        "one_hot_signal": equations.compute_smoothed_gradient(logits, 0, smoothing=0)[0],
        "problem_1": equations.compute_map_penalty(noise_sd=0.5, prior_sd=0.1, examples=100),
        "problem_2": math.log(0.5) / math.log(decay),
        "problem_3": [
            equations.compute_ensemble_variance(0.8, members) for members in (10, math.inf)
        ],
        "problem_4": equations.apply_inverted_dropout(
            np.array([2.0, 1.0, 0.5, 3.0]), np.array([1, 1, 0, 1]), rate=0.2
        ),
        "problem_5": _check_noise_equation(),
        "problem_6_target": equations.compute_smoothed_target(0, classes=10, smoothing=0.1)[:2],
        "problem_6_loss": equations.compute_min_smoothed_loss(classes=10, smoothing=0.1),
    }
