"""Describe a stage's reads and writes as its loop sees them: in strides and alignments."""

from collections.abc import Mapping

from rtckern.ir.access import Access
from rtckern.ir.dtypes import DType
from rtckern.ir.shapes import VECTOR_BYTES, ArraySpec
from rtckern.ir.stage import Stage
from rtckern.schedule.layout import Operand


def operands_of(
    stage: Stage, specs: Mapping[str, ArraySpec]
) -> tuple[list[Operand], list[Operand]]:
    """Return the inputs and the outputs."""

    def operand(name: str, access: Access, dtype: DType | None) -> Operand:
        """Describe one operand. An iota has no `dtype`."""
        spec = specs[access.buffer]
        size = (dtype or spec.dtype).itemsize
        strides = tuple([stride // size for stride in access.strides(spec, len(stage.shape))])
        misalignment = (spec.misalignment + access.offset(spec)) % VECTOR_BYTES
        is_aligned = access.computed and not any(
            spec.strides[n] % VECTOR_BYTES for n in access.computed
        )
        return Operand(name, strides, size if dtype else 0, misalignment, size if is_aligned else 0)

    inputs = [
        operand(input.name, access, None if input.is_iota else input.dtype)
        for input, access in zip(stage.body.inputs, stage.reads, strict=True)
    ]
    writes = enumerate(zip(stage.writes, stage.body.outputs, strict=True))
    return inputs, [operand(f"out{n}", write, out.dtype) for n, (write, out) in writes]
