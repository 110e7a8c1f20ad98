"""The Quarantine screen."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import ClassVar

import polars as pl
from textual import on
from textual.app import ComposeResult

from mdlake import Report
from mdlake.model.schemas import OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.tui.session import Go, Keys, Row, Session, key
from mdlake.tui.view import View
from mdlake.tui.widgets.dialogs import Line, Prompt, titled
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look

_NEIGHBOURS, _REACH = 3, timedelta(days=30)


class Quarantine(View):
    """This screen lists the rows that failed the quality checks, and shows each among the stored bars around
    it. Every decision is a run, so you can undo it.
    """

    NAME, AUTO_FOCUS = "quarantine", "#quarantine"
    BINDINGS: ClassVar[Keys] = [
        key("a", "release", "Release", "Accept the row, and store it unchanged"),
        key("d", "discard", "Discard", "Discard the row, which stays on record"),
        key("f", "fix", "Fix", "Store the right values in its place"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        look = Look(("symbol", "date", "ts", "what", "run"), hidden={"entry"})
        self.rows = Grid("quarantine", "Quarantined rows", "Enter opens the chart at this day.", look)
        self.doubt = Line()
        self.around = Grid(
            "neighbours",
            "Neighbours",
            "The quarantined row is shown as it arrived. `basis` says how each row's source adjusted it.",
        )

    def panes(self) -> ComposeResult:
        yield from (self.rows, self.doubt, self.around)

    def prepare(self, go: Go) -> None:
        self.rows.seek(symbol=go.symbol, **({"date": go.day} if go.day else {}))

    def load(self) -> None:
        self.ask("rows", self.lake.quarantine, self._show, self.rows.tell)

    def _show(self, entries: pl.DataFrame) -> None:
        self._entries = entries
        instants = ["ts"] * bool(entries["ts"].count())
        rows = entries.with_row_index("entry").sort("date", descending=True, maintain_order=True)
        what = pl.coalesce("timeframe", "kind").alias("what")
        self.rows.show(
            rows.select("symbol", "date", *instants, what, "reason", "source", "run", "entry"),
            "No row is in quarantine.",
        )

    def _chosen(self) -> pl.DataFrame | None:
        return self._entries[row["entry"]] if (row := self.rows.current) else None

    @on(Grid.Moved, "#quarantine")
    def _follow(self) -> None:
        self.show_doubts(self.doubt, (self.rows.current or {}).get("symbol"))
        if (entry := self._chosen()) is None:
            self.ask("around", pl.DataFrame, lambda _: self.around.tell(""))
            return

        def show(rows: pl.DataFrame) -> None:
            titled(self.around, f"{entry['symbol'][0]} around {entry['date'][0]}")
            self.around.seek(state="held")
            self.around.sheet.look = Look(("state",))
            self.around.show(rows, afresh=True)

        self.ask("around", partial(self._neighbours, entry), show, self.around.tell)

    def _neighbours(self, entry: pl.DataFrame) -> pl.DataFrame:
        row = entry.row(0, named=True)
        timeframe = Timeframe(row["timeframe"] or "1d")
        days, at = (row["date"] - _REACH, row["date"] + _REACH), timeframe.key
        bars = self.lake.bars(row["symbol"], timeframe, *days, adjusted=False).collect()
        earlier = pl.col(at) < row[at]
        near = pl.concat([bars.filter(earlier).tail(_NEIGHBOURS), bars.filter(~earlier).head(_NEIGHBOURS)])
        action = ["kind", "value"] * (row["kind"] is not None)
        parts = [
            near.select(pl.lit("stored").alias("state"), at, *OHLCV, "basis"),
            entry.select("state", at, *OHLCV, "basis", *action),
        ]
        return pl.concat(parts, how="diagonal_relaxed").sort(at, maintain_order=True)

    @on(Grid.Opened, "#quarantine")
    def _open(self, event: Grid.Opened) -> None:
        row = self._entries.row(event.row["entry"], named=True)
        self.post_message(Go("instrument", row["symbol"], row["timeframe"], row["date"]))

    def action_release(self) -> None:
        self._decide("Release", "Store it unchanged?", self.lake.release)

    def action_discard(self) -> None:
        self._decide("Discard", "Discard it? It stays on record.", self.lake.discard)

    def _decide(self, verb: str, question: str, job: Callable[[pl.DataFrame], Report]) -> None:
        if (entry := self._chosen()) is not None:
            title = f"{verb} {entry['symbol'][0]} on {entry['date'][0]}"
            reason = f"Reason for quarantine: {entry['reason'][0]}."
            self.start(title, partial(job, entry), f"{reason} {question}")

    def action_fix(self) -> None:
        if (entry := self._chosen()) is not None:
            row = entry.row(0, named=True)
            values = {row["kind"]: row["value"]} if row["kind"] else {name: row[name] for name in OHLCV}
            # An adjusted price is not the traded price, so it must not be offered as one.
            offered = row["basis"] not in ("splits", "total")
            typed = (
                f"{name}={f'{value:.12g}' if offered and value is not None else ''}"
                for name, value in values.items()
            )
            self._ask_for_values(row, list(values), " ".join(typed))

    def _ask_for_values(self, row: Row, names: list[str], typed: str, complaint: str = "") -> None:
        title = f"Fix {row['symbol']} on {row['date']}"

        def fix(text: str) -> None:
            pairs = [word.partition("=") for word in text.split()]
            try:
                values = {name: float(value) for name, sign, value in pairs if value or not sign}
            except ValueError:
                values = {}
            if not values or values.keys() - set(names):
                self._ask_for_values(row, names, text, f"Write each as name=number, as in {names[0]}=12.5. ")
                return
            if empty := [name for name, _, value in pairs if not value and name != "volume"]:
                self._ask_for_values(row, names, text, f"Fill in {', '.join(empty)}, or delete it. ")
                return
            symbol, when, timeframe = row["symbol"], row["ts"] or row["date"], row["timeframe"] or "1d"
            self.start(
                title, partial(self.lake.fix, symbol, when, timeframe, remove=None, confirm=False, **values)
            )

        question = f"{complaint}Use the same scale as the stored bars. No fetch or import overwrites a fix."
        Prompt(title, question, typed, selected=False).open(self.app, fix)
