"""The article's closed forms. `penalty` is λ of equation 9.2: mean squared error + λ Σω²."""

import numpy as np

from fitless.analysis.formulas import Numeric

# Re-exported from `analysis`, which needs these three and may not import this package.
from fitless.analysis.formulas import compute_ensemble_variance as compute_ensemble_variance
from fitless.analysis.formulas import compute_map_penalty as compute_map_penalty
from fitless.analysis.formulas import count_mlp_parameters as count_mlp_parameters


def compute_decay_factor(learning_rate: float, penalty: float) -> float:
    """Equation 9.3: the factor by which the penalty scales a weight in one gradient step."""
    return 1 - 2 * learning_rate * penalty


def compute_descent_shrinkage(curvature: Numeric, learning_rate: float, steps: int) -> Numeric:
    """Equation 9.5: the fraction of a quadratic's minimizer that descent from zero reaches."""
    return 1 - (1 - learning_rate * curvature) ** steps


def compute_penalty_shrinkage(curvature: Numeric, penalty: float) -> Numeric:
    """Equation 9.6: the fraction of a quadratic's minimizer that remains under an L2 penalty."""
    return curvature / (curvature + 2 * penalty)


def compute_equivalent_steps(learning_rate: float, penalty: float) -> float:
    """Return the step count at which equations 9.5 and 9.6 have about the same cutoff curvature."""
    return 1 / (2 * learning_rate * penalty)


def apply_inverted_dropout(activations: np.ndarray, mask: np.ndarray, rate: float) -> np.ndarray:
    """Equation 9.8: mask `activations`, and rescale them so that their expectation is unchanged."""
    return mask * activations / (1 - rate)


def compute_dropout_loss(w: np.ndarray, x: np.ndarray, y: float, rate: float) -> float:
    """Equation 9.9: a linear model's squared error, averaged over masks on its inputs."""
    return float((w @ x - y) ** 2 + rate / (1 - rate) * np.sum(w**2 * x**2))


def compute_input_noise_loss(w: np.ndarray, x: np.ndarray, y: float, noise_sd: float) -> float:
    """Equation 9.10: a linear model's squared error, averaged over noise on its inputs."""
    return float((w @ x - y) ** 2 + noise_sd**2 * (w @ w))


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max())
    return exponentials / exponentials.sum()


def compute_smoothed_target(label: int, classes: int, smoothing: float) -> np.ndarray:
    return (1 - smoothing) * np.eye(classes)[label] + smoothing / classes


def compute_smoothed_gradient(logits: np.ndarray, label: int, smoothing: float) -> np.ndarray:
    """Return the gradient of the cross-entropy with respect to `logits`: softmax − target."""
    return compute_softmax(logits) - compute_smoothed_target(label, len(logits), smoothing)


def compute_min_smoothed_loss(classes: int, smoothing: float) -> float:
    """Return the minimum of the cross-entropy, which is the entropy of the smoothed target."""
    target = compute_smoothed_target(0, classes, smoothing)
    return float(-np.sum(target[target > 0] * np.log(target[target > 0])))


def compute_smoothed_margin(classes: int, smoothing: float) -> float:
    """Return the correct logit minus any other, where the softmax equals the smoothed target."""
    correct, other, *_ = compute_smoothed_target(0, classes, smoothing)
    return float(np.log(correct / other))
