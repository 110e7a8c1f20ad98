-- The last twelve months' dividends over the newest close. Dividends are stored as traded,
-- so split_factor brings those from before a split to today's shares.
select symbol, sum(value * split_factor) / any_value(latest.close) as dividend_yield
from actions
join adjusted_1d using (symbol, date)
join latest_1d as latest using (symbol)
where kind = 'dividend' and actions.date > latest.date - interval 1 year
group by symbol
order by dividend_yield desc;
