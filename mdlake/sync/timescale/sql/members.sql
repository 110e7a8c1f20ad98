select symbol, universe, first, last, instrument_id
from $members join $instruments using (instrument_id)
