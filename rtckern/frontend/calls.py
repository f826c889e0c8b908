"""Add a call of any op to a graph: read its settings, add its checks, and apply its definition."""

from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.errors import BadType, Error
from rtckern.frontend.settings import read_setting_of
from rtckern.frontend.text.reader import formula
from rtckern.ir.dtypes import as_scalar
from rtckern.ir.graph import Builder
from rtckern.ir.node import NO_ATTRS, Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import CHECK
from rtckern.ir.structure import STRUCTURE, Structure, flatten
from rtckern.ops import BUILTIN
from rtckern.ops.array import expand
from rtckern.ops.binding import bind_op


class OpBuilder(Builder):
    """A builder that takes calls as users write them."""

    def apply(
        self,
        name: str,
        args: Sequence[Any],
        keywords: Mapping[str, Any] = NO_ATTRS,
        as_operator: bool = False,
    ) -> Any:
        """Call a built-in op by its name."""
        op = BUILTIN[name]
        return self.call_op(op, bind_op(op, args, keywords), as_operator)

    def call_op(self, op: Op, bound: Mapping[str, Any], as_operator: bool = False) -> Any:
        """Return a node, or a tuple of them if the op has several results.

        Among Python's scalars, a call that is written `as_operator` follows Python's arithmetic."""
        if op.kind is Kind.COMPOSITE:
            values: list[Any] = []
            structure = flatten(tuple(bound.values()), values)
            parts = op.count_parts(bound) if op.count_parts else 0
            results = self.call_composite(op, structure, list(map(self.lift, values)), parts)
            return results if parts else results[0]
        scope = {
            name: read_setting_of(op, name, value) if name in op.settings else self.lift(value)
            for name, value in bound.items()
        }
        if op.checks:
            self._add_checks(op, scope)
        if op.parts:
            results = tuple(self.call_op(part, scope) for part in op.parts)
            return results if len(results) > 1 else results[0]
        if op.definition and (result := expand(self, op.definition, scope)) is not None:
            return result
        for name in op.operands:
            if scope[name] is None:
                raise missing_operand(op.name, name)
        attrs = {name: scope[name] for name in sorted(op.attributes)} if op.settings else {}
        if as_operator:
            attrs["as_operator"] = True
        return self.call(op, [scope[name] for name in op.operands], **attrs)

    def call_composite(
        self, op: Op, structure: Structure, args: Sequence[Node], parts: int
    ) -> tuple[Node, ...]:
        """Return one result, or one for each of the op's `parts`."""
        attrs = {STRUCTURE: structure}
        if not parts:
            return (self.call(op, args, **attrs),)
        return tuple(self.call(op, args, **attrs, part=part) for part in range(parts))

    def lift(self, value: Any) -> Any:
        """Return the node for a node or a number. None stays None."""
        if value is None or isinstance(value, Node):
            return value
        return self.constant(checked_number(value))

    def _add_checks(self, op: Op, scope: Mapping[str, Any]) -> None:
        for check in op.checks(scope) if callable(op.checks) else op.checks:
            names = tuple(name for name in op.operands if name in check.split())
            if all(scope[name] is not None for name in names):
                args = [formula(self, check, scope), *(scope[name] for name in names)]
                self.require(CHECK, args, text=f"{op.name} needs {check}", names=names)


def checked_number(value: Any) -> Any:
    if isinstance(value, tuple):
        raise BadType(
            "several values stand where one is needed; unpack them: 'q, r = divmod(a, b)'"
        )
    if (number := as_scalar(value)) is None:
        raise BadType(f"{value!r} is not a number")
    return number


def missing_operand(owner: str, name: str) -> Error:
    if name == "seed":
        return BadType(
            "random numbers inside an expression need a seed; "
            "make it an operand, as in rand(seed), and pass None there for fresh entropy"
        )
    return BadType(f"{owner}: {name} must be a number or an array, not None")
