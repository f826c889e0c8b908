"""Lower reductions and scans. A tiny reduction is unrolled, and a product keeps its exponent."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

from rtckern.ir.dtypes import (
    FLOAT32,
    UINT8,
    tuple_of,
)
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    CONVERT,
    IOTA,
    VIEW,
    Strides,
)
from rtckern.ir.shapes import Shape, padded
from rtckern.ir.types import Type
from rtckern.ops.core import (
    PAIRWISE,
    PROD,
    SUM,
)
from rtckern.ops.ranges import range_of
from rtckern.ops.scans import AFFINE_MAP, COMPOSITION, IMAGE_OF_ZERO, RECURRENCE, RUNNING_PRODUCT
from rtckern.ops.tuples import RUNNING_SCALED_PRODUCT, SCALED_OF, SCALED_PRODUCT, UNSCALED
from rtckern.transforms.convert import Converter, Value

_MOST_UNROLLED = 9  # elements of a reduction
_MOST_IN_TABLE = 32  # the same, if only a small table has that axis
_MOST_LOOKED_AT = 16  # nodes, to find that out


def _is_over_table(terms: Node, axes: Shape) -> bool:
    """Tell whether a reduction's terms differ along its axes only by a few ops on small tables."""

    def varies(node: Node) -> bool:
        shape = padded(node.type.shape, len(terms.type.shape))
        return any(shape[axis] != 1 for axis in axes)

    waiting = [terms]
    for _ in range(_MOST_LOOKED_AT):
        if not waiting:
            return True
        node = waiting.pop()
        if node.op is IOTA or math.prod(node.type.shape) <= _MOST_IN_TABLE:
            continue
        if node.op.kind is not Kind.POINTWISE and node.op is not CONVERT:
            return False
        waiting += filter(varies, node.args)
    return False


class ReductionLowering(Converter):
    def __init__(self, unrolls: bool, has_counters: bool) -> None:
        super().__init__()
        self.unrolls, self.has_counters = unrolls, has_counters

    def reduce(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, shape = node.type.dtype, node.args[0].type.shape
        total = self.promoted(args[0], dtype)
        if axes := tuple(axis for axis in node.attrs["axis"] if shape[axis] != 1):
            result, whole = Type(dtype.widened, node.type.shape), self._in_shape(total, shape)
            if (
                self.unrolls
                and (dtype.kind != "V" or _is_over_table(whole, axes))
                and (terms := self._terms(whole, axes, result.shape))
            ):
                is_count = node.op is SUM and dtype.is_integer and range_of(whole) == (0, 1)
                total = self._count(terms) if is_count else self._in_turn(node.op, terms)
            elif node.op is PROD and dtype.kind in "fc":
                total = self._scaled(SCALED_PRODUCT, whole, {"axis": axes}, result)
            else:
                total = self.add(node.op, (whole,), {"axis": axes}, result)
        return Value(dtype, total, is_rounded=False)

    def scan(self, node: Node, args: Sequence[Value]) -> Value:
        dtype, shape, op = node.type.dtype, node.type.shape, node.op
        terms, wide = [self.promoted(arg, dtype) for arg in args], dtype.widened
        axes = tuple(axis for axis in node.attrs["axis"] if shape[axis] != 1)
        if not axes or 0 in shape:
            first = self.literal(wide.numpy.type(op is RUNNING_PRODUCT).item(), wide)
            return Value(
                dtype, first if node.attrs.get("exclusive") else terms[0], is_rounded=False
            )
        if op is RUNNING_PRODUCT and dtype.kind in "fc":
            whole, attrs = self._in_shape(terms[0], shape), {**node.attrs, "axis": axes}
            total = self._scaled(RUNNING_SCALED_PRODUCT, whole, attrs, Type(wide, shape))
            return Value(dtype, total, is_rounded=False)
        if op is RECURRENCE:
            op = COMPOSITION
            terms = [self._emit(AFFINE_MAP, wide, tuple_of("AffineMap", wide), terms)]
        result = Type(terms[0].type.dtype if op is COMPOSITION else wide, shape)
        total = self.add(
            op, (self._in_shape(terms[0], shape),), {**node.attrs, "axis": axes}, result
        )
        if op is COMPOSITION:
            total = self._emit(IMAGE_OF_ZERO, result.dtype, wide, [total])
        return Value(dtype, total, is_rounded=False)

    def _in_turn(self, reduction: Op, terms: Sequence[Node]) -> Node:
        pairwise, dtype = PAIRWISE[reduction], terms[0].type.dtype
        return reduce(lambda a, b: self._emit(pairwise, dtype, dtype, [a, b]), terms)

    def _count(self, truths: Sequence[Node]) -> Node:
        """Add up a few ones and zeros. A GPU turns a comparison into a float at no cost."""
        dtype = truths[0].type.dtype
        total = self._in_turn(SUM, [self._cast(truth, dtype, FLOAT32) for truth in truths])
        return self._cast(self._cast(total, FLOAT32, UINT8), UINT8, dtype)

    def _scaled(self, op: Op, factors: Node, attrs: Any, result: Type) -> Node:
        """Multiply floats along axes, each with an exponent of its own."""
        scaled = tuple_of("Scaled", result.dtype)
        lifted = self._emit(SCALED_OF, result.dtype, scaled, [factors])
        product = self.add(op, (lifted,), attrs, Type(scaled, result.shape))
        return self._emit(UNSCALED, scaled, result.dtype, [product])

    def _terms(self, node: Node, axes: Shape, total: Shape) -> list[Node]:
        """Return the elements of a tiny reduction as views, or nothing for a longer one."""
        shape: Any = node.type.shape
        count = math.prod(shape[axis] for axis in axes)
        # The total of a slice such as `x[:i]` would get a kernel for each of its lengths.
        may_grow = self.has_counters and math.prod(total) == 1
        is_tiny = count <= _MOST_UNROLLED or (
            count <= _MOST_IN_TABLE and not may_grow and _is_over_table(node, axes)
        )
        if 0 in shape or not is_tiny:
            return []
        rank = len(shape)
        steps = tuple(
            tuple(int(m == n and total[n] != 1) for n in range(rank)) for m in range(rank)
        )
        origins = product(*(range(size if n in axes else 1) for n, size in enumerate(shape)))
        term_type = Type(node.type.dtype, total)
        return [
            self.add(VIEW, (node,), {"strides": Strides(origin, steps)}, term_type)
            for origin in origins
        ]
