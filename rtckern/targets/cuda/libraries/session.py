"""A session holds the libraries' handles and plans, and lends a routine its workspace.

A handle serves one thread at a time. So a call borrows an idle session, and a GPU has only as many
as have run at once.
"""

import struct
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rtckern.ir.dtypes import DType
from rtckern.ir.routines import MathLibrary
from rtckern.ir.shapes import ArraySpec
from rtckern.targets.base import DEFAULT_STREAM, Block, Function
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.libraries.loading import bindings
from rtckern.targets.records import Grid
from rtckern.util.integers import divide_up

# Gives a kernel of `templates/cuda/routines.cu.jinja`, by its name and its dtype.
Helpers = Callable[[str, DType], Function]

LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}

_BLAS_WORKSPACE = 32 << 20  # bytes, which cuBLAS asks for from Hopper on
_FULL_PRECISION_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_HELPER_THREADS = 128

_idle: WeakKeyDictionary[Gpu, list["Session"]] = WeakKeyDictionary()


class Buffer(NamedTuple):
    address: int
    spec: ArraySpec


class Session:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.stream = DEFAULT_STREAM
        self.plans: OrderedDict[Hashable, Any] = OrderedDict()  # cuFFT's, the latest used last
        self.helpers: Helpers
        self._handles: dict[MathLibrary, int] = {}
        self._blocks: list[Block] = []
        self._borrowed: list[Block] = []  # from a graph that is being built

    def blas(self) -> int:
        """Return cuBLAS's handle, set to the call's stream."""
        cublas, handle = bindings(MathLibrary.BLAS), self._handle(MathLibrary.BLAS)
        if self.stream != DEFAULT_STREAM:
            # Its own workspace would be shared between streams, or allocated by a captured graph.
            cublas.set_workspace(handle, self.workspace(_BLAS_WORKSPACE), _BLAS_WORKSPACE)
        return handle

    def solver(self) -> int:
        """Return cuSOLVER's handle, set to the call's stream."""
        return self._handle(MathLibrary.SOLVER)

    def workspace(self, nbytes: int) -> int:
        """Return the address of memory that is this call's until its work has run."""
        if holdings := self.gpu.pool.graphs.own.get(self.stream):
            return self._shared_workspace(holdings.workspaces, nbytes)
        self._blocks.append(block := self.gpu.allocate(nbytes, self.stream))
        self._note_use([block])
        return block.address

    def pointers(self, first: int, step: int, count: int, dtype: DType) -> int:
        """Return the address of a list of evenly spaced addresses, as batched routines take."""
        table = self.workspace(8 * count)
        self.launch("fill_pointers", dtype, count, table, first, step, count)
        return table

    def launch(self, helper: str, dtype: DType, threads: int, *fields: int) -> None:
        grid = Grid(divide_up(threads, _HELPER_THREADS), _HELPER_THREADS, 1, 0)
        parameter = struct.pack(f"{len(fields)}q", *fields)
        self.helpers(helper, dtype).launch(grid, parameter, self.stream)

    def end_call(self) -> None:
        blocks, self._blocks, self._borrowed = self._blocks, [], []
        self._note_use(blocks)
        for block in blocks:
            block.free_list.append(block)

    def _shared_workspace(self, blocks: list[Block], nbytes: int) -> int:
        free = [block for block in blocks if block.nbytes >= nbytes and block not in self._borrowed]
        if not free:
            blocks += (free := [self.gpu.allocate(nbytes)])
        self._borrowed.append(free[0])
        return free[0].address

    def _handle(self, library: MathLibrary) -> int:
        if library not in self._handles:
            with self.gpu.context.primary():
                self._handles[library] = bindings(library).create()
            if library is MathLibrary.BLAS:
                bindings(library).set_math_mode(self._handles[library], _FULL_PRECISION_SUMS)
        bindings(library).set_stream(self._handles[library], self.stream)
        return self._handles[library]

    def _note_use(self, blocks: list[Block]) -> None:
        """Order the stream after the blocks' last use, and make this point their last use. The pool
        hands out blocks that are ready for the default stream."""
        if blocks and self.stream != DEFAULT_STREAM:
            with self.gpu.ordered(self.stream, blocks, (), ()):
                pass


@contextmanager
def borrowed_session(gpu: Gpu, stream: int, helpers: Helpers) -> Iterator[Session]:
    idle, session = _idle.setdefault(gpu, []), None
    with suppress(IndexError):
        session = idle.pop()
    session = session or Session(gpu)
    session.stream, session.helpers = stream, helpers
    is_ready = stream == DEFAULT_STREAM and gpu.context.is_current()  # That saves microseconds.
    with nullcontext() if is_ready else gpu.context.current():
        try:
            yield session
        finally:
            session.end_call()
            idle.append(session)
