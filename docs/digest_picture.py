"""Draws docs/digest.png: the digest of a demo lake at a fixed time, on a phone and on a wide screen."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from docs.screenshot import clock
from mdlake import Lake
from tests.pages.test_in_a_browser import QUIET

SCREENS = """
<style>
  body { margin: 0; padding: 20px; display: flex; gap: 20px; }
  iframe { height: 1010px; flex: none; border: 8px solid #171b22; border-radius: 16px; }
</style>
<iframe src="latest.html" width="390" style="border-radius: 32px"></iframe>
<iframe src="latest.html#scans" width="1280"></iframe>
"""
IN_VIEW_DRAWN = """() => [...document.querySelectorAll("[data-figure]:not([data-drawn])")].every((place) => {
    const { top, bottom } = place.getBoundingClientRect();
    return !place.checkVisibility() || top > innerHeight || bottom < 0;
})"""

if __name__ == "__main__":
    if not (program := shutil.which("chromium")):
        raise SystemExit("The picture of the digest needs chromium on the PATH.")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        screens = Path(Lake.demo(Path(folder, "demo-lake"), clock=clock)[-1].digest).with_name("screens.html")
        screens.write_text(SCREENS, encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_page(viewport={"width": 1762, "height": 1066})
        page.clock.set_fixed_time(clock())  # or the page would say how old it is
        page.goto(screens.as_uri())
        for frame in page.frames:
            frame.wait_for_function(IN_VIEW_DRAWN)
        page.screenshot(path=Path(__file__).with_name("digest.png"), omit_background=True)
