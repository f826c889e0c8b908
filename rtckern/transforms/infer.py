"""Give a graph its types: NumPy's promotion and broadcasting, op by op.

Composite ops are expanded here, and so are gradients, now that shapes are known.
"""

import math
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtckern.config import MAX_NODES
from rtckern.errors import BadExpression, BadType, BadValue, Error
from rtckern.frontend.calls import OpBuilder
from rtckern.ir.dtypes import BOOL, FLOAT32, INT64, as_dtype, as_scalar, scalar_type
from rtckern.ir.faults import Fault, failed_check
from rtckern.ir.lines import located
from rtckern.ir.loops import LoopParts
from rtckern.ir.node import NO_ATTRS, Node, give_line, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    ARRAY,
    BATCH,
    BROADCAST,
    CARRY,
    CHECK,
    CHECKED,
    CONSTANT,
    CONTRACTION,
    DOMAIN,
    EXAMPLE,
    FINAL,
    GUARD,
    IOTA,
    IS_VIEW,
    LOOP,
    OPERAND,
    RANDOM,
    RESHAPE,
    RESULT,
    ROUTINE,
    SCATTER,
    SEQUENCE,
    SIZE_OF,
    VARIABLE,
    VJP,
    WEAKEN,
    HostArray,
)
from rtckern.ir.routines import Routine
from rtckern.ir.shapes import Shape, broadcast, reduced_axes, reduced_shape, resolve_axes
from rtckern.ir.sizes import identity_of, untraced
from rtckern.ir.types import Type
from rtckern.ops.array import expand
from rtckern.ops.core import (
    BELOW_ONE,
    CAST,
    CAST_LIKE,
    INDEX,
    LESS,
    MATRIX_INDEX,
    NDIM,
    POSITIONS_OF,
    POWER,
    SIZE,
    WHERE,
)
from rtckern.ops.fills import DRAWS
from rtckern.ops.indexing.creation import as_progression
from rtckern.transforms import scalars
from rtckern.transforms.call_type import CallType
from rtckern.transforms.draws import draw_arguments
from rtckern.transforms.loop_types import LoopTyper, settled, typed_loop
from rtckern.transforms.promotion import resolve
from rtckern.util.forking import cached_property
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.transforms import autodiff, batching, strides
else:
    autodiff = LazyModule("rtckern.transforms.autodiff")
    batching = LazyModule("rtckern.transforms.batching")
    strides = LazyModule("rtckern.transforms.strides")

Attrs = Mapping[str, Any]

_MOST_TYPED_NODES = 20 * MAX_NODES  # with all composites and gradients expanded


class Inference(OpBuilder):
    """Builds typed nodes. `typed` copies a graph piece by piece, so it can follow a trace."""

    def __init__(self, call: CallType, values: Sequence[Any] = ()) -> None:
        super().__init__()
        self.call_type = call
        self.has_loops = self.has_scans = self.has_scatters = self.has_routines = False
        self.has_sorts = False
        self._values = values
        self._numbers: dict[Hashable, Node] = {}
        self._loops = LoopTyper(self)
        self._copies: dict[Node, Node] = {}
        self._reduced: set[Node] = set()  # the nodes that depend on a reduction
        self._moved: set[Node] = set()  # and on a view or a gather
        self._gradients: set[Node] = set()
        self._constants: dict[Node, np.ndarray[Any, Any]] = {}
        self.is_differentiating = False
        self.checks: list[Node] = []  # the `checked` nodes so far
        self._batchers: dict[tuple[Node, ...], batching.Batcher] = {}

    def typed(self, source: Node) -> Node:
        copies, args_of = self._copies, self._loops.args_of

        def untyped_args(node: Node) -> list[Node]:
            return [arg for arg in args_of(node) if arg not in copies]

        if source not in copies:
            for node in toposort([source], untyped_args):
                try:
                    copies[node] = self.copy(node, copies)
                except Error as error:
                    located(error, node.line)
                    raise
                give_line(node.line, copies[node])
        return copies[source]

    def type_of(self, node: Node) -> Type:
        return self.typed(node).type

    def value_of(self, node: Node) -> Any:
        return scalars.evaluate(self.typed(node), self._values)

    @property
    def fast_math(self) -> bool:
        return self.call_type.fast_math

    def is_immutable(self, operand: str) -> bool:
        return operand in self.call_type.immutable

    @cached_property
    def _numpy_strides(self) -> "strides.NumpyStrides":
        return strides.NumpyStrides(self)

    def call(self, op: Op, args: Sequence[Node], **attrs: Any) -> Node:
        if op.kind is Kind.POSITIONAL:
            args, attrs = (*args, self.domain), {**attrs, "draw": self.draws}
        return self._infer(op, args, attrs)

    def constant(self, value: Any) -> Node:
        value = untraced(value)
        return self.add(CONSTANT, (), {"value": value}, Type.of_scalar(scalar_type(value)))

    def apply(
        self, name: str, args: Sequence[Any], keywords: Attrs = NO_ATTRS, as_operator: bool = False
    ) -> Any:
        """Apply an op within an expansion, which follows NumPy's arithmetic even among Python's
        scalars."""
        return super().apply(name, args, keywords)

    def move(self, op: Op, args: Sequence[Node], shape: Shape, **attrs: Any) -> Node:
        self.has_scatters |= op is SCATTER
        self.has_routines |= op is CONTRACTION
        result = Type(args[0].type.dtype, shape, args[0].type.is_weak)
        return self.noted(self.add(op, tuple(args), attrs, result))

    def routine(self, routine: Routine, args: Sequence[Node]) -> list[Node]:
        self.has_routines = True
        types = routine.result_types(*(arg.type for arg in args))
        return [
            self.noted(self.add(ROUTINE, tuple(args), {"routine": routine, "part": part}, type))
            for part, type in enumerate(types)
        ]

    def remade(self, node: Node, args: Sequence[Node], shape: Shape) -> Node:
        result = node.type._replace(shape=shape)
        return self.noted(self.add(node.op, tuple(args), node.attrs, result))

    def carry(self, init: Node, type: Type) -> Node:
        self.has_loops = True
        return self.noted(self.add(CARRY, (init,), {}, type))

    def loop(self, inits: Sequence[Node], body: Callable[[list[Node]], LoopParts]) -> list[Node]:
        loop = typed_loop(self, settled(self, inits, body))
        return [self.call(FINAL, [loop], index=index) for index in range(len(inits))]

    def reshape(self, node: Node, shape: Shape) -> Node:
        return self.call(RESHAPE, [node], shape=shape)

    def broadcast(self, node: Node, shape: Shape) -> Node:
        return self.call(BROADCAST, [node], shape=shape)

    def data(self, values: Any) -> Node:
        if isinstance(values, np.ndarray) and values.ndim:
            as_dtype(values.dtype)
            return self.call(ARRAY, [], array=HostArray(values))
        if (number := as_scalar(values[()] if isinstance(values, np.ndarray) else values)) is None:
            raise BadType(f"{values!r} is neither an array nor a number")
        return self.constant(number)

    def number(self, value: int) -> Node:
        """Return an integer that follows from sizes, as a launch argument."""
        # To merge numbers that are equal only by chance would leave a guard on that.
        key = identity_of(value)
        if key not in self._numbers:
            self._numbers[key] = Node(SIZE_OF, (), {"number": value}, Type.of_scalar(int))
        return self._numbers[key]

    def iota(self, shape: Shape, axis: tuple[int, ...] | None) -> Node:
        return self.add(IOTA, (), {"axis": axis}, Type(INT64, shape))

    def known(self, node: Node) -> Any:
        if not node.type.is_host:
            return self._constants.get(node)
        value = scalars.evaluate(node, self._values)
        if node.op is not CONSTANT:
            self.require(GUARD, [node], value=value)
        return value

    def checked(self, holds: Node, fault: Fault) -> Node:
        node = self.noted(
            self.add(CHECKED, (holds,), {"fault": fault}, Type(BOOL, holds.type.shape))
        )
        self.checks.append(node)
        return node

    def insist(self, holds: Node, fault: Fault) -> None:
        if holds.type.is_host:
            self.require(CHECK, [holds], error=fault.error, text=fault.message)
        else:
            self.checked(holds, fault)

    def require(self, op: Op, args: Any, **attrs: Any) -> None:
        if all(arg.type.is_host for arg in args):  # arrays just follow the formula
            super().require(op, args, **attrs)

    def copy_assertion(self, node: Node) -> None:
        if "error" in node.attrs and not self.type_of(node.args[0]).is_host:
            self.checked(self.typed(node.args[0]), Fault(node.attrs["error"], node.attrs["text"]))
            return
        named = node.args[1:] if node.op is CHECK else ()
        types = [self.type_of(arg) for arg in named]
        if all(kind.is_host for kind in types):
            self.require(node.op, [self.typed(arg) for arg in node.args], **node.attrs)
        elif all(kind.is_host or (kind.is_weak and not kind.shape) for kind in types):
            # A framework passes one of the user's Python numbers as an array.
            self.checked(self.typed(node.args[0]), failed_check(node.attrs["text"]))

    def check_requested_shape(self) -> None:
        asked = self.call_type.shape
        if asked is not None and broadcast(asked, self._arrays_shape(self.domain)) != asked:
            raise BadValue(
                f"the arrays do not broadcast to shape={asked}; {self._operand_shapes()}"
            )

    def filled(self, output: Node) -> Node:
        """Broadcast an output to the shape= that was asked for, if it has the operands' common
        shape."""
        asked = self.call_type.shape
        if not asked or output in self._reduced or output in self._gradients:
            return output
        is_whole = output.type.shape == self._arrays_shape(self.domain)
        return self.call(BROADCAST, [output], shape=asked) if is_whole else output

    def has_own_positions(self, like: Sequence[Node]) -> bool:
        """Tell whether a draw counts in its operand's own shape. What comes of a reduction or a
        view need not broadcast with the kernel's operands."""
        return any(node in self._reduced or node in self._moved for node in like)

    def copy(self, node: Node, copies: MutableMapping[Node, Node]) -> Node:
        """Return the typed copy of a node. `copies` has those of its arguments."""
        if node.op is LOOP:
            return self._loops.infer(node, copies)
        if node.op is IS_VIEW:
            if "axis" in node.attrs:
                return self.constant(self._numpy_strides.of(node.args[0])[node.attrs["axis"]])
            return self.constant(self._numpy_strides.is_view(node.args[0]))
        typed = self._infer(node.op, [copies[arg] for arg in node.args], node.attrs)
        if node.op is WHERE and typed.type.is_weak and typed.type.dtype.kind in "biu":
            # Only the kernel knows which integer is chosen, so it could not be fitted to a dtype.
            return self.call(CAST, [typed], dtype=typed.type.dtype)
        return typed

    def _infer(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        if op.expansion is not None:
            return self._expand(op, args, attrs)
        rule = _RULES.get(op) or _RULES.get(op.kind)
        return self.noted((rule or Inference._pointwise)(self, op, args, attrs))

    def noted(self, node: Node) -> Node:
        if self.node_count > _MOST_TYPED_NODES:
            raise BadExpression(f"the ops come to over {_MOST_TYPED_NODES:,} nodes; split the work")
        for dependents in (self._reduced, self._moved):
            if dependents and not dependents.isdisjoint(node.args):
                dependents.add(node)
        return node

    def _expand(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        if op.kind is Kind.COMPOSITE and not self.call_type.moves_elements:
            raise BadType(f"a derivative cannot use {op.noun or op.name}; it must be elementwise")
        assert op.expansion is not None
        if op.kind is not Kind.COMPOSITE:
            settings = {name: attrs[name] for name in op.attributes}
            return expand(self, op.expansion, settings | dict(zip(op.operands, args, strict=True)))
        result = expand(self, op.expansion, {"nodes": args, **attrs})
        if result not in args:
            self._moved.add(result)
        return result

    def _leaf(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        if op is CONSTANT:
            return self.constant(attrs["value"])
        if op is OPERAND:
            return self.add(op, (), attrs, self.call_type.operands[attrs["name"]])
        values = attrs["array"].values
        array_type = Type(as_dtype(values.dtype), values.shape)
        computed = as_progression(self, values)
        node = self.add(op, (), attrs, array_type) if computed is None else computed.node
        self._constants[node] = values
        return node

    def _pointwise(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        types = [arg.type for arg in args]
        is_host = types[0].is_host and all(kind.is_host for kind in types)
        function = is_host and scalars.host_function(op, attrs)
        if function and all(kind.is_weak for kind in types):
            return self._among_python_scalars(Node(op, tuple(args), attrs), function)
        _, dtype, is_weak = resolve(op, args, attrs.get("dtype"))
        shape = self._common_shape([kind.shape for kind in types], op)
        return self.add(op, tuple(args), attrs, Type(dtype, shape, is_weak, bool(function)))

    def _among_python_scalars(self, node: Node, function: Callable[..., Any]) -> Node:
        """Type an op on Python's scalars by running it on sample values. Constants are folded."""
        samples = [arg.attrs["value"] if arg.op is CONSTANT else _one(arg) for arg in node.args]
        if node.op is POWER and node.args[1].op is not CONSTANT:
            exponent = node.args[1]
            if node.attrs.get("as_operator") and all(isinstance(sample, int) for sample in samples):
                test = self.call(LESS, [exponent, self.constant(0)], as_operator=True)
                samples[1] = -1 if self.known(test) else 1
        value = scalars.compute(node, function, samples)
        if all(arg.op is CONSTANT for arg in node.args):
            return self.constant(value)
        return self.add(node.op, node.args, node.attrs, Type.of_scalar(type(value)))

    def _reduction(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        """Type a reduction. Its node keeps the reduced axes, and a reshape then drops them."""
        shape = args[0].type.shape
        axes = reduced_axes(attrs["axis"], len(shape))
        if not op.allows_empty and any(shape[axis] == 0 for axis in axes):
            raise BadValue(f"{op.name} of no elements has no value")
        _, dtype, _ = resolve(op, args, attrs.get("dtype"))
        settings = {**attrs, "axis": axes, "keepdims": True}
        node = self.add(op, tuple(args), settings, Type(dtype, reduced_shape(shape, axes, True)))
        self._reduced.add(node)
        return self.call(RESHAPE, [node], shape=reduced_shape(shape, axes, attrs["keepdims"]))

    def _scan(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        """Type a scan. As in NumPy, a scalar counts as one element along an axis."""
        self.has_scans = True
        shape = self._common_shape([arg.type.shape for arg in args], op) or (1,)
        dtype = args[attrs["part"]].type.dtype if "part" in attrs else resolve(op, args, None)[1]
        settings = {**attrs, "axis": resolve_axes(attrs["axis"], len(shape))}
        return self.add(
            op, tuple(self.broadcast(arg, shape) for arg in args), settings, Type(dtype, shape)
        )

    def _sort(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        self.has_sorts = True
        _, dtype, _ = resolve(op, args, None)
        return self.add(op, tuple(args), attrs, Type(dtype, args[0].type.shape))

    def _movement(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        (value,), shape = args, attrs["shape"]
        if op is RESHAPE and value.op is RESHAPE:
            (value,) = value.args
        if value.type.shape == shape:
            return value
        return self.add(op, (value,), attrs, Type(value.type.dtype, shape, value.type.is_weak))

    def _size(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        shape = args[0].type.shape
        size = math.prod(shape[axis] for axis in resolve_axes(attrs["axis"], len(shape)))
        return self.constant(size) if size in (0, 1) else self.number(size)

    def _ndim(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        return self.constant(len(args[0].type.shape))

    def _cast_like(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        return self.call(CAST, args[:1], dtype=args[1].type.dtype)

    def _index(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        if attrs["axis"] is None or len(attrs["axis"]) != 1:
            raise BadType("index takes one axis, as in index(0)")
        shape = self._domain_shape(args[0])
        is_absent = op is MATRIX_INDEX and -attrs["axis"][0] > len(shape)
        return self.iota(shape, () if is_absent else resolve_axes(attrs["axis"], len(shape)))

    def _positions(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        shape, axis = args[0].type.shape, attrs["axis"]
        return self.iota(shape, axis and reduced_axes(axis, len(shape)))

    def _draw(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        *like, seed, offset, domain = args
        draw = DRAWS[op]
        wanted = like[0].type.dtype if draw.has_operands_dtype else attrs.get("dtype", FLOAT32)
        _, dtype, _ = resolve(op, [seed, offset], wanted)
        has_own = self.has_own_positions(like)
        position = self.iota(like[0].type.shape if has_own else self._domain_shape(domain), None)
        args = draw_arguments(self, domain, seed, offset, position)
        shape = self._common_shape([arg.type.shape for arg in args], op)
        settings = {"distribution": draw.distribution, "draw": attrs["draw"]}
        self.draws = max(self.draws, attrs["draw"] + 1)
        node = self.add(RANDOM if len(args) == 3 else SEQUENCE, args, settings, Type(dtype, shape))
        may_round_to_one = draw.stays_below_one and dtype.is_narrow
        return self.call(BELOW_ONE, [node]) if may_round_to_one else node

    def _carry(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        return self.carry(args[0], args[0].type._replace(is_host=False))

    def _final(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        carry_type = LoopParts.of(args[0]).carries[attrs["index"]].type
        return self.add(op, tuple(args), attrs, carry_type._replace(shape=args[0].type.shape))

    def _variable(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        self.is_differentiating = True
        return self.add(op, tuple(args), attrs, args[0].type)

    def _weaken(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        return self.add(op, tuple(args), attrs, args[0].type._replace(is_weak=True, is_host=False))

    def _example(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        return self.add(op, tuple(args), attrs, args[0].type._replace(shape=args[0].type.shape[1:]))

    def _batch(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        examples = tuple(args[1:])
        batcher = self._batchers.setdefault(examples, batching.Batcher(self, examples))
        # A check inside a loop is batched with that loop.
        self.checks = [batcher.rewritten(check) for check in self.checks if not check.carries]
        return batcher.stacked(args[0])

    def _domain(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        """Copy an index domain. It has no type, because its arguments need a common shape only
        if an op such as `index` or `rand` uses it."""
        return self.add(op, tuple(args), attrs)

    def _vjp(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        """Differentiate. The node holds the targets and then their gradients, for `_result` to pick
        from."""
        count = attrs["outputs"]
        outputs, targets = [self.filled(arg) for arg in args[:count]], args[2 * count :]
        upstream, user_ops = args[count : 2 * count], attrs["user_ops"]
        gradients = autodiff.differentiate(
            self, outputs, upstream, targets, user_ops, self._reduced
        )
        self.checks.clear()  # the forward pass has made those that the gradients do not need
        return Node(op, (*targets, *gradients))

    def _result(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        pairs, index = args[0].args, attrs["index"]
        autodiff.check_target(pairs[index])
        self._gradients.add(gradient := pairs[len(pairs) // 2 + index])
        return gradient

    def _domain_shape(self, domain: Node) -> Shape:
        while not _has_arrays(domain) and domain.args and domain.args[-1].op is DOMAIN:
            domain = domain.args[-1]
        if _has_arrays(domain) and (domain.args[-1].op is DOMAIN or self.call_type.shape is None):
            return self._arrays_shape(domain)
        asked = [self.call_type.shape, *(output.shape for output in self.call_type.outputs)]
        return next((shape for shape in asked if shape is not None), ())

    def _arrays_shape(self, domain: Node) -> Shape:
        shapes = [arg.type.shape for arg in domain.args if arg.op is not DOMAIN]
        return self._common_shape([(), *shapes], DOMAIN)

    def _common_shape(self, shapes: Sequence[Shape], op: Op) -> Shape:
        common = shapes[0]
        for shape in shapes[1:]:
            both = broadcast(shape, common)
            if both is None:
                context = (
                    "index and rand count in one shape, but" if op is DOMAIN else f"in {op.name},"
                )
                fix = "; to broadcast a reduction's result, give it keepdims=True"
                raise BadValue(
                    f"{context} the shapes {common} and {shape} do not broadcast; "
                    f"{self._operand_shapes()}{fix if self._reduced else ''}"
                )
            common = both
        return common

    def _operand_shapes(self) -> str:
        pairs = [(name, operand.shape) for name, operand in self.call_type.operands.items()]
        pairs += [("out=", output.shape or ()) for output in self.call_type.outputs]
        return ", ".join(f"{name} is {shape}" for name, shape in pairs if shape)


def _has_arrays(domain: Node) -> bool:
    return any(arg.op is not DOMAIN and arg.type.shape for arg in domain.args)


def _one(weak: Node) -> Any:
    element = weak.type.element
    assert isinstance(element, type)
    return element(1)


_RULES: dict[Op | Kind, Callable[[Inference, Op, Sequence[Node], Attrs], Node]] = {
    Kind.REDUCTION: Inference._reduction,
    Kind.SCAN: Inference._scan,
    Kind.SORT: Inference._sort,
    **dict.fromkeys((OPERAND, CONSTANT, ARRAY), Inference._leaf),
    **dict.fromkeys((BROADCAST, RESHAPE), Inference._movement),
    **dict.fromkeys((INDEX, MATRIX_INDEX), Inference._index),
    **dict.fromkeys(DRAWS, Inference._draw),
    SIZE: Inference._size,
    NDIM: Inference._ndim,
    CAST_LIKE: Inference._cast_like,
    POSITIONS_OF: Inference._positions,
    VARIABLE: Inference._variable,
    WEAKEN: Inference._weaken,
    CARRY: Inference._carry,
    FINAL: Inference._final,
    EXAMPLE: Inference._example,
    BATCH: Inference._batch,
    DOMAIN: Inference._domain,
    VJP: Inference._vjp,
    RESULT: Inference._result,
}
