-- What the newest run held, skipped or flagged, and why.
select symbol, timeframe, outcome, check_name, reason, rows
from run_checks
where run = (select max(run) from runs)
order by outcome, symbol;
