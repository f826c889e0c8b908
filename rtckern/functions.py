"""Every built-in op as a function. Type checkers read functions.pyi, which is generated."""

from rtckern.arrays.device_array import OWN
from rtckern.dispatch.op_calls import function_for
from rtckern.ops import VISIBLE

__all__ = sorted(VISIBLE)  # noqa: PLE0605
globals().update({name: function_for(op, name, OWN) for name, op in VISIBLE.items()})
