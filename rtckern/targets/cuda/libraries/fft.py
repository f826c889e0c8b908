"""Fourier transforms, by cuFFT."""

import math
import weakref
from collections import deque

from rtckern.ir.routines import Fourier, MathLibrary
from rtckern.targets.cuda.libraries.blas import DATA_TYPES
from rtckern.targets.cuda.libraries.loading import bindings
from rtckern.targets.cuda.libraries.session import Buffer, Session
from rtckern.targets.cuda.memory import drain

_MOST_PLANS = 64  # of a session
_FORWARD, _INVERSE = -1, 1

# The handles of plans that nothing has any more. To destroy one would end a graph capture, in which
# a finalizer may run.
_retired: deque[int] = deque()


class _Plan:
    """A plan has no workspace of its own, so it can serve one stream after another."""

    def __init__(self, routine: Fourier, x: Buffer, result: Buffer) -> None:
        cufft = bindings(MathLibrary.FFT)
        self.handle = cufft.create()
        weakref.finalize(self, _retired.append, self.handle).atexit = False
        cufft.set_auto_allocation(self.handle, False)
        end = len(x.spec.shape) - routine.inner
        axes, inner = slice(end - routine.rank, end), math.prod(x.spec.shape[end:])

        def layout(array: Buffer) -> tuple[list[int], int, int, int]:
            """Return its sizes, the steps between elements and between transforms, and its type."""
            sizes = list(array.spec.shape[axes])
            distance = math.prod(sizes) if inner == 1 else 1
            return sizes, inner, distance, DATA_TYPES[array.spec.dtype.name]

        lengths = list((result if routine.is_inverse else x).spec.shape[axes])
        batch = inner * math.prod(x.spec.shape[: axes.start])
        working_type = DATA_TYPES[x.spec.dtype.complex.name]
        self.workspace_bytes: int = cufft.xt_make_plan_many(
            self.handle, routine.rank, lengths, *layout(x), *layout(result), batch, working_type
        )


def fourier(session: Session, routine: Fourier, x: Buffer, result: Buffer) -> None:
    cufft, plans = bindings(MathLibrary.FFT), session.plans
    key = routine.rank, routine.inner, x.spec.shape, x.spec.dtype, result.spec
    if key not in plans:
        with session.gpu.context.primary():
            plans[key] = _Plan(routine, x, result)
    plans.move_to_end(key)
    plan = plans[key]
    if session.gpu.is_capturing(session.stream):
        session.gpu.pool.graphs.keep(session.stream, plan)
    elif len(plans) > _MOST_PLANS:
        plans.popitem(last=False)
        for handle in drain(_retired):
            cufft.destroy(handle)
    cufft.set_stream(plan.handle, session.stream)
    if plan.workspace_bytes:
        cufft.set_work_area(plan.handle, session.workspace(plan.workspace_bytes))
    cufft.xt_exec(
        plan.handle, x.address, result.address, _INVERSE if routine.is_inverse else _FORWARD
    )
