-- The close before and on each split, as traded and adjusted. The adjusted pair has no step.
with days as (
    select symbol, date,
        lag(traded.close) over by_day as traded_before, traded.close as traded_on,
        lag(adjusted.close) over by_day as adjusted_before, adjusted.close as adjusted_on
    from bars_1d as traded join adjusted_1d as adjusted using (symbol, date)
    window by_day as (partition by symbol order by date)
)
select symbol, date, value as ratio, traded_before, traded_on, adjusted_before, adjusted_on
from actions join days using (symbol, date)
where kind = 'split'
order by date desc;
