-- Hourly candles from trades, with the volume-weighted price.
select symbol, venue, time_bucket('1 hour', ts) as hour,
    first(price, ts) as open, max(price) as high, min(price) as low, last(price, ts) as close,
    sum(quantity) as volume, sum(price * quantity) / nullif(sum(quantity), 0) as vwap
from mdlake.ticks
where not snapshot
group by symbol, venue, hour
order by symbol, venue, hour;
