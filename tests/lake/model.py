"""What a lake should hold, in dicts. A place is an instrument's id, a day, and "bar" or an action's kind."""

from dataclasses import dataclass

from pytest import approx

FIX, IMPORT, PROVIDER = 0, 1, 2  # the lowest rank wins
BAR = "bar"
# One statement reads one commit.
EVERYTHING = """
    select instrument_id, date, 'bar', [b.open, b.high, b.low, b.close, b.volume], a.close, f.adj_close
    from bars_1d b left join adjusted_1d a using (instrument_id, date)
    left join features_1d f using (instrument_id, date)
    union all select instrument_id, date, kind, [value], null, null from actions
"""


@dataclass(eq=False)
class Entry:
    values: list | None  # None where a fix has removed the bar
    rank: int


def same(left, right):
    return left == right if left is None or right is None else left == approx(right, rel=1e-6)


def read(lake):
    """The values by place, having checked that they are adjusted by the textbook."""
    rows = lake.sql(EVERYTHING).rows()
    held = {row[:3]: row[3] for row in rows}
    assert len(held) == len(rows), "A row is there twice."
    steps = {place: _step(held, *place) for place in held if place[2] != BAR}
    # Features reach from an instrument's last bar as far back as its settings say.
    starts = {owner: day for owner, day, kind, *_ in sorted(rows) if kind == BAR}
    starts |= {owner: day for owner, day, *_, featured in sorted(rows, reverse=True) if featured is not None}
    for owner, day, kind, values, adjusted, featured in rows:
        if kind == BAR:
            close = values[3]
            for (holder, ex_date, _), step in steps.items():
                close *= step if holder == owner and ex_date > day else 1
            assert adjusted == approx(close, rel=1e-6), (owner, day)
            assert day < starts[owner] or featured == approx(close, rel=1e-6), (owner, day, featured)
    return held


def _step(held, owner, ex_date, kind):
    [value] = held[owner, ex_date, kind]
    if kind == "split":
        return 1 / value
    before = [day for holder, day, what in held if (holder, what) == (owner, BAR) and day < ex_date]
    if not before:
        return 1
    [ratio] = held.get((owner, ex_date, "split"), [1])
    return 1 - value / (held[owner, max(before), BAR][3] / ratio)


class Model:
    def __init__(self):
        self.entries = {}
        self.journal = {}  # by run: the entry before and after it, at each place that it changed

    def values(self, place):
        return self.entries[place].values if self.entries.get(place) else None

    def days(self, owner):
        return sorted(place[1] for place in self.entries if place[::2] == (owner, BAR) and self.values(place))

    def winners(self, offered, rank):
        """The entries that a source's values, by place, should bring."""

        def wins(old, values):
            return not old or rank < old.rank or (rank == old.rank and not same(values, old.values))

        return {
            place: Entry(values, rank)
            for place, values in offered.items()
            if wins(self.entries.get(place), values)
        }

    def undoing(self, run):
        return {place: old for place, (old, new) in self.journal[run].items() if self.entries[place] is new}

    def settle(self, held, must, may, run=None):
        """Take on the changes that the lake `must` have made, and those of `may` that it has."""
        made = must | {
            place: entry
            for place, entry in may.items()
            if not same(held.get(place), self.values(place)) and same(held.get(place), entry and entry.values)
        }
        if run and made:
            self.journal[run] = {place: (self.entries.get(place), entry) for place, entry in made.items()}
        self.entries |= made

    def check(self, held):
        places = sorted(held.keys() | self.entries.keys())
        wrong = {
            at: (held.get(at), self.values(at)) for at in places if not same(held.get(at), self.values(at))
        }
        assert not wrong, f"In the lake, and in the model: {wrong}"
