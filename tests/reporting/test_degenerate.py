"""Send degenerate results through the comparison, every report and every figure."""

import re

import numpy as np
import pytest
import xarray as xr

from fitless.analysis.axes import VariedKey
from fitless.analysis.comparison_file import read_comparison
from fitless.reporting import summary
from fitless.reporting.figures import comparison, curves, learning_curves, plotting, sweeps
from fitless.tabular.report import build_report
from synthetic import make_result, make_table_fields, write_comparison

#: Each returns errors of the given shape.
PATTERNS = {
    "zeros": lambda rng, shape: np.zeros(shape),
    "ties": lambda rng, shape: np.full(shape, 0.25),
    "some zeros": lambda rng, shape: rng.choice([0, 0.001], shape),
    "extremes": lambda rng, shape: 10 ** rng.uniform(-30, 0, shape),
    "diverged": lambda rng, shape: np.full(shape, np.nan),
}
FORMATS = ("md", "csv", "tex", "techniques", "answer", "html")


def sample_results(rng, study_type, patterns, replicate_count, class_count):
    """`patterns` are those of the baseline and of two sweeps."""
    fields = {"classes": class_count}
    shapes = {"baseline": (), "l2": (3,), "dropout": (1,)}
    pattern_names = dict(zip(shapes, patterns, strict=True))
    if study_type == "table":
        fields |= make_table_fields([90, 10] if class_count else [])
        shapes |= {"constant": (), "linear": (2,)}
        pattern_names |= {"constant": "ties", "linear": rng.choice(list(PATTERNS)[:-1])}
    if study_type == "levels":
        fields["vary"] = VariedKey(key="data.train_size", levels=[10, 100], reference=10)

    def sample_result(name):
        errors = PATTERNS[pattern_names[name]](rng, (*shapes[name], replicate_count))
        constant = dict.fromkeys(["constant_test_loss", "constant_test_error"], 0.25)
        data, metadata = make_result(
            name, errors, diverged=np.isnan(errors), variables=constant, **fields
        )
        if class_count:
            for key, labels in {"class": [0, 1, np.nan], "predicted_class": [0, 0, np.nan]}.items():
                labels = xr.DataArray(labels, dims="test_example")
                data[f"each_test_{key}"] = xr.ones_like(data.diverged) * labels
        if study_type == "levels":
            data = data.expand_dims(train_size=[10, 100])
        return data, metadata

    return [sample_result(name) for name in shapes]


def list_cases():
    """Return zeros and divergence in all methods at once, and then random mixtures."""
    rng, study_types = np.random.default_rng(0), ["methods", "table", "levels"]
    cases = [(kind, [name] * 3, 5, 2) for kind in study_types for name in ("zeros", "diverged")]
    for index in range(9):
        patterns = rng.choice(list(PATTERNS), 3).tolist()
        cases.append((study_types[index % 3], patterns, [1, 2, 16][index // 3], 2 * (index % 2)))
    return cases


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", list_cases(), ids=str)
def test_degenerate_results_give_reports_and_figures(case, tmp_path, monkeypatch):
    path = write_comparison(tmp_path, sample_results(np.random.default_rng(0), *case))
    out = {name: tmp_path / f"summary.{name}" for name in FORMATS}
    summary.run(out, [path], build_report=build_report)
    for name in FORMATS:
        forbidden = "nan" if name == "csv" else "nan|inf"  # an interval may be unbounded
        assert not re.search(rf"\b({forbidden})\b", out[name].read_text(), re.IGNORECASE), name
    record = read_comparison(path)
    recommended = record.rows[record.recommended]
    assert not recommended.diverged or set(case[1]) == {"diverged"}

    captions = []

    def check_figure(figure, _, title, caption, *args, **kwargs):
        """Computing the ticks finds what drawing would, in a fraction of the time."""
        for ax in figure.axes:
            for axis in (ax.xaxis, ax.yaxis):
                assert np.isfinite(axis.get_view_interval()).all()
                assert len(axis.get_major_formatter().format_ticks(axis.get_majorticklocs())) < 50
        captions.append(caption)

    monkeypatch.setattr(plotting, "save_figure", check_figure)
    learning_curves.run({}, path, "paper")
    if case[0] == "levels":
        curves.run({}, path, "paper")
    else:
        sweeps.run({}, path, tmp_path / "baseline.nc", [tmp_path / "l2.nc"], "paper")
        comparison.run({}, path, "paper")
    assert captions and not re.search(r"\bnan\b", " ".join(captions))
