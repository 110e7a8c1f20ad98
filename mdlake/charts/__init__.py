"""Terminal charts, as Rich text of the size that the caller asks for.

They use the terminal's own named colours, so they suit light and dark themes, and whatever a colour tells
is also told by a shape.
"""

from mdlake.charts.rows import bars, intervals, sparkline
from mdlake.charts.series import candles, lines

__all__ = ["bars", "candles", "intervals", "lines", "sparkline"]
