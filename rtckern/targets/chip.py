"""A Chip holds the facts about a GPU that a schedule needs."""

from typing import NamedTuple

# KiB for one block, by compute capability. Any other card has at least the default.
_SHARED_KIB = {70: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_DEFAULT_SHARED_KIB = 99
_WITH_FAST_DOUBLES = 70, 80, 90, 100

PORTABLE_CLUSTER = 8
_USUAL_GROUP, _LARGEST_GROUP = 16, 18  # processors
REGISTERS = 1 << 16  # of a processor


class Chip(NamedTuple):
    processors: int
    shared_bytes: int  # the most for one block
    most_cluster: int  # blocks
    bandwidth: int = 0  # of its memory at the peak, in GB/s; 0 if that is not known
    memory_bytes: int = 80 << 30
    has_blas: bool = True  # until a plan has asked for cuBLAS, and found none
    has_fast_doubles: bool = True  # whether float64 runs at half of float32's rate
    has_async_copies: bool = True  # whether a thread can go on while it copies to shared memory

    @classmethod
    def of(cls, capability: int, processors: int = 132, bandwidth: int = 0) -> "Chip":
        shared_kib = _SHARED_KIB.get(capability, _DEFAULT_SHARED_KIB if capability >= 80 else 48)
        # A cluster lies within one of up to 8 groups of processors, so a large card has one of 16.
        is_large = capability in (90, 100, 103) and processors >= 128
        cluster = 1 if capability < 90 else PORTABLE_CLUSTER * (2 if is_large else 1)
        chip = cls(max(processors, 1), shared_kib << 10, cluster, bandwidth)
        return chip._replace(
            has_fast_doubles=capability in _WITH_FAST_DOUBLES, has_async_copies=capability >= 80
        )

    def clusters_at_once(self, cluster: int) -> int:
        """Return how many clusters surely run at once, with a processor for each block. A cluster
        lies within one group of processors, and the groups' sizes are even but differ."""
        if cluster <= 2:
            return max(self.processors // cluster, 1)
        whole_groups = self.processors // _LARGEST_GROUP * (_USUAL_GROUP // cluster)
        return max(self.processors * 7 // 8 // cluster if cluster <= 4 else whole_groups, 1)


# What the CPU target schedules for, and so does a call that is described without a GPU.
H100 = Chip.of(90)
