-- view: bars_$timeframe
select symbol, $time, open, high, low, close, volume, source, flags, instrument_id, basis, run
from $bars join $instruments using (instrument_id)

-- view: adjusted_$timeframe
select symbol, $time,
    open * factor as open, high * factor as high, low * factor as low, close * factor as close,
    volume / split_factor as volume, source, flags, factor, split_factor, instrument_id
from (
    select *, forward / scale as factor, forward_split / split_scale as split_factor
    from $bars join (from $instruments join $scales using (instrument_id)) using (instrument_id)
)

-- view: series
select symbol, timeframe, first, last, bars, instrument_id
from $series join $instruments using (instrument_id) where bars > 0

-- view: actions
select symbol, date, kind, value, step, source, run, instrument_id
from $actions join $instruments using (instrument_id)

-- view: action_coverage
select symbol, kind, first, last, source, instrument_id
from $action_coverage join $instruments using (instrument_id)
