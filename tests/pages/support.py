"""A small market whose every price is known, and a way to read what a page holds."""

import base64
import gzip
import json
import random
import re
from html import unescape

import polars as pl

from tests.support import PRICES, daily, sessions

DAYS = sessions(230)
STOCKS = [letter * 3 for letter in "ABCDEFGHIJKL"]
# It would run, load a picture, make a link or end the page's script, if it were ever taken for markup.
MARKUP = '</script><img src=x onerror="window.ran=1"><a href="ran">%{x}&amp;'
SPLIT_AT, DIVIDEND_AT, DIVIDEND = 226, 227, 2.0


def history(symbol):
    """Bars as traded. AAA splits two for one and then pays a dividend, in the last week."""
    chance, closes = random.Random(symbol), [100.0]
    for _ in DAYS[1:]:
        closes.append(round(closes[-1] * (1 + chance.uniform(-0.02, 0.02)), 2))
    volumes = [float(chance.randrange(500_000, 2_000_000)) for _ in DAYS]
    bars = daily(closes, symbol, volume=volumes, dividend=0.0, split=1.0)
    bars = bars.with_columns(high=pl.col("close") + 2, low=pl.col("close") - 2, open=pl.col("close") - 1)
    if symbol != "AAA":
        return bars
    row = pl.int_range(pl.len())
    return bars.with_columns(
        pl.col(PRICES) / pl.when(row >= SPLIT_AT).then(2).otherwise(1),
        split=pl.when(row == SPLIT_AT).then(2.0).otherwise(1.0),
        dividend=pl.when(row == DIVIDEND_AT).then(DIVIDEND).otherwise(0.0),
    )


def adjusted(symbol):
    """The closes adjusted to the last day, worked out without the lake."""
    closes = history(symbol)["close"].to_list()
    if symbol != "AAA":
        return closes
    paid = 1 - DIVIDEND / closes[DIVIDEND_AT - 1]
    return [
        close * (0.5 if at < SPLIT_AT else 1) * (paid if at < DIVIDEND_AT else 1)
        for at, close in enumerate(closes)
    ]


def figures_of(path):
    packed = re.search(r'id="figures">([^<]*)', path.read_text(encoding="utf-8"))
    return json.loads(gzip.decompress(base64.b64decode(packed[1]))) if packed else []


def text_of(path):
    body = path.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())
