"""One adapter for each venue that streams. A venue's own symbols and quirks never leave its adapter."""

from mdlake.live.venues.binance import Binance
from mdlake.live.venues.coinbase import Coinbase
from mdlake.live.venues.contract import Venue
from mdlake.live.venues.kraken import Kraken
from mdlake.live.venues.okx import Okx
from mdlake.live.venues.yahoo import Yahoo

VENUES: dict[str, Venue] = {venue.name: venue for venue in (Binance(), Coinbase(), Kraken(), Okx(), Yahoo())}
