-- Each instrument's total return over its last year, best first. Returns need adjusted prices.
with last_year as (
    from adjusted_1d
    qualify date >= max(date) over (partition by symbol) - interval 1 year
)
select symbol, min(date) as since, arg_max(close, date) / arg_min(close, date) - 1 as total_return
from last_year
group by symbol
order by total_return desc;
