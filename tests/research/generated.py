"""Random expressions that compile, rich in nested windows and smoothers."""

import random

_ANCHORS = ["value_when", "highest_since", "lowest_since", "sum_since"]


def expressions(seed, count):
    choose = random.Random(seed)
    kinds = [_price, _ratio, _condition]
    return {f"x{number}": kinds[number % 3](choose, choose.randint(1, 4)) for number in range(count)}


def _window(choose, inner):
    name = choose.choice(["lag", "sma", "ema", "ema", "stddev", "highest", "lowest", "wma", "rma", "median"])
    return f"{name}({inner}, {choose.choice([1, 2, 3, 7, 20, 45])})"


def _price(choose, depth):
    if not depth:
        return choose.choice(
            [
                "close",
                "high",
                "low",
                "open",
                "atr(5)",
                "macd()",
                "macd_signal(3, 8, 4)",
                "vwap(4)",
                "slope(close, 5)",
                "supertrend(3, 1)",
                "sar()",
                "kama(close, 4)",
                "all_time_high()",
            ]
        )
    price = _price(choose, depth - 1)
    return choose.choice(
        [
            _window(choose, price),
            _window(choose, price),
            f"{choose.choice(_ANCHORS)}({_condition(choose, depth - 1)}, {price})",
            f"max({price}, {_price(choose, 0)})",
            f"({price} * {_ratio(choose, depth - 1)})",
            f"({price} if {_condition(choose, depth - 1)} else 0)",
        ]
    )


def _ratio(choose, depth):
    if not depth:
        return choose.choice(
            [
                "rsi(4)",
                "returns(3)",
                f"(volume / {_window(choose, 'volume')})",
                "adx(3)",
                "(obv() / volume)",
                "cci(4)",
                "aroon_up(6)",
                "connors_rsi(3, 2, 9)",
            ]
        )
    ratio = _ratio(choose, depth - 1)
    return choose.choice(
        [
            _window(choose, ratio),
            f"({ratio} - 0.37)",
            f"({_price(choose, depth - 1)} / close)",
            f"rsi(6, {_window(choose, 'close')})",
            f"ema({_condition(choose, depth - 1)}, 5)",
            f"{choose.choice(['streak', 'bars_since'])}({_condition(choose, depth - 1)})",
        ]
    )


def _condition(choose, depth):
    if not depth:
        return choose.choice(["close > 300", "close > lag(close, 1)", "volume > 3e5"])
    return choose.choice(
        [
            f"{_price(choose, depth - 1)} < {_price(choose, depth - 1)}",
            f"{_ratio(choose, depth - 1)} >= 0.41",
            f"(not {_condition(choose, depth - 1)} or lag({_condition(choose, depth - 1)}, 2))",
        ]
    )
