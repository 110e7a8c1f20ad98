-- view: bars_$timeframe
select symbol, $time, open, high, low, close, volume, source, flags, instrument_id, basis, run
from $bars join $instruments using (instrument_id)

-- view: adjusted_$timeframe
select symbol, $time,
    open * factor as open, high * factor as high, low * factor as low, close * factor as close,
    volume / split_factor as volume, source, flags, factor, split_factor, instrument_id
from (
    select *, forward / scale as factor, forward_split / split_scale as split_factor
    from $bars join $scales using (instrument_id)
) as scaled join $instruments using (instrument_id)

-- view: latest_$timeframe
select symbol, $time, close, close * (forward / scale) as adj_close, forward / scale as factor,
    $features instrument_id
from $latest as stored join (
    select instrument_id, symbol, scale
    from $instruments join $scales using (instrument_id) join $series using (instrument_id)
    where timeframe = '$timeframe' and changed_from is null and active
        and (delisted is null or delisted > (select max(last) from $series))
) as current using (instrument_id)

-- view: series
select symbol, timeframe, first, last, bars, instrument_id
from $series join $instruments using (instrument_id) where bars > 0

-- view: actions
select symbol, date, kind, value, step, source, run, instrument_id
from $actions join $instruments using (instrument_id)

-- view: instruments
select symbol, instrument_id, name, asset_class, market, calendar, zone, currency, benchmark, provider,
    pinned, timeframes, active, delisted
from $instruments

-- view: provider_symbols
select symbol, t.provider, provider_symbol, first, last, instrument_id
from $provider_symbols as t join $instruments using (instrument_id)

-- view: members
select symbol, universe, first, last, instrument_id
from $members join $instruments using (instrument_id)

-- view: symbols
select symbol, coalesce(traded_as, symbol) as traded_as, first, last, instrument_id
from $instruments left join $symbols using (instrument_id)

-- view: gaps
select symbol, timeframe, first, last, bars, state, cause, first_date, last_date, attempts, retry_at, run,
    instrument_id
from $gaps join $instruments using (instrument_id)
where active and (delisted is null or last_date < delisted)

-- view: scan_hits
select scan, symbol, date, close, expression, run, instrument_id
from $scan_hits join $instruments using (instrument_id)

-- view: ticks
select symbol, ts, received, price, quantity, side, trade_id, venue, snapshot,
    bid, bid_size, ask, ask_size, depth, instrument_id
from $ticks join $instruments using (instrument_id)

-- view: synced
select lake_id, commit, synced_at from $lake
