"""The ops that only the compiler writes. The parameters of each are its arguments."""

import enum
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import Shape

PRIMITIVES: dict[str, Op] = {}


def _structural(name: str, parameters: str, doc: str, **more: Any) -> Op:
    PRIMITIVES[name] = Op(name, parameters, doc, kind=Kind.STRUCTURAL, public=False, **more)
    return PRIMITIVES[name]


def _pointwise(name: str, doc: str, code: dict[str, str], parameters: str = "x") -> Op:
    PRIMITIVES[name] = Op(name, parameters, doc, code=code, public=False)
    return PRIMITIVES[name]


def _movement(name: str, parameters: str, doc: str, derivatives: Sequence[str]) -> Op:
    traits: dict[str, Any] = {"kind": Kind.MOVEMENT, "carries_error": True, "public": False}
    PRIMITIVES[name] = Op(name, parameters, doc, derivatives=derivatives, **traits)
    return PRIMITIVES[name]


# These occur from the front end on.
OPERAND = _structural("operand", "", "The kernel's operand `name`, at `index`.")
CONSTANT = _structural("constant", "", "The number `value`.")
ARRAY = _structural("array", "", "The HostArray `array`.")
CHECK = _structural(
    "check",
    "",
    "Its first argument must hold; `names` name the rest for `text`. One that has the name of an "
    "`error` stands for the user's own `raise`.",
)
GUARD = _structural("guard", "x", "The graph is valid only while the host scalar x is `value`.")
VARIABLE = _structural(
    "variable", "x", "x, as a thing to differentiate by. No two are merged.", derivatives=("1",)
)
WEAKEN = _structural(
    "weaken", "x", "x, promoted as a Python scalar is.", derivatives=("1",), carries_error=True
)
CARRY = _structural(
    "carry", "x", "x at first, and then what its loop makes of it. No two are merged.",
    derivatives=("1",),
)  # fmt: skip
LOOP = _structural(
    "loop", "", "Runs while its first argument holds. Each carry that follows has its next value."
)
FINAL = _structural("final", "loop", "The carry at `index`, once the loop has ended.")

# These occur until types are inferred.
DOMAIN = _structural(
    "frame",
    "",
    "The shape that positions count in: the one that its arguments broadcast to. If they are all "
    "scalars, that of the domain that follows them, or else the one that the call asks for. One "
    "with a `role` only tells draws a loop's step, or the position that they start from.",
)
VJP = _structural(
    "vjp", "", "Gradients. It takes `outputs` outputs, as many upstream gradients, and variables."
)
IS_VIEW = _structural(
    "is_view",
    "x",
    "Whether NumPy makes the reshape x as a view, given the operands' strides. With an `axis`, it "
    "is x's stride along that instead.",
)
HELD = _structural(
    "held",
    "example",
    "What a script's `variable` holds as a `block` begins. The trace takes its type from example.",
)
RESULT = _structural("result", "x", "The gradient at `index` of a vjp.")
EXAMPLE = _structural("example", "x", "Any one entry along x's first axis.", derivatives=("1",))
BATCH = _structural(
    "batch", "x", "x for every choice of the examples that follow it, stacked.", derivatives=("1",)
)

# These occur once types are inferred.
SIZE_OF = _structural("size_of", "", "A `number` that follows from sizes, as a Python integer.")
IOTA = _structural("iota", "", "The position along `axis`, or in C order if that is None.")
RANDOM = _structural(
    "random",
    "seed, offset, position",
    "A number of the stream `draw`, from the C class `distribution`.",
    derivatives=("0", "0", "0"),
)
SEQUENCE = _structural(
    "sequence",
    "seed, offset, position, step",
    "As random, in a loop: each position has a sequence of numbers.",
    derivatives=("0", "0", "0", "0"),
)
CHECKED = _structural(
    "checked", "x", "The truth value x. Where it is false, the kernel reports `fault`.",
    derivatives=("0",),
)  # fmt: skip
BROADCAST = _structural(
    "broadcast", "x", "x in a larger `shape`.", derivatives=("1",), carries_error=True
)
RESHAPE = _structural(
    "reshape_to",
    "x",
    "x's elements, in C order, in a `shape`.",
    derivatives=("1",),
    carries_error=True,
)
STORE = _structural(
    "store",
    "x",
    "Writes x, broadcast and converted, to the buffer `name`, or its `box`. One that `is_awaited` "
    "is a routine's operand.",
)
CONTRACTION = _structural(
    "contraction", "a, b", "The sum of a * b along `axis`, which is kept.", derivatives=("1", "1")
)
ROUTINE = _structural(
    "routine",
    "",
    "The result at `part` of a `routine` on its arguments, or later of any `call`.",
    derivatives=("1", "1"),
)

# The five ops that move elements. Each reads its argument only at indices that exist.
VIEW = _movement("view", "x", "x at `offsets` plus `steps` times the index.", ["1"])
EXTEND = _movement("extend", "x", "x from `start` along `axis`, continued by `mode`.", ["1"])
UPDATE = _movement("update", "x, value", "x, with value in the place of its `box`.", ["1", "1"])
GATHER = _movement(
    "gather",
    "x",
    "x at the indices that follow it. An axis for which `axes` has a number takes no index, and "
    "runs along that axis of the result.",
    ["1"],
)
SCATTER = _movement(
    "scatter",
    "x, values, positions",
    "x, with values at positions in C order, as `combine` says. Negative positions are dropped.",
    ["1", "1", "0"],
)

# These occur from lowering on.
ARGUMENT = _structural("argument", "", "The launch argument at `index`.")
CONVERT = _structural("convert", "x", "x in another compute type.")
ROUND = _pointwise("round_to_storage", "x rounded to a narrow float.", {"f": "rounded<$S>($x)"})
SIDE = _pointwise("side", "-1 where x is negative, else 0.", {"i": "-($x < 0)"})
HALF_POWER = _pointwise(
    "half_power", "a ** b, for b of 1.5, -0.5 or -1.5.", {"f": "half_power($a, $b)"}, "a, b"
)
KEYS = _pointwise("keys", "The Philox keys of the seed x.", {"u": "keys_of($x)"})

# These occur in a stage's body.
LOAD = _structural("load", "", "An element of the input at `index`.")
LOAD_AT = _structural(
    "load_at", "table, offset, strided", "A table's element, at two offsets' sum."
)
QUOTIENT = _pointwise("quotient", "Of indices.", {"i": "$T($U($a) / $U($b))"}, "a, b")
REMAINDER = _pointwise("rest", "Of indices.", {"i": "$T($U($a) % $U($b))"}, "a, b")
WRAPPED = _pointwise("wrapped", "a % b, for a under 2 b.", {"i": "$a < $b ? $a : $a - $b"}, "a, b")
TOTAL = _structural("total", "", "What a reduction has found.")
NEIGHBOUR = _structural("neighbour", "x", "In a tiled stage, x at the point `offset` away.")
OVERLAY = _structural(
    "overlay",
    "x, value",
    "In a tiled stage, value at the points within all its `arcs`, and x elsewhere. If it "
    "`is_thin`, those are few.",
)

# These occur in a loop nest.
CONTENTS = _structural("contents", "", "What a `buffer` holds, as a block begins.")
ELEMENT = _structural("element", "", "The element at a `place`.")
INTEGER = _structural("integer", "", "A `number` that follows from counters and sizes.")
NONNEGATIVE = _structural("nonnegative", "", "Whether such a `number` is at least 0.")
COMBINED = _structural("combined", "total, term", "What a `reduction` makes of two values.")
NO_TERMS = _structural("no_terms", "", "What a `reduction` gives for no elements.")


class HostArray:
    """A constant array. It is a copy, and compares by its contents."""

    def __init__(self, values: np.ndarray[Any, Any]) -> None:
        self.values = np.array(values, values.dtype.newbyteorder("="), order="C")
        self.values.flags.writeable = False
        digest = hashlib.sha256(self.values.reshape(-1).view(np.uint8).data).digest()
        self.was_in_c_order = values.flags.c_contiguous
        self._key = self.values.dtype.name, self.values.shape, digest, self.was_in_c_order

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HostArray) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        # The sizes are left out, or each shape would have a source of its own.
        return f"<{self.values.ndim}-d {self.values.dtype} array>"


class Combine(enum.StrEnum):
    """Says what a scatter does with a value and the element at its position."""

    REPLACE = "replace"  # of several values for one position, any one stays
    ADD = "add"
    MAX = "max"  # for integers


class Rows(NamedTuple):
    """Says that a scatter's positions come in runs, each of which is kept or dropped as a whole."""

    length: int
    share: tuple[int, int]  # the fraction of them that it is expected to keep


class Strides(NamedTuple):
    """Says, for each axis of an array, its index at a view's origin and its step along each of the
    view's axes."""

    offsets: Shape
    steps: tuple[Shape, ...]
