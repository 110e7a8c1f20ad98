-- The share of each market's stocks above their 200-day average, day by day.
-- A feature is in its own day's prices, so it compares directly with that day's close.
select market, date, count(*) as stocks, avg((close > sma_200)::int) as above_average
from features_1d join instruments using (symbol)
where asset_class = 'EQUITY' and sma_200 is not null
group by all
order by market, date;
