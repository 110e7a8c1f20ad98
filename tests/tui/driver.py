"""A person at the keyboard: presses keys, waits for the answers, and reads the screen."""

import asyncio
from contextlib import asynccontextmanager

from textual.events import Key
from textual.keys import _character_to_key

from mdlake.tui.app import Workstation


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def view(self):
        return self.app.view

    @property
    def text(self):
        """What is on the screen."""
        strips = self.app.screen._compositor.render_strips()
        return "\n".join(strip.text.rstrip() for strip in strips) + "\n"

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def type(self, text):
        for character in text:
            self.app.post_message(Key(_character_to_key(character), character))
        await self.settle()

    async def settle(self):
        """An answer may lead to another question, so wait for two quiet turns."""
        quiet = 0
        async with asyncio.timeout(60):
            while quiet < 2:
                await self.pilot.pause(0.01)
                quiet = 0 if self._is_busy() else quiet + 1

    def _is_busy(self):
        """An answer that has come may still be on its way to the screen."""
        screen = self.app.screen
        return (
            any(not worker.is_finished for worker in self.app.workers)
            or self.app.message_queue_size
            or screen._callbacks
            or any(
                each.message_queue_size or each._layout_required
                for each in screen.walk_children(with_self=True)
            )
        )

    async def sees(self, text):
        """For what shows up by itself."""
        for _ in range(1200):
            if text in self.text:
                return
            await asyncio.sleep(0.05)
        raise AssertionError(f"{text!r} never showed on:\n{self.text}")

    def line(self, text):
        return next(line for line in self.text.splitlines() if text in line)

    async def click(self, text, times=1):
        y, line = next((y, line) for y, line in enumerate(self.text.splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text), y), times=times)
        await self.settle()


@asynccontextmanager
async def browsing(lake, size=(80, 24), **options):
    async with Workstation(lake, **options).run_test(size=size, notifications=True) as pilot:
        user = User(pilot)
        await user.settle()
        yield user
