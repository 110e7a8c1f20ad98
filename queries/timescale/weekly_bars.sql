-- Weekly adjusted candles from daily ones. A bucket is named for its Monday.
select symbol, time_bucket('1 week', date) as week,
    first(open, date) as open, max(high) as high, min(low) as low, last(close, date) as close,
    sum(volume) as volume
from mdlake.adjusted_1d
group by symbol, week
order by symbol, week;
