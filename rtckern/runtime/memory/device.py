"""The adapter for rtckern's own arrays."""

from operator import attrgetter
from typing import Any

from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.runtime.memory.buffer import DeviceBuffer, Placement, Role, empty_array
from rtckern.runtime.view import Allocator, Check, Guard, Library, View
from rtckern.targets.base import Device

_placement_and_event = attrgetter("_placement", "_block.event")
_kind_and_event = attrgetter(
    "_placement.spec.dtype", "_placement.device", "_placement.role", "_block.event"
)


def _checks(array: DeviceBuffer, any_sizes: bool) -> list[Check]:
    """Return an array's checks. They ask for no event, which means a last use on the default
    stream."""
    getter = _kind_and_event if any_sizes else _placement_and_event
    return [(getter, (*getter(array)[:-1], None))]


def _geometry(array: DeviceBuffer) -> Shape:
    spec = array._placement.spec
    return spec.shape + spec.strides


class OwnLibrary(Library):
    name = "DeviceArray"
    guard = Guard(attrgetter("_placement"), _checks, attrgetter("_pointer"), _geometry)

    def __init__(self, array_class: type[DeviceBuffer]) -> None:
        self.array_class = array_class

    def __reduce__(self) -> tuple[Any, ...]:
        return own_library, (self.array_class,)

    def view(self, array: DeviceBuffer) -> View:
        placement = array._placement
        view = View(array, array._pointer, placement.spec, placement.device, self, placement.role)
        view.block, view.is_immutable = array._block, placement.role is Role.SCALAR
        return view

    def empty(self, spec: ArraySpec, device: Device | None, stream: int) -> View:
        assert device is not None
        return self.view(empty_array(self.array_class, spec, device, stream))

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        assert device is not None
        array_class, new, nbytes = self.array_class, object.__new__, spec.nbytes
        free_list, placement = device.free_list(nbytes), Placement.of(spec, device)

        def allocate() -> DeviceBuffer:
            """Do what `empty_array` does, less all that can be done beforehand."""
            block = free_list.pop() if free_list else device.allocate(nbytes)
            array = new(array_class)
            array._base, array._block = None, block
            array._placement, array._pointer = placement, block.address
            return array

        return allocate


_libraries: dict[type[DeviceBuffer], OwnLibrary] = {}


def own_library(array_class: type[DeviceBuffer]) -> OwnLibrary:
    return _libraries.get(array_class) or _libraries.setdefault(
        array_class, OwnLibrary(array_class)
    )


# This library makes temporaries. It also marks the views of producers that cannot make a result.
BUFFERS = own_library(DeviceBuffer)
