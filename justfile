set positional-arguments

run := if os_family() == "windows" { "py run.py" } else { "python3 run.py" }

[private]
default:
    @{{ quote(just_executable()) }} --list --unsorted

# Fetch new bars, then update features and saved scans
refresh *args:
    @{{ run }} refresh "$@"

# The same on a simulated market, offline
demo *args:
    @{{ run }} demo "$@"

# Browse runs, gaps, scans and charts
tui *args:
    @{{ run }} tui "$@"

# One query, or the DuckDB shell
sql *args:
    @{{ run }} sql "$@"

# Any other mdlake command
mdlake *args:
    @{{ run }} "$@"

# The tests
test *args:
    @{{ run }} test "$@"

# The tests, ruff, mypy and import-linter
check:
    @{{ run }} check

# The benchmarks
bench *args:
    @{{ run }} bench "$@"

# Spark and a real S3 server; slow
elsewhere:
    @{{ run }} test tests/sharing/elsewhere.py --numprocesses 0

# The generated pages and the screenshot
docs:
    @{{ run }} docs
