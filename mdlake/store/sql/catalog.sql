-- view: instruments
select symbol, i.* exclude (symbol), type
from $instruments as i left join $instrument_types using (instrument_id) order by instrument_id

-- view: provider_symbols
select symbol, t.* exclude (instrument_id), instrument_id
from $provider_symbols as t join $instruments using (instrument_id)

-- view: members
select symbol, t.* exclude (instrument_id), instrument_id
from $members as t join $instruments using (instrument_id)

-- view: symbols
select symbol, coalesce(traded_as, symbol) as traded_as, first, last, instrument_id
from $instruments left join $symbols using (instrument_id)

-- view: notes
select symbol, date, text, instrument_id
from $instrument_notes join $instruments using (instrument_id) order by note
