-- The views that exist once. A dollar sign and a table's name stand for its files.

-- view: instruments
select symbol, * exclude (symbol) from $instruments

-- view: provider_symbols
select symbol, t.* exclude (instrument_id), instrument_id
from $provider_symbols as t join $instruments using (instrument_id)

-- view: members
select symbol, t.* exclude (instrument_id), instrument_id
from $members as t join $instruments using (instrument_id)

-- view: series
select symbol, timeframe, first, last, bars, instrument_id
from $series join $instruments using (instrument_id) where bars > 0

-- view: actions
select symbol, date, kind, value, step, source, run, instrument_id
from $actions join $instruments using (instrument_id)

-- view: action_coverage
select symbol, kind, first, last, source, instrument_id
from $action_coverage join $instruments using (instrument_id)

-- view: runs
from $runs

-- view: run_items
from $run_items

-- view: run_checks
select run, symbol, t.* exclude (run, instrument_id), instrument_id
from $run_checks as t left join $instruments using (instrument_id)

-- view: quarantine
select symbol, t.* exclude (instrument_id, rank, adjusted_to), instrument_id
from $quarantine as t join $instruments using (instrument_id)

-- view: revisions
select symbol, t.* exclude (instrument_id, rank, adjusted_to), instrument_id
from $revisions as t join $instruments using (instrument_id)
-- A confirmed bar changed its source and kept its values.
where reason <> 'confirmed'

-- view: alerts
select run, raised, kind, symbol, message, instrument_id
from $alerts left join $instruments using (instrument_id)

-- view: scan_hits
select scan, symbol, date, close, expression, run, instrument_id
from $scan_hits join $instruments using (instrument_id)
