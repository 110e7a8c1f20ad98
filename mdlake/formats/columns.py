"""What a column's name says that it holds (its role), in the vendors' spellings and several languages."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from mdlake.model.errors import UsageError, suggest
from mdlake.model.schemas import OHLCV

# Names are lower-case, without accents or punctuation. Of two columns for one role, the earlier name wins.
_NAMES = {
    "date": "ts unix opentime datetime date tradedate tradingdate traddt exdate exdividenddate effectivedate "
    "dtyyyymmdd timestamp gmttime utctime localtime timeopen starttime tsevent windowstart unixtime epoch "
    "pricedate observationdate timeperiod navdate dates begin day dt t period tarih fecha data datum dato "
    "дата 日期 日付 データ日付 날짜 일자",
    "time": "time hour saat hora heure zeit uhrzeit ora czas время 时间",
    "symbol": "symbol ticker tckrsymb sym tickersymbol stocksymbol tradingsymbol pair instrument sembol "
    "simbolo symbole code kod codigo hisse тикер 代码 股票代码 證券代號 schemecode",
    "name": "name stock company security asset sirket empresa",
    "series": "series sctysrs",
    "exchange": "exchange mic exch exchangecode exchangename listingexchange primaryexchange market "
    "venue borsa bolsa bourse borse 交易所",
    "currency": "currency ccy curr crncy currencycode quotecurrency tradingcurrency wahrung devise moneda "
    "币种",
    "open": "open o opening opnpric first acilis apertura abertura ouverture ouv eroffnung erster "
    "eroffnungskurs otwarcie откр открытие 开盘 开盘价 開盤價 始値 시가 openpric openfixed midopen bidopen",
    "high": "high h hghpric highest max maximum hi yuksek enyuksek maximo maxima massimo plushaut haut hoch "
    "hoog najwyzszy макс максимум 最高 最高价 最高價 高 高値 고가 highpric highfixed midhigh bidhigh",
    "low": "low l lwpric lowest min minimum lo dusuk endusuk minimo minima plusbas bas tief laag najnizszy "
    "мин минимум 最低 最低价 最低價 低 安値 저가 lowpric lowfixed midlow bidlow",
    "close": "close c closing clspric closelast kapanis cierre fechamento chiusura cloture schluss "
    "schlusskurs slot zamkniecie закрытие 收盘 收盘价 收盤價 終値 종가 last simdi son ultimo dernier zuletzt "
    "laatste ostatnio цена settle price curprc closefixed midclose bidclose",
    "volume": "volume vol v tottrdqty ttltradgvol ttltrdqnty totalvolume sharestraded totaltradedquantity "
    "basevolume volumefrom realvolume hacim hac volumen volumi wolumen wol stucke "
    "объем 成交量 交易量 成交股數 出来高 거래량 noofshares trdeqty",
    "tick_volume": "tickvol tickvolume",
    "dividend": "dividend dividends dividendamount divcash exdividend div cashdividend temettu dividendo "
    "dividendos dividende",
    "capital_gain": "capitalgains capitalgain",
    "split": "split splits stocksplits stocksplit splitratio splitcoefficient splitfactor",
    "price_factor": "pricefactor",
    "bridge": "bridgefactor",
    "factor": "factor",
    "kind": "kind action",
    "value": "value nav netassetvalue obsvalue rate yield level",
    "timeframe": "timeframe interval",
}
# The columns that only mdlake's own exports have.
EXPORT_ROLES = ("source", "basis", "adjusted_to", "source_price_scale", "source_volume_scale", "flags")
_NAMES |= {role: role for role in EXPORT_ROLES}
_NAMES |= {f"adj_{role}": f"adj{role} adjusted{role} {role}adj {role}adjusted" for role in OHLCV}
_ZONE_NAMES = {
    **dict.fromkeys(["ET", "EST", "EDT"], "America/New_York"),
    **dict.fromkeys(["CET", "CEST"], "Europe/Berlin"),
    "CT": "America/Chicago",
    "EET": "Europe/Athens",
}
IGNORED = "-"  # in --columns, in place of a column's name
ACTION_ROLES = ("dividend", "capital_gain", "split", "price_factor", "bridge")
NUMBER_ROLES = (*OHLCV, "adj_close", *ACTION_ROLES, "value", "source_price_scale", "source_volume_scale")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Strip a name of case, accents, punctuation and a leading number such as the 1 of "1. open"."""
    letters = unicodedata.normalize("NFKD", re.sub(r"^\d+[a-z]?\.\s", "", name).casefold())
    return "".join(filter(str.isalnum, letters)).replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")


_RANKED = {plain(name): (role, rank) for role in _NAMES for rank, name in enumerate(_NAMES[role].split())}
_ENGLISH = re.compile(r"[ohl]|.*(open|high|low).*|first|hi|lo|(max|min)(imum)?|.+pric")
# A unit or a filler word: "Close (USD)", "Open Price", "Volume BTC", "px_last".
_TRIMMINGS = re.compile(
    r"(?i)\s*[(\[](?!adj)[^)\]]*[)\]]|[ _]?price$|^(price|px|precio( de)?)[ _]|[ _](usd|eur|utc|gmt|fiyat.?)$"
    r"|(?<=^volume)[ _](?!ma$)[a-z]{2,5}$"
)


@lru_cache(maxsize=4096)
def ranked_role(name: str) -> tuple[str, int] | None:
    """Return a name's role and its rank. Of two columns for one role, the lower rank wins."""
    if "%" in name:
        return None
    if found := _RANKED.get(plain(name)):
        return found
    found = _RANKED.get(plain(_TRIMMINGS.sub("", name)))
    # "Close Price" says more than "Last", though less than "Close".
    return (found[0], found[1] + 1) if found else None


def role_of(name: str) -> str | None:
    return found[0] if (found := ranked_role(name)) else None


def find_roles(names: list[str], headings: Mapping[str, str]) -> dict[str, int]:
    """Find the position of each role's column among `plain` names. A role's earlier headings win."""
    found = {role: [name for name in known.split() if name in names] for role, known in headings.items()}
    return {role: names.index(own[0]) for role, own in found.items() if own}


def is_foreign(name: str) -> bool:
    """Tell whether the name of an open, high or low is clearly not English."""
    word = plain(_TRIMMINGS.sub("", name))
    return not word.isascii() or (role_of(name) in OHLCV and not _ENGLISH.fullmatch(word))


def parse_columns(text: str | None) -> dict[str, str]:
    """Parse `close=Kurs,date=1` or `date,open,-,close` to a column's name or number by role."""
    chosen = {}
    for position, item in enumerate(text.split(",") if text else [], 1):
        role, _, column = (part.strip() for part in item.partition("="))
        if role in ("", IGNORED):
            continue
        if role.lower() not in _NAMES:
            raise UsageError(
                f"--columns has no role {role!r}.{suggest(role, _NAMES)} Write it like date=Tag,close=Kurs, "
                "with symbol, date, time, open, high, low, close, volume, dividend or split."
            )
        chosen[role.lower()] = column or str(position)
    return chosen


def zone_in(name: str) -> str | None:
    """Find the time zone that a column's name states, as in "Time (UTC+2)" or "Date ET"."""
    if found := re.search(r"(?i)(?:utc|gmt)\s*(?:([-+])0?(1[0-2]|\d)(?::?00)?\b(?!:)|(?!\s*[-+]))", name):
        return f"Etc/GMT{-int(found[1] + found[2]):+}" if found[1] else "UTC"  # these count westwards
    return next(
        (_ZONE_NAMES[word] for word in re.split(r"[\W_]+", name.upper()) if word in _ZONE_NAMES), None
    )
