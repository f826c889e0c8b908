"""Every table of the speed page, by the name that `--only` takes."""

from benchmarks.tables import (
    algebra,
    calls,
    cpu,
    element_loops,
    elementwise,
    first_calls,
    formulas,
    frameworks,
    functions,
    loops,
    random_numbers,
    sweeps,
)

_MODULES = (
    *(formulas, loops, algebra, elementwise, functions, sweeps),
    *(random_numbers, element_loops, frameworks, calls, first_calls, cpu),
)
TABLES = {name: table for module in _MODULES for name, table in module.TABLES.items()}
