select symbol, $time,
    open * factor as open, high * factor as high, low * factor as low, close * factor as close,
    volume / split_factor as volume, source, flags, factor, split_factor, instrument_id
from (
    select *, forward / scale as factor, forward_split / split_scale as split_factor
    from $bars join $scales using (instrument_id)
) as scaled join $instruments using (instrument_id)
