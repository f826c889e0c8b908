"""Render a body and a loop as source for a target."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.codegen.emit import Statements, Stream
from rtckern.codegen.inlining import describe_bulk, most_inlined
from rtckern.codegen.library import pieces_for
from rtckern.codegen.parameters import entry_name
from rtckern.codegen.row_steps import RowProgram
from rtckern.codegen.scan_steps import ScanSteps, combining
from rtckern.codegen.templates import render_template
from rtckern.codegen.vector import Vector
from rtckern.ir.body import Body, Output
from rtckern.ir.dtypes import INT64, DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import LOAD
from rtckern.ops.core import NEVER_NEGATE
from rtckern.schedule.layout import THREADS, AccessPattern, Loop
from rtckern.targets.records import SourceText
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.codegen import pipeline_steps
else:
    pipeline_steps = LazyModule("rtckern.codegen.pipeline_steps")

# Each loop is these functions, with barriers between them and shared memory passed on. A loop that
# must keep registers across a barrier has none here, and runs its own phases.
_PHASES = {
    "flat": ("run",),
    "broadcast": ("run",),
    "rows": ("run",),
    "tiles": ("fill_tile", "use_tile"),
    "reduce": ("accumulate", "combine_partials", "finish"),
    "stencil": ("run",),
    "pipeline": ("run",),
    "borders": ("run",),
    "scatter": ("clear", "run", "flush"),
    "scatter_rows": ("run",),
    "resident": (),
    "chain": (),
    "scan": (),
    "scan_slabs": ("stage", "accumulate", "finish"),
}


class _Part(NamedTuple):
    """The code for some of a stencil's elements."""

    code: Statements
    inputs: list[Vector]
    outputs: list[Vector]


class _Kernel(NamedTuple):
    """Holds the source of a body in its loop, without the device functions and the entry point."""

    text: str
    helpers: dict[str, None]
    on_chip: list[str]  # its fields that point into shared memory, if it is part of a chain


def render(
    bodies: Sequence[Body], loop: Loop, target: str, table_bytes: int = 0, is_spilled: bool = False
) -> SourceText:
    """Render a kernel for "cuda" or "cpu". Only the device functions and the entry depend on the
    target. With `table_bytes`, the entry takes the arguments of as many calls as fit in that. Only
    a chain has several bodies."""
    body, constants = bodies[0], dict(loop.constants)
    pairs = list(zip(bodies, loop.parts or [loop], strict=True))
    kernels = [_kernel(*pair, is_in_chain=bool(loop.parts)) for pair in pairs]
    kernel = kernels[0].text
    if loop.parts:
        kernel = render_template("loops/chain.cu.jinja", {"parts": kernels, "constants": constants})
    helpers = list({helper: None for part in kernels for helper in part.helpers})
    entry = entry_name(body, loop) + ("_each" if table_bytes else "")
    context = {
        "body": body,
        "may_negate": any(map(_may_negate, bodies)),
        "layout": loop,
        "constants": constants,
        "pieces": pieces_for(f"{kernel} {' '.join(helpers)}", target),
        "helpers": helpers,
        "kernel": kernel,
        "entry": entry,
        "table_bytes": table_bytes,
        "is_spilled": is_spilled,
        "phases": _PHASES[loop.template] + (("flush",) if constants.get("HAS_CHANNELS") else ()),
    }
    text = resume_line_numbers(render_template(f"{target}/file.cu.jinja", context))
    bulk = describe_bulk(*max(pairs, key=lambda pair: len(pair[0].nodes)))
    return SourceText(text + "\n", entry, body.fast_math, bulk)


def _kernel(body: Body, loop: Loop, *, is_in_chain: bool) -> _Kernel:
    if (most := most_inlined(body, loop)) < body.most_inlined:
        body = dataclasses.replace(body, most_inlined=most)
    patterns, fields = dict(loop.patterns), {field.name for field in loop.fields}
    owners = dict(loop.shared_strides)
    helpers: dict[str, None] = {}

    def vector(name: str, dtype: DType, **more: Any) -> Vector:
        mode, strides = patterns.get(name, AccessPattern.SAME), f"{owners.get(name, name)}_strides"
        strides = strides if strides in fields else ""
        return Vector(
            name, dtype, mode.value, strides, name in loop.staged, name in loop.on_chip, **more
        )

    def output(name: str, out: Output) -> Vector:
        plain = vector(
            name, out.dtype, reducer=out.reducer, per_row=out.per_row, per_segment=out.per_segment
        )
        if not out.epilogue:
            return plain._replace(combining=combining(body, out.value))
        after = Statements(body, toposort([out.epilogue]))
        helpers.update(after.helpers)
        return plain._replace(epilogue=tuple(after.lines), result=after.names[out.epilogue])

    inputs = [
        vector(x.name, x.dtype, label=x.label, is_iota=x.is_iota, per_row=x.per_row)
        for x in body.inputs
    ]
    outputs = [output(f"out{n}", out) for n, out in enumerate(body.outputs)]
    code: RowProgram | pipeline_steps.PipelineSteps | Statements
    scan = ScanSteps(body, inputs) if body.scan else None
    if loop.steps:
        code = RowProgram(body, loop.steps, inputs, outputs)
    elif loop.template == "pipeline":
        code = pipeline_steps.PipelineSteps(body, loop, inputs, outputs)
    else:
        code = scan.after if scan else Statements(body, body.nodes)
        code.cut_if_long(
            [root for out in body.outputs for root in (out.value, out.position) if root]
        )
        for number, (_, node, reducer, *_) in enumerate(body.outputs):
            value = code.names[node] if reducer else code.stored(node, outputs[number].dtype)
            outputs[number] = outputs[number]._replace(value=value)
        if position := body.outputs[0].position:
            outputs.append(Vector("positions", INT64, value=code.names[position]))
    helpers = (scan.before.helpers if scan else {}) | code.helpers | helpers

    def part(nodes: Sequence[Node], values: Sequence[Node]) -> _Part:
        statements = Statements(body, nodes)
        used = {value.attrs["index"] for value in nodes if value.op is LOAD}
        statements.cut_if_long(values)
        results = [
            result._replace(value=statements.stored(node, result.dtype))
            for result, node in zip(outputs, values, strict=True)
        ]
        pairs = zip(results, values, strict=True)
        results = [result if node.op is LOAD else result.unrounded for result, node in pairs]
        return _Part(statements, [inputs[number] for number in sorted(used)], results)

    def is_one_run(stream: Stream) -> bool:
        """Tell whether a vector has adjacent positions, and one seed and offset."""
        if stream.position is None:
            return False
        wanted = {stream.position: ("adjacent", "aligned")} | dict.fromkeys(stream.keys, ("same",))
        return stream.position not in stream.keys and all(
            inputs[n].pattern in modes
            and not (loop.variant in ("straddle", "short") and inputs[n].has_strides)
            for n, modes in wanted.items()
        )

    def declaration(stream: Stream, width: str) -> str:
        if not is_one_run(stream):
            return f"{stream.type}, 1>"
        is_aligned = stream.position is not None and inputs[stream.position].pattern == "aligned"
        return f"{stream.type}, {width}{', true' if is_aligned else ''}>"

    constants = {"THREADS": THREADS, **dict(loop.constants)}
    context: dict[str, Any] = {
        "body": body,
        "code": code,
        "scan": scan,
        "layout": loop,
        "constants": constants,
        "inputs": inputs,
        "staged": [input for input in inputs if input.is_staged],
        "direct": [input for input in inputs if not input.is_staged],
        "outputs": outputs,
        "stores": [out for out in outputs if not out.is_reduced],
        "totals": [out for out in outputs if out.reducer],
        "declaration": declaration,
        "is_in_chain": is_in_chain,
    }
    if loop.template == "stencil":
        values = [out.value for out in body.outputs]
        context["edge"] = part(body.nodes, values)
        context["interior"] = part(body.interior_nodes, body.interior or values)
    text = render_template(f"loops/{loop.template}.cu.jinja", context)
    iotas = {input.name for input in inputs if input.is_iota}
    return _Kernel(text, helpers, [name for name in loop.on_chip if name not in iotas])


def resume_line_numbers(text: str) -> str:
    """Restart the file's own line numbers after a user's code, which is numbered from its first
    line."""

    def directive(match: re.Match[str]) -> str:
        following = text.count("\n", 0, match.start()) + 2
        return f'#line {following} "kernel.cu"'

    return re.sub(r"^#line resume$", directive, text, flags=re.MULTILINE)


def _may_negate(body: Body) -> bool:
    """Tell whether the body may negate an integer. Its maxima then need the slower `is_above`."""
    roots = [out.epilogue for out in body.outputs] + [x.attrs.get("combine") for x in body.scans]
    return any(
        node.op.kind is Kind.POINTWISE
        and node.type.dtype.is_integer
        and node.op not in NEVER_NEGATE
        for node in (*body.nodes, *body.interior_nodes, *toposort(filter(None, roots)))
    )


def render_spill(target: str, words: int) -> SourceText:
    """Render the kernel that copies up to so many words of its own parameter to memory."""
    text = render_template("spill.cu.jinja", {"target": target, "words": words})
    return SourceText(text + "\n", "rk_spill", fast_math=False)


def render_steering() -> SourceText:
    """Render the kernel that ends each segment of a while node."""
    return SourceText(
        render_template("cuda/steer.cu.jinja", {}) + "\n", "rk_steer", fast_math=False
    )


def render_delay() -> SourceText:
    """Render the kernel that holds a stream up, before a launch that is timed."""
    text = render_template("cuda/delay.cu.jinja", {})
    return SourceText(text + "\n", "rk_delay", fast_math=False)


def render_helper(name: str, dtype: DType) -> SourceText:
    """Render one of the kernels that the math libraries lack."""
    context = {"name": name, "real": dtype.real.compute, "parts": 2 if dtype.kind == "c" else 1}
    text = render_template("cuda/routines.cu.jinja", context)
    return SourceText(text + "\n", f"rk_{name}", fast_math=False)
