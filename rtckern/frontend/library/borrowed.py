"""The functions that NumPy writes in Python, over others that can be traced. Its own code is traced
for them, just as a helper of the user's is."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from rtckern.frontend.library.common import Functions
from rtckern.frontend.python.flow import current_flow

_NAMES = """allclose apply_over_axes array_equal array_split atleast_1d atleast_2d atleast_3d
    column_stack diag_indices_from dsplit dstack fliplr flipud hstack iscomplex iscomplexobj isreal
    isrealobj ix_ logspace matrix_transpose meshgrid polyadd polyder polyint polysub resize
    rollaxis rot90 tril_indices_from triu_indices_from unstack vsplit vstack
    intersect1d setxor1d sort_complex union1d unique_all unique_counts unique_inverse
    unique_values""".split()
_OF_LINALG = "diagonal", "matrix_transpose", "outer", "trace", "vector_norm", "matrix_norm"


def _traced(function: Any, /, *args: Any, **keywords: Any) -> Any:
    flow = current_flow()
    was_in_numpy, flow.is_in_numpy = flow.is_in_numpy, True
    try:
        return flow.in_trace(function.__wrapped__)(*args, **keywords)
    finally:
        flow.is_in_numpy = was_in_numpy


FUNCTIONS: Functions = {
    function: partial(_traced, function)
    for function in (*attrgetter(*_NAMES)(np), *attrgetter(*_OF_LINALG)(np.linalg))
}
