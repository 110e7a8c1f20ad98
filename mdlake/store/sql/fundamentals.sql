-- view: fundamentals
select
    i.symbol,
    t.* exclude (instrument_id, carried),
    lead(t.known) over (partition by instrument_id order by t.known) as superseded,
    instrument_id
from $fundamentals as t join $instruments as i using (instrument_id)
