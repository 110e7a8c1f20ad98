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
-- These rows overwrote no value: they record a change of source, or that a place was empty.
where reason not in ('confirmed', 'absent')

-- view: alerts
select run, raised, kind, symbol, message, instrument_id
from $alerts left join $instruments using (instrument_id)

-- view: events
from $events

-- view: fills
select coalesce(i.symbol, f.symbol) as symbol, f.* exclude (symbol, fill, instrument_id), instrument_id
from $fills as f left join $instruments as i using (instrument_id)
