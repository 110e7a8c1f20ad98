"""Where instruments trade: each market's calendar, zone, usual quote unit and benchmark."""

from dataclasses import dataclass
from datetime import time, timedelta

from mdlake.model.errors import UsageError, suggest

LONGEST_CLOSURE = timedelta(days=14)  # of a market, holidays and weekends together

# The calendar is one of exchange-calendars, and the benchmark an index. A dash means that there is none.
_EXCHANGES = """
code  zone                            unit  calendar  benchmark  name
XIST  Europe/Istanbul                 TRY   XIST      XU100      Istanbul
XMAD  Europe/Madrid                   EUR   XMAD      IBEX       Madrid
XLON  Europe/London                   GBp   XLON      FTSE       London
ILSE  Europe/London                   USD   XLON      FTSE       London's international order book
AQSE  Europe/London                   GBp   XLON      FTSE       Aquis
CHIX  Europe/London                   GBp   XLON      FTSE       Cboe UK
XDUB  Europe/Dublin                   EUR   XDUB      ISEQ       Dublin
XETR  Europe/Berlin                   EUR   XETR      DAX        Xetra
XFRA  Europe/Berlin                   EUR   XFRA      DAX        Frankfurt
XBER  Europe/Berlin                   EUR   XHAM      DAX        Berlin
XBRE  Europe/Berlin                   EUR   XHAM      DAX        Bremen
XDUS  Europe/Berlin                   EUR   XDUS      DAX        Düsseldorf
XHAM  Europe/Berlin                   EUR   XHAM      DAX        Hamburg
XHAN  Europe/Berlin                   EUR   XHAM      DAX        Hanover
XMUN  Europe/Berlin                   EUR   XHAM      DAX        Munich
XSTU  Europe/Berlin                   EUR   XSTU      DAX        Stuttgart
XPAR  Europe/Paris                    EUR   XPAR      CAC40      Paris
ENXT  Europe/Paris                    EUR   XPAR      CAC40      Euronext's other listings
XAMS  Europe/Amsterdam                EUR   XAMS      AEX        Amsterdam
CEUX  Europe/Amsterdam                EUR   XAMS      -          Cboe Europe
XBRU  Europe/Brussels                 EUR   XBRU      BEL20      Brussels
XLUX  Europe/Luxembourg               EUR   XLUX      -          Luxembourg
XLIS  Europe/Lisbon                   EUR   XLIS      PSI20      Lisbon
XMIL  Europe/Rome                     EUR   XMIL      FTSEMIB    Milan
ETLX  Europe/Rome                     EUR   XMIL      FTSEMIB    EuroTLX
XSWX  Europe/Zurich                   CHF   XSWX      SMI        Zurich
XWBO  Europe/Vienna                   EUR   XWBO      ATX        Vienna
XSTO  Europe/Stockholm                SEK   XSTO      OMXS30     Stockholm
XCSE  Europe/Copenhagen               DKK   XCSE      OMXC25     Copenhagen
XHEL  Europe/Helsinki                 EUR   XHEL      OMXH25     Helsinki
XOSL  Europe/Oslo                     NOK   XOSL      OSEBX      Oslo
XICE  Atlantic/Reykjavik              ISK   XICE      OMXIPI     Iceland
XTAL  Europe/Tallinn                  EUR   XTAL      -          Tallinn
XRIS  Europe/Riga                     EUR   XRIS      -          Riga
XLIT  Europe/Vilnius                  EUR   XLIT      -          Vilnius
XWAR  Europe/Warsaw                   PLN   XWAR      WIG20      Warsaw
XPRA  Europe/Prague                   CZK   XPRA      -          Prague
XBRA  Europe/Bratislava               EUR   XBRA      -          Bratislava
XBUD  Europe/Budapest                 HUF   XBUD      BUX        Budapest
XBSE  Europe/Bucharest                RON   XBSE      -          Bucharest
XLJU  Europe/Ljubljana                EUR   XLJU      -          Ljubljana
XZAG  Europe/Zagreb                   EUR   XZAG      -          Zagreb
XBEL  Europe/Belgrade                 RSD   XBEL      -          Belgrade
XATH  Europe/Athens                   EUR   ASEX      ATHEX      Athens
XCYS  Asia/Nicosia                    EUR   XCYS      -          Cyprus
XMOS  Europe/Moscow                   RUB   XMOS      IMOEX      Moscow
XTSE  America/Toronto                 CAD   XTSE      TSX        Toronto
XTSX  America/Toronto                 CAD   XTSE      TSX        TSX Venture
XCNQ  America/Toronto                 CAD   XTSE      TSX        Canadian Securities Exchange
NEOE  America/Toronto                 CAD   XTSE      TSX        Cboe Canada
XMEX  America/Mexico_City             MXN   XMEX      IPC        Mexico
BVMF  America/Sao_Paulo               BRL   BVMF      IBOV       São Paulo
XBUE  America/Argentina/Buenos_Aires  ARS   XBUE      MERV       Buenos Aires
XSGO  America/Santiago                CLP   XSGO      IPSA       Santiago
XBOG  America/Bogota                  COP   XBOG      -          Colombia
XLIM  America/Lima                    PEN   XLIM      -          Lima
BVCA  America/Caracas                 VES   -         -          Caracas
XBDA  Atlantic/Bermuda                BMD   XBDA      -          Bermuda
XTKS  Asia/Tokyo                      JPY   XTKS      N225       Tokyo
XNGO  Asia/Tokyo                      JPY   XTKS      N225       Nagoya
XFKA  Asia/Tokyo                      JPY   XTKS      N225       Fukuoka
XSAP  Asia/Tokyo                      JPY   XTKS      N225       Sapporo
XHKG  Asia/Hong_Kong                  HKD   XHKG      HSI        Hong Kong
XSHG  Asia/Shanghai                   CNY   XSHG      SSEC       Shanghai
XSHE  Asia/Shanghai                   CNY   XSHG      SSEC       Shenzhen
BJSE  Asia/Shanghai                   CNY   XSHG      SSEC       Beijing
XKRX  Asia/Seoul                      KRW   XKRX      KOSPI      Korea
XKOS  Asia/Seoul                      KRW   XKRX      KOSDAQ     KOSDAQ
XTAI  Asia/Taipei                     TWD   XTAI      TAIEX      Taiwan
ROCO  Asia/Taipei                     TWD   XTAI      TAIEX      Taipei Exchange
XSES  Asia/Singapore                  SGD   XSES      STI        Singapore
XIDX  Asia/Jakarta                    IDR   XIDX      JCI        Indonesia
XKLS  Asia/Kuala_Lumpur               MYR   XKLS      KLSE       Malaysia
XBKK  Asia/Bangkok                    THB   XBKK      SET        Thailand
XPHS  Asia/Manila                     PHP   XPHS      PSEI       Philippines
XSTC  Asia/Ho_Chi_Minh                VND   -         VNINDEX    Ho Chi Minh City
HSTC  Asia/Ho_Chi_Minh                VND   -         VNINDEX    Hanoi
XBOM  Asia/Kolkata                    INR   XBOM      SENSEX     Bombay
XNSE  Asia/Kolkata                    INR   XBOM      NIFTY      India's National Stock Exchange
XKAR  Asia/Karachi                    PKR   XKAR      -          Pakistan
XCOL  Asia/Colombo                    LKR   -         -          Colombo
AIXK  Asia/Almaty                     KZT   AIXK      -          Astana
XASX  Australia/Sydney                AUD   XASX      ASX200     Australia
CHIA  Australia/Sydney                AUD   XASX      ASX200     Cboe Australia
XNZE  Pacific/Auckland                NZD   XNZE      NZ50       New Zealand
XTAE  Asia/Jerusalem                  ILA   XTAE      TA125      Tel Aviv
XSAU  Asia/Riyadh                     SAR   XSAU      TASI       Saudi Arabia
XDFM  Asia/Dubai                      AED   XDFM      -          Dubai
XADS  Asia/Dubai                      AED   XDFM      -          Abu Dhabi
DSMD  Asia/Qatar                      QAR   -         -          Qatar
XKUW  Asia/Kuwait                     KWF   -         -          Kuwait
XCAI  Africa/Cairo                    EGP   -         CASE30     Egypt
XJSE  Africa/Johannesburg             ZAc   XJSE      JTOPI      Johannesburg
XEUR  Europe/Berlin                   EUR   XEUR      -          Eurex
XEEE  Europe/Berlin                   EUR   XEEE      -          European Energy Exchange
XCBF  America/Chicago                 USD   XCBF      -          Cboe Futures
"""
_FUTURES_EXCHANGES = {"XEUR", "XEEE", "XCBF"}
_SUNDAY_TO_THURSDAY = {"XSAU", "DSMD", "XKUW", "XCAI"}
# The local opening and closing times of the exchanges that have no calendar.
_HOURS = {
    "BVCA": (time(9), time(15)),
    "XSTC": (time(9), time(15)),
    "HSTC": (time(9), time(15)),
    "XCOL": (time(9, 30), time(14, 30)),
    "DSMD": (time(9, 30), time(13, 15)),
    "XKUW": (time(9), time(13, 15)),
    "XCAI": (time(10), time(14, 30)),
}
# Other codes for a market: those of ISO 10383, exchange-calendars and yfinance, and everyday names.
_OTHER_CODES = {
    "US": "XNYS XNAS ARCX XASE BATS OOTC NYSE NASDAQ AMEX",
    "FUT": "CMES XCME XCBT XNYM XCEC CECS IEPA IFUS CME CBOT COMEX NYMEX US_FUTURES",
    "XIST": "BIST",
    "XMAD": "BME BMEX",
    "XLON": "LSE",
    "AQSE": "AQXE",
    "CHIX": "XCHI",
    "XBRE": "XBMS",
    "XMIL": "MTAA",
    "ETLX": "EUTL",
    "XWBO": "XVIE",
    "XLIT": "XVIL",
    "XATH": "ASEX",
    "XMOS": "MISX MOEX",
    "XTSE": "TSX",
    "XCNQ": "CNSX",
    "BVCA": "XCAR",
    "XHKG": "HKEX",
    "XKOS": "KQKS KOSDAQ",
    "XSTC": "HOSE",
    "HSTC": "HNX",
    "XNSE": "NSE",
    "XASX": "ASX",
    "CHIA": "XAUS",
    "XTAE": "TASE",
    "DSMD": "XQAT",
    "XKUW": "XKFE",
    "XEUR": "EUREX",
}
ALIASES = {alias: code for code, aliases in _OTHER_CODES.items() for alias in aliases.split()}


@dataclass(frozen=True)
class Market:
    code: str
    zone: str
    currency: str | None
    benchmark: str | None
    calendar: str | None  # with none, the stored bars tell which days were sessions
    round_the_clock: bool = False
    name: str = ""
    futures: bool = False  # it lists futures, not shares
    weekend: tuple[int, ...] = (6, 7)  # the ISO weekdays that are closed where no calendar says
    hours: tuple[time, time] | None = None  # the local open and close, where no calendar gives them


def _exchange(row: str) -> Market:
    code, zone, unit, calendar, index, name = row.split(maxsplit=5)
    return Market(
        code,
        zone,
        unit,
        benchmark=None if index == "-" else f"{index}.IDX",
        calendar=None if calendar == "-" else calendar,
        name=name,
        futures=code in _FUTURES_EXCHANGES,
        weekend=(5, 6) if code in _SUNDAY_TO_THURSDAY else (6, 7),
        hours=_HOURS.get(code),
    )


MARKETS = {
    market.code: market
    for market in [
        Market("US", "America/New_York", "USD", "SPY", "XNYS", name="United States"),
        Market("CRYPTO", "UTC", None, "BTC-USDT", "24/7", round_the_clock=True, name="Crypto", weekend=()),
        Market("FX", "Europe/London", None, "DXY", "24/5", round_the_clock=True, name="Currencies"),
        Market("FUT", "America/New_York", "USD", None, "CMES", round_the_clock=True, name="US futures"),
        *map(_exchange, _EXCHANGES.strip().splitlines()[1:]),
    ]
}


def find_market(code: str) -> Market:
    name = code.strip().upper()
    if market := MARKETS.get(ALIASES.get(name, name)):
        return market
    if named := [market for market in MARKETS.values() if market.name.upper() == name]:
        return named[0]
    raise UsageError(
        f"There is no market {code!r}.{suggest(name, MARKETS)} The markets are {', '.join(MARKETS)}."
    )
