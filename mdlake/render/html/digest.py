"""The digest's page: the verdict, the market, each saved scan, the watchlist, earnings and past hits."""

from collections.abc import Callable, Iterator

import polars as pl

from mdlake.digest import EARNINGS_DAYS, Digest
from mdlake.model.text import counted
from mdlake.model.timeframes import Timeframe
from mdlake.render.cells import share
from mdlake.render.html import figures
from mdlake.render.html.breadth import above_averages, breadth_figures, by_size
from mdlake.render.html.cards import card, legend, small_charts, written
from mdlake.render.html.document import Document
from mdlake.render.html.elements import (
    Column,
    Content,
    Html,
    Row,
    change,
    column,
    columns,
    facts,
    folded,
    frame_columns,
    note,
    panel,
    price,
    rough_change,
    sentence,
    short_day,
    signed_bar,
    table,
    tag,
    tiles,
    times,
)
from mdlake.render.status import TOPICS, findings, verdict
from mdlake.research.scans import DROPPED, NEW, STILL_IN
from mdlake.studies.past_hits import DAYS

# These limits keep the page small, however many hits a scan has.
_OPEN_CARDS, _MOST_CARDS, _MOST_WATCHED, _MOST_NAMES = 4, 24, 100, 500
_MOST_FINDINGS, _MOST_NOTES, _MOST_FACTS, _MOST_EARNINGS, _MOST_PAST = 5, 3, 4, 40, 8
_MOVERS = {"gainer": "Gainers", "loser": "Losers", "volume": "Unusual volume"}
_NAME = column("Name", "name", lambda name: name, "text name")
_CLOSE, _CHANGE = column("Close", "close", price), column("Day", "change", change)
_VOLUME = column("Volume", "relative_volume", times)


def draw_digest(document: Document, digest: Digest) -> None:
    days = digest.dates
    day = digest.day or digest.now.date()
    others = [f"{code} {short_day(each)}" for code, each in days.items() if each != day]
    written = f"{document.source.snapshot.root.name} · written {digest.now:%Y-%m-%d %H:%M} UTC"
    document.in_doubt = set(digest.doubts["symbol"])
    document.begin("latest", f"{day:%A} {day.day} {day:%B %Y}", " · ".join([written, *others]))
    if digest.is_simulated:
        document.add(tag("aside.doubt", "This lake has simulated prices, which are not real."))
    document.add(_verdict(digest))
    if not days:
        return
    page = _Page(document, digest)
    sections = {
        "Market": list(page.market()),
        "Scans": list(page.scans()),
        "Watchlist": list(page.watchlist()),
        "Earnings": list(page.earnings()),
        "Past hits": list(page.past_hits()),
    }
    shown = {title: title.split()[0].lower() for title, content in sections.items() if content}
    document.add(
        tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in shown.items())),
        (tag("section", tag("h2", title), sections[title], id=anchor) for title, anchor in shown.items()),
    )


def _verdict(digest: Digest) -> Html:
    """Say whether the lake can be trusted, with the findings that count against it and all doubts."""
    word, reason = verdict(digest.status)
    items = []
    for topic, found in (
        findings(digest.status).items() if digest.status.troubles or digest.doubts.height else ()
    ):
        shown = [each for each in found if each.serious or (topic == "doubts" and digest.doubts.height)]
        for _, text, command in shown[:_MOST_FINDINGS]:
            items.append(
                tag(
                    "li",
                    tag("b", TOPICS[topic]),
                    " ",
                    text,
                    " ",
                    command and tag("code", f"mdlake {command}"),
                )
            )
        if shown[_MOST_FINDINGS:]:
            items.append(
                tag("li", sentence(f"And {len(shown) - _MOST_FINDINGS:,} more. See `mdlake status`."))
            )
    style = "alert" if digest.status.exit_code else "trusted"
    headline = tag("p", tag("b.word", word), sentence(reason[0].upper() + reason[1:]))
    listed = tag("ul", items) if items else None
    return tag(f"aside.{style}", headline, listed, id="verdict", data_written=int(digest.now.timestamp()))


class _Page:
    """The sections that show instruments. They share one chart for each symbol."""

    def __init__(self, document: Document, digest: Digest) -> None:
        self.document, self.digest = document, digest
        self.watched = set(digest.watchlist["symbol"])
        self.reports = dict(digest.earnings["symbol", "next_earnings"].iter_rows())
        self.hits = digest.scan_hits
        self.missed = {rows["scan"][0]: rows for rows in digest.missed.partition_by("scan")}
        new = (rows.filter(status=NEW).head(_MOST_CARDS) for rows in self.hits.values() if rows.height)
        charted = [digest.benchmarks, digest.movers, digest.watchlist.head(_MOST_WATCHED), *new]
        days = (
            pl.concat(rows["symbol", "date"] for rows in charted)
            .drop_nulls()
            .unique("symbol", maintain_order=True)
        )
        numbers = small_charts(document, days, Timeframe.D1)
        self.charts = {symbol: numbers.get(at) for at, symbol in enumerate(days["symbol"])}
        self.symbol_column = column("Symbol", "symbol", self.symbol, "text")

    def symbol(self, symbol: str) -> Content:
        return self.document.symbol(symbol, self.charts.get(symbol)), self.star(symbol)

    def star(self, symbol: str) -> Html | None:
        return tag("span.star", "★", title="On the watchlist") if symbol in self.watched else None

    def behind(self, quote: Row) -> Html | None:
        """Give the day of a quote that is older than its market's."""
        if quote["date"] is None:
            return tag("span.flag.doubt", "no quote")
        is_old = quote["date"] < self.digest.dates[quote["market"]]
        return tag("span.flag.doubt", f"as of {quote['date']}") if is_old else None

    def card(self, quote: Row, own: dict[str, Content], *below: Content) -> Html:
        symbol = quote["symbol"]
        reports = self.reports.get(symbol)
        flags = [self.star(symbol), self.behind(quote)]
        details = own or {"Week": rough_change(quote["week"]), "Month": rough_change(quote["month"])}
        details = {"Volume": times(quote["relative_volume"])} | details
        return card(
            self.document,
            symbol,
            " · ".join(filter(None, [quote["name"], quote["sector"]])),
            self.charts.get(symbol),
            [flags, reports and tag("span.flag.event", f"earnings {reports.day} {reports:%b}")],
            [tag("b", price(quote["close"])), " ", change(quote["change"])],
            details,
            below,
        )

    def market(self) -> Iterator[Content]:
        digest = self.digest
        if digest.benchmarks.height:
            yield tag("div.benchmarks", map(self._benchmark, digest.benchmarks.iter_rows(named=True)))
        breadth = {rows["market"][0]: rows for rows in by_size(digest.breadth)}
        for code, days in breadth.items():
            sectors = digest.sectors.filter(market=code)
            yield columns(self._breadth(days), _sectors(sectors) if sectors.height else None)
        if digest.movers.height:
            shown = [self.symbol_column, _NAME, _CLOSE, _CHANGE, _VOLUME]
            kinds = digest.movers.partition_by("kind")
            yield columns(panel(_MOVERS[rows["kind"][0]], table(rows, shown)) for rows in kinds)

    def _benchmark(self, quote: Row) -> Html:
        chart, spark = self.charts.get(quote["symbol"]), None
        if chart is not None:
            closes = self.document.figures[chart]["close"]
            spark = self.document.plot(figures.sparkline(closes), 56)
        return tag(
            "article.card",
            tag(
                "div.top",
                tag("span", self.symbol(quote["symbol"]), self.behind(quote)),
                tag("span", tag("b", price(quote["close"])), " ", change(quote["change"])),
            ),
            tag("div", spark, data_open=chart),
            facts({"Week": rough_change(quote["week"]), "Month": rough_change(quote["month"])}),
        )

    def _breadth(self, rows: pl.DataFrame) -> Html:
        last = rows.row(-1, named=True)
        up, down = last["advancing"], last["declining"]
        parts = {"up": up, "flat": last["members"] - up - down, "down": down}
        return panel(
            f"{last['market']} breadth",
            tag("div.top", tag("b.up", f"{up:,} advancing"), tag("b.down", f"{down:,} declining")),
            tag("div.split", (tag(f"i.{side}", style=f"flex:{count}") for side, count in parts.items())),
            tiles(breadth_figures(rows)),
            above_averages(self.document, rows, 250),
        )

    def scans(self) -> Iterator[Content]:
        if self.hits:
            yield tag(
                "div.index",
                (_index_entry(name, rows, name in self.missed) for name, rows in self.hits.items()),
            )
        yield from map(note, self.digest.skipped_scans)
        if self.digest.new:
            yield legend("Charts are adjusted to today. Volume is relative to the previous 20 days.")
        names = sorted(self.hits, key=lambda name: name not in self.digest.new)
        shown = (name for name in names if self.hits[name].height or name in self.missed)
        yield tag("div.scans", (self._scan(name, self.hits[name]) for name in shown))

    def _scan(self, name: str, hits: pl.DataFrame) -> Html:
        new, still_in, dropped = (hits.filter(status=status) for status in (NEW, STILL_IN, DROPPED))
        count = new.height + still_in.height
        own = frame_columns(hits["columns"].struct.unnest()) if "columns" in hits else []

        def new_card(row: Row) -> Html:
            return self.card(row, {each.heading: each.cell(row["columns"]) for each in own[:_MOST_FACTS]})

        cards = [new_card(row) for row in new.head(_MOST_CARDS).iter_rows(named=True)]
        more: list[Content] = [tag("div.cards", cards[_OPEN_CARDS:])]
        if new.height > _MOST_CARDS:
            sector = column("Sector", "sector", lambda text: text, "text wide")
            shown = [self.symbol_column, _NAME, sector, _CLOSE, _CHANGE, _VOLUME, *map(_nested, own)]
            more.append(panel("The other new names", table(new[_MOST_CARDS:_MOST_NAMES], shown)))
            more += [note(f"`mdlake scan {name} --new` lists them all.")] * (new.height > _MOST_NAMES)
        return tag(
            f"section.scan.across{min(new.height, _OPEN_CARDS)}",
            tag(
                "h3",
                name,
                tag("small", f"{new.height:,} new of " * bool(new.height) + counted(count, "hit")),
            ),
            tag("p.note", tag("code", self.digest.scans[name])),
            tag("div.cards", cards[:_OPEN_CARDS]),
            folded(f"{new.height - _OPEN_CARDS:,} more new", more) if new.height > _OPEN_CARDS else None,
            self._names("Still in", still_in, _day_or_no_bar),
            self._names("Dropped", dropped, _day_or_no_bar),
            self._names("On missed nights", self.missed.get(name, hits.clear()), _day_of_hit),
            id=f"scan-{name}",
        )

    def _names(self, title: str, rows: pl.DataFrame, detail: Callable[[Row], Content]) -> Html | None:
        """List symbols, each with one detail. A long list is folded."""
        if rows.is_empty():
            return None
        listed = rows.select(pl.col("^(symbol|date|close|change)$")).head(_MOST_NAMES).iter_rows(named=True)
        chips: list[Content] = [
            tag("span.chip", self.symbol(row["symbol"]), " ", detail(row)) for row in listed
        ]
        chips += [f"and {rows.height - _MOST_NAMES:,} more"] * (rows.height > _MOST_NAMES)
        if rows.height > 12:
            return folded(f"{rows.height:,} {title.lower()}", tag("p.chips", chips))
        return tag("p.chips", tag("small", title), chips)

    def watchlist(self) -> Iterator[Content]:
        watched = self.digest.watchlist
        if watched.is_empty():
            yield note('It is empty. Add a stock with `mdlake note SYMBOL "Why you are watching it."`')
            return
        notes = self.digest.notes.partition_by("symbol", as_dict=True)
        hits = self.digest.hits.filter(pl.col("status") != DROPPED, pl.col("symbol").is_in(self.watched))

        def watched_card(quote: Row) -> Html:
            own = notes.get((quote["symbol"],))
            scans = hits.filter(symbol=quote["symbol"])["scan", "status"].iter_rows()
            return self.card(
                quote,
                {},
                tag(
                    "p.chips",
                    (tag("span.flag.new" if how == NEW else "span.flag", scan) for scan, how in scans),
                ),
                None if own is None else written(own.tail(_MOST_NOTES)),
            )

        yield tag("div.cards", map(watched_card, watched.iter_rows(named=True)))

    def earnings(self) -> Iterator[Content]:
        soon, hits = self.digest.earnings, self.digest.hits
        if soon.is_empty():
            return
        mine = pl.col("symbol").is_in({*self.watched, *hits.filter(pl.col("status") != DROPPED)["symbol"]})
        days = []
        for rows in (
            soon.sort(~mine, maintain_order=True)
            .with_columns(mine=mine)
            .sort("next_earnings", maintain_order=True)
            .partition_by("next_earnings")
        ):
            listed = rows["symbol", "name", "mine"].head(_MOST_EARNINGS).iter_rows()
            chips = [
                tag("span.chip.mine" if own else "span.chip", self.symbol(each), title=name)
                for each, name, own in listed
            ]
            rest = f"and {rows.height - _MOST_EARNINGS:,} more" * (rows.height > _MOST_EARNINGS)
            days.append(tag("p.chips", tag("small", short_day(rows["next_earnings"][0])), chips, rest))
        yield panel(f"The next {EARNINGS_DAYS} days", days, note("Hits and watched stocks are highlighted."))

    def past_hits(self) -> Iterator[Content]:
        past, summary = self.digest.past_hits, self.digest.past_summary
        if past.is_empty():
            if self.hits:
                yield note("After a few nights, this shows how each scan's hits have done since.")
            return
        largest = summary.select(pl.col("mean").abs().max()).item()
        by_scan = [
            column("Scan", "scan", style="text"),
            column("Hits", "hits"),
            column("Rose", "rose", share),
            column("Median", "median", change, "wide"),
            column("Mean", "mean", change),
            column("", "mean", lambda mean: signed_bar(mean, largest), "wide"),
            column("Over benchmark", "excess", change),
        ]
        yield panel(
            f"New hits of the last {DAYS} days, from their close to the last one",
            table(summary, by_scan),
            note(
                "These are the stocks' own returns, so a short scan does well when they are negative. "
                "One month says little about a scan: test it with `mdlake study NAME`."
            ),
        )
        each_hit = [
            self.symbol_column,
            column("Scan", "scan", style="text name"),
            Column("Hit", _day_of_hit),
            column("At", "close", price, "wide"),
            column("Last", "last", price, "wide"),
            column("Since", "return", rough_change),
        ]
        ends = {"Rose most": pl.col("return"), "Fell most": -pl.col("return")}
        ranked = {
            title: past.filter(size > 0).sort(-size).unique("symbol", keep="first", maintain_order=True)
            for title, size in ends.items()
        }
        yield columns(
            panel(title, table(rows.head(_MOST_PAST), each_hit))
            for title, rows in ranked.items()
            if rows.height
        )


def _sectors(rows: pl.DataFrame) -> Html:
    largest = rows.select(pl.col("change").abs().max()).item()
    shown = [
        column("Median stock", "sector", style="text name"),
        column("Stocks", "members", style="wide"),
        column("", "change", lambda day: signed_bar(day, largest), "wide"),
        _CHANGE,
        column("Week", "week", rough_change),
        column("Month", "month", rough_change),
    ]
    return panel(f"{rows['market'][0]} sectors", table(rows, shown))


def _day_or_no_bar(quote: Row) -> Content:
    """Give the day's change. A stock without a bar has dropped out only because it could not be scanned."""
    return tag("span.flag.doubt", "no bar") if quote["close"] is None else rough_change(quote["change"])


def _day_of_hit(hit: Row) -> str:
    return f"{hit['date'].day} {hit['date']:%b}"


def _index_entry(name: str, hits: pl.DataFrame, has_missed: bool) -> Html:
    statuses = hits["status"].to_list()
    new, dropped = statuses.count(NEW), statuses.count(DROPPED)
    counts = (
        tag("span.flag.new", f"{new:,} new") if new else None,
        tag("small", f"{'of ' * bool(new)}{len(statuses) - dropped:,}"),
    )
    if statuses or has_missed:
        return tag("a", tag("b", name), counts, href=f"#scan-{name}")
    return tag("a.idle", tag("b", name), counts)


def _nested(own: Column) -> Column:
    """Read a scan's own column from the field `columns`."""
    return own._replace(cell=lambda row: own.cell(row["columns"]))
