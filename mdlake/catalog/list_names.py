"""The names of well-known lists of stocks, which people type where a ticker belongs."""

import re

from mdlake.model.errors import UsageError

# Each name without its punctuation, and the symbol of its index.
_LISTS = {
    **dict.fromkeys(["SP500", "SNP500", "SANDP500"], "^GSPC"),
    **dict.fromkeys(["NASDAQ100", "NDX100"], "^NDX"),
    **dict.fromkeys(["DOW30", "DOWJONES"], "^DJI"),
    "RUSSELL1000": "^RUI",
    "RUSSELL2000": "^RUT",
    "RUSSELL3000": "^RUA",
    "FTSE100": "^FTSE",
    "DAX40": "^GDAXI",
    "CAC40": "^FCHI",
    "IBEX35": "^IBEX",
    "BIST30": "XU030.IS",
    "BIST100": "XU100.IS",
    "NIFTY50": "^NSEI",
    "NIKKEI225": "^N225",
}


def refuse_list_name(text: str) -> None:
    name = re.sub(r"[\s&_-]", "", text.upper())
    if name in _LISTS:
        raise UsageError(
            f"{text!r} is a list of stocks, not a ticker. To add its members, save their tickers in a file "
            f"and run `mdlake add --file FILE --universe {name.lower()}`. "
            f"For the index itself, run `mdlake add '{_LISTS[name]}'`."
        )
