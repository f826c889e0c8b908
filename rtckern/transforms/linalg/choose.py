"""The pass that leaves a routine only where a library is to run it.

It comes after gradients and batching, which see each product and each solve as one node, and which
change the sizes that the choice depends on.
"""

import math
from collections.abc import Sequence
from typing import Any

from rtckern.ir.node import Node, rewritten
from rtckern.ir.primitives import CONTRACTION, ROUTINE
from rtckern.ir.routines import Determinant, Fourier, Inverse, Routine, Solve, is_batched_lu
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array, expand
from rtckern.ops.linalg.primitives import LARGEST_IN_THREAD, call_routine, identity
from rtckern.ops.linalg.small_matrices import IN_THREAD
from rtckern.ops.linalg.solvers import det_by_logarithm
from rtckern.ops.linalg.spectra import transformed
from rtckern.transforms.linalg.contractions import computed


@shape_neutral()
def with_chosen_routines(inference: Any, roots: Sequence[Node]) -> list[Node]:
    def chosen(node: Node, args: Sequence[Node]) -> Node | None:
        if node.op is CONTRACTION:
            arguments = {"a": args[0], "b": args[1], "axes": node.attrs["axis"]}
            return expand(inference, computed, {**arguments, "call": inference.call_type})
        if node.op is ROUTINE:
            operands = [Array(inference, arg) for arg in args]
            arguments = {"routine": node.attrs["routine"], "operands": operands}
            return expand(inference, _results, arguments)[node.attrs["part"]]
        return None

    return rewritten(roots, chosen, inference.add)


def _results(routine: Routine, operands: Sequence[Array]) -> Sequence[Array]:
    first = operands[0]
    if not first.size:
        return _of_nothing(routine, operands)
    if isinstance(routine, Fourier):
        return [transformed(routine, first)]
    if isinstance(routine, Inverse) and not _is_batch_for_blas(first):
        return _results(Solve(), [first, identity(first, first.shape)])
    if type(routine) in IN_THREAD and first.shape[-1] <= LARGEST_IN_THREAD:
        return IN_THREAD[type(routine)](routine, *operands)
    if not all(operand.size for operand in operands):
        return _of_nothing(routine, operands)
    if routine == Determinant(is_log=False):
        return [det_by_logarithm(first)]
    return call_routine(routine, *operands)


def _is_batch_for_blas(matrices: Array) -> bool:
    *batch, _, size = matrices.shape
    return size > LARGEST_IN_THREAD and is_batched_lu(math.prod(batch), size)


def _of_nothing(routine: Routine, operands: Sequence[Array]) -> list[Array]:
    """Return the results for an empty operand. An orthogonal factor may have elements even so."""
    results = []
    for part, result in enumerate(call_routine(routine, *operands)):
        zeros = result.full(result.shape, int(isinstance(routine, Determinant) and not part))
        is_matrix = math.prod(result.shape) and result.ndim == operands[0].ndim
        results.append(identity(zeros, result.shape) if is_matrix else zeros)
    return results
