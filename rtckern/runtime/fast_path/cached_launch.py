"""A cached launch holds all that is needed to repeat a call, as data that C can read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rtckern.runtime.view import Allocator, Condition

# Runs a call, given its positional arguments and its keywords.
CallHandler = Callable[[Sequence[Any], dict[str, Any]], Any]

# What an attempt gives in the place of results: the call is unlike this one; or it is alike, but
# this time only the full path can run it.
UNLIKE, DECLINED = NotImplemented, Ellipsis

# One kernel's launch, as (number, launch, driver call, addresses, idle). `launch` takes the
# parameter and the stream. The driver call is bytes with which C can skip it. Each of the addresses
# is a word of the parameter, and the slot whose address is added to it. `idle` is the Python
# fallback's spare memory. This and the records below are plain tuples, which the fallback unpacks
# faster.
KernelLaunch = tuple[int, Callable[[bytes, int], None], bytes | None, tuple[Any, ...], list[Any]]


class CachedLaunch(NamedTuple):
    """One call's sizes and strides, ready to launch. `native.c` reads these fields by position.

    The slots are the operands, then the arrays in out=, and then those that it allocates.
    """

    operands: tuple[tuple[str, Any], ...]  # each one's name, and its default or else UNLIKE
    types: tuple[tuple[int, type], ...]  # each given slot, and its type
    conditions: tuple[Condition, ...]
    checks: tuple[tuple[int, Callable[[Any], Any], Any], ...]  # a slot, a getter, what it must give
    joint_check: tuple[Callable[[Any], Any], Callable[..., bool]] | None  # picks arrays; tests them
    address: Callable[[Any], int]
    arrays: tuple[tuple[int, int], ...]  # their slots, and their addresses modulo 16
    # Each launch's parameter without the addresses; or what makes them from the scalars, and gives
    # None if those need another graph.
    parameters: tuple[bytes, ...] | Callable[[Sequence[Any]], tuple[bytes, ...] | None]
    # Whether autograd is following, and what takes the operands if so.
    recording: tuple[Callable[[], bool], Callable[..., Any]] | None
    # Each is (out, other, low, high, allows in place, exact test). The two slots may overlap only
    # if the distance between their addresses lies between the bounds.
    alias_checks: tuple[tuple[int, int, int, int, bool, Callable[[int], bool]], ...]
    status: tuple[int, Any]  # the address of the device's status, and that as an object
    current_stream: Callable[[], int] | None
    # What gives each stream whose capture the call would have to join, and the GPU to ask about.
    other_streams: tuple[list[Callable[[int], int]], Any]
    may_be_capturing: Callable[[int], bool]
    allocators: tuple[Allocator, ...]
    launches: tuple[KernelLaunch, ...]
    written: tuple[int, ...]
    note_write: Callable[[Sequence[Any]], None]
    results: tuple[int, ...]
    look_up: CallHandler  # for the calls that it does not run
    constants: Any  # kept alive
