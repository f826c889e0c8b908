"""Render a body and a loop as source for a target."""

import re
from typing import Any, NamedTuple

from rtckern.codegen.body import Body, Stream, accumulator
from rtckern.codegen.library import ENVIRONMENT, pieces_for
from rtckern.dtypes import DType
from rtckern.graph.program import PLACEHOLDER, Reducer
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
    """A operand as the templates see it."""

    name: str
    dtype: DType
    pattern: str
    has_strides: bool  # whether it has strides, instead of being indexed by the element's number
    is_staged: bool
    label: str = ""
    is_iota: bool = False
    value: str = ""
    reducer: Reducer | None = None

    @property
    def type(self) -> str:
        """That of the elements in its packs."""
        return accumulator(self.reducer.dtype).compute if self.reducer else self.dtype.storage

    @property
    def is_in_words(self) -> bool:
        return AccessPattern(self.pattern).is_in_words

    @property
    def stored_value(self) -> str:
        return self._as_own(self.value)

    @property
    def identity(self) -> str:
        assert self.reducer is not None
        return self._as_own(self.reducer.identity)

    @property
    def rounds(self) -> bool:
        """Whether the order of its reduction can matter."""
        return self.reducer is not None and self.reducer.dtype.kind in "fc"

    def combine(self, first: str, second: str) -> str:
        assert self.reducer is not None
        return PLACEHOLDER.sub(lambda found: (first, second)[int(found[1])], self.reducer.combine)

    def _as_own(self, value: str) -> str:
        given = (self.reducer or self).dtype.compute
        return value if given == self.type else f"{self.type}({value})"


def render(body: Body, loop: Loop, target: str) -> SourceText:
    """`target` is "cuda" or "cpu". Only the device functions and the entry depend on it."""
    patterns, fields = dict(loop.patterns), {field.name for field in loop.fields}
    constants = {"THREADS": THREADS, **dict(loop.constants)}

    def array(name: str, dtype: DType, **more: Any) -> _Array:
        mode, has_strides = patterns.get(name, AccessPattern.SAME), f"{name}_strides" in fields
        return _Array(name, dtype, mode.value, has_strides, name in loop.staged, **more)

    inputs = [array(f"in{n}", **it._asdict()) for n, it in enumerate(body.inputs)]
    outputs = [array(f"out{n}", **it._asdict()) for n, it in enumerate(body.outputs)]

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

    entry = f"rk_{body.name}_{loop.template}"
    context = {
        "body": body,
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
    context["pieces"] = pieces_for(f"{context['kernel']} {' '.join(body.helpers)}", target)
    text = ENVIRONMENT.get_template(f"{target}/file.cu.jinja").render(context)
    return SourceText(_resume_line_numbers(text) + "\n", entry, body.fast_math)


def _resume_line_numbers(text: str) -> str:
    """A user's code is numbered from its own first line; after it, count the file's lines again."""

    def directive(found: re.Match[str]) -> str:
        following = text.count("\n", 0, found.start()) + 2
        return f'#line {following} "kernel.cu"'

    return re.sub(r"^#line resume$", directive, text, flags=re.MULTILINE)
