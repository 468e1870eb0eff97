"""Summarize learning curves as their medians, and classify the validation curve."""

import numpy as np
import xarray as xr

from fitless.analysis.intervals import compute_log_ratios
from fitless.analysis.records import ConvergenceStatus, LearningCurves

#: Overfitted: the final validation loss exceeds the minimum by more than this fraction.
OVERFITTING_THRESHOLD = 0.05
#: Still improving: the log loss falls by more than this per doubling of the step count.
IMPROVEMENT_THRESHOLD = 0.03
#: The end of a curve starts at the last recorded step within this fraction of the training.
TAIL_START = 0.8


def classify_convergence(steps: np.ndarray, losses: np.ndarray) -> ConvergenceStatus:
    """Classify the curve `losses`. Pass the curve that is plotted, so that the two always agree."""
    log_ratios, tolerance = compute_log_ratios(losses, losses[-1]), np.log1p(OVERFITTING_THRESHOLD)
    if log_ratios.min() < -tolerance:
        return ConvergenceStatus.OVERFITTED
    head_length = np.count_nonzero(steps <= TAIL_START * steps[-1])
    if not head_length:
        return ConvergenceStatus.STILL_IMPROVING
    # Measuring from the minimum so far keeps a noisy constant curve from counting as improving.
    slope = log_ratios[:head_length].min() / np.log2(steps[-1] / steps[head_length - 1])
    if slope > IMPROVEMENT_THRESHOLD and log_ratios.min() == 0:
        return ConvergenceStatus.STILL_IMPROVING
    if log_ratios[head_length - 1 :].max() > tolerance:
        return ConvergenceStatus.NOT_CONVERGED
    return ConvergenceStatus.CONVERGED


def summarize_learning_curves(candidate: xr.Dataset) -> LearningCurves | None:
    """Return the median curves, or None if a custom loss is negative and so has no ratios."""
    # When gathered with longer runs, a curve is NaN at their steps and repeats its final value.
    epochs = candidate.epoch.values
    finite_indices = np.flatnonzero(np.isfinite(epochs))
    recorded = finite_indices[np.unique(epochs[finite_indices], return_index=True)[1]]
    losses = {}
    for split in ("train", "validation"):
        losses[split] = candidate[f"{split}_loss"].transpose("seed", "step").values[:, recorded]
        # The last point covers the whole split. Use the subset's, to avoid a discontinuity.
        if f"subset_{split}_loss" in candidate:
            losses[split][:, -1] = candidate[f"subset_{split}_loss"].values
    if any((values < 0).any() for values in losses.values()):
        return None
    steps = candidate.step.values[recorded]
    train, validation = (np.median(values, axis=0) for values in losses.values())
    return LearningCurves(
        steps=steps.tolist(),
        train=train.tolist(),
        validation=validation.tolist(),
        course=classify_convergence(steps, validation),
    )
