select symbol, instrument_id, name, asset_class, market, calendar, zone, currency, benchmark, provider,
    pinned, timeframes, active, delisted
from $instruments
