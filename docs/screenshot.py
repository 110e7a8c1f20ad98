"""Draws docs/screenshot.svg: the Scans screen on a demo lake, at a fixed time."""

import asyncio
import re
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mdlake import Lake
from tests.tui.driver import browsing


def clock() -> datetime:
    return datetime(2026, 12, 1, 23, 30, tzinfo=UTC)


async def draw(path: Path) -> str:
    async with browsing(Lake(path, clock=clock), (120, 38)) as user:
        await user.press("5", *"j" * 7, "enter")
        picture = user.app.export_screenshot(title="just tui", simplify=True)
    # The viewer's own monospace font will do, and the picture then fetches nothing.
    return re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        Lake.demo(Path(folder, "demo"), clock=clock)
        picture = asyncio.run(draw(Path(folder, "demo")))
    Path(__file__).with_suffix(".svg").write_text(picture, encoding="utf-8")
