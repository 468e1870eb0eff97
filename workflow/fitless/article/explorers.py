"""The interactive charts of the article's page.

An explorer has controls, and one frame for each combination of their values. A frame holds every
path and text to display, so the browser computes nothing.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fitless.analysis.axes import BASELINE
from fitless.analysis.records import Comparison, MethodRecord, ResultMetadata
from fitless.analysis.results import find_argmin, get_final_values, mask_diverged
from fitless.article.charts import Chart, build_error_chart, build_fit_chart
from fitless.core.enums import ResultType
from fitless.core.text import format_measurement, format_number
from fitless.datasets.metadata import DatasetMetadata
from fitless.reporting import slices
from fitless.reporting.text import labels, ranking

# These limits bound the page size for any config.
MAX_REPLICATES, MAX_STEPS, COARSE_GRID = 20, 100, {"grid": slice(None, None, 2)}


class ExplorerFrame(NamedTuple):
    #: SVG paths by the name of the mark that they replace.
    paths: dict[str, str]
    #: (label, value) pairs.
    readouts: list[tuple[str, str]]
    #: (name, value, bar length) triples.
    weights: Sequence[tuple[str, str, str]] = ()


class ExplorerControl(NamedTuple):
    #: The name of its URL query parameter.
    name: str
    label: str
    #: Maps each option's query value to its label.
    options: dict[Any, str]
    initial_index: int = 0
    is_dropdown: bool = False


class Explorer(NamedTuple):
    name: str
    title: str
    text: str
    charts: list[Chart]
    controls: list[ExplorerControl]
    frames: list[ExplorerFrame]

    def to_json_data(self) -> dict[str, Any]:
        """Return the data for explorer.js. Frames share paths, so they refer to them by index."""
        paths = dict.fromkeys(path for frame in self.frames for path in frame.paths.values())
        path_indices = {path: index for index, path in enumerate(paths)}
        frames = [
            frame._asdict()
            | {"paths": {name: path_indices[path] for name, path in frame.paths.items()}}
            for frame in self.frames
        ]
        options = [
            [[str(key), text] for key, text in control.options.items()] for control in self.controls
        ]
        return {"options": options, "paths": list(paths), "frames": frames}


def _build_slider(name: str, label: str, values: Any, initial_index: int) -> ExplorerControl:
    options = {value: format_number(value) for value in np.array(values).tolist()}
    return ExplorerControl(name, label, options, initial_index)


def _format_error_readouts(point: xr.Dataset) -> list[tuple[str, str]]:
    if point.get("diverged", 0):
        return [("This network", "diverged")]
    return [
        (f"{label} error", format_measurement(float(point[f"{split}_loss"])))
        for split, label in labels.SPLIT_LABELS.items()
        if f"{split}_loss" in point
    ]


def _build_network_frames(
    result: xr.Dataset, fit_variable: str, dim: str, label: str, color: str
) -> tuple[list[Chart], list[ExplorerFrame]]:
    """Return one network's fit chart and error chart, and a frame for each coordinate of `dim`."""
    fit_chart = build_fit_chart(result, {"fit": (color, "network")})
    lines = {"validation": ("purple", mask_diverged(result, "validation_loss"))}
    lines["training"] = ("ink", mask_diverged(result, "train_loss"))
    metadata = ResultMetadata.model_validate(result.attrs)
    loss_name = labels.get_loss_name(metadata)
    error_chart = build_error_chart(result[dim], label, loss_name, lines, metadata.noise_floor)
    frames = []
    for coordinate in result[dim].values:
        point = result.sel({dim: coordinate})
        marker = error_chart.format_dot_path(
            [coordinate] * 2, [point.train_loss, point.validation_loss]
        )
        paths = {
            "fit": fit_chart.format_line_path(result.x_grid, mask_diverged(point, fit_variable)),
            "marker": marker,
        }
        weight = ("Largest weight", format_measurement(float(point.largest_weight)))
        frames.append(ExplorerFrame(paths, [*_format_error_readouts(point), weight]))
    return [fit_chart, error_chart], frames


def _describe_selection(comparison: Comparison | None, key: str) -> str:
    if comparison is None or key not in comparison.rows:
        return ""
    setting = labels.format_hyperparameters(comparison.rows[key])
    return f" The summary, which covers {labels.describe_replicates(comparison)}, has “{setting}”."


def _build_polynomial_frames(
    result: xr.Dataset, penalties: np.ndarray, color: str
) -> tuple[Chart, list[ExplorerFrame]]:
    """Return the chart, and a frame for each degree and each of `penalties`."""
    result = result.isel(COARSE_GRID)
    chart = build_fit_chart(result, {"fit": (color, "polynomial")})
    max_log_weight, frames = np.log1p(float(abs(result.weight).max())), []
    for degree, strength in product(result.degree.values, penalties):
        fit = result.sel(degree=degree, penalty=strength)
        weights = [
            (
                f"w{power}" if power else "b",
                format_measurement(weight),
                f"{np.log1p(abs(weight)) / max_log_weight:.0%}",
            )
            for power, weight in enumerate(fit.weight.values[: degree + 1])
        ]
        paths = {"fit": chart.format_line_path(result.x_grid, fit.fit)}
        frames.append(ExplorerFrame(paths, _format_error_readouts(fit), weights))
    return chart, frames


def build_degree_explorer(result: xr.Dataset) -> Explorer:
    min_penalty = result.penalty.values[:1]
    chart, frames = _build_polynomial_frames(result, min_penalty, "orange")
    text = (
        f"A polynomial of degree M with the L2 penalty λ = {format_number(min_penalty[0])}, fitted "
        f"to {len(result.x_train):,} noisy points. Errors are mean squared errors. The bars show "
        "the magnitudes of the coefficients on a logarithmic scale."
    )
    controls = [_build_slider("degree", "Degree M", result.degree, min(3, len(result.degree) - 1))]
    return Explorer("degree", "Polynomial degree", text, [chart], controls, frames)


def build_ridge_explorer(result: xr.Dataset) -> Explorer:
    chart, frames = _build_polynomial_frames(result, result.penalty.values, "blue")
    interpolating_degree = min(len(result.x_train), len(result.degree)) - 1
    controls = [
        _build_slider("ridge-degree", "Degree M", result.degree, interpolating_degree),
        _build_slider("ridge", "L2 penalty λ", result.penalty, len(result.penalty) // 2),
    ]
    text = "The loss includes λ times half the sum of the squared weights, without the bias b."
    return Explorer("ridge", "Polynomial with an L2 penalty", text, [chart], controls, frames)


def build_penalty_explorer(l2: xr.Dataset, comparison: Comparison | None) -> Explorer:
    best_index = int(find_argmin(get_final_values(l2, "validation_loss").isel(seed=0), "strength"))
    charts, frames = _build_network_frames(
        l2.isel(seed=0, step=-1), "fit", "strength", "L2 penalty λ", "blue"
    )
    best_strength = format_number(float(l2.strength[best_index]))
    text = (
        "One network on one sample, trained with each penalty. Among these, its validation error "
        f"is lowest at λ = {best_strength}."
    ) + _describe_selection(comparison, "l2")
    controls = [_build_slider("penalty", "L2 penalty λ", l2.strength, best_index)]
    return Explorer("penalty", "Network with an L2 penalty", text, charts, controls, frames)


def build_training_explorer(baseline: xr.Dataset, comparison: Comparison | None) -> Explorer:
    first_replicate = baseline.isel(seed=0)
    best_step = int(first_replicate.step[int(find_argmin(first_replicate.validation_loss, "step"))])
    step_indices = np.linspace(0, len(first_replicate.step) - 1, MAX_STEPS).astype(int)
    steps = sorted({best_step, *first_replicate.step.values[step_indices].tolist()})
    charts, frames = _build_network_frames(
        first_replicate.sel(step=steps), "fit_by_step", "step", "step", "orange"
    )
    charts[1].add_rule("green", "best step", x=best_step)
    text = (
        "One unregularized network on one sample, at the recorded steps of its training. Its "
        f"validation error is lowest at step {best_step:,}."
    ) + _describe_selection(comparison, "best_step")
    controls = [_build_slider("step", "Step", steps, steps.index(best_step))]
    return Explorer("training", "Training steps", text, charts, controls, frames)


def build_double_descent_explorer(result: xr.Dataset, data: xr.Dataset) -> Explorer:
    # The smallest and the largest penalty. Each colour is also the name of its mark.
    colored_penalties = zip(
        ("orange", "blue"), np.unique(result.penalty.values[[0, -1]]), strict=False
    )
    sweeps = {
        color: (f"λ = {format_number(strength)}", result.sel(penalty=strength))
        for color, strength in colored_penalties
    }
    medians = {
        label: (color, sweep.validation_loss.median("draw"))
        for color, (label, sweep) in sweeps.items()
    }
    fit_chart = build_fit_chart(
        data, {color: (color, label) for color, (label, _) in sweeps.items()}
    )
    noise_floor = DatasetMetadata.model_validate(result.attrs).noise_floor
    error_chart = build_error_chart(
        result.units, "hidden units N", "validation mean squared error", medians, noise_floor
    )
    threshold, units = data.y_train.size - 1, result.units.values
    error_chart.add_rule("ink", f"N + 1 = {threshold + 1}", x=threshold)
    frames = []
    for unit_count in units:
        median_errors = {
            label: float(median.sel(units=unit_count)) for label, (_, median) in medians.items()
        }
        paths = {
            color: fit_chart.format_line_path(data.x_grid, sweep.fit.sel(units=unit_count))
            for color, (_, sweep) in sweeps.items()
        }
        paths["marker"] = error_chart.format_dot_path(
            [unit_count] * len(median_errors), list(median_errors.values())
        )
        readouts = [
            (f"Median validation error, {label}", format_measurement(error))
            for label, error in median_errors.items()
        ]
        frames.append(ExplorerFrame(paths, readouts))
    text = (
        "Only the output weights over N random cosine units are fitted, by least squares. The "
        f"errors are medians over {len(result.draw):,} random hidden layers, and the fitted curves "
        f"are those of the first, sampled at {len(data.x_grid)} inputs."
    )
    controls = [
        _build_slider("units", "Hidden units N", units, int(abs(units - threshold).argmin()))
    ]
    return Explorer("units", "Double descent", text, [fit_chart, error_chart], controls, frames)


def _get_scored_fit(
    method: MethodRecord, results: dict[str, xr.Dataset], replicate: int
) -> xr.DataArray:
    """Return the fit that was scored for `replicate`. For an ensemble's members, use the first."""
    if method.kind not in (ResultType.BEST_STEP, ResultType.MEMBERS):
        return mask_diverged(
            slices.select_scored_network(results[method.result], method, replicate), "fit"
        )
    network = slices.select_scored_network(results[BASELINE], method, replicate)
    if method.kind == ResultType.MEMBERS:
        return mask_diverged(network, "fit")
    return mask_diverged(network, "fit_by_step").sel(step=network.stopped_step, method="nearest")


def _format_method_readouts(
    table: ranking.RankingTable, row: ranking.RankingRow, replicate: int
) -> list[tuple[str, str]]:
    tuned = [
        entry.model_copy(update={"best": entry.chosen[replicate]}) for entry in row.record.tuned
    ]
    scored = row.record.model_copy(update={"tuned": tuned, "stopped_at": None})
    baseline = table.baseline
    baseline_label = baseline.name
    if baseline.record.kind == ResultType.MEMBERS:
        baseline_label += " (the first is plotted)"
    readouts = [
        ("Hyperparameters", labels.format_hyperparameters(scored) or "none"),
        ("Baseline", baseline_label),
    ]
    for split, label in labels.SPLIT_LABELS.items():
        errors = (
            entry.record.scores[table.metric][split].each[replicate] for entry in (row, baseline)
        )
        readouts.append((f"{label} error", " against ".join(map(format_measurement, errors))))
    verdict = f"{row.change} {row.bounds}, {row.verdict_label}" if row.change else row.verdict_label
    return [*readouts, ("Over all replicates", verdict)]


def build_method_explorer(comparison: Comparison, results: dict[str, xr.Dataset]) -> Explorer:
    results = {name: result.isel(COARSE_GRID) for name, result in results.items()}
    data = results[BASELINE]
    chart = build_fit_chart(data, {"reference": ("orange", "baseline"), "fit": ("blue", "method")})
    replicates, grid = comparison.draws[:MAX_REPLICATES], data.x_grid.values
    samples = (data.sel(seed=replicate) for replicate in replicates)
    points = [chart.format_dot_path(sample.x_train, sample.y_train) for sample in samples]
    method_names, frames = {}, []
    for table in ranking.build_tables(comparison, comparison.measures[0]):
        baseline_paths = [
            chart.format_line_path(grid, _get_scored_fit(table.baseline.record, results, index))
            for index in range(len(replicates))
        ]
        for row in table.alternatives:
            method_names[row.record.key] = row.name
            for index in range(len(replicates)):
                method_path = chart.format_line_path(
                    grid, _get_scored_fit(row.record, results, index)
                )
                paths = {
                    "fit": method_path,
                    "reference": baseline_paths[index],
                    "points": points[index],
                }
                frames.append(ExplorerFrame(paths, _format_method_readouts(table, row, index)))
    text = (
        f"A method and its baseline, in one of {labels.describe_replicates(comparison)}. "
        "One replicate gives no verdict: a method is better only if the whole confidence interval "
        f"of its change in {table.metric_name} is below zero."
    )
    replicate_options = {replicate: str(replicate) for replicate in replicates}
    controls = [
        ExplorerControl("method", "Method", method_names, is_dropdown=True),
        ExplorerControl("draw", "Replicate", replicate_options),
    ]
    return Explorer("methods", "Methods by replicate", text, [chart], controls, frames)
