"""Ask the fallback about the days that are in doubt. Its bars are only compared, and are never stored.

1. Ask for the spin-offs that the provider does not list, since they explain some doubts (`spin_offs.py`).
2. Pick the open doubts that another source can answer, and request the days around them (`_questions`).
3. Compare the closes and the actions of both sides (`_compare`).
4. Agreement settles a doubt. A clear difference raises one of its own, which the first provider cannot
   settle by repeating itself. Anything in between changes nothing (`_record`).
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import polars as pl

from mdlake.catalog.instruments import listing_of
from mdlake.catalog.routing import SERIES, routed_series
from mdlake.events import Progress
from mdlake.ingest.write import ABSENT, CONFIRMED
from mdlake.ledger import doubts
from mdlake.ledger.doubts import SERIOUS, WATCHED, YEAR, Cause
from mdlake.model.calendars import day_start
from mdlake.model.enums import ActionKind, AssetClass, Rank
from mdlake.model.faults import SKIPPED, Flag
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.text import counted, name_some
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import spin_offs
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.fallback import for_fallback
from mdlake.pipeline.fetch import fetch
from mdlake.pipeline.plan import FetchTask, Row, spare_requests
from mdlake.pipeline.run import Run
from mdlake.prices.unadjust import IS_SPLICE
from mdlake.providers.contract import Page, Request
from mdlake.providers.rate_limit import budget_of
from mdlake.providers.registry import newest_ticker_only, reach
from mdlake.providers.tasks import Fetched
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_ANSWERABLE = [
    *(Cause.LARGE_MOVE, Cause.UNLISTED_SPLIT, Cause.REPEATED_BAR, Cause.WRONG_SCALE, Cause.UNCHECKED_JOIN),
    *(Cause.QUARANTINED_BARS, Cause.QUARANTINED_ACTION, Cause.DISPUTED),
]
_OF_QUARANTINE = [Cause.QUARANTINED_BARS.label, Cause.QUARANTINED_ACTION.label]
# As logs. Two exchanges' closes of one coin differ a little, and so do two roundings of a penny stock.
_AGREE, _DIFFER = 0.01, 0.03
# Prices cannot tell a split from a crash, and both providers may list it late. It gets this long to appear.
_AROUND = timedelta(days=7)
_MOST_DOUBTS, _MOST_STOCKS, _MOST_SECONDS = 100, 500, 120  # for each fallback in one run
_DAY, _ONE_DAY = pl.col("date"), timedelta(days=1)
_BARS = tables.bars(Timeframe.D1)


@dataclass(frozen=True)
class _Difference:
    date: date
    reason: str
    option: str  # of the command, to take the fallback's side
    command: str = "fix"


# How far apart the two sides are in one thing, as a log, and what the user is told of it.
_Gap = tuple[float, _Difference | None]


def ask_second_opinions(run: Run, halted: Collection[str]) -> None:
    """Put the doubts about this run's instruments to their fallbacks, unless those are `halted`."""
    halted = {*halted, *_ask_for_spin_offs(run, halted)}
    for (name,), asked in _questions(run, halted).group_by("fallback", maintain_order=True):
        if not (replies := _ask(run, name, asked, _MOST_DOUBTS)):
            continue
        pages = {key: each.page for key, each in replies.items() if each.page and not each.error}
        with run.commit(catch_up=False) as commit:
            _record(commit, name, asked.filter(pl.col(ID).is_in(list(pages))), pages)
            if errors := [each.error for each in replies.values() if each.error]:
                count = counted(len(errors), "instrument")
                commit.log.add_message(f"{name} gave no second opinion on {count}: {errors[0]}")


def _ask_for_spin_offs(run: Run, halted: Collection[str]) -> set[str]:
    """Ask about the stocks that are due, and return the fallbacks that were given up on."""
    given_up = set()
    for (name,), asked in spin_offs.due(run, halted).group_by("fallback"):
        if not (replies := _ask(run, name, asked, _MOST_STOCKS)):
            continue
        given_up |= {name for each in replies.values() if each.halted}
        answered = {
            key: each.page for key, each in replies.items() if not each.error or each.error.cause.is_final
        }
        with run.commit() as commit:
            spin_offs.take(commit, name, answered)
            _count_as_skipped(commit, {key: page for key, page in answered.items() if page})
    return given_up


def _ask(run: Run, name: str, questions: pl.DataFrame, most: int) -> dict[int, Fetched]:
    """Ask as many questions as the fallback's rate and quota allow. Return the replies by instrument."""
    provider = run.providers.open(name, run.settings.provider(name))
    interval = budget_of(provider).interval
    requests = min(spare_requests(run, name), _MOST_SECONDS / interval if interval else math.inf)
    most = int(min(most, requests / provider.bulk.symbol_cost))
    tasks = for_fallback(run.store.snapshot(), list(_tasks(questions, run.clock())), name)
    # A range that spans a rename takes two requests, and neither shows the step between them.
    chosen = [task for task in tasks if len(task.requests) == 1][:most]
    if chosen:
        run.store.bus.publish(Progress(f"Asking {name} for a second opinion", 0, None))
    with closing(fetch(run.providers, run.settings, chosen)) as replies:
        return {reply.task.instrument_id: reply.fetched for reply in replies}


def _questions(run: Run, halted: Collection[str]) -> pl.DataFrame:
    """List the doubts to ask about, serious ones first, with their `fallback` and `first` day in question."""
    labels, now, snapshot = [cause.label for cause in _ANSWERABLE], run.clock(), run.store.snapshot()
    # The fallback may not have had the day last night, and can still dispute what the provider has repeated.
    unsettled = doubts.IS_OPEN | (pl.col("settled_by") == run.number)
    known = snapshot.read(tables.DOUBTS)
    found = known.filter(unsettled, pl.col("level") != WATCHED, pl.col("cause").is_in(labels))
    corrected = _corrected_days(run, snapshot, known.filter(doubts.IS_OPEN, cause=Cause.CORRECTED.label))
    found = pl.concat([found, corrected], how="diagonal")
    if found.is_empty():
        return found.with_columns(fallback=None)
    ids = found[ID].unique()
    routes = (
        routed_series(snapshot, run.settings, now.date(), ids.to_list())
        .filter("kept", ~pl.col("fallback").is_in(list(halted)), timeframe=Timeframe.D1.value)
        .join(snapshot.read(tables.RUN_ITEMS, [run.number]), SERIES, "semi")
        .drop_nulls("fallback")
    )
    found = found.join(routes.select(ID, "symbol", "market", "asset_class", "fallback"), ID)
    if found.is_empty():
        return found
    # The fallback has no second opinion on its own rows.
    if (of_quarantine := found.filter(pl.col("cause").is_in(_OF_QUARANTINE))).height:
        rows = snapshot.read(tables.QUARANTINE, of_quarantine[ID]).select(ID, "date", fallback="source")
        found = found.join(of_quarantine.join(rows, rows.columns, "semi"), tables.DOUBTS.key, "anti")
    # Two providers that go by the ticker of each day would make the same wrong join.
    by_company = [name for name in found["fallback"].unique() if newest_ticker_only(name)]
    found = found.filter(
        (pl.col("cause") != Cause.UNCHECKED_JOIN.label) | pl.col("fallback").is_in(by_company)
    )
    depths = {name: reach(name, Timeframe.D1, run.settings) for name in found["fallback"]}
    oldest = {
        name: (now - depth).date() + 2 * _AROUND if depth else date.min for name, depth in depths.items()
    }
    return (
        _with_first_days(snapshot, found)
        .filter(pl.col("first") > pl.col("fallback").replace_strict(oldest, return_dtype=pl.Date))
        # The order changes with each run, so that doubts which stay open do not keep the others waiting.
        .sort(pl.col("level") != SERIOUS, pl.col("since") < now - doubts.NIGHT, pl.col(ID).hash(run.number))
    )


def _corrected_days(run: Run, snapshot: Snapshot, found: pl.DataFrame) -> pl.DataFrame:
    """Select the histories that this run has corrected, with the last year of the days that changed."""
    changed = snapshot.read(tables.REVISIONS, [run.number] if found.height else []).filter(
        pl.col("timeframe").fill_null(Timeframe.D1.value) == Timeframe.D1.value,
        ~pl.col("reason").is_in([ABSENT, CONFIRMED]).fill_null(False) | pl.col("kind").is_not_null(),
    )
    days = changed.group_by(ID).agg(first=pl.max_horizontal(_DAY.min(), _DAY.max() - YEAR), date=_DAY.max())
    return found.drop("date").join(days, ID)


def _with_first_days(snapshot: Snapshot, found: pl.DataFrame) -> pl.DataFrame:
    """Fill in `first`. A stretch on a wrong scale has many days, and a join begins before its hole."""
    scale, join = (found.filter(cause=each.label) for each in (Cause.WRONG_SCALE, Cause.UNCHECKED_JOIN))
    bars = snapshot.read(_BARS, [*scale[ID], *join[ID]], columns=[ID, "date", "flags"])
    flagged = bars.remove(Flag.SCALE_IN_DOUBT.is_absent).group_by(ID).agg(begins=_DAY.min())
    previous = bars.select(ID, "date", begins=_DAY.shift().over(ID) + _ONE_DAY)
    begins = pl.concat([scale.join(flagged, ID), join.join(previous, [ID, "date"])])
    return found.join(begins.select(*tables.DOUBTS.key, "begins"), tables.DOUBTS.key, "left").with_columns(
        first=pl.coalesce("first", "begins", "date")
    )


def _tasks(questions: pl.DataFrame, now: datetime) -> Iterator[FetchTask]:
    spans = questions.group_by(ID, "symbol", "market", "asset_class", maintain_order=True).agg(
        first=pl.min("first") - _AROUND, last=_DAY.max() + _AROUND
    )
    for row in spans.iter_rows(named=True):
        listing = listing_of(row)
        start, end = (day_start(listing.market, day) for day in (row["first"], row["last"] + _ONE_DAY))
        request = Request(listing, "", Timeframe.D1, start, min(end, now), now)
        yield FetchTask(row[ID], listing.symbol, "", Timeframe.D1, [request])


def _record(commit: Commit, name: str, questions: pl.DataFrame, pages: dict[int, Page]) -> None:
    tx, now, agreed, differences = commit.tx, commit.log.get("started"), [], []
    stored = tx.read(_BARS, pages, columns=[ID, "date", *OHLCV, "source", "rank"])
    actions = tx.read(tables.ACTIONS, pages).remove(IS_SPLICE)
    for doubt in questions.iter_rows(named=True):
        own = pl.col(ID) == doubt[ID]
        verdict = _compare(doubt, stored.filter(own), actions.filter(own), pages[doubt[ID]])
        too_soon = doubt["cause"] == Cause.UNLISTED_SPLIT.label and now.date() - doubt["date"] < _AROUND
        # A quarantined row is the user's to release or discard, so the fallback can only say what it has.
        agreed.append(verdict is True and not too_soon and doubt["cause"] not in _OF_QUARANTINE)
        if isinstance(verdict, _Difference):
            reason = f"{name} has {verdict.reason} (if the lake is right, use --confirm)"
            command = f"mdlake {verdict.command} SYMBOL --on {verdict.date} {verdict.option}"
            differences.append((doubt[ID], verdict.date, reason, command))

    # Another run may have changed a doubt while the fallback was being asked.
    key = [*tables.DOUBTS.key, "reason"]
    confirmed = questions.filter(pl.Series(agreed, dtype=pl.Boolean))
    settled = tx.read(tables.DOUBTS, pages).filter(doubts.IS_OPEN).join(confirmed, key, "semi")
    disputed = pl.col("cause") == Cause.DISPUTED.label
    doubts.settle(tx, settled.remove(disputed), commit.run)
    schema = {ID: pl.Int32, "date": pl.Date, "reason": pl.String, "command": pl.String}
    level = doubts.serious_if(now.date() - _DAY <= YEAR)
    raised = pl.DataFrame(differences, schema, orient="row")
    raised = doubts.describe(raised, Cause.DISPUTED, level, pl.col("reason"), pl.col("command"))
    doubts.replace(tx, settled.filter(disputed), raised, now)
    if symbols := confirmed.join(settled, key, "semi")["symbol"].unique().sort().to_list():
        commit.log.add_message(
            f"{name} agrees with the lake, which settles doubts about {name_some(symbols)}."
        )
    _count_as_skipped(commit, pages)


def _count_as_skipped(commit: Commit, pages: Mapping[int, Page]) -> None:
    if not pages:
        return
    rows = pl.DataFrame([(key, page.bars.height) for key, page in pages.items()], [ID, "rows"], orient="row")
    labels = {"outcome": SKIPPED, "check_name": "source", "reason": "only compared, as a second opinion"}
    counts = rows.cast({ID: pl.Int32, "rows": pl.Int64}).filter(pl.col("rows") > 0)
    items = commit.log.items().filter(timeframe=Timeframe.D1.value).join(counts, ID, "semi")
    constants = {column: pl.lit(text) for column, text in labels.items()}
    commit.log.record(items, counts.with_columns(**constants, timeframe=pl.lit(Timeframe.D1.value)))


def _compare(doubt: Row, bars: pl.DataFrame, actions: pl.DataFrame, page: Page) -> bool | _Difference:
    """Return how the fallback contradicts the lake, or else whether it confirms all that is in doubt.

    The days in doubt are compared with the bar before them, since a move has two ends. For a stretch on a
    wrong scale, so is the bar after it.
    """
    on_a_scale = doubt["cause"] == Cause.WRONG_SCALE.label
    before, after = bars.filter(doubt["first"] > _DAY).tail(1), bars.filter(doubt["date"] < _DAY)
    inside = bars.filter(_DAY.is_between(doubt["first"], doubt["date"]))
    ours = pl.concat([before, inside, after.head(int(on_a_scale))]).to_dicts()
    theirs = {bar["date"]: bar for bar in page.bars.filter(pl.col("close") > 0).to_dicts()}
    # A source cannot confirm its own bar, and a fix is the user's word.
    open_to_question = [b for b in ours if b["source"] != doubt["fallback"] and b["rank"] != Rank.FIX.value]
    pairs = [(bar, theirs[bar["date"]]) for bar in open_to_question if bar["date"] in theirs]
    gaps: list[_Gap] = [(_apart(bar["close"], other["close"]), _of_bars(bar, other)) for bar, other in pairs]
    near = _DAY.is_between(doubt["first"] - _AROUND, doubt["date"] + _AROUND)
    gaps += _action_gaps(actions.filter(near), replace(page, actions=page.actions.filter(near)), theirs)
    if doubt["cause"] == Cause.UNCHECKED_JOIN.label and _is_another_company(doubt["date"], before, theirs):
        return _Difference(doubt["date"], f"another history before {doubt['date']}", "--split", "delist")
    gap, difference = max(gaps, key=lambda each: each[0], default=(0, None))
    if difference and gap > _DIFFER:
        return difference
    if gap > _AGREE or len(pairs) < len(ours) or not 0 < inside.height < len(ours):
        return False
    if doubt["cause"] == Cause.REPEATED_BAR.label:
        return all(pairs[0][1][name] == pairs[1][1][name] for name in PRICES)
    first, last = page.action_dates or (date.max, date.min)
    knows_actions = first <= ours[0]["date"] + _ONE_DAY and ours[-1]["date"] <= last
    return bool(knows_actions or doubt["asset_class"] != AssetClass.EQUITY.value)


def _is_another_company(day: date, before: pl.DataFrame, theirs: Mapping[date, Row]) -> bool:
    """Tell whether the fallback has the bar of `day`, but begins after the bar `before` or contradicts it."""
    if before.is_empty() or day not in theirs:
        return False
    last, close = before.select("date", "close").row(0)
    return min(theirs) > last or (last in theirs and _apart(close, theirs[last]["close"]) > _DIFFER)


def _action_gaps(actions: pl.DataFrame, page: Page, bars: Mapping[date, Row]) -> Iterator[_Gap]:
    """Measure by how much each day's actions would adjust prices differently on the two sides."""
    if not page.action_dates:
        return
    sides = [rows.filter(_DAY.is_between(*page.action_dates)) for rows in (actions, page.actions)]
    days: dict[date, tuple[dict[str, float], dict[str, float]]] = defaultdict(lambda: ({}, {}))
    for side, rows in enumerate(sides):
        for day, kind, value in rows.select("date", "kind", "value").iter_rows():
            days[day][side][kind] = value
    for day in set(actions.filter(rank=Rank.FIX.value)["date"]):
        days.pop(day, None)
    for day, (ours, theirs) in days.items():
        close = next((bar["close"] for on, bar in bars.items() if on >= day), math.inf)
        steps = {
            kind: [_step(kind, side.get(kind), close) for side in (ours, theirs)] for kind in ours | theirs
        }
        # One side may book as a dividend what the other books as a factor, so only the day's total counts.
        gap = _apart(*map(math.prod, zip(*steps.values(), strict=True)))
        kind = max((_apart(*both), kind) for kind, both in steps.items())[1]
        if 0 < (value := theirs.get(kind, 0)) < math.inf:
            yield gap, _Difference(day, f"a {kind} of {value:.10g} on {day}", f"--{kind} {value:.10g}")
        elif kind in theirs or kind == ActionKind.FACTOR:
            # An unreadable value contradicts nothing, and few providers list spin-offs.
            yield min(gap, _DIFFER), None
        else:
            yield gap, _Difference(day, f"no {kind} on {day}", f"--remove {kind}")


def _step(kind: str, value: float | None, close: float) -> float:
    """Return what an action multiplies earlier prices by, given the close on its ex-date."""
    if value is None:
        return 1
    if not value > 0:
        return math.nan
    return {ActionKind.SPLIT.value: 1 / value, ActionKind.FACTOR.value: value}.get(
        kind, 1 / (1 + value / close)
    )


def _of_bars(ours: Row, theirs: Row) -> _Difference:
    options = " ".join(f"--{name} {theirs[name]:.10g}" for name in PRICES if theirs[name] is not None)
    reason = f"a close of {theirs['close']:.10g} on {ours['date']}, not {ours['close']:.10g}"
    return _Difference(ours["date"], reason, options)


def _apart(one: float, other: float) -> float:
    return abs(math.log(one / other)) if one > 0 and 0 < other < math.inf else math.inf
