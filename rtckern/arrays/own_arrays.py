"""The adapter for DeviceArray."""

from functools import partial
from operator import attrgetter
from typing import Any

from rtckern.arrays.device_array import DeviceArray, Placement, empty_array
from rtckern.arrays.view import Allocator, Guard, Library, View
from rtckern.shapes import Form
from rtckern.targets.base import Device

_placement = attrgetter("_placement")

# `empty_array`, less all that can be done beforehand.
_ALLOCATION = """\
block = shelf{n}.pop() if shelf{n} else refill{n}()
{array} = new(DeviceArray)
{array}._base = None
{array}._block = block
{array}._placement = placement{n}
{array}._pointer = block.address"""


class OwnLibrary(Library):
    name = "DeviceArray"
    guard = Guard(
        probe=_placement,
        expected=_placement,
        test="{array}._placement is {expected} and {array}._block.marker is None",
        address="{array}._pointer",
        allocation=_ALLOCATION,
        covers_address=True,
        names={"new": object.__new__, "DeviceArray": DeviceArray},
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
        return partial(empty_array, form, device)

    def stock(self, form: Form, device: Device) -> dict[str, Any]:
        return {
            "shelf": device.shelf(form.nbytes),
            "refill": partial(device.allocate, form.nbytes),
            "placement": Placement.of(form, device),
        }


OWN = OwnLibrary()
