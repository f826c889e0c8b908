"""The routines that a library runs: large products, Fourier transforms and factorisations.

A routine is a record of settings, free of sizes. It states its results' types and the layouts that
it needs, and each target has its own way to run it. Leading axes are a batch, and are the same for
all of its operands. An `info` result is LAPACK's: 0 for each matrix on which all went well.
"""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from rtckern.ir.dtypes import INT32
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec, reshaped_spec
from rtckern.ir.types import Type

_ELEMENTS_FOR_EACH_IN_BATCH = 8192


class MathLibrary(enum.StrEnum):
    BLAS = "cuBLAS"
    FFT = "cuFFT"
    SOLVER = "cuSOLVER"


@dataclass(frozen=True)
class Routine:
    name: ClassVar[str]
    library: ClassVar[MathLibrary] = MathLibrary.SOLVER
    is_column_major: ClassVar[bool] = True
    can_be_captured: ClassVar[bool] = True  # false if the library waits for the device
    homes: ClassVar[Mapping[int, int]] = {}  # for some results, the operand that they replace

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        raise NotImplementedError

    def overwrites(self, position: int) -> bool:
        """Tell whether it destroys an operand, which must then be a copy of its own."""
        return True

    def can_read(self, position: int, spec: ArraySpec) -> bool:
        """Tell whether it can read an operand that it does not overwrite in a given layout."""
        return False


@dataclass(frozen=True)
class Product(Routine):
    """A matrix product. Its fields count the axes that make up each side of the matrices."""

    rows: int
    summed: int
    columns: int
    fast_math: bool

    name = "matmul"
    library = MathLibrary.BLAS
    is_column_major = False

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        a, b = operands
        return (Type(a.dtype, a.shape[: -self.summed] + b.shape[-self.columns :]),)

    def overwrites(self, position: int) -> bool:
        return False

    def can_read(self, position: int, spec: ArraySpec) -> bool:
        return _suits_blas(reshaped_spec(spec, self.as_matrices(position, spec.shape)))

    def as_matrices(self, position: int, shape: Shape) -> Shape:
        """Merge an array's axes into the batch, the rows and the columns.

        The factors are at positions 0 and 1, and the result is at 2."""
        sides = (self.rows, self.summed), (self.summed, self.columns), (self.rows, self.columns)
        height, width = sides[position]
        groups = shape[: -height - width], shape[-height - width : -width], shape[-width:]
        return tuple(map(math.prod, groups))


@dataclass(frozen=True)
class Fourier(Routine):
    """An unscaled Fourier transform along `rank` axes, which `inner` further axes follow.

    If it `is_real`, the last of its axes holds only half of the spectrum."""

    rank: int
    inner: int
    is_inverse: bool
    is_real: bool = False
    is_odd: bool = False  # whether a real result has an odd length

    name = "fft"
    library = MathLibrary.FFT
    is_column_major = False

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (x,) = operands
        if not self.is_real:
            return (Type(x.dtype, x.shape),)
        shape, last = list(x.shape), -1 - self.inner
        shape[last] = (
            2 * (shape[last] - 1) + self.is_odd if self.is_inverse else shape[last] // 2 + 1
        )
        return (Type(x.dtype.real if self.is_inverse else x.dtype.complex, tuple(shape)),)

    def overwrites(self, position: int) -> bool:
        return self.is_real and self.is_inverse

    def can_read(self, position: int, spec: ArraySpec) -> bool:
        # cuFFT reads real numbers in pairs, so they must be aligned as complex ones are.
        return spec.is_in_c_order and not spec.misalignment % spec.dtype.complex.itemsize


@dataclass(frozen=True)
class Solve(Routine):
    """The results are the solution x of `a @ x == b`, and `info`."""

    name = "solve"
    homes: ClassVar = {0: 1}

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        a, b = operands
        return Type(b.dtype, b.shape), _info_for(a)


@dataclass(frozen=True)
class Inverse(Routine):
    """The results are the inverse and `info`.

    The inverse of a transpose is the transposed inverse, so the matrices may lie by rows."""

    name = "inv"
    library = MathLibrary.BLAS
    is_column_major = False

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (a,) = operands
        return Type(a.dtype, a.shape), _info_for(a)


@dataclass(frozen=True)
class TriangularSolve(Routine):
    """The result is the solution x of `a @ x == b`. Only one triangle of a is read."""

    is_lower: bool
    has_unit_diagonal: bool = False

    name = "solve_triangular"
    library = MathLibrary.BLAS
    homes: ClassVar = {0: 1}

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        return (Type(operands[1].dtype, operands[1].shape),)

    def overwrites(self, position: int) -> bool:
        return position == 1

    def can_read(self, position: int, spec: ArraySpec) -> bool:
        return _suits_blas(reshaped_spec(spec, (math.prod(spec.shape[:-2]), *spec.shape[-2:])))


@dataclass(frozen=True)
class Determinant(Routine):
    """The result is the determinant or, with `is_log`, its sign and the log of its magnitude."""

    is_log: bool

    name = "det"

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (a,) = operands
        value = Type(a.dtype, a.shape[:-2])
        return (value, Type(a.dtype.real, value.shape)) if self.is_log else (value,)


@dataclass(frozen=True)
class Cholesky(Routine):
    """The results are the lower factor, undefined above its diagonal, and `info`."""

    name = "cholesky"
    homes: ClassVar = {0: 0}

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (a,) = operands
        return Type(a.dtype, a.shape), _info_for(a)


@dataclass(frozen=True)
class QR(Routine):
    """The results are R, undefined below its diagonal, and then Q unless the mode is "r"."""

    mode: str

    name = "qr"
    homes: ClassVar = {0: 0}

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (a,) = operands
        *batch, height, width = a.shape
        q = Type(
            a.dtype, (*batch, height, height if self.mode == "complete" else min(height, width))
        )
        return (Type(a.dtype, a.shape), q)[: 1 if self.mode == "r" else 2]


@dataclass(frozen=True)
class Eigh(Routine):
    """The results are the eigenvalues, `info`, and the eigenvectors if it `has_vectors`."""

    has_vectors: bool

    name = "eigh"
    can_be_captured = False
    homes: ClassVar = {2: 0}

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (a,) = operands
        values = Type(a.dtype.real, a.shape[:-1]), _info_for(a)
        return (*values, Type(a.dtype, a.shape)) if self.has_vectors else values


@dataclass(frozen=True)
class SVD(Routine):
    """The results are the singular values, `info`, and U and V if it `has_vectors`.

    The matrix must have at least as many rows as columns."""

    has_vectors: bool
    is_full: bool
    is_jacobi: bool  # That method takes a batch of small matrices at once.

    name = "svd"
    can_be_captured = False

    def result_types(self, *operands: Type) -> tuple[Type, ...]:
        (a,) = operands
        *batch, height, width = a.shape
        values = Type(a.dtype.real, (*batch, width)), _info_for(a)
        u = Type(a.dtype, (*batch, height, height if self.is_full else width))
        return (*values, u, Type(a.dtype, (*batch, width, width))) if self.has_vectors else values


def is_batched_lu(count: int, size: int) -> bool:
    """Tell whether to factorise a batch in one call. Each matrix then gets only one processor, so
    the larger the matrices are, the more of them it takes to fill the card."""
    return count > 1 and size * size <= _ELEMENTS_FOR_EACH_IN_BATCH * count


def dense_layout(routine: Routine, type: Type, rank: int) -> ArraySpec:
    """Return the layout in which a routine takes a copy, or leaves a result. `rank` is that of its
    first operand, so an array with fewer axes holds no matrices."""
    order = list(range(len(type.shape)))
    if routine.is_column_major and len(order) == rank:
        order[-2:] = order[-1], order[-2]
    return dense_spec(type.shape, type.dtype, order)


def _info_for(matrices: Type) -> Type:
    return Type(INT32, matrices.shape[:-2])


def _suits_blas(matrices: ArraySpec | None) -> bool:
    """Tell whether each matrix of a batch has contiguous rows or columns that do not overlap."""
    if matrices is None:
        return False
    (_, height, width), (between, down, across) = matrices.shape, matrices.strides
    item = matrices.dtype.itemsize
    has_rows = across == item and down >= width * item
    return between >= 0 and (has_rows or (down == item and across >= height * item))
