"""A call for each parameter of the NumPy functions that rtckern takes, and for all of `ndarray`.

A sample is Python text over `x`, a float32 array of shape (3, 4), and the names in `MODULES`.
"""

import copy
import inspect
import operator
import pickle

import numpy as np

from rtckern.frontend.numpy_calls import numpy_name, op_name
from rtckern.ops.spellings import SUBMODULE_FUNCTIONS

MODULES = {"np": np, "copy": copy, "operator": operator, "pickle": pickle}

V, INTEGERS, Z = "x[0]", "(abs(x) * 2 % 3).astype('i8')", "(x + 1j * x[::-1])"
HOLES = "np.where(x > 0.5, np.nan, np.where(x < -1, -np.inf, np.where(x < 0, np.inf, x)))"
GAPS, SORTED = "np.where(x == x[0, 1], np.nan, x)", "np.cumsum(abs(x[0]))"
DEFINITE = "x @ x.T"

# The arguments that a function needs. A name that is not here gets `x`.
REQUIRED = {
    "arange": {"start_or_stop": "1", "stop": "7", "like": "x"},
    "astype": {"dtype": "np.float32"},
    "bincount": {"x": f"{INTEGERS}[0]", "minlength": "3"},
    "broadcast_to": {"shape": "(2, 3, 4)"},
    "clip": {"a_min": "-0.5", "a_max": "0.5"},
    "concatenate": {"arrays": "[x, x * 2]"},
    "cross": {"a": "x[:, 1:]", "b": "x[:, :3] * 2"},
    "dot": {"b": "x.T"},
    "expand_dims": {"axis": "1"},
    "full": {"shape": "(2, 3)", "fill_value": "x[0, 0]", "like": "x"},
    "full_like": {"fill_value": "2.5"},
    "histogram": {"range": "(-2, 2)"},
    "hsplit": {"indices_or_sections": "[1]"},
    "imag": {"val": Z},
    "angle": {"z": Z},
    "interp": {"xp": SORTED, "fp": "x[1]"},
    "lib.stride_tricks.sliding_window_view": {"window_shape": "(2, 2)"},
    "linalg.cross": {"x1": "x[:, 1:]", "x2": "x[:, :3] * 2"},
    "linalg.matmul": {"x2": "x.T"},
    "linalg.solve": {"a": DEFINITE},
    "linalg.tensordot": {"axes": "(1, 1)"},
    "linspace": {"start": V, "stop": "x[1]", "num": "3"},
    "moveaxis": {"source": "0", "destination": "1"},
    "nan_to_num": {"x": HOLES},
    "ones": {"shape": "(2, 3)", "like": "x"},
    "packbits": {"a": "x > 0"},
    "pad": {"pad_width": "1"},
    "piecewise": {"condlist": "[x < 0]", "funclist": "[lambda it: -it, 2]"},
    "polyval": {"p": V},
    "repeat": {"repeats": "2"},
    "reshape": {"shape": "(2, 6)"},
    "roll": {"shift": "1"},
    "searchsorted": {"a": SORTED},
    "select": {"condlist": "[x < 0]", "choicelist": "[x]"},
    "split": {"indices_or_sections": "[1]"},
    "squeeze": {"a": "x[None, :, :1]"},
    "stack": {"arrays": "[x, x * 2]"},
    "swapaxes": {"axis1": "0", "axis2": "1"},
    "take": {"indices": f"{INTEGERS}[0]"},
    "take_along_axis": {"indices": INTEGERS, "axis": "1"},
    "tensordot": {"axes": "(1, 1)"},
    "tile": {"reps": "2"},
    "unpackbits": {"a": "(abs(x) * 70 % 256).astype('u1')"},
    "where": {"condition": "x > 0", "x": "x", "y": "x * 2"},
    "zeros": {"shape": "(2, 3)", "like": "x"},
    **{f"linalg.{name}": {"a": DEFINITE} for name in "cholesky det eigvalsh inv slogdet".split()},
    **{f"nan{name}": {"a": GAPS} for name in "max mean median min std sum var".split()},
    # NumPy leaves the order within each part open, so every element is asked for.
    **{name: {"a": "x[:2, :2]", "kth": "(0, 1)"} for name in ("partition", "argpartition")},
    "percentile": {"q": "30"},
    "quantile": {"q": "0.3"},
    "nanpercentile": {"a": GAPS, "q": "30"},
    "nanquantile": {"a": GAPS, "q": "0.3"},
    "unwrap": {"p": "x * 4"},
}

# Values for an optional parameter. A dictionary gives other arguments beside it.
OPTIONAL = {
    "append": ["2.0"],
    "axes": ["(1, 0)", "(0, 1)"],
    "axis": ["0", "-1"],
    "axis1": [{"axis1": "1", "axis2": "0"}],
    "axis2": [{"axis1": "1", "axis2": "0", "offset": "1"}],
    "axisa": ["0"],
    "axisb": ["0"],
    "axisc": ["0"],
    "atol": ["0.5"],
    "aweights": [f"abs({V})"],
    "bias": ["True"],
    "bins": ["4", "[-1, 0, 0.5, 2]"],
    "bitorder": ["'little'"],
    "casting": ["'unsafe'", "'no'"],
    "copy": ["True", "False"],
    "correction": ["1"],
    "count": ["5", "-3", "200"],
    "ddof": ["1"],
    "decimals": ["1"],
    "default": ["7"],
    "deg": ["True"],
    "density": ["True"],
    "device": ["'cpu'"],
    "discont": ["5.0"],
    "dtype": ["'f8'"],
    "dx": ["0.5"],
    "edge_order": ["2"],
    "endpoint": ["False"],
    "equal_nan": ["True"],
    "fweights": ["[1, 2, 1, 3]"],
    "initial": ["0.75"],
    "k": ["1"],
    "keepdims": ["True"],
    "kind": ["'stable'", "'introselect'"],
    "left": ["-9"],
    "like": [],
    "mean": ["x[:1, :1]"],
    "method": ["'nearest'"],
    "mode": ["'wrap'"],
    "n": ["0", "2"],
    "nan": ["5.0"],
    "neginf": ["-6.0"],
    "norm": ["'ortho'", "'forward'"],
    "offset": ["1"],
    "ord": [{"ord": "1", "axis": "0"}],
    "order": ["'C'", "'F'", "'A'", "'K'"],
    "overwrite_input": ["False"],  # With True, NumPy leaves the input undefined.
    "period": ["2.0"],
    "posinf": ["6.0"],
    "prepend": ["2.0"],
    "retstep": ["True"],
    "returned": ["True"],
    "right": ["9"],
    "rcond": ["0.5"],
    "rowvar": ["False"],
    "rtol": ["0.5"],
    "s": [{"s": "(4, 2)", "axes": "(1, 0)"}],
    "shape": ["(5,)", "(2, 5)"],
    "side": ["'right'"],
    "sorter": ["[0, 1, 2, 3]"],
    "stable": ["True"],
    "descending": [{"descending": "True", "stable": "True"}],
    "step": ["2"],
    "subok": ["True", "False"],
    "UPLO": ["'U'"],
    "upper": ["True"],
    "weights": ["abs(x)"],
    "where": ["x > -1"],
    "writeable": ["True"],
    "y": ["x * x"],
}
OWN_OPTIONAL = {
    "bincount": {"weights": [V]},
    "clip": {key: [{key: "0.25", "a_min": None, "a_max": None}] for key in ("min", "max")},
    "lib.stride_tricks.sliding_window_view": {"axis": ["(1, 0)"]},
    "linalg.pinv": {"hermitian": [{"a": DEFINITE, "hermitian": "True"}]},
    "squeeze": {"axis": ["0"]},
    "trapezoid": {"x": [SORTED]},
    **{name: {"order": ["None"]} for name in ("sort", "argsort", "partition", "argpartition")},
    **{
        name: {"weights": [{"weights": "abs(x)", "axis": "1", "method": "'inverted_cdf'"}]}
        for name in ("percentile", "quantile", "nanpercentile", "nanquantile")
    },
    **{
        name: {"where": [{"where": "x > -1", "initial": "0.75"}]}
        for name in "amax amin max min nanmax nanmin".split()
    },
}
# The first three give vectors only up to their signs, and the others take no array by a name.
TESTED_ELSEWHERE = "linalg.eigh linalg.qr linalg.svd einsum fft.fftfreq fft.rfftfreq".split()
# Calls with what a signature does not name.
VARIADIC = [
    "np.einsum('ij,kj', x, x, dtype='f8')",
    "np.einsum('ij->ji', x)",
    "np.gradient(x, 0.5, 2.0)",
    "np.pad(x, 1, constant_values=3)",
    "np.pad(x, 1, 'reflect', reflect_type='odd')",
    "np.clip(x, 0, 1, dtype='f8')",
    "np.piecewise(x, [x < 0], [lambda it, k: it * k], 3)",
    "np.piecewise(x, [x < 0], [lambda it, k: it * k], k=3)",
]


def functions():
    """Every function of NumPy's that has an op. Ufuncs all share one signature."""
    names = *np.__all__, *SUBMODULE_FUNCTIONS
    functions = [operator.attrgetter(name)(np) for name in names]
    functions = [
        function
        for function in functions
        if inspect.isroutine(function) or hasattr(function, "__wrapped__")
    ]
    functions = {function for function in functions if numpy_name(function) not in TESTED_ELSEWHERE}
    return sorted(filter(op_name, functions), key=numpy_name)


def calls_of(function):
    """Yield the name of a parameter, or None for the plain call, and a call's arguments."""
    name, parameters = numpy_name(function), inspect.signature(function).parameters
    named = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = {p.name: "x" for p in named if p.default is p.empty} | REQUIRED.get(name, {})
    yield None, required
    for parameter in (p.name for p in named if p.name not in required):
        if parameter == "out":
            plain = spellings(function, required)[0]
            values = [f"np.zeros_like({plain})"]
        else:
            values = (OPTIONAL | OWN_OPTIONAL.get(name, {}))[parameter]
        for value in values:
            given = required | (value if isinstance(value, dict) else {parameter: value})
            yield parameter, {key: value for key, value in given.items() if value is not None}


def spellings(function, arguments):
    """Return the call with as many arguments by position as can be, and with as many by name."""
    parameters = inspect.signature(function).parameters.values()
    kinds = {parameter.name: parameter.kind for parameter in parameters}
    positional = [
        parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    while positional and positional[-1].name not in arguments:
        positional.pop()

    def call(by_position):
        words = [arguments.get(p.name) or _default_text(p.default) for p in by_position]
        taken = {p.name for p in by_position}
        words += [f"{name}={text}" for name, text in arguments.items() if name not in taken]
        return f"np.{numpy_name(function)}({', '.join(words)})"

    only_positional = [p for p in positional if kinds[p.name] is p.POSITIONAL_ONLY]
    return list(dict.fromkeys([call(positional), call(only_positional)]))


def _default_text(default):
    return "np._NoValue" if default is np._NoValue else repr(default)


UFUNC_CALLS = [
    f"np.{call}"
    for call in (
        "add(x, 1, np.zeros_like(x))",
        "add(x, 1, out=x)",
        "add(x, 1, out=(x,), where=x > 0)",
        "add(x, 1, dtype='f8')",
        "add(x, 1, casting='same_kind')",
        "add(x, 1, subok=False)",
        "add(x, 0.5, out=np.zeros_like(x, 'i4'), casting='unsafe')",
        "add(x, 1, order='C')",
        "add(x, 1, order='F')",
        "add(x, 1, order='K')",
        "add(x, 1, signature='dd->d')",
        "positive(x)",
        "conjugate(x)",
        "modf(x)",
        "modf(x, np.zeros_like(x), np.zeros_like(x))",
        "add.reduce(x)",
        "add.reduce(x, None)",
        "add.reduce(x, 1, 'f8', None, True, 2, x > 0)",
        "add.reduce(array=x, axis=1, out=x[:, 0])",
        "maximum.reduce(x, initial=1)",
        "maximum.reduce(x, dtype='f8')",
        "add.accumulate(x)",
        "multiply.accumulate(x, 1, 'f8')",
        "add.accumulate(x, out=x)",
        "add.reduceat(x, [0, 2])",
        "subtract.outer(x[0], x[1])",
        "subtract.outer(x[0], x[1], dtype='f8')",
        "add.at(x, [0, 0], 1)",
        "subtract.at(x, (1, [2, 2]), x[0, :2])",
        "multiply.at(x, [0], 2)",
        "vecdot(x, x)",
        "vecdot(x, x, axis=0)",
        "vecdot(x, x, keepdims=True)",
        "vecdot(x, x, np.zeros_like(x[:, 0]))",
        "vecdot(x, x, axes=[0, 0])",
        "float32(x)",
        "float64(x)",
        "sum((x * 100).astype('i8') << 55, out=np.zeros_like(x[0, 0], 'f8'))",
    )
]

_BINARY = "add sub mul truediv floordiv mod pow".split()
_BITWISE = "and or xor lshift rshift".split()

# Uses of each public attribute of `ndarray`, and of each protocol that it has.
NDARRAY = {
    **{name: [f"x.{name}"] for name in "T mT dtype itemsize nbytes ndim shape size".split()},
    **{name: [f"x.{name}"] for name in "base ctypes data strides".split()},
    "device": ["isinstance(x.device, str)"],
    "flags": ["x.flags.c_contiguous", "x.T.flags.f_contiguous"],
    "flat": ["x.flat[3:7]"],
    "tolist": ["x[0, 0].tolist()"],
    **{name: [f"x.{name}", f"{Z}.{name}"] for name in ("real", "imag")},
    **{
        name: [f"x.{name}()", f"{Z}.{name}()", f"(x > 0).{name}()"]
        for name in ("conj", "conjugate")
    },
    **{
        name: [f"x.{name}()", f"x.{name}(1)", f"x.{name}(axis=0, keepdims=True)"]
        for name in "all any argmax argmin max mean min prod std sum var".split()
    },
    **{
        name: [f"x.{name}()", f"x.{name}(1, 'f8')", f"x.{name}(axis=0, out=x)"]
        for name in ("cumprod", "cumsum")
    },
    **{
        name: [f"x.{name}()", *(f"x.{name}({order!r})" for order in "CFAK"), f"x.{name}(order='F')"]
        for name in ("copy", "flatten", "ravel")
    },
    **{name: [f"x.{name}()"] for name in "byteswap dumps nonzero tobytes trace".split()},
    **{name: [f"x.{name}()", f"x[1:].{name}(0, 'stable')"] for name in ("argsort", "sort")},
    "view": ["x.view()", "x.copy().view('u1')", "x.view(f'i{x.itemsize}')"],
    **{name: [f"x.{name}(1, 0)"] for name in ("argpartition", "partition")},
    "astype": [
        "x.astype('f4')",
        "x.astype('f4', copy=False)",
        "x.astype('f8', copy=False)",
        "x.astype('f8', 'F')",
        "x.astype('i4', 'K', 'unsafe', True, True)",
        "x.astype('f8', casting='safe')",
        "x.astype('f4', order='C', copy=False)",
    ],
    "choose": [f"{INTEGERS}.choose([1, 2, 3])"],
    "clip": ["x.clip(0)", "x.clip(0, 1, x)", "x.clip(max=0)", "x.clip(0, 1, dtype='f8')"],
    "compress": ["x.compress([True, False, True], 0)"],
    "diagonal": ["x.diagonal()", "x.diagonal(1, 1, 0)"],
    "dot": ["x.dot(x.T)"],
    "dump": [],
    "tofile": [],  # those two write files
    "fill": ["x.fill(2)", "x[1].fill(2)"],
    "getfield": ["x.getfield('f4')"],
    "setfield": ["x.setfield(1, 'f4')"],
    "item": ["x[0, 0].item()"],
    "put": ["x.put(0, 1)"],
    "repeat": ["x.repeat(2)", "x.repeat(repeats=2, axis=1)"],
    "reshape": [
        "x.reshape(-1)",
        "x.reshape(3, 2, 2)",
        "x.reshape((4, 3))",
        "x.reshape(4, 3, order='F')",
        "x.reshape(3, 2, 2, order='A')",
        "x.reshape(3, 2, 2, copy=True)",
        "x.reshape(3, 2, 2, copy=False)",
    ],
    "resize": ["x.resize(3, 4)"],
    "round": ["x.round()", "x.round(1)", "x.round(1, x)", f"{INTEGERS}.round()"],
    "searchsorted": [f"{SORTED}.searchsorted(x, 'right')"],
    "setflags": ["x.setflags(write=False)"],
    "squeeze": ["x.squeeze()", "x[None].squeeze(0)", "x[:1, :1].squeeze()"],
    "swapaxes": ["x.swapaxes(0, 1)"],
    "take": ["x.take([1, 0], 1)", "x.take(5, None, None, 'clip')"],
    "to_device": ["x.to_device('cpu')"],
    "transpose": ["x.transpose()", "x.transpose(0, 1)", "x.transpose((1, 0))", "x.transpose(None)"],
    "__getitem__": [
        "x[1]",
        "x[1, 2]",
        "x[1, 2, ...]",
        "x[...]",
        "x[()]",
        "x[None, ::-1]",
        "x[[0, 2]]",
        "x[:, [1, 0]]",
        "x[np.array(1)]",
        "x[np.int64(1)]",
        "x[x[:, 0].argmin()]",
        "x[:, x[0].argmax()]",
        "x[np.zeros_like(x[0].argmax())]",
        "x[np.array([True, False, True])]",
        "x[x > 0]",
        "x[x[:, 0].argmin(), x[0].argmax()]",
        "x[1, 2][None]",
        "x[1, 2].reshape(1)",
    ],
    "__setitem__": [
        "operator.setitem(x, 1, 5)",
        "operator.setitem(x, x > 0, 5)",
        "operator.setitem(x, 0, x[None, 1])",
        "operator.setitem(x, [0, 0], x[1:])",
        "operator.setitem(x[::-1], ..., x)",
    ],
    "__setattr__": [
        f"setattr({Z}, 'imag', 0)",
        "setattr(x, 'real', 2)",
        "setattr(x[...], 'shape', (3, 2, 2))",
        "setattr(x, 'dtype', 'i4')",
    ],
    "__delitem__": [],
    "__delattr__": [],
    "__setstate__": [],  # NumPy refuses them, or pickle calls it
    **{f"__{name}__": [f"operator.{name}(abs(x), 2)"] for name in _BINARY},
    **{f"__r{name}__": [f"operator.{name}(2, x)"] for name in _BINARY},
    **{f"__i{name}__": [f"operator.i{name}(x, np.float64(2))"] for name in _BINARY},
    **{f"__{name}__": [f"operator.__{name}__({INTEGERS}, 2)"] for name in _BITWISE},
    **{f"__r{name}__": [f"operator.__{name}__(2, {INTEGERS})"] for name in _BITWISE},
    **{
        f"__i{name}__": [f"operator.i{name}({INTEGERS}.astype('i1'), np.int32(2))"]
        for name in _BITWISE
    },
    **{f"__{name}__": [f"operator.{name}(x, x[0])"] for name in "eq ne lt le gt ge".split()},
    **{f"__{name}__": [f"operator.{name}(x)"] for name in ("abs", "neg", "pos")},
    **{f"__{name}__": [f"{name}(x[0, 0])"] for name in ("bool", "complex", "float", "int")},
    "__invert__": [f"~{INTEGERS}"],
    "__index__": ["[5, 6, 7][x[:, 0].argmax()]"],
    "__divmod__": ["divmod(x, 2)"],
    "__rdivmod__": ["divmod(2, x)"],
    "__matmul__": ["x @ x.T"],
    "__rmatmul__": ["x.__rmatmul__(x.T)"],
    "__imatmul__": ["operator.imatmul(x, x.T @ x)"],
    "__len__": ["len(x)"],
    "__iter__": ["list(x)", "list(x[0])", "list(reversed(x))"],
    "__contains__": ["x[0, 0] in x"],
    "__copy__": ["copy.copy(x)"],
    "__deepcopy__": ["copy.deepcopy(x)"],
    "__reduce__": ["pickle.loads(pickle.dumps(x))"],
    "__reduce_ex__": ["pickle.loads(pickle.dumps(x, 2))"],
    "__buffer__": [],  # an array on a GPU has no buffer on the host
    "__array__": ["np.array(x)"],
    "__array_namespace__": ["x.__array_namespace__().sin(x)"],
    "__array_ufunc__": UFUNC_CALLS,
    "__array_function__": VARIADIC,
}

# What tells of the object itself, and not of its values. Exports have tests of their own.
NOT_ABOUT_VALUES = {*dir(object), "__class_getitem__", "__dlpack__", "__dlpack_device__"} | {
    f"__array_{name}__" for name in "finalize interface priority struct wrap".split()
}
