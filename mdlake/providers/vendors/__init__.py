"""The official vendors of stock prices, which need a key: Massive, EODHD, Tiingo and Alpaca.

Each has one module, with its addresses, its spelling and its errors. `base` sends the requests for all of
them, and `rows` turns their JSON into pages.
"""
