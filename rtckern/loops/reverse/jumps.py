"""Turn `continue`, and a helper's early `return`, into branches, which have a reverse."""

from collections.abc import Iterator
from dataclasses import replace

from rtckern.ir.nest.queries import jumps_out_of
from rtckern.ir.nest.rewrites import with_bodies
from rtckern.ir.nest.statements import Body, If, Jump, Label, Scope, Statement


def without_jumps(body: Body) -> Body:
    def flattened() -> Iterator[Statement]:
        for statement in (with_bodies(statement, without_jumps) for statement in body):
            is_scope = isinstance(statement, Scope)
            branches = _as_branches(statement.body, statement.label) if is_scope else None  # type: ignore[union-attr]
            yield from (statement,) if branches is None else branches

    return tuple(flattened())


def _as_branches(body: Body, label: Label) -> Body | None:
    """Move what a jump would skip into the other arm of its branch. Return None if that fails."""
    for position, statement in enumerate(body):
        if not any(jump.label is label for jump in jumps_out_of([statement])):
            continue
        if isinstance(statement, Jump):
            return body[:position]
        if not isinstance(statement, If):
            return None
        arms, rest = (statement.body, statement.otherwise), body[position + 1 :]
        staying = [arm for arm in arms if not (arm and isinstance(arm[-1], Jump))]
        if rest and len(staying) > 1:  # Both arms would need a copy of the rest.
            return None
        first, second = (_as_branches(arm + rest if arm in staying else arm, label) for arm in arms)
        if first is None or second is None:
            return None
        return *body[:position], replace(statement, body=first, otherwise=second)
    return body
