-- view: doubts
select symbol, cause, date, since, reason, replace(command, 'SYMBOL', symbol) as command,
    level = 'serious' as serious, instrument_id
from $doubts join $instruments using (instrument_id)
where settled_by is null and level != 'watched'

-- view: audits
select symbol, audited, instrument_id
from $audits join $instruments using (instrument_id)

-- view: pending_corrections
select symbol, t.* exclude (instrument_id), instrument_id
from $pending_corrections as t join $instruments using (instrument_id)
