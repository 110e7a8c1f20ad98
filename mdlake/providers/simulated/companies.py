"""Made-up company facts that agree with the simulated prices, splits and dividends."""

from datetime import date, datetime, timedelta
from math import prod

import numpy as np

from mdlake.model.calendars import local_date
from mdlake.model.facts import SUB_UNITS, Facts
from mdlake.model.listing import Listing
from mdlake.model.terms import ActionKind
from mdlake.providers.simulated.market import FIRST_DAY, dice, history, sessions_of

_INDUSTRIES = [
    ("Technology", "Semiconductors"),
    ("Technology", "Software"),
    ("Financial Services", "Banks"),
    ("Healthcare", "Drug Manufacturers"),
    ("Industrials", "Airlines"),
    ("Consumer Cyclical", "Retail"),
    ("Energy", "Oil & Gas"),
    ("Utilities", "Electricity"),
]
_FUNDS = ("SPY", "QQQ")
_QUARTER = 91
_ANNOUNCED_SESSIONS_AHEAD = 20


def facts(seed: int, symbol: str, listing: Listing, now: datetime) -> Facts | None:
    sessions, today = sessions_of(listing.market), local_date(listing.market, now)
    closed = int(np.searchsorted(sessions.closes, now.timestamp(), "right"))
    if not closed:
        return None
    name = f"{listing.ticker} (simulated)"
    currency, units = SUB_UNITS.get(listing.currency or "", (listing.currency, 1))
    if symbol in _FUNDS:
        return Facts(name, currency=currency)
    truth = history(seed, symbol, listing, min(closed + _ANNOUNCED_SESSIONS_AHEAD, len(sessions.days)))
    kind, size, dearness, margin, equity, phase = dice(seed, symbol, "company").random(6).tolist()
    first_shares = round(1e8 * 50**size, -4)
    splits = [ratio for day, action, ratio in truth.actions if action is ActionKind.SPLIT and day < closed]
    shares = first_shares * prod(splits)
    first, last = (float(truth.values[3, day]) / units for day in (0, closed - 1))
    profit = first_shares * first / (9 + 25 * dearness) * 1.06 ** ((today - FIRST_DAY).days / 365)
    pe = shares * last / profit
    payouts: list[date] = [
        sessions.days[day].item()
        for day, action, _ in truth.actions
        if action is ActionKind.DIVIDEND and day >= closed
    ]
    # Whole weeks apart, so that results always come on the same weekday.
    results = FIRST_DAY + timedelta(weeks=int(phase * 13), days=4 + int(kind * 3))
    sector, industry = _INDUSTRIES[int(kind * len(_INDUSTRIES))]
    return Facts(
        name,
        sector,
        industry,
        currency=currency,
        market_value=round(shares * last),
        shares=shares,
        pe=round(pe, 2),
        forward_pe=round(pe / 1.06, 2),
        price_to_book=round(pe * (0.08 + 0.2 * equity), 2),
        price_to_sales=round(pe * (0.05 + 0.2 * margin), 2),
        ev_to_ebitda=round(pe * 0.6, 2),
        next_earnings=today + timedelta(days=(results - today).days % _QUARTER),
        next_ex_dividend=min(payouts, default=None),
    )
