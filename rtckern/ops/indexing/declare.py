"""Declare an op by a Python function, whose annotations say how to read each argument."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

from rtckern.config import MAX_NODES
from rtckern.errors import BadType, BadValue, our_class
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import is_sequence
from rtckern.ir.structure import STRUCTURE, unflatten
from rtckern.ops.array import Array, Typing, xp
from rtckern.ops.indexing.movement import joined
from rtckern.util.pytree import leaves, map_leaves

_MOST_UNROLLED_STEPS = MAX_NODES // 4  # a step takes a few nodes

# An `Array` or a `list[Array]` is data. This one is passed as it was written, with an Array for
# each value. A dtype may be given as an array that has it. Any other argument must be known on the
# host, and is passed as plain Python.
AsWritten = Annotated[Any, "as written"]


def array_op(family: list[Op], **fields: Any) -> Callable[[Any], Any]:
    """Make a decorator that adds an op to `family`. One with several results also takes `part`."""

    def declare(function: Callable[..., Array]) -> Callable[..., Array]:
        declared = inspect.signature(function).parameters.values()
        parameters = [parameter for parameter in declared if parameter.name != "part"]

        def expansion(nodes: Sequence[Any], **attrs: Any) -> Array:
            builder = xp.builder
            given = unflatten(attrs.pop(STRUCTURE), [Array(builder, node) for node in nodes])
            args, keywords = list[Any](), attrs  # only `part` may be left
            try:
                for parameter, written in zip(parameters, given, strict=True):
                    value = _read(builder, parameter, written)
                    if parameter.kind is parameter.KEYWORD_ONLY:
                        keywords[parameter.name] = value
                    else:
                        args += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
                return function(*args, **keywords)
            except (IndexError, TypeError, ValueError, OverflowError) as error:  # NumPy's, too
                raise our_class(error)(f"in {op.noun or op.name}: {error}") from None

        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        op = Op(
            function.__name__,
            str(inspect.Signature(bare))[1:-1],
            " ".join((function.__doc__ or "").split()),
            expansion=expansion,
            kind=Kind.COMPOSITE,
            is_array_first=parameters[0].annotation is Array,
            **{"host_parameters": _host_parameters(parameters), **fields},
        )
        family.append(op)
        return function

    return declare


def _host_parameters(parameters: Sequence[inspect.Parameter]) -> frozenset[str]:
    data = AsWritten, Array, Array | None, list[Array], DType | None
    return frozenset(parameter.name for parameter in parameters if parameter.annotation not in data)


def refuse_unrolling(count: int, what: str) -> None:
    """Raise at once if an op would write out more steps than a kernel has room for."""
    if count > _MOST_UNROLLED_STEPS:
        raise BadValue(
            f"{what} is {count:,}, but the most is {_MOST_UNROLLED_STEPS:,}; use rk.fori_loop"
        )


def as_array(builder: Typing, value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if not (is_sequence(value) and any(isinstance(leaf, Array) for leaf in leaves(value))):
        return Array(builder, builder.data(np.array(value) if is_sequence(value) else value))
    parts = [as_array(builder, item) for item in value]
    if len({part.shape for part in parts}) > 1:
        raise BadValue(f"the shapes {', '.join(str(part.shape) for part in parts)} must be equal")
    return joined([part.reshape((1, *part.shape)) for part in parts], 0)


def as_plain(tree: Any, what: str) -> Any:
    """Replace each Array in an argument by its value, which must be known on the host."""

    def plain(leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        if (value := leaf.builder.known(leaf.node)) is None:
            raise BadType(f"{what} cannot depend on an array's values; make it a number")
        return value

    return map_leaves(plain, tree)


def _read(builder: Typing, parameter: inspect.Parameter, value: Any) -> Any:
    kind = parameter.annotation
    if kind == AsWritten or (value is None and parameter.default is None):
        return value
    if kind in (Array, Array | None):
        return as_array(builder, value)
    if kind == DType | None:
        return value.dtype if isinstance(value, Array) else as_dtype(value)
    if kind != list[Array]:
        return as_plain(value, parameter.name)
    if not (is_sequence(value) and value):
        raise BadValue(f"{parameter.name} must be a list or a tuple of at least one array")
    return [as_array(builder, item) for item in value]
