"""The record that describes an op."""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rtckern.dtypes import DType, Type
from rtckern.errors import BadType

# From the operands' types and the `dtype` setting: the dtypes that the operands are converted
# to, and the result's. A rule raises TypeError for a combination that it refuses.
Rule = Callable[[Sequence[Type], DType | None], tuple[Sequence[DType], DType]]

# Parameters with these names shape the kernel itself; all others are operands.
SETTINGS = frozenset(("dtype", "axis", "keepdims", "training", "return_noise"))


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """Everything that rtckern knows about one op.

    `code` maps dtype kinds (b, i, u, f, c) to a C expression over the operands' names, in which
    `T` is the compute type, `S` the storage type, `R` the result's storage type and `U` an
    unsigned type that `T` wraps in. An op without code has a `definition` in other ops; a callable
    one picks the text from the bound arguments, or returns None to use `code` after all.

    `slopes` holds the partial derivative for each operand, over the operands and `result`. "0"
    means no dependence, and a slope of the form `where(c, d, 0)` cuts the path where `c` is false.
    """

    name: str
    parameters: str
    doc: str
    rule: Rule | None = None
    code: Mapping[str, str] = field(default_factory=dict)
    slopes: Sequence[str | None] = ()
    aliases: Sequence[str] = ()
    definition: str | Callable[[Mapping[str, Any]], str | None] | None = None
    # Conditions that host scalars must meet, with spaces around the operands' names.
    checks: Sequence[str] | Callable[[Mapping[str, Any]], Sequence[str]] = ()
    quick: str = ""  # float32 code that is fit for a 16-bit result, and as a rule cheaper
    carries_error: bool = False  # an operand's relative error reaches the result unamplified
    nominal: bool = False  # narrow floats are rounded to their own dtype before use
    # Operands that are a "lower" or an "upper" bound, or an "exponent". A Python integer in such a
    # place meets an integer dtype in a way of its own.
    roles: Mapping[str, str] = field(default_factory=dict)
    identity: Mapping[str, str] = field(default_factory=dict)  # a reduction's starting value
    averages: bool = False  # a reduction's total is divided by the count
    allows_empty: bool = True
    public: bool = True
    custom: "Custom | None" = None

    @cached_property
    def signature(self) -> inspect.Signature:
        parameters = []
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for entry in filter(None, self.parameters.split(", ")):
            if entry == "*":
                kind = inspect.Parameter.KEYWORD_ONLY
                continue
            name, _, text = entry.partition("=")
            default = ast.literal_eval(text) if text else inspect.Parameter.empty
            parameters.append(inspect.Parameter(name, kind, default=default))
        return inspect.Signature(parameters)

    @cached_property
    def settings(self) -> frozenset[str]:
        return frozenset() if self.custom else SETTINGS.intersection(self.signature.parameters)

    @cached_property
    def operands(self) -> tuple[str, ...]:
        return tuple(name for name in self.signature.parameters if name not in self.settings)

    @cached_property
    def optional(self) -> tuple[str, ...]:
        """The operands that may be left out. A seed is not one: None asks for a fresh seed."""
        return tuple(it for it in self.operands if self._defaults[it] is None and it != "seed")

    @property
    def is_reduction(self) -> bool:
        return bool(self.identity)

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, with defaults filled in."""
        outline = len(args), *keywords
        if outline not in self._valid_outlines:  # `inspect` would cost more than a launch
            try:
                self.signature.bind(*args, **keywords)
            except TypeError as error:
                hint = arity_hint(self.name) if len(args) == 1 else ""
                raise BadType(f"{self.name}({self.parameters}): {error}{hint}") from None
            self._valid_outlines.add(outline)
        return {**self._defaults, **dict(zip(self._defaults, args, strict=False)), **keywords}

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {name: it.default for name, it in self.signature.parameters.items()}

    @cached_property
    def _valid_outlines(self) -> set[tuple[Any, ...]]:
        return set()

    def __repr__(self) -> str:
        return f"<op {self.name}>"


@dataclass(frozen=True)
class Custom:
    """What a user wrote in `define`; the rest of the op's record derives from it."""

    name: str
    args: tuple[str, ...]
    code: str
    helpers: str
    dtype: str
    grads: tuple[tuple[str, str], ...]
    doc: str


def for_kind(by_kind: Mapping[str, str], kind: str) -> str | None:
    return next((text for kinds, text in by_kind.items() if kind in kinds), None)


def arity_hint(name: str) -> str:
    """The end of a message about a missing operand."""
    return f"; the reduction is a{name}(x)" if name in ("max", "min") else ""
