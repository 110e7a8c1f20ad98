"""The Live screen."""

import polars as pl
from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal

from mdlake import LiveStatus
from mdlake.tui.session import Go, Session
from mdlake.tui.view import View
from mdlake.tui.widgets.dialogs import MUTED, Line, badge
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look


class Live(View):
    """This screen shows what `mdlake stream` is doing in another terminal, every second. Times are in UTC."""

    NAME, AUTO_FOCUS = "live", "#prices"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.state = Line()
        self.prices = Grid(
            "prices",
            "Prices",
            "The change is since the stream began. A snapshot is a quote, not a trade.",
            Look(("symbol", "venue"), percent={"change"}),
        )
        self.feeds = Grid("feeds", "Feeds", "Each connection, and its last error.", Look(("feed",)))
        self.consumers = Grid(
            "consumers",
            "Consumers",
            "The lag is the age of the oldest unfinished batch.",
            Look(("consumer",)),
        )
        self.skew = Grid(
            "skew",
            "Clock skew, ms",
            "How long after the exchange's timestamp ticks arrived, over the last minute.",
            Look(("venue",)),
        )
        self.alerts = Grid(
            "alerts", "Alerts", "Incidents that are still open, then the monitors' latest alerts."
        )

    def panes(self) -> ComposeResult:
        yield self.state
        yield self.prices
        yield Horizontal(self.feeds, self.consumers, classes="row")
        yield Horizontal(self.alerts, self.skew, classes="row")

    def on_mount(self) -> None:
        self.set_interval(1, lambda: self.load() if self.is_active else None)

    def load(self) -> None:
        self.ask("live", self.lake.live_status, self._show, self._cannot_tell)

    def _cannot_tell(self, message: str) -> None:
        self.state.say(badge("CANNOT TELL", "$error"))
        self.prices.tell(message)

    def _show(self, live: LiveStatus) -> None:
        if live.running:
            counts = "".join(f", {count:,} {name}" for name, count in live.counts.items() if count)
            self.state.say(
                badge("DELAYED", "$warning") if live.problems else badge("STREAMING", "$success"),
                (f" {' '.join(live.problems)}".rstrip(), "$warning"),
                f" {live.rate:,.1f} ticks/s{counts}",
                (f" · {', '.join(live.stages)} · {live.transport or 'no transport'}", MUTED),
            )
        else:
            self.state.say(badge("STOPPED", MUTED), " No stream is running for this lake.")
        prices = live.prices.select(
            pl.col("symbol", "venue", "state", "price", "change"),
            pl.col("rate").round(1).alias("ticks/s"),
            _clock("ts").alias("at"),
            pl.col("bid", "ask", "ticks"),
            kind=pl.when("snapshot").then(pl.lit("snapshot")).otherwise(pl.lit("trades")),
        )
        self.prices.show(prices, "Run `mdlake stream` in another terminal, and its prices show here.")
        self.feeds.show(
            live.feeds.select("feed", "state", _clock("since"), "reconnects", "messages", "error")
        )
        self.consumers.show(live.consumers.select("consumer", pl.col("lag_seconds").round(1).alias("lag, s")))
        spread = (pl.col(f"{name}_ms").round(0).alias(name) for name in ("p50", "p99", "max"))
        self.skew.show(live.skew.select("venue", *spread))
        open_now = live.incidents.select(
            _clock("since").alias("at"), pl.lit("open").alias("state"), "subject", "message"
        )
        raised = live.alerts.select(
            at=_clock("raised", "%m-%d %H:%M"), state="kind", subject="symbol", message="message"
        )
        self.alerts.show(pl.concat([open_now, raised]))

    @on(Grid.Opened, "#prices")
    def _open(self, event: Grid.Opened) -> None:
        self.post_message(Go("instrument", event.row["symbol"], "1m"))


def _clock(column: str, form: str = "%H:%M:%S") -> pl.Expr:
    return pl.col(column).dt.to_string(form)
