-- Monthly bars from daily ones. Adjusted prices keep a split inside a month out of its range.
select symbol, last_day(date) as month,
    arg_min_null(open, date) as open, max(high) as high, min(low) as low, arg_max(close, date) as close,
    sum(volume) as volume
from adjusted_1d
group by all
order by symbol, month;
