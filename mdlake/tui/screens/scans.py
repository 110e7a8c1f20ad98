"""The Scans screen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache, partial
from typing import Any, ClassVar

import polars as pl
from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from mdlake import Lake, ScanResult
from mdlake.model.arguments import as_date
from mdlake.model.errors import ExpressionError, UsageError
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.render.scans import left_out, scan_heading
from mdlake.tui.backtest_rules import QUESTION, USUAL_RULES, parse_rules
from mdlake.tui.expressions import name_and_text, split_list
from mdlake.tui.hit_list import DEFAULT_COLUMNS, HitList, computed
from mdlake.tui.session import Go, Keys, Row, Scope, Session, key, with_doubts
from mdlake.tui.stocks import QUOTES, Pick, StockView
from mdlake.tui.view import timeframes_of
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import MUTED, Confirm, Line, Prompt, titled
from mdlake.tui.widgets.editors import ExpressionBox, ScanBox
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.pickers import Finder, Picker
from mdlake.tui.widgets.table import Look

_NOTHING_TO_SCAN = "There are no {} to scan. Press b or u to choose others, or `mdlake add` and `refresh`."
_RESULTS_KEPT = 16
_DEFINITION = ("expression", "columns", "sort", "descending")
_FACTOR = "Which expression should rank the instruments? The scan's condition plays no part."
_COLUMNS = (
    "List the expressions to show. NAME=EXPRESSION gives one a heading, and * adds what the scan mentions. "
    "An empty list restores the usual columns. Afterwards, w saves them with the scan."
)


class Scans(StockView):
    """This screen runs a saved scan or any expression, for any day, timeframe and universe. New hits come
    first. Symbols that dropped out since the previous day come last, and are left out of an export.
    """

    NAME, AUTO_FOCUS = "scans", "#saved"
    BINDINGS: ClassVar[Keys] = [
        key("i", "edit", "Edit", "Edit the expression"),
        key("c", "columns", "Columns", "Choose and name the columns"),
        key("left_square_bracket", "day(-1)", "Earlier", "Scan the trading day before"),
        key("right_square_bracket", "day(1)", "Later", "Scan the trading day after"),
        key("x", "explain", "Explain", "Explain why this symbol is or is not a hit"),
        key("t", "study(False)", "Study", "Study what followed this scan's hits"),
        key("p", "backtest", "Backtest", "Backtest a portfolio of this scan's hits"),
        key(
            "f", "factor", "Factor", "Test how well the cursor's column, or any expression, ranks instruments"
        ),
        key("w", "save", "Save", "Save the expression, its columns and their order to lake.toml"),
        key("u", "universe", "Universe", "Scan only the members of a universe"),
        key("b", "bars", "Bars", "Scan the bars of another timeframe"),
        key("d", "date", "Date", "Scan a day of your choice"),
        key("X", "explain_any", "Explain any", "Explain any symbol"),
        key("T", "study(True)", "Study short", "Study the hits as short sales", show=False),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.box, self.chart = ScanBox(), Chart("preview", "pane roomy")
        self.doubt_counts, self.doubt = Line("doubts"), Line()
        self.saved = Grid(
            "saved",
            "Saved, newest day",
            "The scans of lake.toml, with their newest hits.",
            Look(("scan",), hidden=_DEFINITION),
        )
        self.hits = Grid(
            "hits",
            "Hits",
            "Enter opens the chart, where n moves to the next hit. Values are in that day's own prices.",
            QUOTES,
        )
        self.scan, self._picked = "", Row()  # the saved scan at the cursor, with its definition
        self._condition = ""  # `scan`, without the names of columns once it has run
        self.columns: Sequence[str] = DEFAULT_COLUMNS
        self.day: date | None = None
        self.scope = Scope()
        self._rules, self._factor = USUAL_RULES, "returns(126)"  # as they were last typed
        self._steps = 0  # steps from `day` that were requested but not yet taken
        self._shown: tuple[str, date | None, Scope] = "", None, self.scope
        self._scanned = lru_cache(_RESULTS_KEPT)(partial(_scan, self.lake))

    def panes(self) -> ComposeResult:
        yield from (self.box, self.box.hint, self.doubt_counts)
        yield Horizontal(self.saved, Vertical(self.hits, self.chart))
        yield self.doubt

    def picked(self) -> Pick | None:
        (scan, _, scope), row = self._shown, self.hits.current
        return (
            Pick(row["symbol"], scope.timeframe, scan if row["status"] != "dropped" else None)
            if row
            else None
        )

    @property
    def _is_saved(self) -> bool:
        return self.scan == self._picked.get("scan")

    def load(self) -> None:
        self.ask("saved", self.lake.saved_scans, self._show_saved, self.saved.tell)
        self._run()

    def _show_saved(self, scans: pl.DataFrame) -> None:
        def show(hits: pl.DataFrame) -> None:
            counts = hits.group_by("scan").agg(hits=pl.len(), new=pl.sum("new"))
            rows = scans.join(counts, "scan", "left", maintain_order="left")
            self.saved.show(
                rows.select("scan", "hits", "new", *_DEFINITION), "None. Press i to edit, w to save."
            )

        def learn(words: dict[str, str]) -> None:
            self.box.meanings = words
            self.ask("counts", lambda: self.session.shared(self.lake.saved_hits), show, self.saved.tell)

        if scans["scan"].to_list() != (self.saved.values("scan") if self.saved.current else None):
            show(pl.DataFrame(schema={"scan": pl.String, "new": pl.Boolean}))
        self.ask("words", partial(self.session.shared, self.lake.vocabulary), learn, self.saved.tell)

    @on(Grid.Moved, "#saved")
    def _move(self) -> None:
        self._pick()

    def _pick(self, again: bool = False) -> None:
        row = self.saved.current
        picked = {name: row[name] for name in ("scan", *_DEFINITION)} if row else {}
        if picked and (again or picked != self._picked):
            self.scan, self._picked = picked["scan"], picked
            self.columns = _columns_of(picked)
            self.box.put(picked["expression"])
            self._run()

    @on(Grid.Opened, "#saved")
    def _enter(self) -> None:
        if not self._is_saved:
            self._pick(again=True)
        self.hits.focus()

    @on(ExpressionBox.Submitted)
    def _submit(self) -> None:
        try:
            self.lake.check_scan(self.box.value, self.columns)
        except ExpressionError as error:
            self.box.point_at(error)
        except UsageError as error:
            self.show_error(str(error))
        else:
            self.scan = self.box.value
            self.hits.focus()
            self._run()

    def _run(self) -> None:
        scan, start, steps, scope, columns = self.scan, self.day, self._steps, self.scope, self.columns
        saved = self._picked if self._is_saved else {}

        def work() -> tuple[date | None, HitList, list[str]]:
            day = self.lake.step_day(start, steps, scope.timeframe) if steps else start
            result, notice = self._result(scan, day, scope, columns, saved)
            known = self.session.labels(), self.session.doubts(), self.session.watched()
            return day, HitList(result, columns, scope.timeframe, not saved.get("sort"), *known), notice

        def show(found: tuple[date | None, HitList, list[str]]) -> None:
            (self.day, listed, notice), self._steps = found, 0
            result = listed.result
            self.doubt_counts.say((" ".join(line for line in notice if line[0] != " "), "$warning"))
            titled(self.box, self._title())
            titled(self.hits, scan_heading(result) if result.dates else "Hits")
            if not self.box.has_focus:
                self.box.hint.say((_tally(result) if result.dates else "", MUTED))
            empty = (
                "No hit on this day. Press [ for the previous day."
                if result.dates
                else _NOTHING_TO_SCAN.format(scope)
            )
            # Other screens and studies do not know the names that the columns define.
            self._condition = condition = scan if scan == self._picked.get("scan") else result.expression
            afresh = (condition, scope) != self._shown[::2]
            self.hits.show(listed.rows, empty, afresh=afresh, look=listed.look(self.size.width))
            if self.day != self._shown[1]:
                self.hits.move_to(0)
            self._shown = condition, self.day, scope
            self.ask("scan", lambda: listed.with_trends(self.lake).rows, self._add_trends, failed)

        def failed(message: str) -> None:
            titled(self.hits, "Hits")
            self.box.hint.say()
            self.doubt_counts.say()
            self.hits.tell(message)

        titled(self.box, None, str(scope))
        titled(self.saved, "Saved, newest day" if scope == Scope() else "Saved: 1d, all symbols")
        if scan:
            titled(self.hits, "Scanning…")
            self._condition = scan
            self.ask("scan", work, show, failed)

    def _result(
        self, scan: str, day: date | None, scope: Scope, columns: Sequence[str], saved: Row
    ) -> tuple[ScanResult, list[str]]:
        """Scan in the order of the `saved` definition. Return the result with its notice of doubt."""
        # Left to itself, a scan that is given columns would spell out the saved order in one more column.
        sort = (
            saved.get("sort") if saved.get("sort") in [name_and_text(each)[0] for each in columns] else None
        )
        asked = scan, day, scope, tuple(computed(columns)), sort, bool(sort and saved["descending"])
        return self._scanned(self.lake.version(), *asked)

    def _scan_next(self) -> None:
        """Run the saved scan below the cursor ahead of time, since a user goes down that list."""
        if self.saved.has_focus and self.saved.at + 1 < len(self.saved.sheet):
            row = self.saved.sheet.row(self.saved.at + 1)
            work = partial(self._result, row["scan"], self.day, self.scope, _columns_of(row), row)
            self.ask("next", work, lambda _: None, lambda _: None)

    def _title(self) -> str:
        if not self._is_saved:
            return "Expression, not saved"
        return self.scan + ", columns not saved" * (list(self.columns) != list(_columns_of(self._picked)))

    def _add_trends(self, rows: pl.DataFrame) -> None:
        self.hits.show(rows, self.hits.message)
        self._scan_next()

    @on(Grid.Moved, "#hits")
    def _follow(self) -> None:
        symbol = (self.hits.current or {}).get("symbol")
        self.show_doubts(self.doubt, symbol)
        self.preview(self.chart, symbol, self.day, self._shown[2].timeframe)

    def on_resize(self) -> None:
        self.call_after_refresh(self._follow)

    @on(Grid.Opened, "#hits")
    def _open(self, event: Grid.Opened) -> None:
        (scan, day, scope), trail = self._shown, self.hits.values("symbol")
        self.post_message(
            Go("instrument", event.row["symbol"], scope.timeframe, day, scan=scan, scope=scope, trail=trail)
        )

    def action_edit(self) -> None:
        self.box.focus()

    def action_columns(self) -> None:
        scan, day, scope = self.scan, self.day, self.scope

        def check(text: str) -> None:
            self.lake.scan(scan, day, scope.timeframe, scope.universe, columns=computed(split_list(text)))

        def choose(text: str) -> None:
            self.columns = split_list(text) or DEFAULT_COLUMNS
            self._run()

        if scan:
            self.prompt_expressions("Columns", _COLUMNS, ", ".join(self.columns), check, choose)

    def action_leave_box(self) -> None:
        self.hits.focus()

    def action_day(self, steps: int) -> None:
        self._steps += steps
        self._run()

    def action_date(self) -> None:
        def go(day: date | None) -> None:
            self.day, self._steps = day, 0
            self._run()

        asked = Prompt(
            "Date", "Scan which day, as YYYY-MM-DD? Leave it empty for the newest.", str(self.day or "")
        )
        asked.open(self.app, lambda text: self.ask("date", partial(as_date, text or None), go))

    def action_universe(self) -> None:
        def offer(universes: pl.DataFrame) -> None:
            if universes.is_empty():
                self.tell("There is no universe yet. `mdlake universe add NAME SYMBOL...` makes one.")
                return
            sizes = {name: counted(size, "member") for name, size in universes["universe", "members"].rows()}
            self._offer("Scan which universe?", "universe", {None: "all instruments", **sizes})

        self.ask("choices", partial(self.lake.universes, self.day), offer)

    def action_bars(self) -> None:
        def offer(coverage: pl.DataFrame) -> None:
            sizes = {
                each: counted(coverage.filter(timeframe=each).height, "instrument")
                for each in timeframes_of(coverage) or ["1d"]
            }
            self._offer("Scan which bars?", "timeframe", sizes)

        self.ask("choices", self.coverage, offer)

    def _offer(self, title: str, field: str, sizes: Mapping[Any, str]) -> None:
        """Let the user choose a value for one field of the scope. Each choice is shown with its size."""
        rows = pl.DataFrame({field: list(sizes), "size": list(sizes.values())})
        picker = Picker(title, rows, getattr(self.scope, field))
        picker.open(self.app, lambda row: self._change_scope(replace(self.scope, **{field: row[field]})))

    def _change_scope(self, scope: Scope) -> None:
        if scope.timeframe != self.scope.timeframe:
            self.day, self._steps = None, 0  # the other bars may have none on this day
        self.scope = scope
        self._run()

    def action_explain(self) -> None:
        if row := self.hits.current:
            self._explain(row["symbol"])
        else:
            self.action_explain_any()

    def action_explain_any(self) -> None:
        Finder(self.lake, "Explain which symbol?").open(self.app, self._explain)

    def _explain(self, symbol: str) -> None:
        self.explain(self._condition, symbol, self.day, self.scope)

    def action_study(self, short: bool) -> None:
        from mdlake.render.study import draw_study  # these load on first use, so that the app starts sooner

        if self._can_study():
            work = partial(self.lake.study, self._condition, short=short, universe=self.scope.universe)
            self.open_result("Study", work, draw_study)

    def action_backtest(self) -> None:
        from mdlake.render.backtest import draw_backtest

        def run(text: str) -> None:
            self._rules = text
            work = partial(
                self.lake.backtest, self._condition, universe=self.scope.universe, **parse_rules(text)
            )
            self.open_result("Backtest", work, draw_backtest)

        if self._can_study():
            self.prompt_expressions("Backtest", QUESTION, self._rules, parse_rules, run)

    def action_factor(self) -> None:
        from mdlake.render.factor import draw_factor

        def check(text: str) -> None:
            self.lake.features([text], [])

        def run(text: str) -> None:
            self._factor = text
            self.open_result(
                "Factor", partial(self.lake.factor, text, universe=self.scope.universe), draw_factor
            )

        if self._can_study():
            sheet, column = self.hits.sheet, self.hits.column
            chosen = self.hits.has_focus and self.hits.current and sheet.numeric[column]
            text = sheet.look.meanings[sheet.names[column]] if chosen else self._factor
            self.prompt_expressions("Factor", _FACTOR, text, check, run)

    def _can_study(self) -> bool:
        if self.scope.timeframe != Timeframe.D1:
            self.tell("Studies, backtests and factors run on daily bars. Choose 1d with b first.")
        return self.scope.timeframe == Timeframe.D1

    def action_save(self) -> None:
        text, own = self.box.value, self._picked if self._is_saved else {}
        # The usual columns are not written, so that the command line keeps its own.
        columns = None if list(self.columns) == list(DEFAULT_COLUMNS) else self.columns
        sort, descending = own.get("sort"), own.get("descending", False)
        # The order may name a column that has been removed since.
        if sort and sort not in (name_and_text(each)[0] for each in self.columns):
            sort = dict(map(name_and_text, own["columns"] or ())).get(sort, sort)
        if (order := self.hits.sheet.order) and self.hits.sheet.look.meanings.get(order[0]):
            sort, descending = order

        def saved(name: str) -> None:
            self.saved.seek(scan=name)
            self._picked = {}
            self.tell(f"Saved {name} to lake.toml.")
            self.load()

        def save(name: str, replace: bool = False) -> None:
            if not replace and self.saved.current and name in self.saved.values("scan"):
                Confirm("Save", f"Replace the scan {name}?").open(self.app, partial(save, name))
            else:
                layout = {"columns": columns, "sort": sort, "descending": descending}
                work = partial(self.lake.save_scan, name, text, replace=replace, **layout)
                self.ask("save", work, lambda _: saved(name))

        question = f"Enter a name for this scan.\n{text}"
        Prompt("Save to lake.toml", question, own.get("scan", "")).open(self.app, save)


def _scan(
    lake: Lake,
    _version: object,
    scan: str,
    day: date | None,
    scope: Scope,
    columns: Sequence[str],
    sort: str | None,
    descending: bool,
) -> tuple[ScanResult, list[str]]:
    """Run a scan. The lake's version is only there to keep a cached result from outliving it."""
    question = partial(lake.scan_result, scan, day, scope.timeframe, scope.universe)
    return with_doubts(lake, partial(question, columns=columns, sort=sort, descending=descending))


def _columns_of(saved: Row) -> Sequence[str]:
    columns: Sequence[str] | None = saved["columns"]
    return DEFAULT_COLUMNS if columns is None else columns


def _tally(result: ScanResult) -> str:
    return " ".join([f"{result.scanned:,} scanned.", *left_out(result), *result.notes])
