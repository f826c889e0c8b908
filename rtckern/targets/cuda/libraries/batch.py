"""A batch of matrices as cuSOLVER takes it: dense, and with each matrix lying by columns."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from rtckern.errors import BadValue
from rtckern.ir import routines
from rtckern.ir.dtypes import DType
from rtckern.ir.routines import MathLibrary
from rtckern.targets.cuda.libraries.loading import bindings
from rtckern.targets.cuda.libraries.session import LETTERS, Buffer, Session

MOST_ELEMENTS = (1 << 31) - 1  # of a matrix, and the most matrices too; cuSOLVER counts in 32 bits
# What the routines for Hermitian and unitary matrices are called for real ones.
_REAL_NAMES = {"heevd": "syevd", "ungqr": "orgqr"}


class Batch:
    """The matrices of a routine's first operand, and the libraries' functions for their dtype."""

    def __init__(self, session: Session, a: Buffer) -> None:
        *batch, self.height, self.width = a.spec.shape
        self.count, self.dtype = math.prod(batch), a.spec.dtype
        self._session = session
        if max(self.count, self.height * self.width) > MOST_ELEMENTS:
            raise BadValue(
                f"cuSOLVER takes at most {MOST_ELEMENTS:,} matrices, of as many elements"
            )

    @property
    def is_batched(self) -> bool:
        """Tell whether to take all the matrices in one call."""
        return routines.is_batched_lu(self.count, self.height)

    def solver(self, name: str) -> Callable[..., Any]:
        function = getattr(bindings(MathLibrary.SOLVER), _typed_name(name, self.dtype))
        return functools.partial(function, self._session.solver())

    def blas(self, name: str) -> Callable[..., Any]:
        function = getattr(bindings(MathLibrary.BLAS), _typed_name(name, self.dtype))
        return functools.partial(function, self._session.blas())

    def workspace_for(self, name: str, *arguments: int) -> tuple[int, int]:
        """Ask how many elements of workspace a function needs. Return their address and count."""
        query = getattr(
            bindings(MathLibrary.SOLVER), f"{_typed_name(name, self.dtype)}_buffer_size"
        )
        length = query(self._session.solver(), *arguments)
        return self._session.workspace(length * self.dtype.itemsize), length

    def addresses(self, number: int, *arrays: Buffer) -> list[int]:
        """Return the addresses of what belongs to one matrix in some arrays."""
        return [array.address + number * (array.spec.nbytes // self.count) for array in arrays]

    def each(self, *arrays: Buffer) -> Iterator[list[int]]:
        return (self.addresses(number, *arrays) for number in range(self.count))

    def pointers(self, array: Buffer) -> int:
        step = array.spec.nbytes // self.count
        return self._session.pointers(array.address, step, self.count, self.dtype)


def _typed_name(name: str, dtype: DType) -> str:
    return LETTERS[dtype.name] + (name if dtype.kind == "c" else _REAL_NAMES.get(name, name))
