"""Memorization: the same network trained on true and on random labels."""

from pathlib import Path

import xarray as xr

from fitless.analysis.records import ResultMetadata
from fitless.analysis.results import get_final_values, mask_diverged, read_result
from fitless.reporting.figures import plotting
from fitless.storage.files import OutputPaths


def _format_final_error(result: xr.Dataset, split: str) -> str:
    return f"{float(get_final_values(result, f'{split}_error').median(skipna=False)):.1%}"


def _describe_labels(metadata: ResultMetadata) -> str:
    noise = metadata.data["label_noise"]
    return f"{noise:.0%} random labels" if noise else "true labels"


def run(out: OutputPaths, true: Path, random: Path, style: str) -> None:
    results, figure = [read_result(true), read_result(random)], plotting.create_figure(style, 27)
    axes, sentences = figure.subplots(1, 2, sharey=True), []
    for letter, ax, (result, metadata) in zip("ab", axes, results, strict=True):
        for split in ("test", "train"):
            error = 100 * mask_diverged(result, f"{split}_error")
            color, label = plotting.SPLIT_COLORS[split], plotting.SPLIT_NAMES[split]
            plotting.plot_with_band(ax, result.epoch, error, color, label)
        chance = 100 * (1 - 1 / metadata.classes)
        label = f"chance level, {chance:.0f}%"
        ax.axhline(chance, color=plotting.GRAY, ls="--", label=label, **plotting.make_line_style())
        ax.set(title=f"{letter}) With {_describe_labels(metadata)}", xlabel="epoch", ylim=(-2, 102))
        plotting.set_log_axis(ax, "x", tick_count=5)
        sentences.append(
            f"With {_describe_labels(metadata)}, the median error rate ends at "
            f"{_format_final_error(result, 'train')} on the training set and "
            f"{_format_final_error(result, 'test')} on the test set."
        )
    axes[0].set_ylabel("error rate, %")
    band_note = plotting.describe_bands(len(result.seed), "networks")
    plotting.add_shared_legend(figure, axes, band_note)
    caption = f"The training and test error rates during training. {band_note}"
    datasets = [result for result, _ in results]
    plotting.save_figure(figure, out, "Random labels", caption, datasets, " ".join(sentences))
