"""Every built-in op as a function. Type checkers read functions.pyi, which is generated."""

from rtckern.op_calls import function_for
from rtckern.ops import VISIBLE

__all__ = sorted(VISIBLE)  # noqa: PLE0605
globals().update({name: function_for(op, name) for name, op in VISIBLE.items()})
