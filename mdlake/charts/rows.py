"""Charts with one row to a value: bars, intervals and sparklines."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from mdlake.charts.canvas import DOWN, FAINT, UP, Canvas, Label, Scale, Values, known, stacked

EIGHTHS = " ▁▂▃▄▅▆▇█"
Estimate = tuple[float | None, float | None, float | None]  # low, middle, high


def bars(values: Mapping[str, float | None], width: int, label: Label = "{:,.4g}".format) -> Text:
    """Each value as a bar to the left or right of a zero line."""
    captions = [label(value) if known(value) else "" for value in values.values()]
    canvas, scale, zero = _rows_around_zero(list(values), captions, width, list(values.values()))
    for row, value in enumerate(reversed(list(values.values()))):
        if known(value) and value:
            end = scale.step(value, canvas.width)
            for column in range(zero + 1, end + 1) if value > 0 else range(end, zero):
                canvas.put(column, row, "■", UP if value > 0 else DOWN)
    return _captioned(list(values), captions, canvas, width)


def intervals(estimates: Mapping[str, Estimate], width: int, label: Label = "{:,.4g}".format) -> Text:
    """Each estimate within its interval. The dot is filled where the interval leaves zero out."""
    captions = [_interval_text(*estimate, label) for estimate in estimates.values()]
    every = [value for estimate in estimates.values() for value in estimate]
    canvas, scale, zero = _rows_around_zero(list(estimates), captions, width, every)
    for row, (low, middle, high) in enumerate(reversed(list(estimates.values()))):
        style = ""
        if known(low) and known(high):
            style = UP if low > 0 else DOWN if high < 0 else ""
            left, right = scale.step(low, canvas.width), scale.step(high, canvas.width)
            for column in range(left, right + 1):
                glyph = "├" if column == left else "┤" if column == right else "┼" if column == zero else "─"
                canvas.put(column, row, glyph, style)
        if known(middle):
            canvas.put(scale.step(middle, canvas.width), row, "●" if style else "○", style)
    return _captioned(list(estimates), captions, canvas, width)


def sparkline(values: Values, width: int, levels: int = 8) -> Text:
    """A longer series is sampled evenly, up to and with its last value."""
    count = min(len(values), width)
    sampled = [values[(at + 1) * len(values) // count - 1] for at in range(count)]
    scale = Scale.over(sampled)
    return Text("".join(EIGHTHS[scale.step(value, levels) + 1] if known(value) else " " for value in sampled))


def _interval_text(low: float | None, middle: float | None, high: float | None, label: Label) -> str:
    if not known(middle):
        return ""
    return label(middle) + (f" ({label(low)} to {label(high)})" if known(low) and known(high) else "")


def _rows_around_zero(
    names: Sequence[str], captions: Sequence[str], width: int, values: Values
) -> tuple[Canvas, Scale, int]:
    canvas = Canvas(max(width - _widest(names) - _widest(captions) - 4, 1), len(names))
    scale = Scale.over(values, [0.0])
    zero = scale.step(0, canvas.width)
    for row in range(canvas.height):
        canvas.put(zero, row, "│", FAINT)
    return canvas, scale, zero


def _captioned(names: Sequence[str], captions: Sequence[str], canvas: Canvas, width: int) -> Text:
    rows = [
        Text.assemble(set_cell_size(name, _widest(names)), "  ", row, "  ", caption.rjust(_widest(captions)))
        for name, row, caption in zip(names, canvas.rows(), captions, strict=True)
    ]
    return stacked(rows, width)


def _widest(texts: Sequence[str]) -> int:
    return max(map(cell_len, texts), default=0)
