"""Fetching a whole market's daily bars with one request for each day.

1. `plan.py` decides which instruments are cheaper to fetch by the day, and which days they need.
2. `load.py` requests those days with their splits and dividends, and commits as it goes.
3. `deliver.py` turns the replies into batches for the merge.
4. `progress.py` records what has been read, so that a later run goes on from there.
5. `audit.py` spends what is left of the night's requests on reading older days again.
"""
