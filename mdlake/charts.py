"""Terminal charts for your own code. Each function returns Rich text of the size that you ask for."""

from mdlake.render.candles import candles
from mdlake.render.charts import bars, intervals, lines, sparkline

__all__ = ["bars", "candles", "intervals", "lines", "sparkline"]
