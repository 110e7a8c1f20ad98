-- view: ticks
select symbol, ts, received, price, quantity, side, trade_id, venue, snapshot,
    bid, bid_size, ask, ask_size, depth, instrument_id
from $ticks join $instruments using (instrument_id)

-- view: tick_gaps
select symbol, 'tick' as timeframe, first, last, state, venue, after_id, before_id, instrument_id
from $holes join $instruments using (instrument_id)
where state != 'filled'

-- view: tick_coverage
select symbol, venue, first, last, instrument_id
from $coverage join $instruments using (instrument_id)
