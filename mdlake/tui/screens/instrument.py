"""The Instrument screen."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import ClassVar, NamedTuple

import polars as pl
from textual.app import ComposeResult
from textual.containers import Horizontal

from mdlake import PriceChart, UsageError
from mdlake.model.arguments import MOST_ROWS
from mdlake.model.timeframes import MONTHLY
from mdlake.render.cells import percent, price
from mdlake.render.page import Drawing, prose
from mdlake.render.profile import draw_panel
from mdlake.tui.indicators import OVERLAYS, PANES, Drawn, Indicators
from mdlake.tui.session import NO_BARS, Go, Keys, Scope, Session, after, error_text, key
from mdlake.tui.stocks import STAR, Pick, StockView
from mdlake.tui.view import timeframes_of
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import Line, PageView, titled

_PANEL_DELAY = 0.15  # the panel scans the whole market, so it waits for the user to stop paging
_PRICES_ALONE = Indicators("", "")
_QUESTIONS = {
    "overlays": "List the expressions to draw among the prices, such as ema(close, 21), highest(high, 50).",
    "panes": "List the expressions to draw below the prices, such as rsi(14), strength(60). Those in square "
    "brackets share a pane, as in [macd(), macd_signal()].",
}


class _Read(NamedTuple):
    chart: PriceChart
    drawn: Drawn
    timeframes: list[str]  # those that the instrument can be charted in
    problem: str  # why the overlays and panes were left out
    about: str  # its name and kind
    watched: bool


class Instrument(StockView):
    """This screen charts one instrument, with any expressions among its prices or below them. Letters under
    the candles mark splits, dividends, gaps and your notes. Dots mark scan hits, and triangles your fills.
    Move the cursor to a mark to read it.
    """

    NAME, AUTO_FOCUS = "instrument", "#candles"
    BINDINGS: ClassVar[Keys] = [
        key("n", "name(1)", "Next", "Next symbol in the list that you came from, or in the lake"),
        key(
            "t", "timeframe(1)", "Timeframe", "Next timeframe: daily, weekly, monthly, then any intraday ones"
        ),
        key(
            "o", "preset('overlays')", "Overlay", "Next overlays: averages, short ones, Bollinger bands, none"
        ),
        key("v", "preset('panes')", "Pane", "Next panes: RSI, MACD, both, none"),
        key("s", "scale", "Log", "Switch between a linear and a log scale"),
        key("i", "facts", "Info", "Features, fundamentals, providers and links"),
        key("a", "adjusted", "Adjust", "Switch between adjusted and as traded"),
        key("slash", "app.find", "Find", "Find another instrument"),
        key("O", "type('overlays')", "Edit overlays", "Type any expressions to draw as overlays"),
        key("V", "type('panes')", "Edit panes", "Type any expressions to draw in panes"),
        key("p,N", "name(-1)", "Previous", "Previous symbol", show=False),
        key("T", "timeframe(-1)", "Shorter", "Previous timeframe", show=False),
        key("x", "explain", "Explain", "Explain this symbol in the scan that you came from", show=False),
        key("y", "copy_link", "Copy link", "Copy the address of its TradingView or Yahoo page", show=False),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.heading, self.doubt, self.problem, self.chart = Line("title"), Line(), Line(), Chart("candles")
        self.details = titled(PageView(id="panel"), "Details")
        self.symbol, self.timeframe, self.adjusted = "", "1d", True
        self._trail: Sequence[str] = ()
        self._scan: str | None = None
        self._source = ""
        self._scope = Scope()
        self._day: date | None = None
        self._timeframes: list[str] = []
        self._shown: object = None

    def panes(self) -> ComposeResult:
        yield from (self.heading, self.doubt, self.problem)
        yield Horizontal(self.chart, self.details)

    def picked(self) -> Pick | None:
        return Pick(self.symbol, self.timeframe, self._scan, self.adjusted) if self.symbol else None

    def prepare(self, go: Go) -> None:
        self.symbol, self.timeframe = go.symbol or self.symbol, go.timeframe or self.timeframe
        self._trail, self._scan, self._day, self._shown = go.trail, go.scan, go.day, None
        self._scope, self._source = (
            go.scope,
            go.source or textwrap.shorten(go.scan or "", 24, placeholder="…"),
        )

    def load(self) -> None:
        work = partial(self._read, self.symbol, self.timeframe, self.session.indicators)
        self.ask("chart", work, self._show, self._fail)

    def _read(self, symbol: str, timeframe: str, indicators: Indicators) -> _Read:
        series = self.coverage()
        if not (symbol := symbol or next(iter(series["symbol"]), "")):
            raise UsageError(NO_BARS)
        stored = timeframes_of(series.filter(symbol=symbol))
        # Weeks and months are built from days, and days from intraday bars.
        timeframes = stored if stored == ["1w"] else list(dict.fromkeys([*stored, "1d", "1w", MONTHLY]))
        if timeframe not in timeframes or (
            timeframe == "1d" and stored and "1d" not in stored and not self._shown
        ):
            timeframe = "1d" if "1d" in stored or not stored else stored[-1]
        try:
            chart, problem = self._chart(symbol, timeframe, indicators), ""
        except UsageError as error:
            indicators, problem = _PRICES_ALONE, error_text(error)
            chart = self._chart(symbol, timeframe, indicators)
        label = self.session.labels().filter(symbol=symbol).select("name", "sector").rows()
        kind = [chart.instrument[name] for name in ("market", "currency")]
        about = " · ".join(dict.fromkeys(filter(None, [*(label[0] if label else ()), *kind])))
        return _Read(
            chart, indicators.arrange(chart), timeframes, problem, about, symbol in self.session.watched()
        )

    def _chart(self, symbol: str, timeframe: str, indicators: Indicators) -> PriceChart:
        return self.lake.show(
            symbol,
            timeframe,
            adjusted=self.adjusted,
            bars=MOST_ROWS,
            overlays=indicators.overlays,
            panes=indicators.in_panes,
            details=False,
        )

    def _fail(self, message: str) -> None:
        self.heading.say((self.symbol, "bold"))
        self.chart.show("", pl.DataFrame(), message)
        self.problem.say()
        self.show_doubts(self.doubt, None)
        self._clear_details()

    def _clear_details(self) -> None:
        """Clear the panel, so that one instrument's details never appear beside another's chart."""
        self.workers.cancel_group(self, "panel")
        self.details.show(None)

    def _show(self, found: _Read) -> None:
        chart, (bars, overlays, panes) = found.chart, found.drawn
        self.symbol, self.timeframe, self._timeframes = (
            chart.instrument["symbol"],
            chart.interval,
            found.timeframes,
        )
        self._show_heading(found)
        self.show_doubts(self.doubt, self.symbol)
        self.problem.say(
            (found.problem and f"The overlays and panes are left out. {found.problem}", "$warning")
        )
        same, self._shown = self._shown == (self.symbol, self.timeframe), (self.symbol, self.timeframe)
        title = f"{self.symbol} · {self.timeframe} · {'adjusted' if chart.adjusted else 'as traded'}"
        empty = "It has no bars yet. Press r to refresh."
        self.chart.logarithmic = self.session.indicators.log
        self.chart.show(title, bars, empty, overlays=overlays, panes=panes, keep_place=same)
        if not same:
            self.chart.mark()
            self._clear_details()
            if self._day:
                self.chart.go_to(self._day)
        self.ask("chart", partial(self._marks, chart), self._show_marks, self.tell)

    def _marks(self, chart: PriceChart) -> pl.DataFrame:
        symbol = chart.instrument["symbol"]
        fills = self.lake.fills(symbol).select(
            "date",
            "ts",
            kind="side",
            detail=pl.format("{} at {}", "quantity", "price").str.replace_all(r"\.0\b", ""),
        )
        # A note that was written after the last bar goes under that bar.
        day = pl.min_horizontal("date", pl.lit(chart.candles["date"].max(), pl.Date))
        notes = self.session.notes().filter(symbol=symbol).select(day, kind=pl.lit("note"), detail="text")
        # Candles that are built from daily bars lack whatever those lack.
        timeframe = chart.timeframe if chart.timeframe.intraday else "1d"
        return pl.concat([self.lake.marks(symbol, timeframe, self._scan), fills, notes], how="diagonal")

    def _show_marks(self, marks: pl.DataFrame) -> None:
        self.chart.mark(marks)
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

    def _show_heading(self, found: _Read) -> None:
        bars, place = found.chart.candles, ""
        change = bars["change"][-1] if bars.height else None
        if self.symbol in self._trail:
            place = f"   {self._trail.index(self.symbol) + 1:,} of {len(self._trail):,} in {self._source}"
        self.heading.say(
            (self.symbol, "bold"),
            (f" {STAR}" * found.watched, "$primary"),
            f"  {price(bars['close'][-1])}" if bars.height else "",
            ("" if change is None else f" {percent(change)}", "$error" if (change or 0) < 0 else "$success"),
            (place, "$primary"),
            f"   {found.about}".rstrip(),
        )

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

    def action_timeframe(self, step: int) -> None:
        if len(self._timeframes) > 1:
            self.timeframe = after(self._timeframes[::step], self.timeframe)
            self.load()
        elif self.symbol:
            self.tell("It has only weekly bars. `mdlake refresh` fetches daily ones.")

    def action_adjusted(self) -> None:
        self.adjusted = not self.adjusted
        self.load()

    def action_scale(self) -> None:
        self.session.indicators = replace(self.session.indicators, log=not self.session.indicators.log)
        self.chart.logarithmic = self.session.indicators.log
        self.chart.refresh()

    def action_preset(self, place: str) -> None:
        presets = OVERLAYS if place == "overlays" else PANES
        self._draw(place, after(presets, self.session.indicators.typed(place)))

    def action_type(self, place: str) -> None:
        def check(text: str) -> None:
            self._chart(self.symbol, self.timeframe, _PRICES_ALONE.retyped(place, text))

        if self.symbol:
            typed = self.session.indicators.typed(place)
            self.prompt_expressions(
                place.capitalize(), _QUESTIONS[place], typed, check, partial(self._draw, place)
            )

    def _draw(self, place: str, text: str) -> None:
        self.session.indicators = self.session.indicators.retyped(place, text)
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
