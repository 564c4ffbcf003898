"""The pages of `profile` and `compare`, in the Chromium that is on the PATH."""

import re
import shutil
from pathlib import Path

import pytest
import tilewright
from models import model, network, normal

playwright = pytest.importorskip("playwright.sync_api")
WIDTHS = pytest.mark.parametrize("width", [1280, 390])


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    """Opens page.html, and afterwards requires that it raised no error and fetched nothing."""
    faults = []

    def open_at(width):
        page = browser.new_page(viewport={"width": width, "height": 2000})
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.goto(Path("page.html").resolve().as_uri())
        return page

    yield open_at
    assert not faults


def assert_legible(page, width):
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    labels = [label.bounding_box() for label in page.locator("svg text").all()]
    assert labels and all(box["height"] >= 11 and 0 <= box["x"] <= width - box["width"] for box in labels)
    assert page.locator("td").evaluate_all("cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth + 1)")


@WIDTHS
def test_every_tile_and_step_can_be_inspected(opened, width):
    report = tilewright.profile(network(), html="page.html")
    page = opened(width)
    assert_legible(page, width)
    tiles, steps = page.locator("figure").all()
    assert f"Tile {report.memory.fullest_tile} holds" in tiles.locator(".chosen").inner_text()
    for tile in [0, 977, 1471]:
        tiles.locator("input").fill(str(tile))
        number, unit = re.match(rf"Tile {tile} holds (\S+) (\w+)", tiles.locator(".chosen").inner_text()).groups()
        assert float(number) * {"B": 1, "KiB": 1024}[unit] == pytest.approx(report.memory.bytes_per_tile[tile], abs=52)
    plot = tiles.locator(".plot").bounding_box()
    page.mouse.move(plot["x"] + plot["width"] / 2, plot["y"] + 100)
    assert abs(int(tiles.locator("input").input_value()) - 736) < 6

    peak, count = re.search(r"in step (\d+) of (\d+)", page.inner_text("body")).groups()
    assert f"; {count} steps" in page.inner_text("body") and steps.locator("input").get_attribute("max") == count
    assert steps.locator(".chosen").inner_text().startswith(f"Step {peak}: ") and steps.locator("td").count() > 2
    assert steps.locator(".columns path").first.bounding_box()["height"] > 150, "the data fills the chart"


@WIDTHS
def test_a_model_that_does_not_fit_shows_the_excess_the_limit_and_the_advice(opened, width):
    large, name = model("(float[400000] x) => (float[400000] y) { y = Exp(x) }"), "</script><img src=x onerror=alert()>"
    large.graph.node[0].name = name
    tilewright.profile(large, tiles=2, html="page.html")
    page = opened(width)
    assert_legible(page, width)
    text = page.inner_text("body")
    assert re.search(r"the fullest by [\d.]+ KiB", text) and "--tiles" in text and "over the limit" in text
    assert page.get_by_text("limit, 624 KiB").first.is_visible()
    assert name in text and page.locator("img").count() == 0


@WIDTHS
def test_a_pipeline_shows_its_chips(opened, width):
    report = tilewright.profile(network(), tiles=8, chips=2, pipeline=True, batches=4, html="page.html")
    page = opened(width)
    page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    assert_legible(page, width)
    assert all(f"{100 * chip.idle_share:.0f} %" in page.inner_text("body") for chip in report.chips)
    assert page.locator("[data-memory]").count() == 2


@WIDTHS
def test_a_comparison_is_plotted_against_the_formats_limits(opened, width):
    tilewright.compare(network(), {"x": normal(1, 2, 6, 6)}, tiles=4, precision="f16", html="page.html")
    page = opened(width)
    assert_legible(page, width)
    assert page.locator("svg circle").count() >= 7 and "65504" in page.inner_text("body")
