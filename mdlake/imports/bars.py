"""Loading `Rows` from files or frames, through the same gate and merge as fetched bars.

`Loader` resolves their symbols to instruments, adds any that are new, and delivers them as batches. This
module imports no file reader, so `Lake.ingest` does not load them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from mdlake.catalog.instruments import ids_by_symbol
from mdlake.catalog.resolver import RowResolver, add_unknown_issuers, listings_for, register
from mdlake.events import Notice, Progress
from mdlake.formats.rows import Rows
from mdlake.ingest.batch import BATCH_ACTIONS, COVERAGE, Batch
from mdlake.ledger import doubts
from mdlake.ledger.report import Report
from mdlake.ledger.runs import FAILED, SUCCEEDED
from mdlake.model import calendars
from mdlake.model.calendars import with_time_columns
from mdlake.model.enums import ActionKind, AssetClass, Basis, Rank
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ACTIONS, CLOSE_SOURCE, ID, bar_schema
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.prices import segments
from mdlake.prices.ordering import in_order
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction
from mdlake.store.window import spans_of

# A spot pair's prices and its perpetual's stay close together, but their volumes differ.
_TOLERANCES = {"close": 1e-4, "volume": 1e-2}

_MOST_LISTED = 8
_NO_ACTIONS = pl.DataFrame(schema={"symbol": pl.String, **ACTIONS})


class Loader:
    """Loads `Rows` within one run. Each `add` is a commit, and `finish` adds features and scans."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.failures: list[tuple[str, str]] = []  # a file, sheet or symbol, and why it was not loaded
        self.new_symbols: list[str] = []
        self.notes: list[str] = []
        self.left_out = Counter[str]()  # the rows that are not bars, such as footers, by reason
        self._postponed: list[Rows] = []
        self._warnings: set[str] = set()

    def add(self, rows: Rows) -> None:
        if rows.adjusted_to and rows.basis is Basis.TOTAL and rows.actions is not None and rows.bars.height:
            # Undoing a dividend takes the close before it, which may come in a later part of the file.
            self._postponed.append(replace(rows, bars=rows.bars.clear()))
            rows = replace(rows, actions=None, action_kinds=frozenset())
        with self.run.commit(catch_up=False) as commit:
            self._merge(commit, rows)

    def fail(self, name: str, reason: str) -> None:
        """Record a file, sheet or symbol that could not be read."""
        self.failures.append((name, reason))

    def finish(self, *last: Rows) -> Report:
        """End the run. The `last` rows go into the same commit as the features."""
        run = self.run
        with run.last_commit() as commit:
            for rows in [*last, *self._postponed]:
                self._merge(commit, rows)
            if self.left_out:
                counts = pl.DataFrame(list(self.left_out.items()), ["reason", "rows"], orient="row")
                labels = {"outcome": pl.lit("left out"), "check_name": pl.lit("reading")}
                commit.tx.append(tables.RUN_CHECKS, counts.with_columns(run=run.number, **labels))
            if self.failures:
                failures = pl.DataFrame(self.failures, ["symbol", "reason"], orient="row")
                commit.log.record(failures.with_columns(status=pl.lit(FAILED), cause=pl.lit("unreadable")))
            run.store.bus.publish(Progress("Computing features and scans", 0, None))
        for message in [*sorted(self._warnings), *self._notices()]:
            run.store.bus.publish(Notice(message))
        return run.report

    def identify(
        self,
        tx: Transaction,
        texts: Collection[str],
        market: Market | None,
        asset_class: AssetClass | None,
        currencies: Mapping[str, str],
    ) -> dict[str, str]:
        """Return the ticker for each symbol as written, and add the instruments that the lake lacks."""
        # Most loads name only symbols that the lake has, which need no parsing.
        known = ids_by_symbol(tx) if market is None and asset_class is None else {}
        if not (others := [text for text in texts if text not in known]):
            return {text: text for text in texts}
        listings, refused = listings_for(tx, others, market, asset_class)
        self.failures += refused.items()
        for text, listing in listings.items():
            if text in currencies and listing.asset_class in (AssetClass.EQUITY, AssetClass.FUTURE):
                listings[text] = replace(listing, currency=currencies[text])
        self.new_symbols += register(tx, listings.values())
        read = {text: listing.symbol for text, listing in listings.items()}
        return {text: text for text in texts if text in known} | read

    def deliver(self, commit: Commit, rows: Rows, bars: pl.DataFrame, actions: pl.DataFrame) -> None:
        """Deliver bars and actions, which have an `instrument_id`, with the source and basis of `rows`."""
        timeframe, now = rows.timeframe, self.run.clock()
        if bars.is_empty() and actions.is_empty():
            return
        bars = in_order(bars, [ID])
        spans = spans_of(bars, actions).with_columns(pl.col("last").clip(upper_bound=now.date()))
        catalog = commit.tx.read(tables.INSTRUMENTS, spans[ID])
        for code, last in spans.join(catalog, ID).group_by("market").agg(pl.max("last")).iter_rows():
            if warning := calendars.expiry_warning(MARKETS[code], last):
                self._warnings.add(warning)
        if rows.basis is not Basis.TRADED:
            own_last_day = pl.col(ID).replace_strict(spans[ID], spans["last"])
            adjusted_to = pl.lit(rows.adjusted_to) if rows.adjusted_to else own_last_day
            bars = bars.with_columns(adjusted_to=pl.max_horizontal(adjusted_to, "date"))
            if rows.basis is not Basis.UNKNOWN:
                actions = actions.with_columns(
                    adjusted_to=pl.when(kind=ActionKind.DIVIDEND.value).then(adjusted_to)
                )
        kinds = {
            str(kind) if kind == ActionKind.DIVIDEND else ActionKind.SPLIT.value for kind in rows.action_kinds
        }
        listed = pl.Series("kind", sorted(kinds), pl.String).to_frame()
        coverage = spans.join(listed, how="cross").select(*COVERAGE)
        rank = Rank.TRADED_IMPORT if rows.basis is Basis.TRADED else Rank.OTHER_IMPORT
        whole = Batch(timeframe, rows.source, rows.basis, rank, bars, actions, coverage)
        whole = replace(whole, last_may_be_partial=rows.last_may_be_partial)
        commit.deliver(whole, catalog.select(ID, "symbol"))

    def _merge(self, commit: Commit, rows: Rows) -> None:
        tx = commit.tx
        bars, actions = self._resolve(tx, rows)
        if rows.pair_is_guessed:
            refused = _find_contradicted(tx, bars, rows.timeframe)
            self.failures += refused.select("symbol", "reason").rows()
            bars = bars.join(refused, ID, "anti", maintain_order="left")
        if rows.market_in_doubt:
            bars, actions = self._put_in_doubt(tx, bars, actions)
        self.deliver(commit, rows, bars, actions)

    def _put_in_doubt(
        self, tx: Transaction, bars: pl.DataFrame, actions: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Record that bars may be another market's, and keep them out of any series that has bars."""
        problem = "has prices on many days on which the US market was closed"
        spans = bars.group_by(ID).agg(pl.col("date").max())
        known = tx.read(tables.DOUBTS, spans[ID]).filter(cause=doubts.Cause.WRONG_MARKET.label)
        series = tx.read(tables.SERIES, spans[ID]).join(known, ID, "anti")
        for symbol in tx.read(tables.INSTRUMENTS, series[ID].unique())["symbol"]:
            self.fail(
                symbol,
                f"Its sheet {problem}, so it was not added to the stored bars. Name the sheet with its "
                f"market, like {symbol}.XETR, or pass --market US if it is right.",
            )
        reason = pl.lit(f"its sheet {problem}, so it may be another market's share")
        loaded = spans.join(series, ID, "anti")
        found = doubts.describe(loaded, doubts.Cause.WRONG_MARKET, doubts.SERIOUS, reason, doubts.CONFIRM)
        doubts.replace(tx, found.clear(), found, self.run.clock())
        return bars.join(series, ID, "anti", maintain_order="left"), actions.join(series, ID, "anti")

    def _resolve(self, tx: Transaction, rows: Rows) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Give bars and actions their `instrument_id` and trading date."""
        actions = _NO_ACTIONS if rows.actions is None else rows.actions
        named = rows.bars["symbol"][segments.bounds(rows.bars, "symbol")[0]]
        texts = pl.concat([named, actions["symbol"]]).unique(maintain_order=True)
        tickers = self.identify(tx, texts.to_list(), rows.market, rows.asset_class, rows.currencies)
        if rows.currencies:
            tickers = self._in_their_currencies(tx, tickers, rows.currencies)
        resolver, timeframe = RowResolver(tx, tickers), rows.timeframe
        catalog = tx.read(tables.INSTRUMENTS, resolver.latest.values())

        def resolved(frame: pl.DataFrame, columns: Iterable[str], unit: Timeframe) -> pl.DataFrame:
            owned = resolver.assign_latest(frame.select("symbol", *columns)).drop_nulls(ID)
            return with_time_columns(owned, unit, catalog)

        optional = [CLOSE_SOURCE] if CLOSE_SOURCE in rows.bars.columns else []
        bars = resolved(rows.bars, [*bar_schema(timeframe), *optional], timeframe)
        actions = resolved(actions, ACTIONS, Timeframe.D1)
        if resolver.dated:
            priced = bars.filter(pl.col("symbol").is_in(resolver.dated), pl.col("close").is_not_nan())
            days = priced.select("date", ticker=pl.col("symbol").replace(tickers))
            if timeframe is not Timeframe.W1 and (notes := add_unknown_issuers(tx, days, rows.dated_tickers)):
                self.notes += notes
                resolver = RowResolver(tx, tickers)
                bars, actions = resolver.assign_latest(bars), resolver.assign_latest(actions)
            if not rows.dated_tickers:
                resolver.keep_repeated_bars(tx, bars, timeframe)
            self.notes += resolver.describe_reassigned(bars)
            bars, actions = resolver.assign_by_date(bars), resolver.assign_by_date(actions)
        actions = actions.select(*BATCH_ACTIONS).cast(pl.Schema(BATCH_ACTIONS))
        return bars.select(ID, pl.exclude(ID, "symbol")), actions

    def _in_their_currencies(
        self, tx: Transaction, tickers: dict[str, str], currencies: Mapping[str, str]
    ) -> dict[str, str]:
        """Fail the symbols whose rows are in another currency than their instrument, and keep the others."""
        stored = dict(tx.read(tables.INSTRUMENTS).select("symbol", "currency").iter_rows())
        kept = {}
        for text, ticker in tickers.items():
            ours, theirs = stored.get(ticker), currencies.get(text)
            # A file that says USD may mean a stablecoin, such as USDT.
            if ours and theirs and ours != "%" and theirs not in ours:
                self.fail(
                    ticker,
                    f"The file's prices are in {theirs}, and this instrument's are in {ours}. Give the file "
                    "another --symbol. If the file's currency is wrong, pass --columns currency=-.",
                )
            else:
                kept[text] = ticker
        return kept

    def _notices(self) -> Iterator[str]:
        notes = list(dict.fromkeys(self.notes))
        yield from notes[:_MOST_LISTED]
        if len(notes) > _MOST_LISTED:
            yield f"And {len(notes) - _MOST_LISTED:,} more like these: see `mdlake lookup`."
        if named := name_some(self.new_symbols, _MOST_LISTED):
            yield f"Added {named} with no provider. To fetch new bars, run `mdlake add SYMBOL`."


def _find_contradicted(snapshot: Snapshot, bars: pl.DataFrame, timeframe: Timeframe) -> pl.DataFrame:
    """Find the instruments for which most of some month's bars differ from the stored ones.

    A loose Binance file may be of the spot pair or of its perpetual, and this keeps the two apart.
    """
    first, last = bars.select(first=pl.min("date"), last=pl.max("date")).row(0)
    key = [ID, timeframe.key]
    stored = snapshot.scan(tables.bars(timeframe), bars[ID].unique(), first, last).select(*key, *_TOLERANCES)
    differs = pl.any_horizontal(
        (pl.col(name) / pl.col(f"{name}_stored") - 1).abs().fill_nan(0) > tolerance
        for name, tolerance in _TOLERANCES.items()
    )
    months = (
        bars.join(stored.collect(), key, suffix="_stored")
        .group_by(ID, month=pl.col("date").dt.strftime("%Y-%m"))
        .agg(share=differs.mean())
    )
    named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    pair = pl.col("symbol").str.strip_suffix(".PERP")
    reason = pl.format(
        "Its bars of {} differ from the stored ones, and a loose Binance file may be of the spot pair or of "
        "the perpetual. Say which, with --symbol {} or --symbol {}.PERP.",
        "month",
        pair,
        pair,
    )
    found = months.filter(pl.col("share") > 0.5).group_by(ID).agg(pl.min("month")).join(named, ID)
    return found.select(ID, "symbol", reason=reason)


def record_success(commit: Commit, ids: Iterable[int], source: str, timeframe: Timeframe) -> None:
    """List instruments in the run's report, when what was loaded for them is not a batch of bars."""
    named = commit.tx.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol"])
    labels = {"source": pl.lit(source), "status": pl.lit(SUCCEEDED), "timeframe": pl.lit(timeframe.value)}
    commit.log.record(named.with_columns(**labels))


@contextmanager
def loading(context: Context, command: str) -> Iterator[Loader]:
    with start_run(context, command, Kind.LOAD) as run:
        yield Loader(run)
