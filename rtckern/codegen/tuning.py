"""Every tuned number. They were measured on an NVIDIA H100 80GB HBM3."""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.codegen.layout import Port
from rtckern.shapes import VECTOR_BYTES, divide_up

THREADS = 256

# Past this many statements a kernel is bound by arithmetic, and copies of its body only make the
# compiler slow.
_LONG_BODY = 200


class Tuning(NamedTuple):
    width: int  # elements a vector
    bytes_in_flight: int = 32  # what a thread should load before it waits
    most_unroll: int = 2  # more costs registers, and so threads
    most_scalar_unroll: int = 4
    most_ragged_itemsize: int = 4
    most_deep_itemsize: int = 4
    most_overlap_itemsize: int = 8
    most_big_tile_bytes: int = 1
    least_ragged_vectors: int = 4
    least_overlapping_vectors: int = 2
    band_tiles: int = 8
    slab_bytes: int = 16 << 10
    most_slab_row_bytes: int = 128
    most_cyclic_seats: int = 64
    partials_bias: float = 1
    tile_side: int = 64
    least_tiled_area: int = 1024  # smaller matrices transpose within the L1 cache
    least_tiled_row: int = 9
    tile_bytes: int = 34 << 10
    fold_bytes_in_flight: int = 64
    most_fold_unroll: int = 16
    fold_least_share: int = 8  # of a short row, for each thread
    fold_rounds: int = 4  # loops a thread makes over its share of a reduction
    fold_blocks: int = 2048  # enough to fill the card, so that a reduction need not be split

    def unroll(self, width: int, element_bytes: int) -> int:
        """Vectors a thread, when one element of each input is `element_bytes` in all."""
        most = self.most_unroll if width > 1 else self.most_scalar_unroll
        return min(_vectors_for(self.bytes_in_flight, width * element_bytes), most)

    def fold_unroll(self, width: int, element_bytes: int) -> int:
        return min(
            _vectors_for(self.fold_bytes_in_flight, width * element_bytes), self.most_fold_unroll
        )


def tune(ports: Sequence[Port], statements: int) -> Tuning:
    if statements > _LONG_BODY:
        return Tuning(width=1, most_unroll=1, most_scalar_unroll=1, most_fold_unroll=1)
    widest = max((port.itemsize for port in ports if port.is_streamed), default=4)
    return Tuning(width=VECTOR_BYTES // widest)


def _vectors_for(wanted_bytes: int, loaded_bytes: int) -> int:
    needed = divide_up(wanted_bytes, loaded_bytes or VECTOR_BYTES)
    return 1 << (needed - 1).bit_length()
