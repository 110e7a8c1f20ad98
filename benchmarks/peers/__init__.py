"""mdlake beside ArcticDB, TA-Lib, Qlib and yfinance. `just bench peers JOB` runs one job."""
