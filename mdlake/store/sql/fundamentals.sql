-- view: fundamentals
select
    i.symbol,
    t.* exclude (instrument_id, carried),
    lead(t.known) over (partition by instrument_id order by t.known) as superseded,
    instrument_id
from $fundamentals as t join $instruments as i using (instrument_id)

-- view: metrics
select
    symbol, t.name, period_end, known, value, source, year_ago, t.currency, usable, expires, share_basis,
    reason, form, filing, cik, run, instrument_id
from $instrument_metrics as t join $instruments using (instrument_id)
