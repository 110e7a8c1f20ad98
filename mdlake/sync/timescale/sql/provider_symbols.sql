select symbol, t.provider, provider_symbol, first, last, instrument_id
from $provider_symbols as t join $instruments using (instrument_id)
