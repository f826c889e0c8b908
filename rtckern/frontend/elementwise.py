"""Check that a function treats each element alone.

NumPy gives a function of `piecewise` only the elements that its condition picks. Here it gets them
all, which comes to the same only if no element's result depends on the others.
"""

from rtckern.errors import BadType
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import ALONG_ROWS, Kind

# These need sizes, but take each element of their first argument alone.
_ELEMENTWISE = frozenset("select piecewise interp polyval setitem with_view".split())


class NotElementwise(BadType):
    """A function looks at other elements than the one that it is computing."""


def require_elementwise(result: Node, x: Node) -> None:
    from_x = {x}
    for node in toposort([result], lambda user: () if user is x else user.args):
        if from_x.isdisjoint(node.args):
            continue
        from_x.add(node)
        op = node.op
        is_moved = (
            op.kind is Kind.COMPOSITE and op.name not in _ELEMENTWISE and node.args[0] in from_x
        )
        if is_moved or op.kind in ALONG_ROWS or "axis" in node.attrs:
            raise NotElementwise(
                f"a function of piecewise must be elementwise, but this one uses {op.name}; "
                "write where(), and give a reduction its where="
            )
