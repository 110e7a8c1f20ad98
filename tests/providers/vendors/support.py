from dataclasses import replace
from datetime import date

import polars as pl

from mdlake.model.markets import MARKETS
from mdlake.providers.contract import BulkRequest
from mdlake.providers.registry import provider_class, recognise
from tests.fakes.alpaca import FakeAlpaca
from tests.fakes.eodhd import FakeEodhd
from tests.fakes.massive import FakeMassive
from tests.fakes.tiingo import FakeTiingo
from tests.providers.asking import flat_bars, utc
from tests.support import sessions

FAKES = {"massive": FakeMassive, "eodhd": FakeEodhd, "tiingo": FakeTiingo, "alpaca": FakeAlpaca}
NOW = utc("2024-03-15 23:30")
DAYS = sessions(10, date(2024, 3, 4))
BARS = flat_bars(DAYS, [100.0 + at for at in range(10)])


def spelled(name, symbol):
    return provider_class(name).spell(recognise(symbol))


def many(first, last=None, *symbols, market="US", now=NOW):
    return BulkRequest(MARKETS[market], first, last or first, now, symbols)


def all_pages(method, request, *arguments):
    pages = [method(request, *arguments)]
    while pages[-1].cursor is not None:
        pages.append(method(replace(request, cursor=pages[-1].cursor), *arguments))
    return pl.concat(page.rows for page in pages)
