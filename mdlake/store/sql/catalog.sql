-- view: instruments
select symbol, * exclude (symbol) from $instruments

-- view: provider_symbols
select symbol, t.* exclude (instrument_id), instrument_id
from $provider_symbols as t join $instruments using (instrument_id)

-- view: members
select symbol, t.* exclude (instrument_id), instrument_id
from $members as t join $instruments using (instrument_id)
