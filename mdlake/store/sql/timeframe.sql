-- The views that exist once for each timeframe. A dollar sign and a table's name stand for its files.

-- view: bars
select symbol, $time, open, high, low, close, volume, source, flags, instrument_id, basis, run
from $bars join $instruments using (instrument_id)

-- view: adjusted
select symbol, $time,
    open * factor as open, high * factor as high, low * factor as low, close * factor as close,
    volume / split_factor as volume, source, flags, factor, split_factor, instrument_id
from (
    select *, forward / scale as factor, forward_split / split_scale as split_factor
    from $bars join (from $instruments join $scales using (instrument_id)) using (instrument_id)
)

-- view: features
select symbol, $time, close, close * (forward / scale) as adj_close, forward / scale as factor,
    stored.* exclude (instrument_id, $time, close, forward), instrument_id
from $features as stored join (
    select instrument_id, symbol, scale, changed_from
    from $instruments join $scales using (instrument_id) join $series using (instrument_id)
    where timeframe = '$timeframe'
) using (instrument_id)
where changed_from is null or date < changed_from

-- view: latest
select symbol, $time, close, close * (forward / scale) as adj_close, forward / scale as factor,
    stored.* exclude (instrument_id, $time, close, forward), instrument_id
from $latest as stored join (
    select instrument_id, symbol, scale
    from $instruments join $scales using (instrument_id) join $series using (instrument_id)
    where timeframe = '$timeframe' and changed_from is null and active
) using (instrument_id)
