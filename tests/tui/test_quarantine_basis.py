import asyncio

from tests.support import daily, make_lake
from tests.tui.driver import browsing


def test_stored_neighbours_show_their_own_basis(tmp_path):
    lake = make_lake(tmp_path)
    lake.ingest(daily([10, 11, 12], high=[10.0, 1.0, 12.0]), basis="splits")

    async def screen():
        async with browsing(lake, (120, 38)) as user:
            await user.press("4")
            return user.app.export_screenshot()

    picture = asyncio.run(screen())
    assert (picture.count("splits"), picture.count("traded")) == (3, 0)
