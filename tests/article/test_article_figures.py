"""The article's figures and charts on data unlike the article's, against the stored results."""

import numpy as np
import pytest
import xarray as xr

from fitless.article import charts
from fitless.article.figures import bias_variance, fig_9_1, fig_9_2, fig_9_3, polynomial
from fitless.reporting.figures import plotting
from support import build_in_process, load_result, make_sine_config

CURVE = "def compute_curve(x):\n    return 5 + 3 * x**2\n"


@pytest.fixture(scope="module")
def offset_build(tmp_path_factory):
    """Results for a curve far from 0, with penalties so strong that λ = 0 beats them all."""
    directory = tmp_path_factory.mktemp("offset")
    (directory / "offset.py").write_text(CURVE)
    config = make_sine_config(
        data={"curve": "offset.py:compute_curve", "train_size": 12, "noise": 0.1, "test_size": 10},
        model={"hidden": [8]},
        training={"steps": 200, "learning_rate": 0.05, "records": 10},
        sweeps={"l2": [1, 10]},
        not_compared=None,
        double_descent={"draws": 3, "penalties": [0, *np.geomspace(1.1e-9, 1.1e-5, 6).tolist()]},
    )
    names = ("baseline", "l2", "double_descent")
    targets = [f"data/results/sine/{name}.nc" for name in names]
    build_in_process(directory, config, {"seeds": 2}, targets=targets)
    return directory


def render_figure(module, style="paper", **arguments):
    """Return the figure, with its layout applied, and its caption."""
    saved = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plotting, "save_figure", lambda *values: saved.extend(values))
        module.run(out={}, style=style, **arguments)
    figure, _, _, caption, *_ = saved
    plotting.apply_layout(figure)
    return figure, caption


def render_article_figure(number, directory, style="paper"):
    baseline, l2, descent = (
        directory / f"data/results/sine/{name}.nc" for name in ("baseline", "l2", "double_descent")
    )
    if number == 1:
        return render_figure(fig_9_1, style, baseline=baseline, l2=l2)
    if number == 2:
        settings = {"penalty": 0.005, "learning_rate": 0.1, "steps": 1000}
        return render_figure(fig_9_2, style, baseline=baseline, **settings)
    return render_figure(fig_9_3, style, descent=descent)


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("style", ["paper", "slides"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_legend_is_inside_the_figure_and_outside_every_panel(offset_build, number, style):
    figure, _ = render_article_figure(number, offset_build, style)
    (box,) = (legend.get_window_extent() for legend in figure.legends)
    assert figure.bbox.count_contains(box.corners()) == 4
    for ax in figure.axes:
        assert ax.get_legend() is None
        assert not ax.get_tightbbox().overlaps(box)
        assert ax.get_xlabel() and ax.get_ylabel()


def test_figure_9_1_follows_the_curve_and_does_not_call_a_harmful_penalty_best(offset_build):
    figure, caption = render_article_figure(1, offset_build)
    low, high = figure.axes[0].get_ylim()
    assert 4 < low < 5 and 8 < high < 9
    baseline, l2 = (
        load_result(offset_build, f"sine/{name}").validation_loss.isel(seed=0, step=-1)
        for name in ("baseline", "l2")
    )
    assert baseline < l2.min()
    assert f"is {baseline:#.3g} at λ = 0, and {l2.min():#.3g} at λ = {l2.idxmin():g}." in caption
    assert f"best λ > 0, error {l2.min():#.3g}" in get_legend_labels(figure)


def test_figure_9_2_labels_the_best_and_the_last_step(offset_build):
    loss = load_result(offset_build, "sine/baseline").validation_loss[0]
    assert {
        f"best: {loss.min():#.3g}, step {loss.idxmin():.0f}",
        f"last: {loss[-1]:#.3g}, step 200",
    } < set(get_legend_labels(render_article_figure(2, offset_build)[0]))


def test_linear_panel_of_figure_9_3_shows_both_ends_of_every_curve(offset_build, tmp_path):
    result = load_result(offset_build, "sine/double_descent")
    result.validation_loss[0, -1] = 100
    result.to_netcdf(tmp_path / "rising.nc")
    figure, caption = render_figure(fig_9_3, descent=tmp_path / "rising.nc")
    assert figure.axes[1].get_ylim()[1] > 100
    assert "ends at 100 at N = 1,800" in caption


def test_bias_variance_caption_states_the_decomposition_at_the_best_penalty(small):
    paths = {name: small / f"data/results/sine/draws/{name}.nc" for name in ("baseline", "l2")}
    _, caption = render_figure(bias_variance, **paths)
    baseline, l2 = map(xr.load_dataset, paths.values())
    fits = xr.concat([baseline.fit.expand_dims(strength=[0.0]), l2.fit], "strength")
    errors = ((fits - baseline.true_grid) ** 2).mean(["seed", "grid"])
    variance = fits.sel(strength=errors.idxmin()).var("seed").mean()
    assert caption.partition("lowest at ")[2].startswith(
        f"λ = {errors.idxmin():g}, with a variance of {variance:#.3g} and a squared bias of "
        f"{errors.min() - variance:#.3g}."
    )


def test_polynomial_caption_states_the_largest_coefficients(small):
    _, caption = render_figure(polynomial, fits=small / "data/results/polynomial.nc", vary="degree")
    data = load_result(small, "polynomial")
    first, last = (abs(np.polyfit(data.x_train, data.y_train, degree)).max() for degree in (1, 9))
    assert f"is {first:#.3g} in the first column and {last:,.0f} in the last" in caption


def test_random_labels_finding_states_the_final_error_rates(tmp_path):
    study = {
        "seeds": 3,
        "data": {"train_size": 100, "test_size": 100},
        "model": {"hidden": [4]},
        "training": {"epochs": 3},
    }
    config = {"studies": {"true_labels": study, "random_labels": study}}
    build_in_process(tmp_path, config, targets=["figures/deep/random_labels.png"])
    finding = (tmp_path / "figures/deep/random_labels.txt").read_text(encoding="utf-8")
    for name, description in (("true", "true"), ("random", "100% random")):
        final = load_result(tmp_path, f"{name}_labels/baseline").isel(step=-1)
        assert (
            f"With {description} labels, the median error rate ends at "
            f"{final.train_error.median():.1%} on the training set and "
            f"{final.test_error.median():.1%} on the test set."
        ) in finding


@pytest.mark.parametrize("is_log", [False, True])
def test_chart_axis_has_two_to_six_ticks_at_any_scale_and_offset(is_log):
    rng = np.random.default_rng(0)
    for magnitude, ratio in 10 ** rng.uniform([-6, -1], [6, 6], (300, 2)):
        low = magnitude * (1 if is_log else rng.choice([-1, 1]))
        ticks = charts.ChartAxis("", low, low + magnitude * ratio, is_log).compute_ticks()
        assert 2 <= len(dict(ticks)) == len(ticks) <= 6
        assert all(0 <= fraction <= 1 for _, fraction in ticks)
