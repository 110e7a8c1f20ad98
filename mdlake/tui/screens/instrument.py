"""The Instrument screen."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import ClassVar

import polars as pl
from textual.app import ComposeResult
from textual.containers import Horizontal

from mdlake.model.timeframes import Timeframe
from mdlake.render.page import Drawing, prose
from mdlake.render.profile import draw_panel
from mdlake.tui.session import NO_BARS, Go, Keys, Scope, Session, after, key
from mdlake.tui.view import View, timeframes_of
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import Line, PageView, titled

_OVERLAYS = [
    {"sma 20": "sma(close, 20)", "sma 50": "sma(close, 50)"},
    {"sma 50": "sma(close, 50)", "sma 200": "sma(close, 200)"},
    {"upper band": "bb_upper(20)", "lower band": "bb_lower(20)"},
    {},
]
_PANEL_DELAY = 0.15  # the panel scans the whole market, so it waits for the user to stop paging


class Instrument(View):
    """This screen charts one instrument's candles and volume. Letters under the candles mark splits,
    dividends and gaps. Dots mark scan hits, and triangles your fills. Move the cursor to a mark to read it.
    """

    NAME, AUTO_FOCUS = "instrument", "#candles"
    BINDINGS: ClassVar[Keys] = [
        key("slash", "app.find", "Find", "Find another instrument"),
        key("n", "name(1)", "Next", "Next symbol in the scan, or in the lake"),
        key("t", "timeframe", "Timeframe", "Next timeframe that has bars"),
        key("a", "adjusted", "Adjust", "Switch between adjusted and as traded"),
        key("i", "facts", "Info", "Features, fundamentals, providers and links"),
        key("o", "overlays", "Overlay", "Next overlay: short averages, long ones, Bollinger bands, none"),
        key("p,N", "name(-1)", "Previous", "Previous symbol", show=False),
        key("x", "explain", "Explain", "Explain this symbol in the scan that you came from", show=False),
        key("y", "copy_link", "Copy link", "Copy the address of its TradingView or Yahoo page", show=False),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.heading, self.doubt, self.chart = Line(), Line(), Chart("candles")
        self.details = titled(PageView(id="panel"), "Details")
        self.symbol, self.timeframe, self.adjusted, self._overlays = "", "1d", True, _OVERLAYS[0]
        self._trail: Sequence[str] = ()
        self._scan: str | None = None
        self._scope = Scope()
        self._day: date | None = None
        self._timeframes: list[str] = []
        self._shown: object = None

    def panes(self) -> ComposeResult:
        yield from (self.heading, self.doubt)
        yield Horizontal(self.chart, self.details)

    def prepare(self, go: Go) -> None:
        self.symbol, self.timeframe = go.symbol or self.symbol, go.timeframe or self.timeframe
        self._trail, self._scan, self._day, self._shown = go.trail, go.scan, go.day, None
        self._scope = go.scope

    def load(self) -> None:
        self.ask(
            "chart", partial(self._read, self.symbol, self.timeframe, self.adjusted), self._show, self._fail
        )

    def _read(self, symbol: str, timeframe: str, adjusted: bool) -> tuple[str, str, list[str], pl.DataFrame]:
        series = self.coverage()
        if not (symbol := symbol or next(iter(series["symbol"]), "")):
            return "", timeframe, [], pl.DataFrame()
        stored = timeframes_of(series.filter(symbol=symbol))
        if stored and timeframe not in stored:
            timeframe = "1d" if "1d" in stored else stored[-1]
        return symbol, timeframe, stored, self.lake.bars(symbol, timeframe, adjusted=adjusted).collect()

    def _fail(self, message: str) -> None:
        self.heading.say((self.symbol, "bold"))
        self.chart.show("", pl.DataFrame(), message)
        self.show_doubts(self.doubt, None)
        self._clear_details()

    def _clear_details(self) -> None:
        """Clear the panel, so that one instrument's details never appear beside another's chart."""
        self.workers.cancel_group(self, "panel")
        self.details.show(None)

    def _show(self, found: tuple[str, str, list[str], pl.DataFrame]) -> None:
        self.symbol, self.timeframe, self._timeframes, bars = found
        if not self.symbol:
            self._fail(NO_BARS)
            return
        self.show_doubts(self.doubt, self.symbol)
        same, self._shown = self._shown == found[:2], found[:2]
        title = f"{self.symbol} · {self.timeframe} · {'adjusted' if self.adjusted else 'as traded'}"
        self.chart.show(title, bars, "It has no bars yet. Press r to refresh.", keep_place=same)
        if not same:
            self._show_heading(pl.DataFrame())
            self._clear_details()
            if self._day:
                self.chart.go_to(self._day)
        self.ask("chart", partial(self._annotate, bars), self._show_annotated, self.tell)

    def _annotate(self, bars: pl.DataFrame) -> tuple[pl.DataFrame, list[str], pl.DataFrame, pl.DataFrame]:
        symbol, timeframe, overlays = self.symbol, Timeframe(self.timeframe), self._overlays
        if overlays and bars.height:
            asked = {f"line_{at}": text for at, text in enumerate(overlays.values())}
            scale = pl.col("factor") if self.adjusted else 1
            lines = self.lake.features(asked, symbol, timeframe).select(
                timeframe.key,
                *((pl.col(line) * scale).alias(name) for line, name in zip(asked, overlays, strict=True)),
            )
            bars = bars.join(lines.collect(), timeframe.key, "left", maintain_order="left")
        fills = self.lake.fills(symbol).select(
            "date",
            "ts",
            kind="side",
            detail=pl.format("{} at {}", "quantity", "price").str.replace_all(r"\.0\b", ""),
        )
        marks = pl.concat([self.lake.marks(symbol, timeframe, self._scan), fills], how="diagonal")
        return bars, list(overlays), marks, self.session.shared(self.lake.search).filter(symbol=symbol)

    def _show_annotated(self, found: tuple[pl.DataFrame, list[str], pl.DataFrame, pl.DataFrame]) -> None:
        self.chart.decorate(*found[:3])
        self._show_heading(found[3])
        if self.details.display:
            work = partial(self._panel, self.symbol, self.timeframe)
            self.ask(
                "panel",
                work,
                self.details.show,
                lambda text: self.details.show(prose(text)),
                pause=_PANEL_DELAY,
            )

    def _panel(self, symbol: str, timeframe: str) -> Drawing:
        profile = self.lake.show(symbol, timeframe, bars=2)
        links, mappings = self.lake.links(symbol), self.lake.mappings(symbol)
        return partial(draw_panel, profile=profile, links=links, mappings=mappings)

    def _show_heading(self, listing: pl.DataFrame) -> None:
        about = " · ".join(dict.fromkeys(filter(None, listing.row(0)[1:]))) if listing.height else ""
        place = ""
        if self.symbol in self._trail:
            place = f"   {self._trail.index(self.symbol) + 1:,} of {len(self._trail):,} in {self._scan}"
        self.heading.say((self.symbol, "bold"), f"  {about}".rstrip(), (place, "$primary"))

    def on_resize(self) -> None:
        if self.symbol:
            self.load()

    def action_name(self, step: int) -> None:
        def go(names: Sequence[str]) -> None:
            if self.symbol in names:
                self.symbol = names[(names.index(self.symbol) + step) % len(names)]
                self.load()

        if self._trail:
            go(self._trail)
        elif self.symbol:
            go(self.coverage()["symbol"].unique(maintain_order=True).to_list())

    def action_timeframe(self) -> None:
        if len(self._timeframes) > 1:
            self.timeframe = after(self._timeframes, self.timeframe)
            self.load()
        else:
            self.tell("It has bars of no other timeframe. `mdlake refresh --timeframe T` fetches some.")

    def action_adjusted(self) -> None:
        self.adjusted = not self.adjusted
        self.load()

    def action_overlays(self) -> None:
        self._overlays = after(_OVERLAYS, self._overlays)
        self.load()

    def action_facts(self) -> None:
        if self.symbol:
            self.open_page(self.symbol, partial(self._panel, self.symbol, self.timeframe))

    def action_explain(self) -> None:
        if self._scan:
            self.explain(self._scan, self.symbol, self._day, self._scope)
        else:
            self.tell("You did not come from a scan. On the Scans screen, X explains any symbol.")

    def action_copy_link(self) -> None:
        def copy(address: str | None) -> None:
            if address:
                self.app.copy_to_clipboard(address)
            self.tell(f"Copied {address}" if address else "It has no known page.")

        if self.symbol:
            links = partial(self.lake.links, self.symbol)
            self.ask("link", links, lambda found: copy(found.tradingview or found.yahoo))
