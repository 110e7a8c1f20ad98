"""Live ticks, from an exchange's WebSocket to stored candles. A trade passes these modules in turn.

1. `feed` keeps the connections open, and `venues` decodes their messages.
2. `normalizer` validates each trade and drops repeats. `backfill` fetches the trades that `trade_ids` shows
   to be missing, and `quarantine` keeps the messages that cannot be used.
3. `stream` carries batches of ticks to each consumer, through Redis or in memory.
4. `writer` stores them.
5. `compaction` merges the stored files, and builds bars with `candles`.

`stages` starts and stops all this for what `subscription` selects. `monitors` raises alerts from the checks
in `health`, and `status` shows the running stream to other processes.
"""
