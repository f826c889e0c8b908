"""Print graphs and programs as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from rtckern.ir.dtypes import DType, type_name
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Aliasing, Kind
from rtckern.ir.operators import OPERATORS, Operator
from rtckern.ir.primitives import (
    ARRAY,
    CARRY,
    CONSTANT,
    DOMAIN,
    HELD,
    OPERAND,
    RESULT,
    SIZE_OF,
    VARIABLE,
    VJP,
)
from rtckern.ir.program import Program
from rtckern.ir.structure import STRUCTURE, print_structure

_LONGEST_TERM = 72
_ATOM = 10  # binds tighter than every operator
_COMPARISON, _POWER = OPERATORS["less"].precedence, OPERATORS["power"].precedence
_UNSHOWN = ("as_operator", "draw", "operand")

Term = tuple[str, int]  # text, and how tightly it binds


def print_expression(roots: Sequence[Node]) -> list[str]:
    """Return assignments of the shared and the long terms, then a line with the results."""
    order = toposort(roots, _shown_args)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    names = _fresh_names(order)
    terms: dict[Node, Term] = {}
    lines = []
    for node in order:
        args = _shown_args(node)
        text, binding = _term(node, [terms[arg] for arg in args])
        is_number = len(args) == 1 and args[0].op is CONSTANT and node.op is not CARRY
        is_plain = not args or is_number or (node.op is VARIABLE and not args[0].args)
        if (uses[node] > 1 and not is_plain) or (len(text) > _LONGEST_TERM and node not in roots):
            name = next(names)
            lines.append(f"{name} = {text}")
            text, binding = name, _ATOM
        terms[node] = text, binding
    return [*lines, ", ".join(terms[root][0] for root in roots)]


def describe(node: Node) -> str:
    """Return the last step of a value, for a message."""
    return print_expression([node])[-1]


def print_typed(roots: Sequence[Node]) -> list[str]:
    """Return a line for each op, with the type of its result."""
    order = toposort(roots, _shown_args)
    names = _fresh_names(order)
    terms: dict[Node, Term] = {}
    lines = []
    for node in order:
        terms[node] = _term(node, [terms[arg] for arg in _shown_args(node)])
        if node.op not in (OPERAND, CONSTANT):
            name, shape = next(names), list(node.type.shape) or ""
            lines.append(f"{name}: {type_name(node.type.element)}{shape} = {terms[node][0]}")
            terms[node] = name, _ATOM
    return lines


def _shown_args(node: Node) -> Sequence[Node]:
    if node.op is HELD:
        return ()
    return node.args[:-1] if node.args and node.args[-1].op is DOMAIN else node.args


def _fresh_names(nodes: Sequence[Node]) -> Iterator[str]:
    taken = {node.attrs["name"] for node in nodes if node.op is OPERAND}
    return (name for number in count() if (name := f"t{number}") not in taken)


def _term(node: Node, args: list[Term]) -> Term:
    op = node.op
    if not op.custom and (operator := OPERATORS.get(op.name)):
        return _operator_term(operator, args)
    if op in (OPERAND, HELD):
        return node.attrs["name"], _ATOM
    if op in (CONSTANT, ARRAY):
        text = repr(node.attrs["value" if op is CONSTANT else "array"])
        return text, OPERATORS["negation"].precedence if text.startswith("-") else _ATOM
    if op is SIZE_OF:  # without its value, which other calls with the same source do not share
        return "size", _ATOM
    if op is VARIABLE:
        return args[0]
    words = [text for text, _ in args]
    if op.kind is Kind.COMPOSITE:
        return _composite_text(node, args), _ATOM
    if op is RESULT:
        return f"{words[0]}[{node.attrs['index']}]", _ATOM
    if op is VJP:
        n = node.attrs["outputs"]
        outputs, upstream, wrt = map(", ".join, (words[:n], words[n : 2 * n], words[2 * n :]))
        return f"vjp([{outputs}], [{upstream}], wrt=[{wrt}])", _ATOM
    return f"{op.name}({', '.join(words + _settings(node))})", _ATOM


def _composite_text(node: Node, args: list[Term]) -> str:
    structures = node.attrs[STRUCTURE][1:]
    texts = [print_structure(structure, [text for text, _ in args]) for structure in structures]
    if node.op.aliasing is Aliasing.IF_BASIC:
        key = texts[1][1:-1] if structures[1][0] == "tuple" and structures[1][1:] else texts[1]
        return f"{_bound(args[0], _ATOM)}[{key}]"
    words: list[str] = []
    for number, (parameter, text) in enumerate(
        zip(node.op.signature.parameters.values(), texts, strict=True)
    ):
        is_named = len(words) < number or parameter.kind is parameter.KEYWORD_ONLY
        if text != repr(parameter.default):
            words.append(f"{parameter.name}={text}" if is_named else text)
    part = f"[{node.attrs['part']}]" if "part" in node.attrs else ""
    return f"{node.op.name}({', '.join(words)}){part}"


def _operator_term(operator: Operator, args: list[Term]) -> Term:
    precedence = operator.precedence
    if len(args) == 1:
        return operator.symbol + _bound(args[0], precedence + 1), precedence
    left = _bound(args[0], precedence + (precedence in (_COMPARISON, _POWER)))
    return f"{left} {operator.symbol} {_bound(args[1], precedence + 1)}", precedence


def _bound(term: Term, needed: int) -> str:
    text, binding = term
    return text if binding >= needed else f"({text})"


def _settings(node: Node) -> list[str]:
    words = []
    for name, value in node.attrs.items():
        if name not in _UNSHOWN and value is not None and value is not False:
            is_one_axis = name == "axis" and isinstance(value, tuple) and len(value) == 1
            shown = value.name if isinstance(value, DType) else value[0] if is_one_axis else value
            words.append(f"{name}={shown!r}")
    return words


def print_program(program: Program) -> list[str]:
    """Return a line for each buffer that the steps use, and then the steps."""
    lines = []
    for name in program.lifetimes():
        spec = program.specs[name]
        lines.append(f"{program.storage[name]} {name}: {spec.dtype}{list(spec.shape)}")
    for number, step in enumerate(program.steps, start=1):
        first, *rest = step.describe()
        lines += [f"{number}. {first}", *(f"   {line}" for line in rest)]
    return lines
