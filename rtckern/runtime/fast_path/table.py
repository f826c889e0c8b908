"""The table holds a kernel's cached launches by their sizes, and its generic launches by kind."""

from collections.abc import Hashable, Sequence
from operator import attrgetter
from types import MethodType
from typing import Any

import numpy as np

from rtckern.frontend.trace import Static, static_key
from rtckern.ir.dtypes import WEAK_DEFAULTS
from rtckern.ir.shapes import VECTOR_BYTES
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.fast_path.cached_launch import UNLIKE, CachedLaunch, CallHandler
from rtckern.runtime.fast_path.generic_launch import GenericLaunch, has_few_writes
from rtckern.runtime.planner import Planned, Planner
from rtckern.runtime.view import Probe, View
from rtckern.util.memo import remember, remember_another

try:
    from rtckern.runtime.fast_path import native as runner
except ImportError:
    from rtckern.runtime.fast_path import fallback as runner  # type: ignore[no-redef]

__all__ = ["Table", "outs_in", "runner"]

_MOST_SIZES = 4096
_MOST_TRIED = 4  # launches for the same sizes, before a generic one is asked
_MOST_GENERIC_LAUNCHES = 256  # for the same dtypes and ranks

# By exact type, what an operand is looked up under. The class of an array or a static is added when
# a call on it first succeeds.
_SCALARS: dict[type, Probe] = dict.fromkeys((*WEAK_DEFAULTS, *np.sctypeDict.values()), type)
_PROBES, _KINDS = _SCALARS.copy(), _SCALARS.copy()
_dtype_and_rank = attrgetter("__class__", "dtype", "ndim")


class Table:
    """Finds the cached launch for a call. It points `caller.call` at the last one that ran, which
    sends any other call to `look_up`."""

    def __init__(self, planner: Planner, caller: Any, look_up: CallHandler) -> None:
        self._planner, self._caller, self._look_up = planner, caller, look_up
        self._cached: dict[Hashable, tuple[CachedLaunch, ...]] = {}
        # Those that a generic launch made for calls with integers, which may be indices.
        self._by_integers: dict[Hashable, tuple[CachedLaunch, ...]] = {}
        self._seen: dict[Hashable, None] = {}  # sizes that have taken the full path once
        self._generic: dict[Hashable, tuple[GenericLaunch, ...]] = {}

    def attempt(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Return the call's results, UNLIKE or DECLINED."""
        try:
            given, others = _split(operands, keywords) if keywords else (operands, ())
            key = others, *[_PROBES[type(value)](value) for value in given]
            candidates = self._cached.get(key, ())
        except (KeyError, TypeError, RuntimeError):  # new, unhashable, or a tensor without sizes
            return UNLIKE
        if self._by_integers:
            candidates = self._by_integers.get((key, *_integers_in(given)), candidates)
        for cached in candidates:
            if (results := runner.attempt(cached, given)) is not UNLIKE:
                if not others:
                    self._caller.call = MethodType(runner.call, cached)
                return results
        return self._attempt_resized(given, others, key)

    def learn(
        self,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        call: Call,
        context: Context,
        planned: Planned,
    ) -> None:
        """Learn from a call that took the full path.

        The first of its kind leaves only a mark, so that it waits no longer than it must."""
        given, others = _split(operands, keywords)
        _add_probes(given, call, context)
        try:
            key = others, *[_PROBES[type(value)](value) for value in given]
            is_repeated = key in self._seen
        except (KeyError, TypeError):  # such as a list for a keyword
            return
        is_generic = planned.interface.replay is not None
        if not (is_repeated or is_generic):
            remember(self._seen, key, None, _MOST_SIZES)
        elif has_few_writes(planned, call):
            defaults = self._planner.definition.defaults
            generic = GenericLaunch(planned, context, call, given, defaults, self._look_up)
            cached = self._with_autograd(generic.cached_launch_for(planned, given), generic, others)
            if is_generic and len(self._cached.get(key, ())) >= _MOST_TRIED:
                self._remember_by_integers(cached, given, key)
            else:
                remember_another(self._cached, key, cached, keys=_MOST_SIZES)
            if is_generic:
                remember_another(
                    self._generic, _kind_of(given, others), generic, _MOST_GENERIC_LAUNCHES
                )

    def _attempt_resized(self, given: Sequence[Any], others: Hashable, key: Hashable) -> Any:
        try:
            kind = _kind_of(given, others)
        except RuntimeError:  # a tensor without memory
            return UNLIKE
        candidates = self._generic.get(kind, ())
        for number, generic in enumerate(candidates):
            if not (cached := generic.resized(given)):
                continue
            cached = self._with_autograd(cached, generic, others)
            if (results := runner.attempt(cached, given)) is not UNLIKE:
                self._remember_by_integers(cached, given, key)
                self._planner.note_generic_hit()
                if number:  # the next size is most likely near this one
                    self._generic[kind] = generic, *candidates[:number], *candidates[number + 1 :]
                return results
        return UNLIKE

    def _remember_by_integers(
        self, cached: CachedLaunch, given: Sequence[Any], key: Hashable
    ) -> None:
        """File a launch under the call's integers if its sizes already have one. The integers may
        be indices, so calls with other integers should not try it."""
        if key in self._cached and (integers := _integers_in(given)):
            remember_another(self._by_integers, (key, *integers), cached)
        else:
            remember_another(self._cached, key, cached, keys=_MOST_SIZES)

    def _with_autograd(
        self, cached: CachedLaunch, generic: GenericLaunch, others: Hashable
    ) -> CachedLaunch:
        """Send a plain call straight to autograd, whose forward pass then needs no guards again."""
        if not cached.recording or others or cached.written:
            return cached
        bare = cached._replace(conditions=(), checks=(), joint_check=None, recording=None)
        forward = MethodType(runner.call, bare)
        apply = generic.context.library.cached_autograd_call(
            self._caller, generic.interface.graph, forward
        )
        return cached._replace(recording=(cached.recording[0], apply))


def outs_in(keywords: dict[str, Any]) -> Sequence[Any]:
    out = keywords.get("out")
    return () if out is None else out if isinstance(out, tuple | list) else (out,)


def _split(operands: Sequence[Any], keywords: dict[str, Any]) -> tuple[Sequence[Any], Hashable]:
    """Return the operands and then the outs; and a key for the other keywords."""
    outs = outs_in(keywords)
    others = [static_key(item) for item in keywords.items() if item[0] != "out" or not outs]
    return (*operands, *outs), tuple(others)


def _integers_in(given: Sequence[Any]) -> list[int]:
    return [value for value in given if type(value) is int]


def _kind_of(given: Sequence[Any], others: Hashable) -> Hashable:
    return others, *[_KINDS[type(value)](value) for value in given]


def _add_probes(given: Sequence[Any], call: Call, context: Context) -> None:
    guard = context.library.guard
    assert guard is not None
    for value, read in zip(given, (*call.operands.values(), *call.outs), strict=True):
        if isinstance(read, Static):
            _KINDS[type(value)] = _PROBES[type(value)] = static_key
        elif isinstance(read, View) and type(value) not in _PROBES and read.array is value:
            _KINDS[type(value)] = lambda array: (
                _dtype_and_rank(array),
                guard.address(array) % VECTOR_BYTES,
            )
            _PROBES[type(value)] = guard.probe
