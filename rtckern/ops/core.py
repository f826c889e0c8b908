"""The ops of the table that the compiler itself writes or matches. Of any other op it knows only
what the record says."""

from rtckern.ir.operators import OPERATORS
from rtckern.ops import BUILTIN
from rtckern.ops.ufuncs import METHODS

# The algebra of gradients, of indices and of rewritten sums.
ADD = BUILTIN["add"]
SUB = BUILTIN["sub"]
MUL = BUILTIN["mul"]
DIV = BUILTIN["div"]
FMA = BUILTIN["fma"]
IDENTITY = BUILTIN["identity"]
NEGATION = BUILTIN["negation"]
POWER = BUILTIN["power"]
SQRT = BUILTIN["sqrt"]
EXP = BUILTIN["exp"]
LOG = BUILTIN["log"]
SQUARE = BUILTIN["square"]
LESS = BUILTIN["less"]
EQUAL = BUILTIN["equal"]
NOT_EQUAL = BUILTIN["not_equal"]
BITWISE_AND = BUILTIN["bitwise_and"]
BITWISE_OR = BUILTIN["bitwise_or"]
LEFT_SHIFT = BUILTIN["bitwise_left_shift"]
RIGHT_SHIFT = BUILTIN["bitwise_right_shift"]
WHERE = BUILTIN["where"]
SUM = BUILTIN["sum"]
PROD = BUILTIN["prod"]
AMAX = BUILTIN["amax"]
AMIN = BUILTIN["amin"]
GRADIENT_SUM = BUILTIN["gradient_sum"]
LOGICAL_AND = BUILTIN["logical_and"]
LOGICAL_OR = BUILTIN["logical_or"]
LOGICAL_NOT = BUILTIN["logical_not"]
ANY = BUILTIN["any"]
ZEROS_LIKE = BUILTIN["zero"]
SCALED_TANGENT = BUILTIN["scaled_tangent"]
MAX = BUILTIN["max"]
MIN = BUILTIN["min"]
MAGNITUDES = frozenset(BUILTIN[name] for name in ("abs", "fabs"))
MAXIMA = frozenset(BUILTIN[name] for name in ("amax", "amax_or_least"))
# No compiler can find an integer negation in these; see `is_above` in the templates.
NEVER_NEGATE = frozenset(
    BUILTIN[name] for name in "add where max min fmax fmin clip clip_below clip_above".split()
)
# For each order comparison, whether `where(compare(a, b), a, b)` is the larger of the two.
PICKS_LARGER = {
    BUILTIN[name]: name.startswith("greater")
    for name in "greater greater_equal less less_equal".split()
}
# Those that torch's autocast leaves in float32, since they can overflow 16 bits.
TOTALS = frozenset(BUILTIN[name] for name in "sum prod norm running_sum running_product".split())

NEAREST_WHOLE = frozenset(BUILTIN[name] for name in ("rint", "round"))
# The ops on floats whose results jump.
STEPS = (
    NEAREST_WHOLE
    | {op for op in BUILTIN.values() if op.code and set(op.derivatives) == {"0"}}
    | {BUILTIN[name] for name in "mod fmod sign heaviside copysign nextafter".split()}
)

# For each reduction or scan that has one, the op that does the same to two elements.
PAIRWISE = {op: BUILTIN[op.pairwise] for op in BUILTIN.values() if op.pairwise}

# For each op of two elements that has one, the name of the op that scans by it.
ACCUMULATION_OF = {
    BUILTIN[method.removesuffix(".accumulate")]: name
    for method, name in METHODS.items()
    if method.endswith(".accumulate")
}

# The reductions that a loop's own arithmetic may amount to.
SUMS = frozenset(BUILTIN[name] for name in ("sum", "gradient_sum", "running_sum"))
ORDER_FREE = tuple(BUILTIN[name] for name in "sum prod amax amin nanmax nanmin any all".split())

# Conversions.
CONVERSIONS = frozenset(BUILTIN[name] for name in "cast as_dtype in_place".split())
CAST = BUILTIN["cast"]
IN_PLACE = BUILTIN["in_place"]
BITCAST = BUILTIN["bitcast"]
DETACH = BUILTIN["detach"]
CAST_LIKE = BUILTIN["cast_like"]
CONJUGATE = BUILTIN["conj"]
REAL = BUILTIN["real"]
JUST_BELOW = BUILTIN["just_below"]
BELOW_ONE = BUILTIN["below_one"]

# What follows from shapes.
SIZE = BUILTIN["size"]
NDIM = BUILTIN["ndim"]
INDEX = BUILTIN["index"]
MATRIX_INDEX = BUILTIN["matrix_index"]
POSITIONS_OF = BUILTIN["positions"]

# What decides where NumPy puts an array's elements.
IMAG = BUILTIN["imag"]
RAVEL = BUILTIN["ravel"]
RESHAPE_ARRAY = BUILTIN["reshape"]
SQUEEZE = BUILTIN["squeeze"]
WRITES = frozenset(
    BUILTIN[name]
    for name in """setitem with_view with_masked with_along_axis in_place add_at subtract_at
        maximum_at minimum_at""".split()
)
ALWAYS_IN_C_ORDER = frozenset(BUILTIN[name] for name in "in_c_order zeros ones full".split())
# NumPy makes these of transposes, so their results need not follow their arguments' order.
IN_ANY_ORDER = frozenset(BUILTIN[name] for name in "cross linspace".split())
ROUNDINGS = frozenset(BUILTIN[name] for name in "round round_to".split())

# The composites whose general case is right for arrays without elements too.
TAKE_EMPTY = WRITES | frozenset(
    BUILTIN[name]
    for name in """getitem masked dot matmul matvec vecmat vecdot vdot inner outer tensordot einsum
        flip transpose swapaxes moveaxis expand_dims broadcast_to ordered_like full zeros ones
        arange take concatenate ravel true_positions""".split()
)

NEED_ELEMENTS = frozenset(BUILTIN[name] for name in ("argmax", "argmin"))

# What a compiled loop reads as arithmetic on its counters. A sum has a factor for each operand.
LINEAR_FACTORS = {ADD: (1, 1), SUB: (1, -1), NEGATION: (-1,), IDENTITY: (1,)}
PASS_SCALARS_ON = frozenset(BUILTIN[name] for name in ("getitem", "reshape", "identity"))
MOD = BUILTIN["mod"]
INDEX_FUNCTIONS = {MUL: "PRODUCT", BUILTIN["floor_divide"]: "QUOTIENT", MOD: "REMAINDER"}
DIVISIONS = frozenset((DIV, BUILTIN["floor_divide"], MOD))
BITWISE = frozenset(op for name, op in BUILTIN.items() if name.startswith("bitwise_"))
BITWISE_NOT = BUILTIN["bitwise_not"]
# Each comparison of integers a and b, as (signs, margin, is_negated). It holds if
# `sign * (a - b) >= margin` for every sign. With `is_negated`, it holds if that fails.
ORDERINGS = {
    LESS: ((-1,), 1, False),
    BUILTIN["less_equal"]: ((-1,), 0, False),
    BUILTIN["greater"]: ((1,), 1, False),
    BUILTIN["greater_equal"]: ((1,), 0, False),
    EQUAL: ((1, -1), 0, False),
    NOT_EQUAL: ((1, -1), 0, True),
}

# Python's syntax.
GETITEM = BUILTIN["getitem"]
SETITEM = BUILTIN["setitem"]
TRUE_POSITIONS = BUILTIN["true_positions"]
UNSET = BUILTIN["unset"]
WITH_VIEW = BUILTIN["with_view"]
OPERATOR_OF = {BUILTIN[name]: row for name, row in OPERATORS.items()}

# The composites, other than views, of whose result an element needs one element of each operand.
_LOCAL_NAMES = "setitem with_view masked with_masked full zeros ones ordered_like arange linspace"
LOCAL_COMPOSITES = frozenset(BUILTIN[name] for name in _LOCAL_NAMES.split())

# The composites by which a stencil reaches its neighbours.
SHIFTS = frozenset(BUILTIN[name] for name in "getitem roll pad diff gradient".split())
