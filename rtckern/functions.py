"""Every built-in op as a function. Type checkers read functions.pyi, which is generated."""

from rtckern.arrays.device_array import DEVICE_ARRAYS
from rtckern.op_functions import function_for
from rtckern.ops import PUBLIC

# `import *` leaves `complex` alone, because programs also use it as a dtype and in `isinstance`.
__all__ = sorted(PUBLIC.keys() - {"complex"})  # noqa: PLE0605
globals().update({name: function_for(op, name, DEVICE_ARRAYS) for name, op in PUBLIC.items()})
