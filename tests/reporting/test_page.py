"""The page in headless Chromium: every control, by keyboard, against the netCDF results."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from support import load_result

playwright = pytest.importorskip("playwright.sync_api", reason="needs envs/dev.txt")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt install chromium")
PHONE, A4 = {"width": 375, "height": 667}, {"width": 700, "height": 1030}


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, small):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "console",
        lambda message: message.type in ("error", "warning") and errors.append(message.text),
    )
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url),
    )
    page.goto((small / "figures/index.html").as_uri())
    yield page
    page.close()
    assert errors == []


def iter_slider_values(page, control, values):
    """Move `control` through its positions by keyboard, and yield the matching item of `values`."""
    page.locator(f"#{control}").press("Home")
    for value in values:
        yield value
        page.keyboard.press("ArrowRight")


def parse_number(text):
    return float(text.replace("−", "-").replace(",", ""))


def read_mark_points(page, explorer, name):
    """Return the x and y of a mark in data coordinates, calibrated by the chart's tick labels."""
    path, ticks = page.locator(f"#{explorer} [data-name={name}]").evaluate(
        """path => [path.getAttribute("d"), ["left", "bottom"].map(side =>
            [...path.closest(".frame").querySelectorAll("span")].filter(tick => tick.style[side])
                .map(tick => [parseFloat(tick.style[side]), tick.textContent]))]"""
    )
    points = np.array(re.findall(r"-?\d+", path.replace("h.01", "")), float).reshape(-1, 2)
    x, y = (points.cumsum(axis=0) if path[0] == "m" else points).T / 10
    scales = [
        np.polyfit(
            [position for position, _ in axis], [parse_number(label) for _, label in axis], 1
        )
        for axis in ticks
    ]
    return np.polyval(scales[0], x), np.polyval(scales[1], 100 - y)


def assert_curve_matches(page, explorer, name, curve):
    x, y = read_mark_points(page, explorer, name)
    expected = np.asarray(curve)[(x * 200).round().astype(int)]
    assert len(x) > 100
    np.testing.assert_allclose(y.clip(-2, 2), expected.clip(-2, 2), atol=0.01)


def read_definitions(page, explorer, list_class="readouts"):
    texts = page.locator(f"#{explorer} .{list_class} :is(dt, dd)").all_text_contents()
    return dict(zip(texts[::2], texts[1::2], strict=True))


def assert_frame_matches(page, explorer, point, curve="fit"):
    assert_curve_matches(page, explorer, "fit", point[curve])
    readouts = read_definitions(page, explorer)
    for label, name in (("Training error", "train_loss"), ("Validation error", "validation_loss")):
        assert parse_number(readouts[label].split()[0]) == pytest.approx(
            float(point[name]), rel=0.006
        )


def test_polynomial_sliders_show_the_stored_fits(page, small):
    fits = load_result(small, "polynomial")
    for degree in iter_slider_values(page, "degree-0", fits.degree.values):
        point = fits.sel(degree=degree, penalty=0)
        assert_frame_matches(page, "degree", point)
        weights = [
            parse_number(text) for text in read_definitions(page, "degree", "weights").values()
        ]
        assert weights == pytest.approx(point.weight.values[: degree + 1], rel=0.006)
    for degree, key in ((9, "End"), (8, "ArrowLeft")):
        page.locator("#ridge-0").press(key)
        for penalty in iter_slider_values(page, "ridge-1", fits.penalty.values):
            assert_frame_matches(page, "ridge", fits.sel(degree=degree, penalty=penalty))


def test_penalty_slider_shows_the_stored_fits(page, small):
    l2, markers = load_result(small, "sine/l2").isel(seed=0, step=-1), set()
    for strength in iter_slider_values(page, "penalty-0", l2.strength.values):
        assert_frame_matches(page, "penalty", l2.sel(strength=strength))
        assert parse_number(page.locator("#penalty output").text_content()) == strength
        markers.add(page.locator("#penalty [data-name=marker]").get_attribute("d"))
    assert len(markers) == len(l2.strength)
    chosen = pd.read_csv(small / "figures/summary.csv", index_col="method").selected["l2"]
    text = page.locator("#penalty > p").text_content()
    assert f"lowest at λ = {l2.validation_loss.idxmin().item():g}." in text
    assert f"has “{chosen.rstrip('†')}”" in text


def test_step_slider_shows_the_stored_fits(page, small):
    baseline = load_result(small, "sine/baseline").isel(seed=0)
    for step in iter_slider_values(page, "training-0", baseline.step.values):
        assert_frame_matches(page, "training", baseline.sel(step=step), "fit_by_step")
    best_step = int(baseline.validation_loss.idxmin())
    assert f"lowest at step {best_step}." in page.locator("#training > p").text_content()


def test_units_slider_shows_the_stored_fits(page, small):
    descent = load_result(small, "sine/double_descent")
    for units in iter_slider_values(page, "units-0", descent.units.values):
        point = descent.sel(units=units)
        for name, curve in zip(("orange", "blue"), point.fit, strict=True):
            assert_curve_matches(page, "units", name, curve)
        medians = [parse_number(text) for text in read_definitions(page, "units").values()]
        assert medians == pytest.approx(point.validation_loss.median("draw").values, rel=0.006)


def test_method_explorer_shows_each_replicate_with_its_baseline(page, small):
    comparison = load_result(small, "sine/comparison").sel(quantity="test")
    baseline = load_result(small, "sine/draws/baseline").isel(step=-1)
    names = dict(zip(comparison["title"].values, comparison.technique.values, strict=True))
    titles = page.locator("#methods-0 option").all_text_contents()
    assert len(titles) == len(names) - 2  # excluding the two baselines
    for title in titles:
        page.select_option("#methods-0", label=title)
        for draw in iter_slider_values(page, "methods-1", comparison.seed.values):
            row = comparison.sel(technique=names[title], seed=draw)
            displayed_errors = [
                parse_number(text)
                for text in read_definitions(page, "methods")["Test error"].split(" against ")
            ]
            baseline_error = comparison.score.sel(technique=row.reference.item(), seed=draw)
            assert displayed_errors == pytest.approx(
                np.array([row.score, baseline_error]), rel=0.006
            )
            assert_curve_matches(page, "methods", "reference", baseline.fit[draw])
            points = read_mark_points(page, "methods", "points")[1]
            np.testing.assert_allclose(points, baseline.y_train[draw], atol=0.01)
            if names[title] == "l2_dropout":
                hyperparameters = read_definitions(page, "methods")["Hyperparameters"]
                assert hyperparameters == f"λ = {row.chosen.item():g}, p = 0.1"
            if row.strength.notnull():
                sweep = load_result(small, f"sine/draws/{names[title]}").isel(step=-1, seed=draw)
                assert_frame_matches(page, "methods", sweep.sel(strength=row.chosen.item()))


def test_controls_are_restored_from_the_url(page, small):
    def read_view():
        controls = [page.input_value(f"#methods-{index}") for index in (0, 1)]
        return (
            controls,
            read_definitions(page, "methods"),
            read_mark_points(page, "methods", "fit")[1].tolist(),
        )

    initial = read_view()
    page.select_option("#methods-0", label="Mixup")
    page.locator("#methods-1").press("End")
    chosen, url = read_view(), page.url
    assert chosen != initial
    assert url.endswith("?method=mixup&draw=2#methods")
    page.goto((small / "figures/claims.html").as_uri())
    page.go_back()
    assert read_view() == chosen
    page.reload()
    assert read_view() == chosen
    page.goto(url.replace("mixup&draw=2", "<nonsense>&draw=-1"))
    assert read_view() == initial
    page.goto(url)
    assert read_view() == chosen


def test_back_navigation_within_the_page_keeps_slider_values(page):
    page.click("nav >> text=Methods by replicate")
    page.locator("#methods-1").press("End")
    page.go_back()
    page.wait_for_url(re.compile(r"index\.html\?draw=2$"))
    assert page.input_value("#methods-1") == "2"
    page.reload()
    assert page.input_value("#methods-1") == "2"


def test_every_navigation_link_has_a_target(page):
    links = set(page.locator("main nav a").evaluate_all("all => all.map(a => a.hash)"))
    assert {
        f"#{explorer.get_attribute('id')}" for explorer in page.locator(".explorer").all()
    } < links
    assert all(page.locator(link).count() == 1 for link in links)


def test_phone_viewport_shows_the_conclusion_first_and_hides_no_content(page, small):
    page.set_viewport_size(PHONE)
    lead = page.locator("#answer .lead")
    assert lead.bounding_box()["y"] + lead.bounding_box()["height"] < PHONE["height"]
    assert "321 parameters, trained on 20 points" in page.locator("header").text_content()
    assert re.match(r"Use .*\d% against no regularization", lead.text_content())
    page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    sizes = page.locator("main *").evaluate_all("all => all.map(e => getComputedStyle(e).fontSize)")
    assert min(float(size[:-2]) for size in sizes) >= 14
    cells = page.locator(".ranking td:not(.change)")
    assert cells.evaluate_all(
        "all => all.every(c => c.offsetWidth && c.scrollWidth <= c.offsetWidth)"
    )

    loaded = page.locator("figure img").evaluate_all("all => all.map(i => i.naturalWidth > 0)")
    assert loaded == [True] * len(list((small / "figures").glob("*.png")))
    image = page.locator("figure img").first
    image.click()
    assert image.bounding_box()["width"] > 2 * PHONE["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_page_and_cells_do_not_overflow_at_any_width(page):
    page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    for width in (320, 600, 768, 769, 790, 810, 900, 1300):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        cells = page.locator(".ranking :is(th, td):not(.change)")
        assert cells.evaluate_all("all => all.every(c => c.scrollWidth <= c.offsetWidth + 1)")


def get_brightness(page, selector, css_property):
    color = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{css_property}")
    return np.mean([int(channel) for channel in re.findall(r"\d+", color)[:3]])


def test_dark_mode_applies_on_screen_but_not_in_print(page):
    assert get_brightness(page, "body", "backgroundColor") > 200
    page.emulate_media(color_scheme="dark")
    assert get_brightness(page, "body", "backgroundColor") < 50
    assert get_brightness(page, "body", "color") > 200
    page.emulate_media(media="print")
    assert get_brightness(page, "body", "color") < 50


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs apt install poppler-utils")
def test_print_layout_keeps_titles_with_captions_and_has_no_overlap(page, small, tmp_path):
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    printed = subprocess.check_output(["pdftotext", tmp_path / "page.pdf", "-"], encoding="utf-8")
    assert "Extra cost" in printed  # a heading inside a closed section
    pdf_pages = ["".join(pdf_page.split()) for pdf_page in printed.split("\f")]
    for path in (small / "figures").glob("*.png"):
        title, caption = path.with_suffix(".txt").read_text(encoding="utf-8").split("\n\n")
        fragments = "".join(title.split()), "".join(caption.split())[:25]
        assert any(all(fragment in pdf_page for fragment in fragments) for pdf_page in pdf_pages), (
            title
        )

    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    chart, weights = (
        page.locator(f"#ridge .{name}").bounding_box() for name in ("frame", "weights")
    )
    assert chart["x"] + chart["width"] <= weights["x"]
    # Printers drop backgrounds, but not strokes.
    keys = page.locator("#penalty .legend").first.locator("path")
    assert len(set(keys.evaluate_all("all => all.map(key => getComputedStyle(key).stroke)"))) == 3


def test_every_entry_of_the_snakemake_report_opens(browser, checkout):
    (table := checkout / "figures/rows-y-0123abcd").mkdir()  # like a tabular study's output
    shutil.copy(checkout / "figures/summary.html", table / "index.html")
    for suffix in ("png", "txt"):
        shutil.copy(checkout / f"figures/comparison.{suffix}", table)
    checkout.run_snakemake("--report", "report.html")
    page = browser.new_page()
    page.goto((checkout / "report.html").as_uri())
    entries = page.evaluate("Object.keys(results)")
    figures = checkout / "figures"
    expected = {
        path.relative_to(checkout.directory)
        for suffix in ("png", "html")
        for path in figures.rglob(f"*.{suffix}")
    }
    assert set(entries) == set(map(str, expected))
    assert "Figure 9.1. An L2 penalty" in page.evaluate("results['figures/fig_9_1.png'].caption")
    table_caption = page.evaluate("results['figures/rows-y-0123abcd/comparison.png'].caption")
    assert "The methods, ranked" in table_caption
    for path in entries:
        assert page.evaluate("path => results[path].caption", path).strip()
        page.evaluate(
            "path => new ButtonViewManager(app).handleSelectedResult(path).props.onClick()", path
        )
        if path.endswith(".png"):
            page.wait_for_function(
                "document.querySelector('img[src^=\"data:image/png\"]')?.naturalWidth"
            )
        else:
            title = re.search("<h1>(.*)</h1>", (checkout / path).read_text(encoding="utf-8"))[1]
            frame = page.frame_locator("iframe")
            playwright.expect(frame.locator("h1")).to_have_text(title)
            if path == "figures/index.html":
                frame.locator("#penalty-0").press("End")
                playwright.expect(frame.locator("#penalty output")).to_have_text("0.01")
