-- view: gaps
select symbol, timeframe, first, last, bars, state, cause, first_date, last_date, attempts, retry_at, run,
    instrument_id
from $gaps join $instruments using (instrument_id)
where active and (delisted is null or last_date < delisted)

-- view: gap_requests
select 'GAP_FILL_REQUEST' as kind, symbol, timeframe, first, last, bars, requested, retry_at, instrument_id
from $gaps join $instruments using (instrument_id)
where requested is not null and active and (delisted is null or last_date < delisted)
