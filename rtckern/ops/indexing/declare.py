"""From a Python function to an op's record. Its annotations say how to read each argument."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from rtckern.errors import BadType, BadValue, our_class
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.forms import unflatten
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import is_sequence
from rtckern.ops.array import Array, Typing
from rtckern.ops.indexing.movement import joined
from rtckern.util.pytree import leaves, map_leaves

# An `Array` or a `list[Array]` is data. This one is passed as it was written, with an Array for
# each value. A dtype may be given as an array that has it. Any other argument must be known on the
# host, and is passed as plain Python.
AsWritten = Annotated[Any, "as written"]


def array_op(family: list[Op], **fields: Any) -> Callable[[Any], Any]:
    """A decorator that adds the op to `family`. A function of several results also takes `part`,
    and one that has no array takes `builder`."""

    def declare(function: Callable[..., Array]) -> Callable[..., Array]:
        declared = inspect.signature(function).parameters
        parameters = [it for it in declared.values() if it.name not in ("part", "builder")]

        def expansion(builder: Any, nodes: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
            given = unflatten(attrs["form"], [Array(builder, node) for node in nodes])
            args, named = list[Any](), {"part": attrs["part"]} if "part" in attrs else {}
            named |= {"builder": builder} if "builder" in declared else {}
            try:
                for parameter, written in zip(parameters, given, strict=True):
                    value = _read(builder, parameter, written)
                    if parameter.kind is parameter.KEYWORD_ONLY:
                        named[parameter.name] = value
                    else:
                        args += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
                return function(*args, **named).node
            except (IndexError, TypeError, ValueError, OverflowError) as error:  # NumPy's, too
                raise our_class(error)(f"in {op.noun or op.name}: {error}") from None

        bare = [it.replace(annotation=it.empty) for it in parameters]
        op = Op(
            function.__name__,
            str(inspect.Signature(bare))[1:-1],
            " ".join((function.__doc__ or "").split()),
            expansion=expansion,
            kind=Kind.NESTED,
            is_array_first=parameters[0].annotation is Array,
            **fields,
        )
        family.append(op)
        return function

    return declare


def as_array(builder: Typing, value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if not (is_sequence(value) and any(isinstance(leaf, Array) for leaf in leaves(value))):
        return Array(builder, builder.data(np.array(value) if is_sequence(value) else value))
    parts = [as_array(builder, it) for it in value]
    if len({it.shape for it in parts}) > 1:
        raise BadValue(f"the shapes {', '.join(str(it.shape) for it in parts)} must be equal")
    return joined([it.reshape((1, *it.shape)) for it in parts], 0)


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
    return [as_array(builder, it) for it in value]
