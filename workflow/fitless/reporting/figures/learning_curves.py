"""Learning curves of the baseline and of the best methods."""

from pathlib import Path

import numpy as np

from fitless.analysis.comparison_file import read_comparison
from fitless.analysis.convergence import OVERFITTING_THRESHOLD
from fitless.analysis.records import Comparison, MethodRecord
from fitless.core.enums import MetricType
from fitless.core.text import wrap_text
from fitless.reporting.figures import plotting
from fitless.reporting.text import labels
from fitless.storage.files import OutputPaths

#: The number of methods that are plotted in addition to the baseline.
MAX_METHODS = 3


def _select_methods(comparison: Comparison) -> list[MethodRecord]:
    """Return the study's baseline, the recommended method, and then each group's best methods."""
    keys = [next(iter(comparison.rows)), comparison.recommended]
    for group in comparison.lists:
        keys += group.standings[comparison.measures[0]].order
    methods = [comparison.rows[key] for key in keys]
    methods = [comparison.rows[method.winner or method.key] for method in methods]
    with_curves = {method.key: method for method in methods if method.learning}
    return list(with_curves.values())[: 1 + MAX_METHODS]


def run(out: OutputPaths, comparison: Path, style: str) -> None:
    comparison_record = read_comparison(comparison)
    methods = _select_methods(comparison_record)
    figure = plotting.create_figure(style, 28)
    train_ax, validation_ax = figure.subplots(1, 2, sharex=True)
    for method, color in zip(methods, plotting.METHOD_COLORS, strict=False):
        curves = method.learning
        assert curves
        description = labels.describe_method_and_level(comparison_record, method)
        label = wrap_text(f"{description}: {curves.course}", 48)
        train_ax.plot(curves.steps, curves.train, color=color)
        validation_ax.plot(curves.steps, curves.validation, color=color, label=label)
        best_index = int(np.nanargmin(curves.validation))
        validation_ax.plot(
            curves.steps[best_index],
            curves.validation[best_index],
            c=color,
            **plotting.make_marker_style(1.6),
        )
    loss_name = comparison_record.names[MetricType.LOSS].removeprefix("root ")
    for ax, title in ((train_ax, "a) Training set"), (validation_ax, "b) Validation set")):
        ax.set(title=title, xlabel="step", ylabel=wrap_text(loss_name, 30))
        plotting.set_log_axis(ax, "x", tick_count=5)
        plotting.set_log_axis(ax, "y")
    replicates = labels.describe_replicates(comparison_record)
    note = f"Lines: medians over {replicates}. Dots: their minima."
    if not methods:
        note = "There are no curves, as every method has diverged or has a loss below zero."
    plotting.add_shared_legend(figure, [validation_ax], note, column_count=2)
    caption = (
        f"The {loss_name} of the networks during training, without any penalty or temperature "
        f"scaling, for the baseline and the best methods. {note} “Overfitted” means that the "
        f"validation curve ends more than {OVERFITTING_THRESHOLD:.0%} above its minimum."
    )
    if any(method.stopped_at is not None for method in methods):
        caption += " Under early stopping, a curve follows the best weights so far."
    plotting.save_figure(figure, out, "Learning curves", caption)
