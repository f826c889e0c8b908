"""A plan with one call's sizes and strides, as an executable."""

from collections.abc import Sequence

from rtckern.fusion.plan import Plan
from rtckern.ir.dtypes import INT64
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec, iota_strides, order_like
from rtckern.ir.stage import POSITIONS, Fusion, Staged
from rtckern.ir.types import Type, bind_dims
from rtckern.runtime.call import Request
from rtckern.runtime.executable import Executable
from rtckern.runtime.overlap import alias_checks, refuse_self_overlap


def bind(plan: Plan, names: Sequence[str], request: Request, sizes: Sequence[int]) -> Executable:
    """`names` are those of the operands, and `sizes` those of the plan's symbols."""
    pairs = zip(names, request.operands, strict=True)
    operands = {name: it for name, it in pairs if isinstance(it, ArraySpec)}
    outs = {name: operands[name] for name in plan.written}
    outs |= {name: it for name, it in zip(plan.results, request.outs or (), strict=False) if it}
    for name, out in outs.items():
        refuse_self_overlap(out, name if name in operands else "out=")
    models = list(operands.values()) if request.keeps_memory_order else []
    specs = operands | outs

    def spec_of(type: Type) -> ArraySpec:
        shape = bind_dims(type.shape, sizes)
        return dense_spec(shape, type.dtype, order_like(shape, models))

    def staged(fusion: Fusion) -> Staged:
        stages, temporaries = plan.staged(fusion)
        return Staged(
            [stage._replace(shape=bind_dims(stage.shape, sizes)) for stage in stages],
            {name: spec_of(type) for name, type in temporaries.items()},
        )

    specs |= {name: spec_of(type) for name, type in plan.outputs.items() if name not in outs}
    for name, node in plan.constants.items():
        specs[name] = dense_spec(bind_dims(node.type.shape, sizes), node.type.dtype)
    for name, node in plan.iotas.items():
        specs[name] = _iota_spec(bind_dims(node.type.shape, sizes), node.attrs["axis"])
    specs[POSITIONS] = _iota_spec((2,), None)  # it has no end
    # Which way a call is fused depends on its device, so out= must be safe in each.
    fusions = (it for it in Fusion if it is not Fusion.REGIONS)  # whose reads are NONE's
    ways = {id(plan.staged(it)): it for it in fusions}.values() if outs else ()
    checks = (it for way in ways for it in alias_checks(staged(way).stages, operands, outs))
    return Executable(
        staged,
        specs,
        outputs=plan.results,
        constants={name: node.attrs["array"] for name, node in plan.constants.items()},
        iotas=[*plan.iotas, POSITIONS],
        arguments=plan.arguments,
        alias_checks=list({it.kind: it for it in checks}.values()),
        apart=[pair for pair in plan.apart if set(pair) <= operands.keys()],
        exclusive=[name for name, it in outs.items() if it.size],
        written=plan.written,
        traits=plan.traits,
    )


def _iota_spec(shape: Shape, axes: Shape | None) -> ArraySpec:
    return ArraySpec(shape, tuple(INT64.itemsize * it for it in iota_strides(shape, axes)), INT64)
