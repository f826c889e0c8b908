"""Find the op that a stored graph names."""

from collections.abc import Mapping
from typing import Any

from rtckern.errors import BadValue
from rtckern.ir.encoding import StoredOp, decode, encode
from rtckern.ir.node import NO_ATTRS
from rtckern.ir.op import Custom, Op
from rtckern.ir.primitives import PRIMITIVES
from rtckern.ops import BUILTIN
from rtckern.ops.custom import custom_op

_OPS = {**BUILTIN, **PRIMITIVES}


def stored_op(stored: StoredOp, retired: Mapping[str, Op] = NO_ATTRS) -> Op:
    """Return the op for a stored name or definition. The `retired` ops are looked at first."""
    if isinstance(stored, dict):
        return custom_op(Custom(**stored))
    if op := retired.get(stored) or _OPS.get(stored):
        return op
    raise BadValue(f"this kernel uses the op {stored!r} of a newer rtckern; upgrade to load it")


def decode_value(plain: Any) -> Any:
    """Read back what `encode_value` gave."""
    return decode(([], plain), stored_op)


def encode_value(value: Any) -> Any:
    """Return a value that holds no node, such as a scalar or an op, as plain data."""
    return encode(value)[1]
