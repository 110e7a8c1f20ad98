select symbol, instrument_id, name, asset_class, market, calendar, zone, currency, benchmark, provider,
    pinned, timeframes, active, delisted, type
from $instruments left join $instrument_types using (instrument_id)
