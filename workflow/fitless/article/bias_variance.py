"""The bias-variance decomposition of fitted curves against the true curve."""

import numpy as np


def decompose_error(fits: np.ndarray, true_curve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared bias and the variance of `fits`, each averaged over the inputs.

    `fits` has shape (…, replicate, input). The two terms sum exactly to the mean squared error
    against `true_curve`. The mean of n fits retains 1/n of their variance, which is counted as
    bias.
    """
    squared_bias = (fits.mean(axis=-2) - true_curve) ** 2
    return squared_bias.mean(axis=-1), fits.var(axis=-2).mean(axis=-1)
