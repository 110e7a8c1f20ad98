"""One instrument: the page of `mdlake show`, and the narrow panel beside the terminal UI's chart."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from typing import cast

import polars as pl
from rich.text import Text

from mdlake.catalog.links import Links
from mdlake.model.text import counted, printable
from mdlake.model.timeframes import MONTHLY
from mdlake.render.candles import candles, with_lines
from mdlake.render.cells import compact, figure, percent, price
from mdlake.render.page import Page
from mdlake.render.quarters import draw_quarters
from mdlake.studies.price_chart import AVERAGES
from mdlake.studies.profile import Health, Profile
from mdlake.sync.cache import Sentiment

_LEAD, _CHART_ROWS, _PANE_ROWS, _RECENT_ACTIONS = 14, 22, 5, 4
_PANEL_WIDTH, _PANEL_ACTIONS = 44, 6
_SIDES, _BOTH_SIDES = {"buy": "▲", "sell": "▼"}, "◆"


def draw_profile(
    page: Page, profile: Profile, links: Links, fills: pl.DataFrame, sentiment: Sentiment | None
) -> None:
    instrument = profile.instrument
    kind = ", ".join(
        filter(None, [instrument["asset_class"].lower(), instrument["market"], instrument["currency"]])
    )
    name = instrument["name"] or profile.fundamentals.get("name")
    page.paragraph(" · ".join(filter(None, [instrument["symbol"], name, kind])), "bold")
    if profile.candles.height:
        _chart(page, profile, fills)
    else:
        page.paragraph(f"It has no {profile.interval} bars. Load some with `mdlake refresh` or `import`.")
    page.print()
    for title, values in _figures(profile).items():
        _columns(page, title, values)
    if profile.quarters.height:
        page.print()
        draw_quarters(page, profile.quarters, page.width)
    sections = {
        "Scans": [_scans(profile)],
        "Universes": [", ".join(profile.universes)],
        "Actions": [_actions(profile)],
        "Fills": [_fills(fills)] if fills.height else [],
        "Sentiment": [_sentiment(sentiment)] if sentiment else [],
        "Data": data_notes(profile),
        "Links": _addresses(links),
    }
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            page.paragraph(line, lead=("" if number else title).ljust(_LEAD))


def draw_panel(page: Page, profile: Profile, links: Links, mappings: pl.DataFrame) -> None:
    health, instrument = profile.health, profile.instrument
    names = mappings.select("provider", "provider_symbol", "last").rows()
    sections: dict[str, Mapping[str, object]] = {
        "Now": {
            "change": percent(cast(float | None, profile.candles["change"].last())),
            "scans": _scans(profile),
            "universes": ", ".join(profile.universes) or None,
            "delisted": instrument["delisted"],
        },
        **_figures(profile, brief=True),
        "Actions": {
            f"{day} {kind}": figure(value)
            for day, kind, value in profile.actions.reverse()[:_PANEL_ACTIONS].rows()
        },
        "Data": {f"{each} from {first}": f"{bars:,} bars" for each, first, _, bars in health.series.rows()}
        | {"missing bars": health.missing_bars, "quarantined": health.quarantined}
        | {flag.replace("_", " "): count for flag, count in health.flags.items()},
        "Providers": {"fetched from": instrument["provider"] or "none"}
        | {provider + (f" until {last}" if last else ""): name for provider, name, last in names},
    }
    for title, values in sections.items():
        if values:
            page.paragraph(title, "bold blue")
            for name, value in values.items():
                if value is not None:
                    spare = min(page.width, _PANEL_WIDTH) - len(name) - len(str(value))
                    page.paragraph(f"{name}{' ' * max(spare, 2)}{value}")
            page.print()
        if title == "Fundamentals" and profile.quarters.height:
            page.paragraph("Quarters", "bold blue")
            draw_quarters(page, profile.quarters, min(page.width, _PANEL_WIDTH))
    if addresses := _addresses(links):
        page.paragraph("Links", "bold blue")
        for address in addresses:
            page.paragraph(address, "underline")


def _figures(profile: Profile, brief: bool = False) -> dict[str, dict[str, str]]:
    """Format the features and fundamentals. With `brief`, millions and more get a letter for their size."""

    def text(value: object, digits: int) -> str:
        large = brief and isinstance(value, float) and abs(value) >= 1e6
        return compact(cast(float, value), 4) if large else figure(value, digits)

    return {
        "Features": {name: text(value, 5) for name, value in profile.features.items()},
        "Fundamentals": {
            name: text(value, 4) for name, value in profile.fundamentals.items() if name != "name"
        },
    }


def _scans(profile: Profile) -> str:
    return (
        "not scanned: see `mdlake explain`" if profile.scans is None else ", ".join(profile.scans) or "none"
    )


def _addresses(links: Links) -> list[str]:
    return [address for address in (links.yahoo, links.tradingview) if address]


def _chart(page: Page, profile: Profile, fills: pl.DataFrame) -> None:
    bar = profile.candles.row(-1, named=True)
    when = f"{bar['ts']:%Y-%m-%d %H:%M %Z}" if profile.timeframe.intraday else bar["date"]
    change = "" if bar["change"] is None else f" ({percent(bar['change'])})"
    basis = "adjusted" if profile.adjusted else "as traded"
    page.paragraph(f"{price(bar['close'])}{change} on {when}. {profile.interval} bars, {basis}.")
    page.print()
    # The chart places marks by `date`, so intraday bars put their time in that column.
    bars, overlays = with_lines(profile.candles.with_columns(date=profile.timeframe.key), profile.overlays)
    bars, panes = with_lines(bars, profile.panes)
    overlays = overlays or [name for name in AVERAGES if bars[name].count()]
    height, marks = _CHART_ROWS + _PANE_ROWS * len(panes), _marks(profile, fills) or None
    page.print(candles(bars, page.width, height, overlays=overlays, panes=panes, marks=marks))


def _marks(profile: Profile, fills: pl.DataFrame) -> dict[date, str]:
    """Choose each bar's mark. A fill takes precedence over an action."""
    key, bars = profile.timeframe.key, profile.candles
    actions = pl.DataFrame([*profile.marks.items()], {"date": pl.Date, "mark": pl.String}, orient="row")
    marks = actions.filter(pl.col("date") >= bars["date"][0]).sort("date")
    marks = marks.join_asof(bars.select("date", bar=key), on="date", strategy="forward")
    length = timedelta(days=31) if profile.interval == MONTHLY else profile.timeframe.length
    # An intraday bar is dated by its opening, and a week by its end.
    placed = fills.select(pl.col(key).cast(bars.schema[key]), "side").join_asof(
        bars.select(key, bar=key),
        on=key,
        strategy="backward" if profile.timeframe.intraday else "forward",
        tolerance=length - timedelta.resolution,
    )
    side = pl.col("side")
    sides = placed.group_by("bar").agg(
        mark=pl.when(side.n_unique() > 1).then(pl.lit(_BOTH_SIDES)).otherwise(side.first().replace(_SIDES))
    )
    return dict(pl.concat([marks.select("bar", "mark"), sides]).drop_nulls().iter_rows())


def _fills(fills: pl.DataFrame) -> str:
    recent = fills.tail(_RECENT_ACTIONS).reverse().select("date", "side", "quantity", "price").rows()
    texts = [
        f"{day} {_SIDES[side]} {side} {size:,.10g} at {price:,.10g}" for day, side, size, price in recent
    ]
    return _and_earlier(texts, fills.height)


def _sentiment(sentiment: Sentiment) -> str:
    source = f" from {sentiment.source}" if sentiment.source else ""
    return f"{sentiment.score:+.2f}{source}, {sentiment.ts:%Y-%m-%d %H:%M %Z}"


def _and_earlier(texts: list[str], count: int) -> str:
    return ", ".join(texts + [f"and {count - len(texts):,} earlier"] * (count > len(texts)))


def _columns(page: Page, title: str, values: Mapping[str, str]) -> None:
    """Print as many values on each line as fit."""
    if not values:
        return
    width = max(len(name) + len(value) + 2 for name, value in values.items())
    cells = [printable(name + value.rjust(width - len(name))) for name, value in values.items()]
    across = max((page.width - _LEAD + 3) // (width + 3), 1)
    height = -(-len(cells) // across)
    for row in range(height):
        page.print(
            Text.assemble((("" if row else title).ljust(_LEAD), "bold"), "   ".join(cells[row::height]))
        )


def _actions(profile: Profile) -> str:
    recent = profile.actions.tail(_RECENT_ACTIONS).reverse().rows()
    texts = [f"{day} {kind} {figure(value)}" for day, kind, value in recent]
    return _and_earlier(texts, profile.actions.height) or "none known"


def data_notes(profile: Profile) -> list[str]:
    return [*_state(profile), *_health(profile.health)]


def _state(profile: Profile) -> Iterator[str]:
    if delisted := profile.instrument["delisted"]:
        yield f"Delisted on {delisted}."
    elif not profile.instrument["active"]:
        yield "Removed: neither fetched nor scanned."


def _health(health: Health) -> Iterator[str]:
    for timeframe, first, last, bars in health.series.rows():
        yield f"{timeframe}: {counted(bars, 'bar')}, {first} to {last}"
    counts = {"missing bars": health.missing_bars, "quarantined": health.quarantined}
    counts |= {f"flagged {flag.replace('_', ' ')}": count for flag, count in health.flags.items()}
    faults = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
    yield faults.capitalize() or "No gaps, quarantined rows or flags recorded"
    if run := health.last_run:
        source, reason = (f" from {run['source']}" if run["source"] else ""), run["reason"]
        yield f"Run {run['run']}{source}: {run['status']}" + (f", {reason}" if reason else "")
