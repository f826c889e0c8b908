"""Move whole arrays from the host to a device, and back."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from rtckern.ir.primitives import HostArray
from rtckern.ir.shapes import dense_spec
from rtckern.runtime.memory.buffer import DeviceBuffer, upload
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.view import Library, View
from rtckern.targets.base import DEFAULT_STREAM, Device

_constants: WeakKeyDictionary[HostArray, dict[Device, View]] = WeakKeyDictionary()


def on_device(constant: HostArray, device: Device) -> View:
    """Return a constant on a device, uploaded once. It counts as shared, since the fast path reads
    it on any stream."""
    copies = _constants.setdefault(constant, {})
    if device not in copies:
        buffer = upload(DeviceBuffer, constant.values, device)
        device.share(buffer._block, None)
        device.wait_for(DEFAULT_STREAM)
        copies[device] = BUFFERS.view(buffer)
    return copies[device]


def is_constant(view: View) -> bool:
    """Tell whether a view has come from `on_device`."""
    return any(view is copy for copies in list(_constants.values()) for copy in copies.values())


def uploaded(view: View, device: Device) -> View:
    return BUFFERS.view(upload(DeviceBuffer, view.as_numpy(), device))


def downloaded(view: View, library: Library) -> View:
    """Return a dense array's copy in host memory."""
    if view.device is None:
        return view
    spec = view.spec if library.keeps_memory_order else dense_spec(view.spec.shape, view.spec.dtype)
    copy = library.empty(spec, None, DEFAULT_STREAM)
    landing = copy if spec == view.spec else NUMPY.empty(view.spec, None, DEFAULT_STREAM)
    if spec.size:
        assert view.block is not None
        view.device.download(view.block, view.pointer, landing.pointer, spec.nbytes)
    if landing is not copy:
        np.copyto(copy.as_numpy(), landing.as_numpy())
    return copy


def takes_at_most(views: Iterable[View], share: float, device: Device) -> bool:
    """Tell whether some arrays would fit in a share of a device's memory."""
    return sum(view.spec.distinct_bytes for view in views) <= share * device.total_bytes
