"""Let Dynamo guard what fused functions read from outside, although it does not trace them.

Before each call of its graph, it checks every attribute that the traced code has read. So an
attribute of `versions` computes a number for the present state of all that some functions reach.
The number is 0 where a graph should not hold the call.
"""

import types
import weakref
from collections.abc import Callable

from rtckern.frontend.python.guards import compile_test
from rtckern.frontend.python.places import Capture
from rtckern.interop.torch.entries import ENTRIES

_MOST_VERSIONS = 4  # a state that keeps changing is not worth a graph for each value


class _Watched:
    def __init__(self, functions: tuple[Callable[..., object], ...]) -> None:
        self._functions = functions
        self._tests: list[Callable[[], bool | None]] = []
        self._is_given_up = False

    def version(self) -> int:
        if self._is_given_up:
            return 0
        for number, is_current in enumerate(self._tests, start=1):
            if is_current():
                return number
        capture = Capture(self._functions, {})
        self._tests.append(compile_test(capture, self._functions))
        # An operand from outside would be no input of the graph.
        self._is_given_up = bool(capture.operands) or len(self._tests) > _MOST_VERSIONS
        return 0 if self._is_given_up else len(self._tests)


def watch(entry: str, given: tuple[Callable[..., object], ...]) -> str:
    """Return the attribute for a kernel and the functions that it is given, or "" for none."""
    owner = entry.partition(".")[0]
    functions = tuple(filter(None, (getattr(ENTRIES[owner], "_function", None), *given)))
    if not functions:
        return ""
    name = "_".join([owner.replace(" ", "_"), *(str(id(function)) for function in given)])
    if name not in _watched:
        # The kernel owns it, since the functions may well lead back to the kernel.
        _watched[name] = vars(ENTRIES[owner])[f"_{name}"] = _Watched(functions)
    return name


def _version(name: str) -> int:
    if name not in _watched:
        raise AttributeError(name)
    return _watched[name].version()


_watched = weakref.WeakValueDictionary[str, _Watched]()

versions = types.ModuleType("versions")
vars(versions)["__getattr__"] = _version
