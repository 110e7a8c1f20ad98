"""What the Instrument screen lists beside its chart."""

from collections.abc import Mapping

from mdlake.lake import Lake
from mdlake.render.cells import figure, percent
from mdlake.render.page import Page
from mdlake.tui.widgets.dialogs import Drawing

_RECENT_ACTIONS = 6


def facts(lake: Lake, symbol: str, timeframe: str) -> Drawing:
    profile, links = lake.show(symbol, timeframe, bars=2), lake.links(symbol)
    health, instrument = profile.health, profile.instrument
    names = lake.mappings(symbol).select("provider", "provider_symbol", "last").rows()
    sections: dict[str, Mapping[str, object]] = {
        "Now": {
            "change": percent(profile.change),
            "scans": "not scanned" if profile.scans is None else ", ".join(profile.scans) or "none",
            "universes": ", ".join(profile.universes) or None,
            "delisted": instrument["delisted"],
        },
        "Features": {name: figure(value, 5) for name, value in profile.features.items()},
        "Fundamentals": {name: figure(value, 4) for name, value in profile.fundamentals.items()},
        "Actions": {
            f"{day} {kind}": figure(value)
            for day, kind, value in profile.actions.reverse()[:_RECENT_ACTIONS].rows()
        },
        "Data": {f"{each} from {first}": f"{bars:,} bars" for each, first, _, bars in health.series.rows()}
        | {"missing bars": health.missing_bars, "quarantined": health.quarantined}
        | {flag.replace("_", " "): count for flag, count in health.flags.items()},
        "Providers": {"fetched from": instrument["provider"] or "none"}
        | {provider + (f" until {last}" if last else ""): name for provider, name, last in names},
    }

    def draw(page: Page) -> None:
        for title, values in sections.items():
            if values:
                page.paragraph(title, "bold blue")
                for name, value in values.items():
                    if value is not None:
                        _pair(page, name, str(value))
                page.print()
        if addresses := [address for address in (links.yahoo, links.tradingview) if address]:
            page.paragraph("Links", "bold blue")
            for address in addresses:
                page.paragraph(address, "underline")

    return draw


def _pair(page: Page, name: str, value: str) -> None:
    spare = min(page.width, 44) - len(name) - len(value)
    page.paragraph(f"{name}{' ' * max(spare, 2)}{value}")
