"""Choose the arrays that a script runs on, and turn its results into the caller's kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from rtckern.errors import BadValue
from rtckern.ir.dtypes import UINT8
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import UNBOUND, Script
from rtckern.ir.shapes import dense_spec
from rtckern.runtime.call import Call, is_host_scalar
from rtckern.runtime.context import Context, find_context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.execute import copy_into
from rtckern.runtime.libraries import library_of, view_of
from rtckern.runtime.memory.buffer import upload
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.transfers import downloaded, takes_at_most
from rtckern.runtime.overlap import near_pairs, overlaps
from rtckern.runtime.planner import Purpose
from rtckern.runtime.scripts.host_values import Weak, fetched, is_array, unbound, without_weak
from rtckern.runtime.view import View
from rtckern.targets.chip import Chip

_LARGEST_SHARE = 1 / 2  # of a device's memory, since a step needs a second copy


class Arrays:
    """The caller's own arrays, for a library that follows or records every call. No write reaches
    a local array, because it could not follow that. Its variable gets a new array instead."""

    is_in_place = False

    def __init__(self, operands: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.operands, self.keywords = list(operands), keywords
        first: Any = next(filter(is_array, operands), None)
        self.anchor = first.detach() if getattr(first, "requires_grad", False) else first

    def as_example(self, value: Any) -> Any:
        """Return a value, or a stand-in for an array, with plain numbers for any symbols."""
        example_of = getattr(library_of(self.anchor), "example_of", lambda number: number)
        if type(value) is Weak or value is UNBOUND:
            return value
        if not is_array(value):
            return example_of(value)
        return SimpleNamespace(dtype=value.dtype, shape=tuple(map(example_of, value.shape)))

    @property
    def context(self) -> Context | None:
        """Return where the script's own arrays live, if kernels can be launched on them."""
        return None

    @property
    def goal(self) -> Chip | Purpose | None:
        """Return what batches of trips are planned for, or None if each trip has to be seen."""
        return Purpose.CHUNKS if getattr(library_of(self.anchor), "is_lazy", False) else None

    def call(self, dispatcher: Dispatcher, operands: Sequence[Any]) -> Any:
        return dispatcher.call(operands, {**self.keywords})

    def copy_into(self, source: Any, target: Any) -> None:
        raise NotImplementedError

    def call_loop(self, nest: Any, arrays: Sequence[Any]) -> Sequence[Any]:
        """Run a RecordedNest or RecordedBatches forwards, so that its gradient can be taken."""
        raise NotImplementedError

    def rows(self, rows: Rows) -> Rows:
        """Return a compiled loop's list, in a form whose items a gradient can follow."""
        return rows

    def before_read(self) -> None:
        """Get ready for the host to read an array."""

    def exported(self, value: Any) -> Any:
        if type(value) is Appended:
            return Appended([tuple(map(self.exported, item)) for item in value.items], value.length)
        if value is UNBOUND:
            raise unbound()
        return self._exported(value) if is_array(value) else value

    def close(self) -> None:
        """Finish the call, even if it has failed."""

    def _exported(self, array: Any) -> Any:
        return without_weak(array)


class AutogradArrays(Arrays):
    """The tensors of a call that autograd follows."""

    def __init__(
        self, operands: Sequence[Any], keywords: Mapping[str, Any], call: Call, library: Any
    ) -> None:
        super().__init__(operands, keywords)
        context = find_context(call, library)
        are_own = all(
            view.library is context.library and view.device is context.memory for view in call.views
        )
        is_plain = are_own and not (keywords or context.goes_through_gpu)
        self._context = context if is_plain else None

    @property
    def context(self) -> Context | None:
        return self._context

    def call_loop(self, nest: Any, arrays: Sequence[Any]) -> Sequence[Any]:
        assert self._context is not None
        return self._context.library.call_loop_with_autograd(nest, arrays)


class HostArrays(Arrays):
    """Host arrays that are too large for the device. Each block sends them through it in chunks."""

    is_in_place = True

    def __init__(
        self, script: Script, operands: Sequence[Any], call: Call, context: Context
    ) -> None:
        _check_written(script, call)
        super().__init__(operands, {"device": context.device.name})
        self._goal = Purpose.CHUNKS if context.goes_through_gpu else context.device.chip

    @classmethod
    def are_needed(cls, call: Call, context: Context) -> bool:
        are_numpy = context.is_host and all(view.library is NUMPY for view in call.views)
        return are_numpy and not takes_at_most(call.views, _LARGEST_SHARE, context.device)

    @property
    def goal(self) -> Chip | Purpose:
        return self._goal

    def copy_into(self, source: Any, target: Any) -> None:
        np.copyto(target, source)


class DeviceArrays(Arrays):
    """Arrays on the device, which are written in place. Host arrays and immutable ones are copied
    there once, and not for each block."""

    is_in_place = True

    def __init__(
        self, script: Script, operands: Sequence[Any], call: Call, context: Context, library: Any
    ) -> None:
        self._context = context
        self._library = library
        context.device.raise_fault()
        views = list(call.operands.values())
        _check_written(script, call)
        self.are_copies = context.is_host or context.library.guard is None
        self._originals: dict[int, Any] = {}  # by the id of what stands for each
        self._written: list[tuple[Any, View]] = []
        values = []
        for variable, (given, view) in enumerate(zip(operands, views, strict=True)):
            value = given
            if is_host_scalar(view) and variable not in script.written:
                value = view.as_numpy()[()]
            elif isinstance(view, View) and (
                self.are_copies or view.library is not context.library or view.device is None
            ):
                value = self._copy_of(view)
                self._originals[id(value)] = given
                self._written += (
                    [(value, view)] if variable in script.written and not view.read_only else []
                )
            values.append(value)
        stream = call.options.stream
        super().__init__(values, {} if stream is None or context.is_host else {"stream": stream})
        if self.anchor is None:
            self.anchor = library.empty(dense_spec((), UINT8), context.device, context.stream).array

    @property
    def context(self) -> Context:
        """Return the context in which the script's own arrays live."""
        if not self.are_copies:
            return self._context
        return replace(self._on_device, stands_for=self._context if self._context.is_host else None)

    @property
    def goal(self) -> Chip:
        return self._context.device.chip

    def copy_into(self, source: Any, target: Any) -> None:
        view = view_of(target)
        copy_into(view_of(source), view, self.context)
        view.library.note_write([target])

    def before_read(self) -> None:
        device, stream = self._context.device, self._context.stream
        if device.is_capturing(stream):
            raise BadValue(
                "it needs an array's value on the host, which a graph's capture cannot wait for; "
                "choose with np.where, or loop with rk.while_loop"
            )
        if self.keywords:
            device.wait_for(stream)

    def close(self) -> None:
        for copy, original in self._written:
            source = self._library.view(copy)
            if original.device is None:
                np.copyto(original.as_numpy(), downloaded(source, NUMPY).as_numpy())
            else:
                copy_into(source, original, self._on_device)
            original.library.note_write([original.array])
        if self._context.is_host:
            self._context.device.wait_for(self._context.stream)

    @property
    def _on_device(self) -> Context:
        return Context(self._context.device, self._context.stream, self._library, is_host=False)

    def _copy_of(self, view: View) -> Any:
        device = self._context.device
        if view.device is None:
            return upload(self._library.array_class, view.as_numpy(), device)
        copy = self._library.empty(view.spec.compacted(), device, self._context.stream)
        copy_into(view, copy, self._on_device)
        return copy.array

    def _exported(self, array: Any) -> Any:
        if type(array) is Weak:
            self.before_read()
            return fetched(array)
        if id(array) in self._originals or not self.are_copies:
            return self._originals.get(id(array), array)
        context, library = self._context, self._context.library
        view = self._library.view(array if array._placement.spec.is_dense else array.copy())
        if context.is_host:
            result = downloaded(view, library)
        else:
            result = library.empty(
                dense_spec(view.spec.shape, view.spec.dtype), context.device, context.stream
            )
            copy_into(view, result, self._on_device)
        self.operands.append(array)  # so that its id stays its own
        return self._originals.setdefault(id(array), library.publish(result))


def copy_of(array: Any, context: Context, is_set: bool = True) -> Any:
    """Return a copy of one of a script's arrays. Unless it `is_set`, no element is copied."""
    old = view_of(array)
    new = context.empty(old.spec.compacted())
    if is_set:
        copy_into(old, new, context)
    return context.library.publish(new)


def _check_written(script: Script, call: Call) -> None:
    """Refuse before the first step what a block would refuse, once others had written."""
    entries = [
        (n, *entry) for n, entry in enumerate(call.operands.items()) if isinstance(entry[1], View)
    ]
    written = [(name, view) for n, name, view in entries if n in script.written]
    for number, name, view in entries:
        if number in script.surely_written and view.read_only:
            raise BadValue(f"{name}, which is assigned to, is {view.read_only}")
    arrays = written + [(name, view) for n, name, view in entries if n not in script.written]
    reaches, addresses = (
        (view.spec.reach for _, view in arrays),
        (view.pointer for _, view in arrays),
    )
    for first, second in near_pairs(reaches, addresses, len(written)) if written else ():
        (name, view), (other_name, other) = arrays[first], arrays[second]
        if overlaps(view.spec, other.spec, other.pointer - view.pointer):
            raise BadValue(
                f"{name} is written in a loop or a branch, and overlaps {other_name}; pass a copy, "
                "or take both from one argument inside the function"
            )
