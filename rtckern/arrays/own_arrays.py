"""The adapter for DeviceArray."""

from functools import partial
from operator import attrgetter
from typing import Any

from rtckern.arrays.device_array import DeviceArray, Placement, empty_array
from rtckern.arrays.view import Allocator, Guard, Library, View
from rtckern.shapes import ArraySpec
from rtckern.targets.base import Device

_placement = attrgetter("_placement")

# `empty_array`, less all that can be done beforehand.
_ALLOCATION = """\
block = free_list{n}.pop() if free_list{n} else refill{n}()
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
        test="{array}._placement is {expected} and {array}._block.event is None",
        address="{array}._pointer",
        allocation=_ALLOCATION,
        covers_address=True,
        names={"new": object.__new__, "DeviceArray": DeviceArray},
    )

    def view(self, array: DeviceArray) -> View:
        placement, block = array._placement, array._block
        spec, device = placement.spec, placement.device
        return View(array, array._pointer, spec, device, self, block=block, borrowed=block.owner)

    def empty(self, spec: ArraySpec, device: Device | None, stream: int) -> View:
        assert device is not None
        return self.view(empty_array(spec, device, stream))

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        assert device is not None
        return partial(empty_array, spec, device)

    def allocator_state(self, spec: ArraySpec, device: Device) -> dict[str, Any]:
        return {
            "free_list": device.free_list(spec.nbytes),
            "refill": partial(device.allocate, spec.nbytes),
            "placement": Placement.of(spec, device),
        }


OWN = OwnLibrary()
