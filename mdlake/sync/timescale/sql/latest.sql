select symbol, $time, close, close * (forward / scale) as adj_close, forward / scale as factor,
    $features instrument_id
from $latest as stored join (
    select instrument_id, symbol, scale
    from $instruments join $scales using (instrument_id) join $series using (instrument_id)
    where timeframe = '$timeframe' and changed_from is null and active
        and (delisted is null or delisted > (select max(last) from $series))
) as current using (instrument_id)
