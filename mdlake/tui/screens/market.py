"""The Market screen."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import polars as pl
from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from mdlake.render import charts
from mdlake.render.cells import share
from mdlake.render.status import with_doubt_column
from mdlake.tui.session import NO_BARS, Keys, Session, after, key
from mdlake.tui.stocks import QUOTES, Pick, StockView, starred
from mdlake.tui.widgets.bars import Tabs
from mdlake.tui.widgets.chart import Chart, Figure
from mdlake.tui.widgets.dialogs import MUTED, Line, titled
from mdlake.tui.widgets.grid import Grid

_MOVERS = {"gainers": "gainer", "losers": "loser", "volume": "volume"}
_SHOWN = ["symbol", "close", "change", "relative_volume", "name", "sector", "week", "month"]
_NO_SECTORS = "No sector is known. `mdlake refresh` fetches them, or `mdlake fundamentals --file F`."
_NO_BREADTH = "Breadth needs a market with ten stocks or coins."


class Market(StockView):
    """This screen shows the last day of one market: its benchmarks, its breadth, its sectors and its movers.
    Changes are over 1, 5 and 20 sessions, and include dividends.
    """

    NAME, AUTO_FOCUS = "market", "#movers"
    BINDINGS: ClassVar[Keys] = [
        key("v", "turn", "Lists", "Next list: gainers, losers, unusual volume, the chosen sector"),
        key("u", "market", "Market", "Next market"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.heading, self.doubt_counts, self.doubt = Line(), Line("all-doubts"), Line()
        self.benchmarks = Grid("benchmarks", "Benchmarks", "Enter opens the chart.", QUOTES)
        self.breadth = titled(Figure("breadth"), "Above their averages")
        self.sectors = Grid(
            "sectors",
            "Sectors",
            "The changes are medians. `rose` and `above_50` are the shares of members that rose, and that "
            "closed above their 50-day average. Enter lists the members.",
            replace(QUOTES, key=("sector",), shares={"rose", "above_50"}, widest={"sector": 21}),
        )
        self.movers = Grid(
            "movers", "", "Only liquid instruments count as movers. Enter opens the chart.", QUOTES
        )
        self.chart = Chart("mover", "pane roomy")
        self.tabs: Tabs = Tabs(self.movers, [*_MOVERS, "sector"], self._list)
        self.market, self._markets, self._listed = "", list[str](), ("", "", "")

    def panes(self) -> ComposeResult:
        yield from (self.heading, self.doubt_counts)
        yield Horizontal(
            Vertical(self.benchmarks, self.sectors, id="groups"), Vertical(self.breadth, self.movers)
        )
        yield from (self.chart, self.doubt)

    def picked(self) -> Pick | None:
        row = self._followed.current
        return Pick(row["symbol"]) if row else None

    @property
    def _followed(self) -> Grid:
        return self.benchmarks if self.benchmarks.has_focus else self.movers

    def load(self) -> None:
        def read() -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
            digest = self.session.digest()
            return digest.quotes, digest.benchmarks, digest.sectors

        self.ask("market", read, self._show, self._fail)
        self.show_recent_doubts(self.doubt_counts)

    def _fail(self, message: str) -> None:
        self.heading.say()
        self.breadth.show(None, "")
        for grid in (self.benchmarks, self.sectors, self.movers):
            grid.tell(message if grid is self.movers else "")

    def _show(self, found: tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]) -> None:
        quotes, benchmarks, sectors = found
        self._markets = quotes["market"].unique(maintain_order=True).to_list()
        if not self._markets:
            self._fail(NO_BARS)
            return
        self.market = market = self.market if self.market in self._markets else self._markets[0]
        self.heading.say((f"{market} on {quotes.filter(market=market)['date'][0]}", "bold"))
        self.benchmarks.show(
            benchmarks.select("symbol", "close", "change", "week", "month", "name", "date"),
            "There is none. `mdlake add SPY` adds one.",
        )
        rose = (pl.col("advancing") / pl.col("members")).alias("rose")
        shown = ["sector", "change", "week", "month", rose, "above_50", "members"]
        self.sectors.show(sectors.filter(market=market).select(shown), _NO_SECTORS)
        self._list()
        self.ask(
            "breadth",
            lambda: self.session.digest().breadth.filter(market=market),
            self._show_breadth,
            partial(self.breadth.show, None),
        )

    def _show_breadth(self, days: pl.DataFrame) -> None:
        if days.is_empty():
            self.breadth.show(None, _NO_BREADTH)
            return
        last = days.row(-1, named=True)
        self.heading.say(
            (f"{last['market']} on {last['date']}", "bold"),
            (f"   {last['advancing']:,} rose", "$success"),
            (f"  {last['declining']:,} fell", "$error"),
            f"   52-week highs {last['new_highs']:,}, lows {last['new_lows']:,}",
            (f"   of {last['members']:,}", MUTED),
        )
        series = {f"{n}-day {share(last[f'above_{n}'])}": days[f"above_{n}"].to_list() for n in (50, 200)}
        self.breadth.show(partial(charts.lines, days["date"].to_list(), series, label=share))

    def _list(self) -> None:
        tab, market = self.tabs.chosen, self.market
        sector = (self.sectors.current or {}).get("sector", "") if tab == "sector" else ""

        def read() -> pl.DataFrame:
            digest = self.session.digest()
            if tab in _MOVERS:
                rows = digest.movers.filter(kind=_MOVERS[tab], market=market)
            else:
                rows = digest.quotes.filter(market=market, sector=sector)
                rows = rows.sort("change", descending=True, nulls_last=True)
            rows = with_doubt_column(rows.select(*_SHOWN, "date"), self.session.doubts())
            return starred(rows, self.session.watched())

        def show(rows: pl.DataFrame) -> None:
            self.movers.show(rows, afresh=self._listed != (tab, market, sector))
            self._listed = tab, market, sector

        if market:
            self.ask("movers", read, show, self.movers.tell)

    @on(Grid.Moved, "#sectors")
    def _follow_sector(self) -> None:
        if self.sectors.has_focus:
            self.tabs.choose("sector")
            self._list()

    @on(Grid.Opened, "#sectors")
    def _open_sector(self) -> None:
        self._follow_sector()
        self.movers.focus()

    @on(Grid.Moved, "#movers, #benchmarks")
    def _follow(self) -> None:
        symbol = (self._followed.current or {}).get("symbol")
        self.show_doubts(self.doubt, symbol)
        self.preview(self.chart, symbol)

    def on_resize(self) -> None:
        self.call_after_refresh(self._follow)

    def on_descendant_focus(self) -> None:
        self._follow()

    @on(Grid.Opened, "#movers, #benchmarks")
    def _open(self, event: Grid.Opened) -> None:
        tab, _, sector = self._listed
        self.open_chart(event.grid, "benchmarks" if event.grid is self.benchmarks else sector or tab)

    def action_turn(self) -> None:
        self.tabs.turn()
        self.movers.focus()

    def action_market(self) -> None:
        if len(self._markets) > 1:
            self.market = after(self._markets, self.market)
            self.load()
        else:
            self.tell("The lake has daily bars of no other market.")
