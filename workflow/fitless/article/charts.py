"""The explorers' charts, as SVG paths in a square viewBox that the browser scales to fit."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fitless.core.text import format_number

VIEWBOX_SIZE = 1000


class ChartAxis(NamedTuple):
    label: str
    low: float
    high: float
    is_log: bool = False

    def normalize_values(self, values: Any) -> np.ndarray:
        """Map `values` to fractions of the axis: 0 at `low` and 1 at `high`."""
        values = np.append([self.low, self.high], values)
        values = np.log(values.clip(1e-300)) if self.is_log else values
        return (values[2:] - values[0]) / (values[1] - values[0])

    def compute_ticks(self) -> list[tuple[str, float]]:
        """Return at most six round ticks, each as its label and its fraction of the axis."""
        powers = 10.0 ** np.arange(-30, 31)
        if self.is_log and self.high > 10 * self.low:
            strides = (powers[::stride] for stride in (1, 2, 3, 5, 10))
            candidates = [np.outer(powers, [1, 3]).ravel(), *strides]
        else:
            steps = np.outer(powers, [1, 2, 5]).ravel()
            step = steps[steps > (self.high - self.low) / 6][0]
            candidates = [step * (math.ceil(self.low / step) + np.arange(6))]
        in_range = (ticks[(self.low <= ticks) & (ticks <= self.high)] for ticks in candidates)
        ticks = next(ticks for ticks in in_range if len(ticks) <= 6)
        return list(zip(map(format_number, ticks), self.normalize_values(ticks), strict=True))


class ChartMark(NamedTuple):
    """An SVG path. `shape` and `color` are CSS classes. Frames replace `path` if `name` is set."""

    shape: str
    color: str
    label: str
    path: str = ""
    name: str = ""


class Chart:
    def __init__(self, x: ChartAxis, y: ChartAxis):
        self.x, self.y = x, y
        self.marks: list[ChartMark] = []

    def _to_svg_points(self, x: Any, y: Any) -> np.ndarray:
        points = np.column_stack([self.x.normalize_values(x), 1 - self.y.normalize_values(y)])
        return (
            (VIEWBOX_SIZE * points[~np.isnan(points).any(axis=1)].clip(-9, 10)).round().astype(int)
        )

    def format_line_path(self, x: Any, y: Any) -> str:
        """Return a polyline in relative coordinates, which take half the characters."""
        offsets = np.diff(self._to_svg_points(x, y), axis=0, prepend=0).ravel()
        return f"m{' '.join(map(str, offsets))}".replace(" -", "-") if len(offsets) else ""

    def format_dot_path(self, x: Any, y: Any) -> str:
        """Return near-zero-length segments, whose round caps stay circular under any scaling."""
        return "".join(f"M{svg_x} {svg_y}h.01" for svg_x, svg_y in self._to_svg_points(x, y))

    def add_mark(self, shape: str, color: str, label: str, path: str = "", name: str = "") -> None:
        self.marks.append(ChartMark(shape, color, label, path, name))

    def add_rule(
        self, color: str, label: str, x: float | None = None, y: float | None = None
    ) -> None:
        """Add a vertical line at `x` or a horizontal line at `y`."""
        x_ends = [self.x.low, self.x.high] if x is None else [x, x]
        y_ends = [self.y.low, self.y.high] if y is None else [y, y]
        self.add_mark("rule", color, label, self.format_line_path(x_ends, y_ends))


def build_fit_chart(data: xr.Dataset, curves: dict[str, tuple[str, str]]) -> Chart:
    """Chart the true curve and the training points, with an empty mark for each of `curves`.

    `curves` maps a mark's name to its (colour, label).
    """
    grid, y = np.ravel(data.x_grid), np.append(data.y_train, data.true_grid)
    margin = 0.15 * np.ptp(y) or 1
    chart = Chart(
        ChartAxis("input x", grid[0] - 0.02, grid[-1] + 0.02),
        ChartAxis("output y", y.min() - margin, y.max() + margin),
    )
    chart.add_mark("line", "gray", "true curve", chart.format_line_path(grid, data.true_grid))
    for name, (color, label) in curves.items():
        chart.add_mark("line", color, label, name=name)
    first_replicate = data.isel(seed=0, missing_dims="ignore")
    points = chart.format_dot_path(first_replicate.x_train, first_replicate.y_train)
    chart.add_mark("dots", "ink", "training points", points, name="points")
    return chart


def build_error_chart(
    x: xr.DataArray, x_label: str, y_label: str, lines: dict[str, Any], noise_floor: float
) -> Chart:
    """Chart `lines`, label → (colour, values), on log axes. Frames position the mark "marker"."""
    errors = np.append([np.ravel(values) for _, values in lines.values()], noise_floor)
    errors = errors[np.isfinite(errors) & (errors > 0)] if np.any(errors > 0) else np.ones(1)
    chart = Chart(
        ChartAxis(x_label, float(x.min()) / 1.4, float(x.max()) * 1.4, is_log=True),
        ChartAxis(y_label, errors.min() / 1.4, errors.max() * 1.4, is_log=True),
    )
    for label, (color, values) in lines.items():
        chart.add_mark("line", color, label, chart.format_line_path(x, values))
    if noise_floor:
        chart.add_rule("gray", "noise floor", y=noise_floor)
    chart.add_mark("marker", "blue", "current setting", name="marker")
    return chart
