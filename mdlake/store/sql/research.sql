-- view: features_$timeframe
select symbol, $time, close, close * (forward / scale) as adj_close, forward / scale as factor,
    stored.* exclude (instrument_id, $time, close, forward), instrument_id
from $features as stored join (
    select instrument_id, symbol, scale, changed_from
    from $instruments join $scales using (instrument_id) join $series using (instrument_id)
    where timeframe = '$timeframe'
) using (instrument_id)
where changed_from is null or date < changed_from

-- view: latest_$timeframe
select symbol, $time, close, close * (forward / scale) as adj_close, forward / scale as factor,
    stored.* exclude (instrument_id, $time, open, high, low, close, volume, forward, forward_split),
    instrument_id
from $latest as stored join (
    select instrument_id, symbol, scale
    from $instruments join $scales using (instrument_id) join $series using (instrument_id)
    where timeframe = '$timeframe' and changed_from is null and active
        and (delisted is null or delisted > (select max(last) from $series))
) using (instrument_id)

-- view: scan_hits
select scan, symbol, date, close, expression, run, instrument_id
from $scan_hits join $instruments using (instrument_id)
