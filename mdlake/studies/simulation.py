"""Simulate trades on a price grid, one session after another.

`exit_on_bar` holds the rules by which a trade ends. `simulate_trades` applies them to each of a study's
signals, and `simulate_portfolio` to the positions of a backtest. Neither reads a bar before its day has come.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from mdlake.expr.kernels.compiled import kernel, kernel_step
from mdlake.studies.price_grid import Numbers, Prices

# A series with no bars for longer than this has ended, even if no delisting is recorded.
GRACE_SESSIONS = 10
_DUST = 1e-9  # an order for less than this share of the equity is not placed


class Reason(IntEnum):
    """Why a trade was made."""

    NONE = 0
    ENTRY = 1
    RESIZE = 2  # a rebalance brings a position back to its share of the equity
    # The rest close a position.
    EXIT = 3
    STOP = 4
    TARGET = 5
    TIME_LIMIT = 6
    REBALANCE = 7
    DELISTED = 8
    DATA_ENDED = 9
    RESUMED = 10  # bars came again after DATA_ENDED, so the sale is settled at the new open


class Exits(NamedTuple):
    side: float  # 1 for long, and -1 for short
    signalled: Numbers  # by cell: whether the exit condition holds at that close; empty if there is none


@kernel_step
def exit_on_bar(
    prices: Prices, cell: int, side: float, order: int, stop: float, target: float, due: bool
) -> tuple[int, float, bool]:
    """Return why a trade ends on this bar, at what price, and whether that is the open.

    `order` is the reason for a sale that was decided at an earlier close. `stop` and `target` are levels, or
    NaN. `due` says that the time limit is reached at this bar's close.
    """
    at_open = not math.isnan(prices.opens[cell])
    first_price = prices.opens[cell] if at_open else prices.closes[cell]
    if order >= Reason.EXIT.value:
        return order, first_price, at_open
    if side * first_price <= side * stop:
        return Reason.STOP.value, first_price, at_open
    if at_open and side * first_price >= side * target:
        return Reason.TARGET.value, first_price, at_open
    if len(prices.lows):
        low, high = prices.lows[cell], prices.highs[cell]
        # A bar does not say which extreme came first, so the stop is tested before the target.
        if side * (low if side > 0 else high) <= side * stop:
            return Reason.STOP.value, stop, False
        if side * (high if side > 0 else low) >= side * target or side * first_price >= side * target:
            return Reason.TARGET.value, target, False
    return (Reason.TIME_LIMIT if due else Reason.NONE).value, prices.closes[cell], False


@kernel_step
def _levels(entry: float, side: float, stop: float, target: float) -> tuple[float, float]:
    """Turn distances into levels. A price that touches a level reaches it, in spite of rounding errors."""
    slack = 1e-13 * entry
    return entry - side * (stop - slack), entry + side * (target - slack)


@kernel_step
def _has_bar(prices: Prices, row: int, day: int) -> bool:
    return bool(prices.first[row] <= day <= prices.last[row] and prices.has_bar[prices.base[row] + day])


@kernel_step
def _can_enter(prices: Prices, row: int, day: int) -> bool:
    return bool(_has_bar(prices, row, day) and prices.opens[prices.base[row] + day] > 0)


@kernel_step
def _valued_at(prices: Prices, row: int, day: int, at_open: bool) -> float:
    """Return the day's open or close. An instrument that lacks it is valued at its last close."""
    cell = prices.base[row] + min(day, prices.last[row])
    if at_open and _has_bar(prices, row, day):
        return float(prices.closes[cell - 1] if math.isnan(prices.opens[cell]) else prices.opens[cell])
    return float(prices.closes[cell])


OUTCOME = np.dtype(
    [
        *((name, np.int32) for name in ("entry_day", "exit_day", "sessions", "reason")),
        *((name, np.float64) for name in ("entry", "exit", "high", "low")),
        ("at_open", np.bool_),
    ],
    align=True,
)


@kernel
def simulate_trades(
    prices: Prices, exits: Exits, rows: Numbers, days: Numbers, distances: Numbers, horizons: Numbers
) -> Numbers:
    """Follow a trade for each signal and horizon. `distances` has each signal's stop and target.

    A trade that cannot be entered has an `entry` of NaN. One that outlasts its bars has no `reason`, and its
    `exit` is the last close.
    """
    outcomes = np.zeros((len(rows), len(horizons)), OUTCOME)
    for signal, row in enumerate(rows):
        is_open, entry_day = prices.is_open[prices.market[row]], days[signal] + 1
        while entry_day < len(is_open) and not is_open[entry_day]:
            entry_day += 1
        entry = prices.opens[prices.base[row] + entry_day] if _can_enter(prices, row, entry_day) else np.nan
        stop, target = _levels(entry, exits.side, distances[signal, 0], distances[signal, 1])
        for at, horizon in enumerate(horizons):
            trade, order = outcomes[signal, at], Reason.NONE.value
            trade.entry_day, trade.exit_day = entry_day, -1
            trade.entry = trade.exit = trade.high = trade.low = entry
            for day in range(entry_day, prices.last[row] + 1 if entry > 0 else 0):
                trade.sessions += is_open[day]
                cell = prices.base[row] + day
                if not prices.has_bar[cell]:
                    continue
                trade.exit_day = day
                trade.reason, trade.exit, trade.at_open = exit_on_bar(
                    prices, cell, exits.side, order, stop, target, trade.sessions >= horizon
                )
                # What a bar did after the exit is no part of the trade.
                whole = trade.reason == Reason.NONE.value or trade.reason == Reason.TIME_LIMIT.value
                trade.high = np.maximum(trade.high, prices.highs[cell] if whole else trade.exit)
                trade.low = np.minimum(trade.low, prices.lows[cell] if whole else trade.exit)
                if trade.reason:
                    break
                if len(exits.signalled) and exits.signalled[cell]:
                    order = Reason.EXIT.value
    return outcomes.ravel()


class Plan(NamedTuple):
    """A portfolio's rules, and what it may buy on each day."""

    first_day: int
    last_day: int
    top: int
    hold: int  # NEVER if there is no time limit
    cost: float  # as a fraction of each side's value
    cash: float
    rebalances: Numbers  # by market and day: whether its positions are chosen afresh at that close
    decision: Numbers  # by day: the index into `picks`, or -1 if nothing is chosen that day
    picks: Numbers  # by decision, best first: rank, row, stop distance and target distance; the row -1 pads
    currency: Numbers  # by row: the index into `rates`
    rates: Numbers  # by currency and day: the value of one price unit in the portfolio's currency
    peers: Numbers  # the rows, with those of one market, asset class and currency together
    peer_range: Numbers  # by row: where its group begins and ends in `peers`


POSITION = np.dtype(
    [
        ("row", np.int32),  # the instrument whose bars decide when to trade
        ("owned", np.int32),  # the instrument that is bought, which differs only in a random portfolio
        ("signal_day", np.int32),
        ("order", np.int32),  # a Reason, for the next open
        ("sessions", np.int32),  # since the entry, which counts
        ("silent", np.int32),  # sessions since the last bar
        ("shares", np.float64),  # adjusted, and positive on either side
        ("price", np.float64),  # the last valuation, in the portfolio's currency
        ("stop", np.float64),  # these two are distances until the entry, and then levels
        ("target", np.float64),
    ]
)
FILL = np.dtype(
    [
        *((name, np.int32) for name in ("day", "row", "signal_day", "reason")),
        *((name, np.float64) for name in ("shares", "price", "value", "held")),
    ]
)
ACCOUNT = np.dtype([("cash", np.float64), ("fills", np.int64), ("missed", np.int64)])


@kernel
def simulate_portfolio(
    prices: Prices, exits: Exits, plan: Plan, account: Any, fills: Numbers, seed: int
) -> tuple[Numbers, Numbers, Numbers]:
    """Return the equity and the invested value at each close, and the last positions and orders.

    `account` is an empty ACCOUNT record. Fills are recorded only if `fills` has room. With a `seed` above
    zero this is a random portfolio: it trades whenever the real one does, but each entry buys a random peer.
    """
    np.random.seed(seed)
    side, account.cash = exits.side, plan.cash
    book, size = np.zeros(len(prices.base), POSITION), 0  # the positions and the orders to enter
    place = np.full(len(prices.base), -1)  # where each row is in the book
    equity, invested = np.zeros(plan.last_day + 1), np.zeros(plan.last_day + 1)
    written_off = np.zeros(len(prices.base), POSITION)  # sold at the last close, though bars will come again
    waiting = 0

    for day in range(plan.first_day, plan.last_day + 1):
        # 1. Settle the positions that were written off and now trade again.
        for at in range(waiting - 1, -1, -1):
            position = written_off[at]
            if _has_bar(prices, position.row, day):
                price = _valued_at(prices, position.row, day, _can_enter(prices, position.row, day))
                owed = side * position.shares * (position.price - price * _rate(plan, position.row, day))
                position.shares = 0.0
                _record(account, fills, position, day, Reason.RESUMED.value, 0.0, price, owed, plan.cost)
                waiting -= 1
                written_off[at] = written_off[waiting]

        # 2. Value the portfolio at the open if an order needs its size, and sell what was ordered sold.
        gross, trading = 0.0, False
        for position in book[:size]:
            trading |= 0 < position.order < Reason.EXIT.value
        for position in book[:size]:
            ended = position.owned != position.row and day > prices.last[position.owned]
            if position.shares and (trading or ended):
                position.price = _share_value(prices, plan, position, day, True)
                gross += position.shares * position.price
                if ended:
                    _replace_peer(prices, plan, position, day)
        full_size = (account.cash + side * gross) / plan.top
        for position in book[:size]:
            if position.order < Reason.EXIT.value or not position.shares:
                continue
            # A bar with no open is sold at its close, too late to pay for today's purchases.
            if _can_enter(prices, position.row, day):
                gross -= position.shares * position.price
                _close_if_due(prices, plan, side, account, fills, position, day)
            elif not prices.is_open[prices.market[position.row], day]:
                trading = False  # the purchases wait for the cash from a market that is closed today

        # 3. Resize and buy, as far as the cash goes. A rebalance places its smallest orders first.
        if trading and full_size > 0:
            turns = np.arange(size)
            if len(plan.rebalances):
                # New positions are all the same size, so their rows put them in the order of their symbols.
                lacking = [each.row * 1e-12 - each.shares * each.price / full_size for each in book[:size]]
                turns = np.argsort(np.array(lacking))
            for turn in turns:
                position, order = book[turn], book[turn].order
                if not 0 < order < Reason.EXIT.value or not prices.is_open[prices.market[position.row], day]:
                    continue
                position.order = Reason.NONE.value
                # Short sales keep their proceeds, and as much again, as collateral.
                free = max(account.cash + (side - 1) * gross, 0.0)
                value = min(full_size - position.shares * position.price, free / (1 + plan.cost))
                if not _can_enter(prices, position.row, day) or abs(value) < _DUST * full_size:
                    account.missed += order == Reason.ENTRY.value
                    continue
                if order == Reason.ENTRY.value:
                    position.owned = _random_peer(prices, plan, position.row, day) if seed else position.row
                    entry = prices.opens[prices.base[position.row] + day]
                    position.stop, position.target = _levels(entry, side, position.stop, position.target)
                price = _valued_at(prices, position.owned, day, True)
                shares = value / (price * _rate(plan, position.row, day))
                position.shares += shares
                gross += value
                _record(account, fills, position, day, order, side * shares, price, side * value, plan.cost)

        # 4. Apply the stops, targets and time limits, and value what is left at the close.
        kept, gross = 0, 0.0
        for at in range(size):
            position, row = book[at], book[at].row
            if position.shares and prices.is_open[prices.market[row], day]:
                position.sessions += 1
                position.silent = 0 if _has_bar(prices, row, day) else position.silent + 1
                if not position.silent:
                    if _may_end(plan, position):
                        _close_if_due(prices, plan, side, account, fills, position, day)
                    if len(exits.signalled) and exits.signalled[prices.base[row] + day]:
                        position.order = Reason.EXIT.value
                elif position.silent > GRACE_SESSIONS or day >= prices.delisted[row]:
                    price = _valued_at(prices, position.owned, day, False)
                    if day < prices.last[row] and position.owned == row:
                        position.price = price * _rate(plan, row, day)
                        written_off[waiting] = position
                        waiting += 1
                    reason = Reason.DATA_ENDED if prices.delisted[row] > day else Reason.DELISTED
                    _close(plan, side, account, fills, position, day, reason.value, price)
            place[row] = -1
            if position.shares:
                position.price = _share_value(prices, plan, position, day, False)
                gross += position.shares * position.price
            elif position.order != Reason.ENTRY.value:
                continue
            if kept < at:
                book[kept] = position
            place[row] = kept
            kept += 1
        size, equity[day], invested[day] = kept, account.cash + side * gross, gross
        if equity[day] <= 0:  # a short portfolio can lose more than it has
            equity[day:] = equity[day]
            break

        # 5. Decide the orders for the next open.
        if plan.decision[day] < 0:
            continue
        picks, taken = plan.picks[plan.decision[day]], 0
        if len(plan.rebalances):
            for position in book[:size]:
                if plan.rebalances[prices.market[position.row], day] and position.order < Reason.EXIT.value:
                    position.order = Reason.REBALANCE.value
            for pick in picks:
                if pick[1] >= 0 and place[int(pick[1])] >= 0:
                    position = book[place[int(pick[1])]]
                    if position.order == Reason.REBALANCE.value and position.shares:
                        position.order = Reason.RESIZE.value
        for position in book[:size]:
            taken += position.order < Reason.EXIT.value
        for pick in picks:
            row = int(pick[1])
            if taken >= plan.top or row < 0:
                break
            at = size if place[row] < 0 else place[row]
            position = book[at]
            # An order to enter that is still waiting at a rebalance is chosen afresh.
            if at == size or (position.order == Reason.REBALANCE.value and not position.shares):
                position.row, position.signal_day, position.order = row, day, Reason.ENTRY.value
                position.sessions = position.silent = 0
                position.shares, position.price, position.stop, position.target = 0.0, 0.0, pick[2], pick[3]
                size, taken = max(size, at + 1), taken + 1
    return equity, invested, book[:size]


@kernel_step
def _may_end(plan: Plan, position: Any) -> bool:
    """Tell whether a position has an order, a level or a time limit that today's bar could fill."""
    no_levels = math.isnan(position.stop) and math.isnan(position.target)
    return bool(position.order >= Reason.EXIT.value or position.sessions >= plan.hold or not no_levels)


@kernel_step
def _close_if_due(
    prices: Prices, plan: Plan, side: float, account: Any, fills: Numbers, position: Any, day: int
) -> None:
    """Apply the rules of a trade to today's bar. A random peer is sold with it, at the open or the close."""
    cell, due = prices.base[position.row] + day, position.sessions >= plan.hold
    reason, price, at_open = exit_on_bar(
        prices, cell, side, position.order, position.stop, position.target, due
    )
    if reason:
        if position.owned != position.row:
            # The peer gets whatever a fill at a stop or target gained on the close, so that is no edge.
            gained = (price - _valued_at(prices, position.row, day, at_open)) / _valued_at(
                prices, position.row, day, True
            )
            price = _valued_at(prices, position.owned, day, at_open)
            price += gained * _valued_at(prices, position.owned, day, True) if math.isfinite(gained) else 0.0
        _close(plan, side, account, fills, position, day, reason, price)


@kernel_step
def _close(
    plan: Plan, side: float, account: Any, fills: Numbers, position: Any, day: int, reason: int, price: float
) -> None:
    shares, position.shares = -side * position.shares, 0.0
    value = shares * price * _rate(plan, position.row, day)
    _record(account, fills, position, day, reason, shares, price, value, plan.cost)


@kernel_step
def _record(
    account: Any,
    fills: Numbers,
    position: Any,
    day: int,
    reason: int,
    shares: float,
    price: float,
    value: float,
    cost: float,
) -> None:
    """Pay for a fill, whose `shares` and `value` are negative for a sale."""
    account.cash -= value + (abs(value) * cost if shares else 0.0)
    if len(fills):
        fill = fills[account.fills]
        fill.day, fill.row, fill.signal_day, fill.reason = day, position.row, position.signal_day, reason
        fill.shares, fill.price, fill.value, fill.held = shares, price, value, position.shares
        account.fills += 1


@kernel_step
def _share_value(prices: Prices, plan: Plan, position: Any, day: int, at_open: bool) -> float:
    return _valued_at(prices, position.owned, day, at_open) * _rate(plan, position.row, day)


@kernel_step
def _rate(plan: Plan, row: int, day: int) -> float:
    return float(plan.rates[plan.currency[row], day])


@kernel_step
def _replace_peer(prices: Prices, plan: Plan, position: Any, day: int) -> None:
    """Swap a random peer whose bars have ended for another. As idle cash, it would be too easy to beat."""
    if _can_enter(prices, position.row, day):
        value, position.owned = (
            position.shares * position.price,
            _random_peer(prices, plan, position.row, day),
        )
        position.price = _share_value(prices, plan, position, day, True)
        position.shares = value / position.price


@kernel_step
def _random_peer(prices: Prices, plan: Plan, row: int, day: int) -> int:
    """Draw a member that could be bought instead of `row` on this day. That may be `row` itself."""
    while True:
        peer = int(plan.peers[np.random.randint(plan.peer_range[row, 0], plan.peer_range[row, 1])])
        if peer == row or (
            day > prices.first[peer]
            and _can_enter(prices, peer, day)
            and prices.member[prices.base[peer] + day - 1]
        ):
            return peer
