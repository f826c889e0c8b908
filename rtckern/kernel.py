"""Kernel, and `fuse`, which makes one."""

import inspect
import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any, overload
from weakref import WeakValueDictionary

from rtckern.arrays.device_array import DEVICE_ARRAYS
from rtckern.errors import BadType, BadValue, Error, suggestion
from rtckern.frontend.definition import Definition
from rtckern.frontend.function import FunctionDefinition
from rtckern.frontend.parse import TextDefinition, parse
from rtckern.frontend.text.syntax import checked_names
from rtckern.interop.torch.dynamo import is_tracing, torch_compile
from rtckern.interop.torch.entries import TEXT_READERS, register
from rtckern.ir.primitives import LOOP
from rtckern.ir.printer import print_expression
from rtckern.runtime.callers import Caller, caller_of, gradient_of
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.functions.gradient import GradientCaller
from rtckern.util import nsight
from rtckern.util.imports import LazyModule, imported

if TYPE_CHECKING:
    from rtckern.pickling import state as pickling
    from rtckern.runtime.lists import foreach
    from rtckern.targets import interrupts
    from rtckern.tools import compiled, explanation, profiling
    from rtckern.tools.profile import Profile
else:
    foreach = LazyModule("rtckern.runtime.lists.foreach")
    interrupts = LazyModule("rtckern.targets.interrupts")
    compiled = LazyModule("rtckern.tools.compiled")
    explanation = LazyModule("rtckern.tools.explanation")
    profiling = LazyModule("rtckern.tools.profiling")
    pickling = LazyModule("rtckern.pickling.state")

# Equal kernels share one registry entry, so that torch compiles a repeated layer only once.
_firsts: WeakValueDictionary[Hashable, "Kernel"] = WeakValueDictionary()


class Kernel:
    """A fused expression. Call it on arrays and scalars; `fuse` makes one."""

    __name__: str

    def __init__(self, dispatcher: Caller) -> None:
        if not isinstance(dispatcher, Caller):
            raise BadType("make a Kernel with fuse")
        self._dispatcher = dispatcher
        self.__name__ = dispatcher.signature.name
        # A function that calls this kernel must watch what this one reads from outside.
        owner = dispatcher.function if isinstance(dispatcher, GradientCaller) else dispatcher
        self._function = getattr(owner.definition, "function", None)
        first = _firsts.get(key := (dispatcher.definition.key, dispatcher.fast_math))
        if first is None:
            _firsts[key] = self
        self._first: Kernel | None = first  # the entry needs it alive
        self._entry: str = first._entry if first else register(self)
        if _may_loop(dispatcher.definition):
            # Only the main thread can start to listen for Ctrl-C, and calls may come from others.
            interrupts.watch()

    def __call__(self, /, *operands: Any, **keywords: Any) -> Any:
        if is_tracing():
            return torch_compile().call(self._entry, operands, keywords)
        if nsight.IS_WATCHING:
            return nsight.in_range(self.__name__, self._dispatcher.call, operands, keywords)
        return self._dispatcher.call(operands, keywords)

    def foreach(self, /, *operands: Any, **keywords: Any) -> Any:
        """Call the kernel for each position in lists of arrays, using only a few launches.

        An operand that is no list or tuple is shared by all. Each output is a list, and so is each
        entry of `out=`; but one that reduces everything is a single 1-d array.
        """
        if is_tracing():
            return torch_compile().call(self._entry + ".foreach", operands, keywords)
        return self._dispatcher.for_lists(operands, keywords, _call_foreach)

    @property
    def args(self) -> tuple[str, ...]:
        """Return the operands' names, in order."""
        return self._dispatcher.definition.operands

    def explain(self, /, *operands: Any, **keywords: Any) -> "explanation.Explanation":
        """Say what a call would launch, how many bytes each launch moves, and why there are
        several."""
        return explanation.explain_call(self._dispatcher, operands, keywords)

    def profile(self, /, *operands: Any, **keywords: Any) -> "Profile":
        """Run a call a few times, and give each step's source lines, time and multiple of its
        floor. What the call would write is copied first, so the arguments stay as they are."""
        return profiling.profile_call(self._dispatcher, operands, keywords)

    def source(self, /, *operands: Any, **keywords: Any) -> str:
        """Return the CUDA source of a call. A dtype's name stands for a contiguous 1-d array."""
        return compiled.source_of(self._dispatcher, operands, keywords)

    def compile(
        self, /, *operands: Any, arch: str | None = None, **keywords: Any
    ) -> "compiled.Compiled":
        """Compile a call for `arch` (by default the operands' GPU, else sm_80). Needs no GPU."""
        return compiled.compile_for(self._dispatcher, operands, {"arch": arch, **keywords})

    def grad(self, wrt: str | Sequence[str] | None = None) -> "Kernel":
        """Return the kernel of the gradients with respect to the operands in `wrt`, by default all.

        It takes this kernel's operands and then one upstream gradient per output, called `grad`,
        or `grad0`, `grad1` and so on. It returns each gradient in its operand's shape and dtype.
        """
        names = self.args if wrt is None else checked_names(wrt, "wrt")
        definition = self._dispatcher.definition
        for name in names:
            # How many upstream gradients a function's gradient takes shows only in its calls.
            may_be_upstream = definition.graph is None and definition.upstream_count > 0
            if name not in self.args and not (may_be_upstream and re.fullmatch(r"grad_*\d+", name)):
                raise BadValue(f"{name!r} in wrt is not an operand{suggestion(name, self.args)}")
        if not names:
            raise BadValue("wrt names no operand")
        return Kernel(gradient_of(self._dispatcher, names))

    def __repr__(self) -> str:
        graph = self._dispatcher.definition.graph
        lines = print_expression(graph.roots) if graph else ["traced when called"]
        if isinstance(definition := self._dispatcher.definition, TextDefinition):
            lines = definition.text.lines
        text = "; ".join(lines if len(lines) < 8 else [*lines[:3], "...", *lines[-3:]])
        return f"<Kernel {self.__name__}({', '.join(self.args)}): {text}>"

    def _repr_html_(self) -> str:
        """Show a notebook the source for float32 arrays, or for int32 if floats are refused."""
        defaults = self._dispatcher.signature.defaults
        for dtype in ("float32", "int32"):
            try:
                operands = [
                    defaults.get(arg, 0 if arg in ("seed", "offset") else dtype)
                    for arg in self.args
                ]
                text = self.source(*operands)
                break
            except Error:
                text = "Its source depends on its operands; see .source(...)."
        escape = imported("html").escape
        return f"<p><code>{escape(repr(self))}</code></p><pre>{escape(text)}</pre>"

    def __deepcopy__(self, memo: Any = None) -> "Kernel":
        """Return the kernel itself. Like a function, it never changes."""
        return self

    __copy__ = __deepcopy__

    def __getstate__(self) -> dict[str, Any]:
        caller = self._dispatcher
        return pickling.dump_definition(caller.definition) | {"fast_math": caller.fast_math}

    def __setstate__(self, state: dict[str, Any]) -> None:
        definition = pickling.load_definition(state)
        Kernel.__init__(self, caller_of(definition, DEVICE_ARRAYS, state["fast_math"]))


class _Method(Kernel):
    """A function that takes `self`, and is bound as a method is. No other kernel has `__get__`,
    because some versions of Dynamo cannot read an instance's attribute that does."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return object.__new__, (Kernel,), self.__getstate__()


Kernel.__module__ = "rtckern"  # what pickles name, so that this file is free to move


@overload
def fuse(
    expression: str | Callable[..., Any],
    *,
    args: str | Sequence[str] | None = None,
    fast_math: bool = False,
) -> Kernel: ...
@overload
def fuse(*, fast_math: bool = False) -> Callable[[Callable[..., Any]], Kernel]: ...
def fuse(expression: Any = None, *, args: Any = None, fast_math: bool = False) -> Any:
    """Make one kernel of expression text or of a Python function. Also a decorator.

    Text's operands are its unknown names in order of first appearance, or `args`. A function is
    traced when it is first called with some ranks and dtypes, and again if something that it reads
    from outside has changed.
    `fast_math` allows contraction, flushing subnormals and approximate math.
    """
    if expression is None:
        return partial(fuse, args=args, fast_math=fast_math)
    if is_tracing():
        return torch_compile().made(
            TEXT_READERS["fuse"], expression, args=args, fast_math=fast_math
        )
    if isinstance(expression, str):
        names = None if args is None else checked_names(args, "args")
        return _kernel(parse(expression, names), fast_math)
    if not callable(expression):
        raise BadType(f"fuse takes text or a function, not a {type(expression).__name__}")
    if args is not None:
        raise BadType("args= is for text; a function's operands are its parameters")
    if isinstance(expression, Kernel):
        return _kernel(expression._dispatcher.definition, fast_math)
    kernel = _kernel(FunctionDefinition(expression), fast_math)
    signature, doc = inspect.signature(expression), expression.__doc__
    vars(kernel).update(__doc__=doc, __signature__=signature, __wrapped__=expression)
    return kernel


def _kernel(definition: Definition, fast_math: bool) -> Kernel:
    is_function = isinstance(definition, FunctionDefinition)
    kind = _Method if is_function and definition.operands[:1] in (("self",), ("cls",)) else Kernel
    return kind(caller_of(definition, DEVICE_ARRAYS, bool(fast_math)))


def _call_foreach(dispatcher: Dispatcher, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return foreach.foreach_of(dispatcher.for_call(operands, keywords)).call(operands, keywords)


def _may_loop(definition: Definition) -> bool:
    if isinstance(definition, FunctionDefinition):
        return definition.mentions({"while_loop", "fori_loop"})
    return definition.graph is not None and any(node.op is LOOP for node in definition.graph.nodes)
