"""The Python fallback does what `native.c` does, for installs without a C compiler."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from rtckern.runtime.fast_path.cached_launch import DECLINED, UNLIKE, CachedLaunch

_DRIVER_CALL = struct.Struct("PP")  # and then a CUlaunchConfig
_STREAM_WORD = 4  # in that


def call(cached: CachedLaunch, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Run a call that is like the cached one, and hand any other to its `look_up`. That also gets
    calls with operands by name or by default, which only C is quicker to bind itself."""
    given = operands
    if keywords:
        out = keywords.get("out") if len(keywords) == 1 else ()
        outs = out if type(out) in (tuple, list) else (out,)
        given = (*operands, *outs) if outs else ()
    if len(operands) == len(cached.operands):
        results = attempt(cached, given)
        if results is not UNLIKE and results is not DECLINED:
            return results
    return cached.look_up(operands, keywords)


def attempt(cached: CachedLaunch, given: Sequence[Any]) -> Any:
    """Run a cached launch on the operands, followed by the arrays in out=, if its checks pass."""
    (
        _, types, conditions, checks, joint_check, address_of, arrays, parameters, recording,
        alias_checks, (_, status), current_stream, (other_streams, ordinal), may_be_capturing,
        allocators, launches, written, note_write, results, _, _,
    ) = cached[:]  # fmt: skip  # a plain tuple unpacks sooner
    if len(given) != len(types):
        return UNLIKE
    for slot, kind in types:
        if type(given[slot]) is not kind:
            return UNLIKE
    for setting, expected in conditions:
        if setting() != expected:
            return UNLIKE
    for slot, getter, expected in checks:
        if getter(given[slot]) != expected:
            return UNLIKE
    if joint_check and not joint_check[1](*joint_check[0](given)):
        return UNLIKE
    slots, addresses = [*given], [*given]
    for slot, misalignment in arrays:
        address = addresses[slot] = address_of(given[slot])
        if address & 15 != misalignment or not address:
            return UNLIKE if address or misalignment else DECLINED
    packed: Any = parameters if type(parameters) is tuple else parameters(given)  # type: ignore[operator]
    if packed is None:
        return UNLIKE
    if recording and recording[0]():
        return recording[1](*given)

    for out, other, low, high, allows_in_place, overlaps in alias_checks:
        distance = addresses[other] - addresses[out]
        if low < distance < high and (distance or not allows_in_place) and overlaps(distance):
            return DECLINED
    stream = current_stream() if current_stream else 0
    if status.fault or (stream and may_be_capturing(stream)):
        return DECLINED
    for other_stream in other_streams:
        if (other := other_stream(ordinal)) and may_be_capturing(other):
            return DECLINED
    try:
        for allocate in allocators:
            slots.append(fresh := allocate())
            addresses.append(address_of(fresh))
    except Exception:  # the full path tries again, and says what is wrong
        return DECLINED

    for number, launch, driver_call, places, idle in launches:
        try:
            memory = idle.pop()
        except IndexError:
            memory = _Memory(packed[number], driver_call)
        if memory.parameter is not packed[number]:
            memory.load(packed[number])
        words, initial = memory.words, memory.initial
        for word, slot in places:
            words[word] = initial[word] + addresses[slot]
        memory.config[_STREAM_WORD] = stream
        if not driver_call or memory.start(*memory.arguments):
            launch(words.tobytes(), stream)
        idle.append(memory)
    if written:
        note_write([*map(slots.__getitem__, written)])
    if len(results) == 1:
        return slots[results[0]]
    return tuple(map(slots.__getitem__, results)) or None


class _Memory:
    """Holds what C has on its stack. A launch releases the GIL, so threads cannot share one."""

    __slots__ = ("arguments", "config", "initial", "parameter", "start", "words")

    def __init__(self, parameter: bytes, driver_call: bytes | None) -> None:
        driver_call = driver_call or bytes(_DRIVER_CALL.size + 8 * (_STREAM_WORD + 1))
        start, function = _DRIVER_CALL.unpack_from(driver_call)
        buffer, config = (_buffer(data) for data in (parameter, driver_call[_DRIVER_CALL.size :]))
        self.words = memoryview(buffer).cast("B").cast("q")
        self.config = memoryview(config).cast("B").cast("Q")
        self.start = ctypes.CFUNCTYPE(ctypes.c_int)(start)
        parameters = ctypes.byref(ctypes.c_void_p(ctypes.addressof(buffer)))
        self.arguments = (
            ctypes.byref(config),
            ctypes.c_void_p.from_param(function),
            parameters,
            None,
        )
        self.load(parameter)

    def load(self, parameter: bytes) -> None:
        self.words[:] = memoryview(parameter).cast("q")
        self.parameter, self.initial = parameter, self.words.tolist()


def _buffer(content: bytes) -> Any:
    return ctypes.create_string_buffer(content, len(content))
