"""The adapter for rtckern's own arrays."""

from functools import partial
from operator import attrgetter
from typing import Any

from rtckern.adapters.buffer import DeviceBuffer, Placement, empty_array
from rtckern.adapters.view import Allocator, Guard, Library, View
from rtckern.shapes import ArraySpec
from rtckern.targets.base import Device

_placement = attrgetter("_placement")

# `empty_array`, less all that can be done beforehand.
_ALLOCATION = """\
block = free_list{n}.pop() if free_list{n} else refill{n}()
{array} = new(array_class)
{array}._base = None
{array}._block = block
{array}._placement = placement{n}
{array}._pointer = block.address"""


class OwnLibrary(Library):
    name = "DeviceArray"

    def __init__(self, array_class: type[DeviceBuffer]) -> None:
        self._array_class = array_class
        self.guard = Guard(
            probe=_placement,
            expected=_placement,
            test="{array}._placement is {expected} and {array}._block.event is None",
            address="{array}._pointer",
            allocation=_ALLOCATION,
            covers_address=True,
            names={"new": object.__new__, "array_class": array_class},
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return own_library, (self._array_class,)

    def view(self, array: DeviceBuffer) -> View:
        spec, device = array._placement.spec, array._placement.device
        return View(array, array._pointer, spec, device, self, block=array._block)

    def empty(self, spec: ArraySpec, device: Device | None, stream: int) -> View:
        assert device is not None
        return self.view(empty_array(self._array_class, spec, device, stream))

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        assert device is not None
        return partial(empty_array, self._array_class, spec, device)

    def allocator_state(self, spec: ArraySpec, device: Device | None) -> dict[str, Any]:
        assert device is not None
        return {
            "free_list": device.free_list(spec.nbytes),
            "refill": partial(device.allocate, spec.nbytes),
            "placement": Placement.of(spec, device),
        }


_libraries: dict[type[DeviceBuffer], OwnLibrary] = {}


def own_library(array_class: type[DeviceBuffer]) -> OwnLibrary:
    return _libraries.get(array_class) or _libraries.setdefault(
        array_class, OwnLibrary(array_class)
    )


# For temporaries. It also marks the views of producers that we cannot ask for a result.
BUFFERS = own_library(DeviceBuffer)
