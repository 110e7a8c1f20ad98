"""Terminal charts for use in your own code. Each is Rich text of the size that the caller asks for."""

from mdlake.render.charts import bars, candles, intervals, lines, sparkline

__all__ = ["bars", "candles", "intervals", "lines", "sparkline"]
