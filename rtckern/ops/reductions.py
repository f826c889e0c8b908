"""Reductions, and the ops with which gradients undo reductions and broadcasts.

A reduction's code combines two partial results, `a` and `b`.
"""

from rtckern.ops.record import Op
from rtckern.ops.rules import dividing, logical, promoted, summing

_PARAMETERS = "x, axis=None, *, keepdims=False"
_ADD = {"iu": "T(U(a) + U(b))", "fc": "a + b"}
_ZERO = {"iufc": "T(0)"}


def _shared_among_ties(name: str) -> str:
    return (
        f"hit = x == {name}(x, axis, keepdims=True);"
        "where(hit, one(x) / cast(sum(hit, axis, keepdims=True), 'float32'), 0)"
    )


# The product of the others, without dividing by a zero.
_PROD_SLOPE = """
    nil = x == 0; zeros = sum(nil, axis, keepdims=True)
    rest = prod(where(nil, 1, x), axis, keepdims=True)
    vanishing = sum(where(nil, x, 0), axis, keepdims=True)
    others = zeros - nil
    where(others > 1, 0, rest / where(nil, 1, x) * where(others, vanishing - where(nil, x, 0), 1))
"""

# fmt: off
OPS = (
    Op("sum", _PARAMETERS, "The sum over axes.", summing, _ADD, ("1",), identity=_ZERO),
    Op("mean", _PARAMETERS, "The mean over axes.", dividing, _ADD, ("1 / count(x, axis)",),
       identity=_ZERO, averages=True),
    Op("prod", _PARAMETERS, "The product over axes.", summing,
       {"iu": "T(U(a) * U(b))", "fc": "a * b"}, (_PROD_SLOPE,), identity={"iufc": "T(1)"}),
    Op("amax", _PARAMETERS, "The largest element over axes; NaN wins.", promoted,
       {"biuf": "larger(a, b)"}, (_shared_among_ties("amax"),), allows_empty=False,
       identity={"bu": "T(0)", "i": "T(U(1) << (8 * sizeof(T) - 1))", "f": "-infinity<T>()"}),
    Op("amin", _PARAMETERS, "The smallest element over axes; NaN wins.", promoted,
       {"biuf": "smaller(a, b)"}, (_shared_among_ties("amin"),), allows_empty=False,
       identity={"bu": "T(-1)", "i": "T((U(1) << (8 * sizeof(T) - 1)) - 1)", "f": "infinity<T>()"}),
    Op("any", _PARAMETERS, "Whether any element over axes is not 0.", logical,
       {"b": "a | b"}, ("0",), identity={"b": "false"}),
    Op("all", _PARAMETERS, "Whether no element over axes is 0.", logical,
       {"b": "a & b"}, ("0",), identity={"b": "true"}),
    Op("count", "x, axis", "How many elements a reduction takes in.", slopes=("0",), public=False),
    Op("spread", "x, like, axis, keepdims", "x broadcast to like, across the axes it lost.",
       slopes=("1", "0"), carries_error=True, public=False),
    Op("sum_to", "x, like", "x summed to the shape of like, in its dtype.", None, _ADD, ("1", "0"),
       identity=_ZERO, carries_error=True, public=False),
)
# fmt: on
