"""NumPy's functions that no kernel can hold, each with the nearest thing that works."""

_IN_FUNCTIONS = "call NumPy's function from a Python function that is given to rk.fuse"
_GENERAL = "only Hermitian matrices are decomposed; use eigh or eigvalsh if yours is one"
_LOOPS = "it takes functions, so call it from a Python function that is given to rk.fuse"

_FAMILIES = {
    "while_loop fori_loop associative_scan": _LOOPS,
    "nonzero flatnonzero argwhere compress extract lstsq": _IN_FUNCTIONS,
    "unique isin intersect1d setdiff1d setxor1d union1d": _IN_FUNCTIONS,
    "linalg.eig linalg.eigvals": _GENERAL,
}

WHY_UNFUSABLE = {name: why for names, why in _FAMILIES.items() for name in names.split()}
