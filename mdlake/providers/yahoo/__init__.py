"""Yahoo Finance: shares, indices, yields, FX and futures.

`history` decides which charts a request needs. `client` downloads each, `chart` parses it, and `prices`,
`actions` and `fx` turn Yahoo's numbers into what traded.
"""

from mdlake.providers.yahoo.provider import Yahoo

__all__ = ["Yahoo"]
