"""The pages in Chromium, which must draw every figure with no error and no request."""

import shutil
from contextlib import contextmanager

import pytest

from tests.pages.support import DAYS, MARKUP, adjusted
from tests.pages.test_pages import COMMANDS, written
from tests.servers import unavailable

# Without these, the browser itself calls its maker's servers.
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
).split()
ALL_DRAWN = """() => [...document.querySelectorAll("[data-figure]")].every(
    (place) => !place.checkVisibility() || "drawn" in place.dataset)"""
# Plotly ignores a setting that it does not know, unless it is asked.
UNKNOWN_SETTINGS = """() => {
    const { data, layout } = document.querySelector(".plot");
    const faults = (Plotly.validate(data, layout) ?? []).filter(({ code }) => /schema|value/.test(code));
    return faults.map(({ msg }) => msg);
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        unavailable("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def opened(browser, path, width=1300, height=900, **options):
    page, faults = browser.new_page(viewport={"width": width, "height": height}, **options), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    yield page
    assert faults == []
    page.close()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_draws_on_a_phone_and_keeps_text_as_text(browser, market, tmp_path, name):
    with opened(browser, written(market, name, tmp_path), 360, 12_000, has_touch=True) as page:
        page.wait_for_function(ALL_DRAWN)
        assert page.locator("[data-drawn] .trace").count() > 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("img, [href='ran']").count() == 0 and not page.evaluate("window.ran")
        assert name not in ("digest", "scan", "show") or MARKUP in page.inner_text("main")
        assert "days old" not in page.inner_text("main")


def test_an_old_digest_says_so(browser, lake, tmp_path):
    old = lake.digest().write_html(tmp_path / "page.html")  # this lake's clock is in the past
    with opened(browser, old) as page:
        assert "days old, and so is its verdict" in page.inner_text("aside >> nth=0")


def test_a_large_chart_fits_its_range_and_reads_out_a_bar(browser, market, tmp_path):
    label = f"name == '{MARKUP}'"
    result = market.show("AAA", overlays=label, panes=label, details=False)
    with opened(browser, result.write_html(tmp_path / "page.html")) as page:
        page.wait_for_function(ALL_DRAWN)
        assert label in page.inner_text(".readout") and label in page.text_content(".infolayer")
        assert page.locator("img, a").count() == 0

        def axis(name):
            return page.evaluate(f"document.querySelector('.plot').layout.{name}")

        whole = axis("yaxis2")["range"]
        page.click("text=1M")
        (first, last), (low, high) = axis("xaxis")["range"], axis("yaxis2")["range"]
        shown = adjusted("AAA")[first + 1 : last]
        assert (
            20 <= len(shown) <= 23
            and low < min(shown) < max(shown) < high
            and high - low < whole[1] - whole[0]
        )
        page.click("text=Log")
        assert axis("yaxis2")["type"] == "log"
        assert page.evaluate(UNKNOWN_SETTINGS) == []
        page.hover(".nsewdrag >> nth=0", force=True)
        page.wait_for_function(f"!document.querySelector('.readout').innerText.startsWith('{DAYS[-1]}')")
        day = page.inner_text(".readout")[:10]
        assert f"C {adjusted('AAA')[list(map(str, DAYS)).index(day)]:.2f}" in page.inner_text(".readout")


def test_a_notebook_draws_only_the_charts_in_view_and_steps_through_them(browser, market, tmp_path):
    output = market.scan_result("close > 0", start=DAYS[-20])._repr_html_()
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{output}', encoding="utf-8")
    with opened(browser, tmp_path / "notebook.html", 400, 500) as page:
        frame = page.frames[1]
        frame.click("[data-drawn] >> nth=0")
        frame.wait_for_selector("dialog .trace")
        page.keyboard.press("ArrowRight")
        assert frame.inner_text("dialog b") == "BBB"
        assert frame.locator("[data-figure]").count() == 260 and frame.locator("[data-drawn]").count() < 30
