# Recipes are lines of Python, which gets their arguments whole on every system. Windows has no sh.
set shell := ["python3", "-B", "-c"]
set windows-shell := ["py", "-B", "-c"]
set positional-arguments

# Gives run.py the recipe's name and its arguments
run := "import run, sys; sys.exit(run.main(sys.argv[1:]))"

[private]
default $just=just_executable():
    @import os, subprocess; subprocess.call([os.environ["just"], "--list", "--unsorted"])

# Fetch new bars, then update features and saved scans
refresh *args:
    @{{ run }}

# The same on a simulated market, offline
demo *args:
    @{{ run }}

# Browse runs, gaps, scans and charts
tui *args:
    @{{ run }}

# One query, or the DuckDB shell
sql *args:
    @{{ run }}

# Any other mdlake command
mdlake *args:
    @import run, sys; sys.exit(run.main(sys.argv[2:]))

# The tests
test *args:
    @{{ run }}

# The tests, ruff, mypy and import-linter
check:
    @{{ run }}

# The benchmarks
bench *args:
    @{{ run }}

# Spark and a real S3 server; slow
elsewhere:
    @{{ run }}

# The generated pages and the pictures
docs:
    @{{ run }}
