"""The shape of every step of a program, and the errors for shapes that do not fit."""

from collections.abc import Sequence

from rtckern.errors import BadValue
from rtckern.graph.program import Kind, Program, Step
from rtckern.shapes import Shape, broadcast, padded, resolve_axes


class StepShapes:
    """`slot_shapes` has the operands' shapes, then the `out=` arrays' (or None)."""

    def __init__(
        self, program: Program, slot_shapes: Sequence[Shape | None], shape: Shape | None
    ) -> None:
        self._program = program
        self._slot_shapes = slot_shapes
        self._asked = shape
        self.of: list[Shape] = []
        self.reduced_axes: dict[int, Shape] = {}  # for the steps that really reduce
        self.views: dict[int, Shape] = {}  # for the spreads that put axes back into their argument
        if shape is not None and any(self._framing_shapes()) and shape != self.frame():
            raise BadValue(f"shape={shape} is for kernels without arrays; {self._operands()}")
        for place, step in enumerate(program.steps):
            self.of.append(self._shape(place, step))

    def frame(self) -> Shape:
        """The shape that positions count in: the operands', else the one asked for, else out's."""
        shapes = self._framing_shapes()
        if any(shapes):
            return self._common(shapes, "index and rand count in one shape, but")
        if self._asked is not None:
            return self._asked
        outs = self._slot_shapes[len(self._program.graph.operands) :]
        return next((shape for shape in outs if shape is not None), ())

    def result(self, number: int) -> Shape:
        graph = self._program.graph
        own = self.of[self._program.results[number].step]
        if not (own or graph.is_gradient or graph.nodes[graph.outputs[number]].op.is_reduction):
            own = () if self._asked is None or any(self._framing_shapes()) else self._asked
        out = self._slot_shapes[len(graph.operands) + number]
        if out is not None and broadcast(out, own) != out:
            raise BadValue(f"the result has shape {own}, which does not fit out= of shape {out}")
        return own if out is None else out

    def _framing_shapes(self) -> list[Shape]:
        return [shape or () for shape in self._slot_shapes[: self._program.graph.framing]]

    def _shape(self, place: int, step: Step) -> Shape:
        args = [self.of[arg] for arg in step.args]
        match step.kind:
            case Kind.LOAD:
                return self._slot_shapes[step.slot] or ()
            case Kind.POSITION:
                return self.frame()
            case Kind.COUNT:
                return ()
            case Kind.REDUCE:
                axes = self.reduced_axes[place] = resolve_axes(step.axis, len(args[0]))
                assert step.reducer is not None
                if not step.reducer.allows_empty and any(args[0][axis] == 0 for axis in axes):
                    raise BadValue(f"{step.name} of no elements has no value")
                return without_axes(args[0], axes, step.keepdims)
            case Kind.SUM_TO:
                pairs = enumerate(zip(args[0], padded(args[1], len(args[0])), strict=True))
                if axes := tuple(axis for axis, (have, want) in pairs if have != want):
                    self.reduced_axes[place] = axes
                return args[1]
            case Kind.SPREAD:
                return self._spread(place, step, *args)
        return self._common(args, f"in {step.name},")

    def _spread(self, place: int, step: Step, given: Shape, like: Shape) -> Shape:
        if not like and self._asked is not None:
            like = self._asked
        axes = resolve_axes(step.axis, len(like))
        expected = without_axes(like, axes, keepdims=False)
        if broadcast(expected, given) != expected:
            raise BadValue(f"an upstream gradient has shape {given}, but its output {expected}")
        if axes and any(size != 1 for size in given):
            sizes = iter(padded(given, len(expected)))
            self.views[place] = tuple(1 if n in axes else next(sizes) for n in range(len(like)))
        return like

    def _common(self, shapes: Sequence[Shape], context: str) -> Shape:
        common: Shape = ()
        for shape in shapes:
            both = broadcast(shape, common)
            if both is None:
                raise BadValue(
                    f"{context} the shapes {common} and {shape} do not broadcast; "
                    + self._operands()
                )
            common = both
        return common

    def _operands(self) -> str:
        names = self._program.graph.operands
        names = (*names, *["out="] * (len(self._slot_shapes) - len(names)))
        pairs = zip(names, self._slot_shapes, strict=True)
        return ", ".join(f"{name} is {shape}" for name, shape in pairs if shape)


def without_axes(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return tuple(size for axis, size in enumerate(sizes) if keepdims or axis not in axes)
