-- Days inside a symbol's history on which others on its calendar have a bar and it has none.
-- `state` is the lake's word on why, from the gaps view.
with trading_days as (
    select distinct calendar, date from mdlake.bars_1d join mdlake.instruments using (instrument_id)
)
select s.symbol, d.date, g.state
from mdlake.series s
join mdlake.instruments using (instrument_id)
join trading_days d using (calendar)
left join mdlake.gaps g
    on g.instrument_id = s.instrument_id and g.timeframe = '1d' and d.date between g.first_date and g.last_date
where s.timeframe = '1d' and d.date between s.first and s.last
    and not exists (select from mdlake.bars_1d b where b.instrument_id = s.instrument_id and b.date = d.date)
order by s.symbol, d.date;
