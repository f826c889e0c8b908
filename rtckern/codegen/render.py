"""Render a body and a loop as source for a target."""

import re
from typing import Any, NamedTuple

from rtckern.codegen.c_text import combine_text, identity_text
from rtckern.codegen.emit import Statements, Stream
from rtckern.codegen.library import ENVIRONMENT, pieces_for
from rtckern.dtypes import DType
from rtckern.ir.node import toposort
from rtckern.ir.stage import Body, Output, Reducer
from rtckern.schedule.layout import AccessPattern, Loop
from rtckern.schedule.tuning import THREADS
from rtckern.source_text import SourceText

# The functions of each loop. Barriers separate them; they pass on shared memory.
_PHASES = {
    "flat": ("run",),
    "rows": ("run",),
    "tiles": ("fill_tile", "use_tile"),
    "slabs": ("stage", "accumulate", "finish"),
    "reduce": ("accumulate", "combine_partials", "finish"),
}


class _Array(NamedTuple):
    """An input or an output as the templates see it."""

    name: str
    dtype: DType
    pattern: str
    has_strides: bool  # whether it has strides, instead of being indexed by the element's number
    is_staged: bool
    label: str = ""
    is_iota: bool = False
    value: str = ""
    reducer: Reducer | None = None
    epilogue: tuple[str, ...] = ()  # the statements from a reduction's `total` to its `result`
    result: str = "totals[lane]"

    @property
    def type(self) -> str:
        """That of the elements in its packs."""
        return self.reducer.accumulator.compute if self.reducer else self.dtype.storage

    @property
    def is_in_words(self) -> bool:
        return AccessPattern(self.pattern).is_in_words

    @property
    def stored_value(self) -> str:
        return self._as_own(self.value)

    @property
    def identity(self) -> str:
        assert self.reducer is not None
        return self._as_own(identity_text(self.reducer.op, self.reducer.dtype))

    @property
    def rounds(self) -> bool:
        """Whether the order of its reduction can matter."""
        return self.reducer is not None and self.reducer.dtype.kind in "fc"

    @property
    def combine(self) -> str:
        assert self.reducer is not None
        return combine_text(self.reducer.op, self.reducer.dtype)

    def _as_own(self, value: str) -> str:
        given = (self.reducer or self).dtype.compute
        return value if given == self.type else f"{self.type}({value})"


def entry_name(body: Body, loop: Loop) -> str:
    return f"rk_{body.name}_{loop.template}"


def render(body: Body, loop: Loop, target: str) -> SourceText:
    """`target` is "cuda" or "cpu". Only the device functions and the entry depend on it."""
    patterns, fields = dict(loop.patterns), {field.name for field in loop.fields}
    constants = {"THREADS": THREADS, **dict(loop.constants)}

    def array(name: str, dtype: DType, **more: Any) -> _Array:
        mode, has_strides = patterns.get(name, AccessPattern.SAME), f"{name}_strides" in fields
        return _Array(name, dtype, mode.value, has_strides, name in loop.staged, **more)

    def output(name: str, out: Output) -> _Array:
        if not out.reducer:
            return array(name, out.dtype, value=code.stored(out.value, out.dtype))
        total = array(name, out.dtype, value=code.names[out.value], reducer=out.reducer)
        if not out.epilogue:
            return total
        after = Statements(body, toposort([out.epilogue]))
        code.helpers |= after.helpers
        return total._replace(epilogue=tuple(after.lines), result=after.names[out.epilogue])

    code = Statements(body, body.nodes)
    inputs = [array(**it._asdict()) for it in body.inputs]
    outputs = [output(f"out{n}", out) for n, out in enumerate(body.outputs)]

    def is_one_run(stream: Stream) -> bool:
        """Whether a vector has adjacent positions, and one seed and offset."""
        wanted = {stream.position: AccessPattern.ADJACENT} | dict.fromkeys(
            stream.keys, AccessPattern.SAME
        )
        return stream.position not in stream.keys and all(
            inputs[n].pattern == mode.value
            and not (loop.variant in ("straddle", "short") and inputs[n].has_strides)
            for n, mode in wanted.items()
        )

    entry = entry_name(body, loop)
    context = {
        "body": body,
        "code": code,
        "layout": loop,
        "constants": constants,
        "inputs": inputs,
        "staged": [it for it in inputs if it.is_staged],
        "direct": [it for it in inputs if not it.is_staged],
        "outputs": outputs,
        "stores": [out for out in outputs if not out.reducer],
        "totals": [out for out in outputs if out.reducer],
        "is_one_run": is_one_run,
        "entry": entry,
        "phases": _PHASES[loop.template],
    }
    context["kernel"] = ENVIRONMENT.get_template(f"loops/{loop.template}.cu.jinja").render(context)
    context["pieces"] = pieces_for(f"{context['kernel']} {' '.join(code.helpers)}", target)
    text = ENVIRONMENT.get_template(f"{target}/file.cu.jinja").render(context)
    return SourceText(_resume_line_numbers(text) + "\n", entry, body.fast_math)


def _resume_line_numbers(text: str) -> str:
    """A user's code is numbered from its own first line; after it, count the file's lines again."""

    def directive(found: re.Match[str]) -> str:
        following = text.count("\n", 0, found.start()) + 2
        return f'#line {following} "kernel.cu"'

    return re.sub(r"^#line resume$", directive, text, flags=re.MULTILINE)
