"""Any library's array as an address and a spec, and what an adapter for a library must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from rtckern.errors import BadType, OutOfMemory
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.shapes import VECTOR_BYTES, ArraySpec, Shape, check_rank
from rtckern.targets.base import DEFAULT_STREAM, Block, Device

# Makes a fresh array.
Allocator = Callable[[], Any]

# A key under which to look for an earlier call on a like operand. It is a hint: guards decide.
Probe = Callable[[Any], Hashable]

Check = tuple[Callable[[Any], Any], Any]  # a getter, and what it must give for an array
Condition = tuple[Callable[[], Any], Any]  # likewise, for the state of the process


class Guard(NamedTuple):
    """Says how a repeated call checks that an array is like the first call's. Functions in C are
    best, since one Python call takes a tenth of a launch's time."""

    probe: Probe
    checks: Callable[[Any, bool], Sequence[Check]]  # from an array, and whether sizes are free
    address: Callable[[Any], int]
    geometry: Callable[[Any], Shape]  # the sizes, and then the strides in bytes
    conditions: tuple[Condition, ...] = ()
    # Makes one more test, of distinct arrays all at once, from the same as `checks`.
    joint_check: Callable[[Sequence[Any], bool], Callable[..., bool]] | None = None


@dataclass(slots=True)
class View:
    array: Any
    pointer: int
    spec: ArraySpec
    device: Device | None  # None for host memory
    library: "Library"
    read_only: str = ""  # why it cannot be written, if so
    stream: int | None = None  # the one that its owner works on, unless a block keeps track
    block: Block | None = None
    borrowed: Any = None  # to keep alive until the kernel has run
    needs_gradient: bool = False
    is_direct: bool = True  # false if `array` is a copy of what the user passed
    has_data: bool = True  # false for a lazy array, and for one that is only described
    is_immutable: bool = False  # whether `+=` leaves it alone, as it does a JAX array
    is_written: bool = False  # set for a 0-d host array that must not be passed as a scalar

    @property
    def is_plain(self) -> bool:
        """Tell whether a kernel can access its elements where they are."""
        is_swapped = isinstance(self.array, np.ndarray) and not self.array.dtype.isnative
        return self.spec.has_aligned_elements and not is_swapped

    def as_numpy(self) -> np.ndarray[Any, Any]:
        if isinstance(self.array, np.ndarray):
            return np.asarray(self.array)
        return numpy_at(self.pointer, self.spec, (self.array, self.borrowed))


class Recorder(Protocol):
    """Takes the calls that a framework is tracing or transforming, and puts them in its graph."""

    def record(self, dispatcher: Any, args: Any, keywords: Any, /) -> list[Any]: ...

    def record_list(self, foreach: Any, lists: Any, keywords: Any, /) -> list[Any] | None:
        """Record a whole `foreach`, or return None to get a call for each entry."""


class Library(ABC):
    """The adapter for one library's arrays. The defaults suit one that only holds memory."""

    name: str
    is_lazy = False  # if so, its views have no data, and `call_lazily` takes the call
    is_immutable = False  # whether `+=` leaves its arrays alone
    guard: Guard | None = None  # without one, every call takes the full path
    keeps_memory_order = True
    reserves_for_graphs = False  # whether what it allocates in a capture stays with the graph
    memory_error: type[Exception] = MemoryError  # what its allocator raises
    out_of_memory: type[OutOfMemory] = OutOfMemory  # and what we raise for that

    @abstractmethod
    def view(self, array: Any) -> View: ...

    @abstractmethod
    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator: ...

    def empty(self, spec: ArraySpec, device: Device | None, stream: int) -> View:
        return self.view(self._with_room(self.allocator(spec, device), device))

    def _with_room(self, allocate: Allocator, device: Device | None) -> Any:
        """Allocate, and if that fails, try again after releasing what lies idle in our own pool."""
        if device is not None:
            with suppress(self.memory_error):
                return allocate()
            device.release_memory()
        try:
            return allocate()
        except self.memory_error as error:
            raise self.out_of_memory(str(error)) from None

    def stream_getter(self, device: Device) -> Callable[[], int] | None:
        """Return a function that gives the library's current stream, or None if that never
        changes."""
        return None

    def recording_test(self, operands: Sequence[Any]) -> Callable[[], bool] | None:
        """Return a test of whether autograd follows a call on such operands, or None if it never
        does."""
        return None

    def is_deterministic(self) -> bool:
        """Tell whether the library has been asked for the same bits on every run."""
        return False

    def autocast_test(self, device: Device | None) -> Callable[[], bool]:
        """Return a function that tells whether the library's autocast is on for `device`."""
        return bool

    def recorder(self, arrays: Sequence[Any]) -> Recorder | None:
        """Return what must take a call on these arrays, if the library is tracing them."""
        return None

    def example_of(self, number: Any) -> Any:
        """Return a value that a symbolic size or scalar may have, without tying a graph to it."""
        return number

    def call_lazily(self, planner: Any, call: Any, default_library: "Library") -> list[Any]:
        raise NotImplementedError

    def call_with_autograd(self, dispatcher: Any, operands: Any, call: Any, context: Any) -> Any:
        """Make a call in which one of this library's views `needs_gradient`."""
        raise NotImplementedError

    def cached_autograd_call(self, dispatcher: Any, graph: Any, forward: Any) -> Callable[..., Any]:
        """Return the function that takes a cached launch's operands while autograd is following."""
        raise NotImplementedError

    def call_loop_with_autograd(self, nest: Any, arrays: Sequence[Any]) -> Sequence[Any]:
        """Run a RecordedNest forwards, as a step of this library's autograd."""
        raise NotImplementedError

    def stack(self, totals: Sequence[Any]) -> Any:
        """Join 0-d results that the library has recorded into one vector."""
        raise NotImplementedError

    def is_generator(self, value: Any) -> bool:
        return False

    def draw_seed(self, generator: Any, arrays: Sequence[Any]) -> Any:
        """Return a seed from its own generator, or None to leave that to others.

        It raises if a seed that is drawn now would be frozen into a program."""
        return None

    def publish(self, view: View) -> Any:
        """Return what the user gets for a result that `empty` made."""
        return view.array

    def note_write(self, arrays: Sequence[Any]) -> None:  # noqa: B027
        """Tell the library that its arrays have changed behind its back."""


def native_dtype(dtype: Any) -> DType:
    """Return the dtype of device memory, which is read as it is and so must be in native byte
    order."""
    row, text = as_dtype(dtype), str(dtype).strip()
    if text.startswith(">") and row.itemsize > 1:
        raise BadType("a big-endian device array is not supported; swap its bytes first")
    return row


def spec_at(pointer: int, shape: Sequence[int], strides: Sequence[int], dtype: DType) -> ArraySpec:
    check_rank(tuple(shape))
    return ArraySpec(tuple(shape), tuple(strides), dtype, pointer % VECTOR_BYTES)


def numpy_at(pointer: int, spec: ArraySpec, owner: Any = None) -> np.ndarray[Any, Any]:
    """Make a NumPy array at any address. If that is a GPU's, only its geometry may be used."""
    interface = {
        "version": 3,
        "data": (pointer or VECTOR_BYTES, False),  # NumPy refuses the null of an empty array
        "shape": spec.shape,
        "strides": spec.strides,
        "typestr": (typestr := f"|V{spec.dtype.itemsize}"),
        "descr": [("", typestr)],  # NumPy 2.1.0 crashes without it
    }
    holder = SimpleNamespace(__array_interface__=interface, owner=owner)
    return np.asarray(holder).view(spec.dtype.numpy)


def launch_stream(view: View) -> int:
    return DEFAULT_STREAM if view.stream is None else view.stream
