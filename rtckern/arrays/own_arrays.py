"""The adapter for DeviceArray."""

from operator import attrgetter
from typing import Any

from rtckern.arrays.device_array import DeviceArray, Placement, empty_array
from rtckern.arrays.view import Allocator, Guard, Library, View
from rtckern.shapes import Form
from rtckern.targets.base import Device

_placement = attrgetter("_placement")


class OwnLibrary(Library):
    name = "DeviceArray"
    guard = Guard(
        probe=_placement,
        expected=_placement,
        test="{array}._placement is {expected} and {array}._block.marker is None",
        address="{array}._pointer",
        covers_address=True,
    )

    def view(self, array: DeviceArray) -> View:
        placement, block = array._placement, array._block
        form, device = placement.form, placement.device
        return View(array, array._pointer, form, device, self, block=block, borrowed=block.owner)

    def empty(self, form: Form, device: Device | None, stream: int) -> View:
        assert device is not None
        return self.view(empty_array(form, device, stream))

    def allocator(self, form: Form, device: Device | None) -> Allocator:
        assert device is not None
        placement, nbytes = Placement.of(form, device), form.nbytes
        shelf, new = device.shelf(nbytes), object.__new__

        def allocate() -> tuple[Any, int]:  # `empty_array`, with all that can be done once done
            try:
                block = shelf.pop()
            except IndexError:
                block = device.allocate(nbytes)
            array = new(DeviceArray)
            array._base = None
            array._block = block
            array._placement = placement
            array._pointer = pointer = block.address
            return array, pointer

        return allocate


OWN = OwnLibrary()
