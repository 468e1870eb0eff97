"""Figures and tables: their content, their layout, and which of them a config produces."""

import contextlib
import html
import importlib
import os
import re
import shutil
import subprocess
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imread
from matplotlib.legend import Legend
from matplotlib.text import Text
from pydantic import validate_call

from fitless.article.bias_variance import decompose_error
from fitless.core import text
from fitless.core.errors import UserError
from fitless.reporting.figures import fonts, plotting
from support import (
    DEFAULT_CONFIG,
    SMALL_CONFIG,
    build_in_process,
    load_result,
    make_sine_config,
    merge_configs,
    plan_jobs,
    plan_runs,
)

TARGET = "成年企鹅的体重 of an adult <b>penguin</b>, in $grams$ & 100% of it"
RELEASED_COLUMNS = (
    "method technique changes typical cost task selected strength train train_low train_high "
    "validation validation_low validation_high test test_low test_high test_error test_error_low "
    "test_error_high difference difference_low difference_high verdict seeds diverged"
)


def make_study(**overrides):
    data = {
        "source": "sine",
        "train_size": 10,
        "validation_size": 20,
        "test_size": 20,
        "noise": 0.2,
    }
    defaults = {"data": data, "model": {"hidden": [8]}, "sweeps": {"l2": [0.001, 0.01]}}
    return merge_configs(
        defaults, {"training": {"steps": 20, "learning_rate": 0.01, "records": 3}}, overrides
    )


CIRCLE = {
    "source": "circle",
    "train_size": 20,
    "validation_size": 20,
    "test_size": 40,
    "noise": 0.2,
}
STUDIES = {
    "fixed": make_study(draws=1, seeds=3),
    "single": make_study(draws=1, seeds=1),
    "diverging": make_study(sweeps={"l1": [0.001], "l2": [1e5]}, training={"optimizer": "sgd"}),
    "sizes": make_study(vary={"data.train_size": [5, 20, 80]}),
    "kinds": make_study(
        data=CIRCLE, sweeps={"l2": [0.01]}, vary={"model.batch_norm": [False, True]}
    ),
    "tuned": make_study(
        sweeps={"shape": {"model.activation": ["tanh", "gelu"]}},
        training={"learning_rate": [0.003, 0.01]},
    ),
    "table": {
        "data": {"table": "=rows.csv", "target": TARGET},
        "seeds": 3,
        "model": {"hidden": [8]},
        "training": {"steps": 20, "epochs": 1},
        "sweeps": dict.fromkeys(["l1", "adamw", "dropout", "input_noise"]) | {"l2": [0.01]},
    },
}
CUSTOM_CONFIG = {"studies": STUDIES, "only": list(STUDIES), "draws": 3}


def write_table(directory):
    x = np.random.default_rng(0).normal(size=(60, 3))
    rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], TARGET: x[:, 0] + 0.3 * x[:, 2]})
    rows.to_csv(directory / "=rows.csv", index=False)


@pytest.fixture(scope="module")
def custom_build(tmp_path_factory):
    """A directory with the outputs of `STUDIES`, each of which covers a different edge case."""
    directory = tmp_path_factory.mktemp("custom")
    write_table(directory)
    build_in_process(directory, CUSTOM_CONFIG)
    return directory


def read_output(directory, path):
    return (directory / "figures" / path).read_text(encoding="utf-8")


def read_summary(directory, path="summary.csv"):
    return pd.read_csv(directory / "figures" / path, index_col="method")


def find_text_collisions(figure):
    """Render `figure`, and return clipped texts, axes under a legend, and overlapping texts."""
    drawn, original_draw = [], Text.draw

    def record_text(self, renderer):
        if self.get_visible() and self.get_text().strip():
            drawn.append((self.get_text(), self.get_window_extent(renderer).padded(-1)))
        original_draw(self, renderer)

    canvas = FigureCanvasAgg(figure)
    plotting.apply_layout(figure)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        canvas.draw()
    clipped = [content for content, box in drawn if figure.bbox.count_contains(box.corners()) < 4]
    legends = [legend.get_window_extent() for legend in figure.findobj(Legend)]
    covered = [ax for ax in figure.axes if ax.bbox.count_overlaps(legends)]
    return (
        clipped
        + covered
        + [
            (first_text, second_text)
            for (first_text, first_box), (second_text, second_box) in combinations(drawn, 2)
            if first_box.overlaps(second_box)
        ]
    )


@pytest.mark.parametrize("style", ["paper", "slides"])
def test_no_text_overlaps_or_is_clipped(small, custom_build, style, tmp_path, monkeypatch):
    collisions = {}

    def record_collisions(figure, out, *_, **__):
        fonts.add_fallback_fonts(figure)
        collisions[str(out["png"])] = find_text_collisions(figure)

    monkeypatch.setattr(plotting, "save_figure", record_collisions)
    write_table(tmp_path)
    for directory, config in (
        (small, SMALL_CONFIG),
        (custom_build, CUSTOM_CONFIG | {"only": ["sizes", "kinds", "tuned", "table"]}),
    ):
        for job in plan_jobs(tmp_path, config, {"style": style}):
            if "png" in job["output"]:
                del job["input"]["stamp"]
                run = validate_call(importlib.import_module(f"fitless.{job['module']}").run)
                with contextlib.chdir(directory):
                    run(out=job["output"], **job["input"], **job["settings"])
    assert len(collisions) == 21
    assert {name: texts for name, texts in collisions.items() if texts} == {}


@pytest.mark.parametrize("style", ["paper", "slides"])
def test_long_labels_keep_their_margin_in_the_saved_png(style, tmp_path):
    figure = plotting.create_figure(style, 12)
    axes = figure.subplots()
    for labelled_axes, size in ((axes, "small"), (axes.twinx(), "medium")):
        labelled_axes.set_yticks([0.5], ["Stopping at the best recorded step"], size=size)
    out = {
        file_format: tmp_path / f"a.{file_format}"
        for file_format in (*plotting.SAVEFIG_METADATA, "caption")
    }
    plotting.save_figure(figure, out, "Title", "Caption.")
    is_drawn = imread(out["png"]).min((0, 2)) < 1
    margins = [is_drawn.argmax(), is_drawn[::-1].argmax()]
    pad = (
        plotting.mpl.rcParams["figure.constrained_layout.w_pad"]
        * plotting.mpl.rcParams["savefig.dpi"]
    )
    assert margins == pytest.approx([pad, pad], abs=3)


def test_custom_style_is_applied_and_an_invalid_key_is_reported(tmp_path):
    style = tmp_path / "mine.mplstyle"
    style.write_text("font.size: 20\naxes.prop_cycle: cycler(color=['ff0000'])\n")
    figure = plotting.create_figure(str(style), 27)
    (line,) = figure.subplots().plot([0, 1], color=plotting.BLUE)
    assert plotting.mpl.colors.to_hex(line.get_color()) == "#ff0000"
    assert figure.get_figwidth() > 14  # the font is over twice the paper style's size
    style.write_text("font.sise: 20\n")
    with pytest.raises(UserError, match=r"font\.sise"):
        plotting.create_figure(str(style), 27)


def test_changing_the_style_reruns_only_rendering_jobs(small, tmp_path):
    directory = shutil.copytree(small, tmp_path / "copy")
    modules = {job["module"] for job in plan_jobs(directory, SMALL_CONFIG, {"style": "slides"})}
    assert "article.figures.fig_9_1" in modules
    assert all(
        module.startswith(("reporting.", "article.figures.", "article.page")) for module in modules
    )


def test_missing_glyphs_get_a_fallback_font_or_a_warning(capsys, monkeypatch):
    def get_font_families(content):
        figure = plotting.create_figure("paper", 10)
        label = figure.suptitle(content)
        fonts.add_fallback_fonts(figure)
        return label.get_fontfamily()

    assert get_font_families("λ = 10⁻⁵ ●") == ["DejaVu Sans"]
    with monkeypatch.context() as patch:
        patch.setattr(font_manager, "findSystemFonts", list)
        get_font_families("重")
    assert "fitless: No installed font has '重'" in capsys.readouterr().err
    chosen = font_manager.get_font(font_manager.findfont(get_font_families("重")[-1]))
    if capsys.readouterr().err:
        pytest.skip("needs a Chinese font: apt install fonts-wqy-microhei")
    assert chosen.get_char_index(ord("重"))


def test_long_name_is_wrapped_without_losing_characters():
    lines = text.wrap_text(TARGET * 2, 20).splitlines()
    assert max(len(line.encode("gbk")) for line in lines) <= 20  # a wide character takes two bytes
    assert "".join(lines).replace(" ", "") == (TARGET * 2).replace(" ", "")


def test_each_caption_is_specific_to_its_figure(small, custom_build):
    captions = [
        read_output(small, path.with_suffix(".txt").name) for path in small.glob("figures/*.png")
    ]
    assert len(set(captions)) == len(captions) == 11
    assert "points" in read_output(small, "sweeps.txt")
    assert "points" not in read_output(custom_build, "table/sweeps.txt")
    assert TARGET in read_output(custom_build, "table/sweeps.txt")
    assert "c) " in read_output(custom_build, "kinds/comparison.txt")
    assert "c) " not in read_output(custom_build, "fixed/comparison.txt")
    assert "MAP" in read_output(custom_build, "sizes/curves.txt")


def test_polynomial_weights_grow_with_degree_and_a_strong_penalty_underfits(small):
    fits = load_result(small, "polynomial")
    largest = abs(fits.weight).max("power")
    assert (largest.sel(penalty=0, degree=[1, 3, 6, 9]).diff("degree") > 0).all()
    assert largest.sel(penalty=0, degree=9) > 1000 * largest.sel(penalty=0, degree=3)
    strongest = fits.sel(degree=9).isel(penalty=-1)
    assert strongest.penalty <= 10
    assert strongest.train_loss > 0.9 * fits.train_loss.sel(degree=0, penalty=0)


def test_decomposition_recovers_known_bias_and_variance():
    true_curve = np.sin(np.arange(50))
    fits = true_curve + 0.3 + np.random.default_rng(0).normal(0, 0.5, (2, 4000, 50))
    bias, variance = decompose_error(fits, true_curve)
    assert bias == pytest.approx([0.09] * 2, rel=0.03)
    assert variance == pytest.approx([0.25] * 2, rel=0.03)
    assert bias + variance == pytest.approx(((fits - true_curve) ** 2).mean(axis=(1, 2)))


def test_summary_has_the_released_columns_and_every_baseline(small):
    rows = read_summary(small)
    assert ["method", *rows.columns][:26] == RELEASED_COLUMNS.split()
    assert rows.index.is_unique
    assert rows.reference["label_smoothing"] == "smoothing/baseline"
    compared = rows.dropna(subset="reference")
    assert len(compared) == len(rows) - 3
    assert compared.difference.values == pytest.approx(
        compared.test.values - rows.test[compared.reference].values, abs=1e-6
    )
    assert set(compared.error_verdict.dropna().index) == {"smoothing/best_step", "label_smoothing"}
    assert rows.reference["ensemble"] == "members"


def test_summary_row_matches_the_per_replicate_results(small):
    l2, baseline = (
        load_result(small, f"sine/draws/{name}").isel(step=-1) for name in ("l2", "baseline")
    )
    logs = np.log(l2.final_validation_loss)
    chosen = l2.isel(
        strength=(logs.sum("seed") - logs).argmin("strength")
    )  # leave one replicate out
    ratios, row = (chosen.test_loss / baseline.test_loss).values, read_summary(small).loc["l2"]
    assert row.ratio == pytest.approx(ratios.prod() ** (1 / 3), rel=1e-5)
    assert row.wins == (ratios < 1).sum()
    best = l2.strength[logs.sum("seed").argmin("strength")].item()
    assert row.selected == f"λ = {best:g}†"  # both strengths are at an edge of the grid
    (line,) = (
        line for line in read_output(small, "summary.txt").splitlines() if " L2 penalty  " in line
    )
    assert f"{row.wins:.0f}/3" in line
    assert float(line.partition("%")[0].split()[-1]) == pytest.approx(
        100 * row.ratio - 100, abs=0.5
    )


def test_reported_config_and_load_network_snippets_work(custom_build, monkeypatch):
    for name in ("summary.md", "index.html"):
        report = html.unescape(read_output(custom_build, f"tuned/{name}"))
        keys = yaml.safe_load(re.search(r"shape: (\{training.*\})", report)[1])
        call = re.search(r"from fitless import load_network\n.*?\)", report)[0]
    row = read_summary(custom_build, "tuned/summary.csv").loc["shape"]
    pasted = merge_configs(make_study(sweeps={"l2": None}), keys)
    del pasted["sweeps"]["l2"]
    runs = plan_runs({"studies": {"tuned": pasted}, "only": "tuned", "draws": 3}).values()
    trained = [run.settings for run in plan_runs(CUSTOM_CONFIG | {"only": "tuned"}).values()]
    assert all(run.settings in trained for run in runs)
    assert {run.settings.training.learning_rate for run in runs} == {row.learning_rate}
    assert {run.settings.model.activation for run in runs} == {"relu", row.strength}
    monkeypatch.chdir(custom_build)
    exec(call, names := {})
    assert sum(weights.numel() for weights in names["network"].parameters()) == 25
    assert "8 hidden units (25 parameters)" in report and "regression, 10 training" in report


def test_pages_link_to_each_other_and_show_the_deep_build_command(small, tmp_path):
    config = {"studies": {"mine": make_study()}}
    links = {}
    for job in plan_jobs(tmp_path, config, targets=["all", "deep"]):
        for page in (path for path in job["output"].values() if path.endswith(".html")):
            directory = Path(page).parent
            links[page] = {
                os.path.normpath(f"{directory}/{path}"): command
                for _, path, *command in job["settings"].get("links", [])
            }
    assert all(set(targets) <= set(links) for targets in links.values())
    main, deep, custom = (f"figures/{directory}index.html" for directory in ("", "deep/", "mine/"))
    for page, other in permutations([main, deep, custom], 2):
        assert other in links[page]
    assert links[main][deep][0].endswith(" --cores all deep") and links[main][custom] == [""]
    assert {main, deep} <= set(links["figures/deep/methods/index.html"])
    for page in small.glob("figures/*.html"):
        for target in re.findall(r'<a href="([^"#]+)', page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists()
    assert "deep</code> builds <code>deep/index.html" in read_output(small, "index.html")


def test_every_format_states_that_the_sample_is_fixed(custom_build):
    assert set(read_summary(custom_build, "fixed/summary.csv").sampling) == {"one sample"}
    for name in ("summary.md", "summary.txt", "summary.tex", "index.html"):
        assert "one fixed sample" in read_output(custom_build, f"fixed/{name}")


def test_one_seed_and_divergence_give_no_verdict(custom_build):
    assert set(read_summary(custom_build, "single/summary.csv").verdict) - {
        "no effect on training"
    } == {
        "reference",
        "too few seeds",
    }
    assert "(one replicate, so no confidence interval)" in read_output(
        custom_build, "single/summary.md"
    )
    diverged = read_summary(custom_build, "diverging/summary.csv").loc["l2"]
    assert (diverged.verdict, diverged.diverged, np.isnan(diverged.test)) == ("diverged", 3, True)
    assert "| 3 of 3 diverged |" in read_output(custom_build, "diverging/summary.md")
    assert "diverged" in read_output(custom_build, "diverging/sweeps.txt")
    for path in custom_build.glob("figures/*/*"):
        if path.suffix in (".md", ".txt", ".tex"):
            assert "nan" not in path.read_text(encoding="utf-8").lower().split()


def test_user_text_is_escaped_in_every_format(custom_build):
    assert "<b>penguin" not in read_output(custom_build, "table/index.html") + read_output(
        custom_build, "table/summary.md"
    )
    assert r"in \$grams\$ \& 100\% of it" in read_output(custom_build, "table/summary.tex")
    for formula in ("=1+1", "@a", " =a", "-1+2", "+a", "-"):
        assert text.escape_spreadsheet_cell(formula) == f"'{formula}"
    for literal in ("a=1", "-1", "+0.5"):
        assert text.escape_spreadsheet_cell(literal) == literal


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX: apt install texlive")
def test_latex_tables_compile_and_fit_one_of_two_columns(small, custom_build, tmp_path):
    tables = [read_output(small, "summary.tex"), read_output(small, "techniques.tex")]
    tables += [
        read_output(custom_build, f"{name}/summary.tex") for name in STUDIES if name != "table"
    ]
    head = r"\documentclass[twocolumn]{article}\usepackage{booktabs,tabularx}\begin{document}"
    (tmp_path / "a.tex").write_text("\n".join([head, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "a.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout
    assert "Overfull" not in process.stdout
    assert "too large" not in process.stdout
    assert r"\newlabel{tab:summary-sine}" in (tmp_path / "a.aux").read_text()


def plan_figure_names(directory, config, target="all"):
    paths = {
        path
        for job in plan_jobs(directory, config, targets=[target])
        for path in job["output"].values()
    }
    return {
        path.removeprefix("figures/").rpartition(".")[0]
        for path in paths
        if path.startswith("figures")
    }


def test_figure_is_planned_only_if_its_results_are(tmp_path):
    all_names = plan_figure_names(tmp_path, SMALL_CONFIG)
    fewer_names = plan_figure_names(
        tmp_path,
        merge_configs(SMALL_CONFIG, make_sine_config(sweeps={"l2": None}), {"polynomial": None}),
    )
    assert all_names - fewer_names == {
        "fig_9_1",
        "bias_variance",
        "polynomial_degree",
        "polynomial_penalty",
    }
    others = dict.fromkeys(DEFAULT_CONFIG["studies"])
    names = ("comparison", "learning", "sweeps", "summary", "techniques", "index")
    custom = plan_figure_names(
        tmp_path, {"studies": others | {"mine": make_study()}, "polynomial": None}
    )
    assert custom == {f"mine/{name}" for name in names}


def test_deep_page_depends_on_every_deep_figure_and_comparison(tmp_path):
    jobs = plan_jobs(tmp_path, {}, targets=["deep"])
    (page,) = (job["input"] for job in jobs if job["output"].get("") == "figures/deep/index.html")
    assert set(page["figures"]) == {job["output"]["png"] for job in jobs if "png" in job["output"]}
    released = ["random_labels", "double_descent/widths", "methods/comparison", "methods/sweeps"]
    assert {f"figures/deep/{name}.png" for name in released} <= set(page["figures"])
    summaries = [job for job in jobs if job["module"] == "reporting.summary"]
    assert set(page["comparisons"]) == {job["input"]["comparisons"][0] for job in summaries}
