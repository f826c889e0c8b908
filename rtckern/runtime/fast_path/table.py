"""A kernel's repeats, by their sizes; and its patterns, which make repeats for new sizes."""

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
from rtckern.runtime.fast_path.cached_launch import UNLIKE, CallHandler, Repeat
from rtckern.runtime.fast_path.pattern import Pattern, has_few_writes
from rtckern.runtime.planner import Planned, Planner
from rtckern.runtime.view import Probe, View
from rtckern.util.memo import remember, remember_another

try:
    from rtckern.runtime.fast_path import native as runner
except ImportError:
    from rtckern.runtime.fast_path import fallback as runner  # type: ignore[no-redef]

__all__ = ["Table", "outs_in", "runner"]

_MOST_SIZES = 4096
_MOST_PATTERNS = 256  # for the same dtypes and ranks

# By exact type, what an operand is looked up under. The class of an array or a static is added when
# a call on it first succeeds.
_SCALARS: dict[type, Probe] = dict.fromkeys((*WEAK_DEFAULTS, *np.sctypeDict.values()), type)
_PROBES, _KINDS = _SCALARS.copy(), _SCALARS.copy()
_dtype_and_rank = attrgetter("__class__", "dtype", "ndim")


class Table:
    """`caller.call` is the way in. It is set to the last repeat that ran, which sends other calls
    to `look_up`."""

    def __init__(self, planner: Planner, caller: Any, look_up: CallHandler) -> None:
        self._planner, self._caller, self._look_up = planner, caller, look_up
        self._repeats: dict[Hashable, tuple[Repeat, ...]] = {}
        self._seen: dict[Hashable, None] = {}  # sizes that have taken the full path once
        self._patterns: dict[Hashable, tuple[Pattern, ...]] = {}

    def attempt(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The call's results, UNLIKE or DECLINED."""
        try:
            given, others = _split(operands, keywords) if keywords else (operands, ())
            key = others, *[_PROBES[type(it)](it) for it in given]
            repeats = self._repeats.get(key, ())
        except (KeyError, TypeError, RuntimeError):  # new, unhashable, or a tensor without sizes
            return UNLIKE
        for repeat in repeats:
            if (results := runner.attempt(repeat, given)) is not UNLIKE:
                if not others:
                    self._caller.call = MethodType(runner.call, repeat)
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
            pattern = Pattern(planned, context, call, given, defaults, self._look_up)
            repeat = self._with_autograd(pattern.repeat_for(planned, given), pattern, others)
            remember_another(self._repeats, key, repeat, keys=_MOST_SIZES)
            if is_generic:
                remember_another(self._patterns, _kind_of(given, others), pattern, _MOST_PATTERNS)

    def _attempt_resized(self, given: Sequence[Any], others: Hashable, key: Hashable) -> Any:
        try:
            kind = _kind_of(given, others)
        except RuntimeError:  # a tensor without memory
            return UNLIKE
        patterns = self._patterns.get(kind, ())
        for number, pattern in enumerate(patterns):
            if not (repeat := pattern.resized(given)):
                continue
            repeat = self._with_autograd(repeat, pattern, others)
            if (results := runner.attempt(repeat, given)) is not UNLIKE:
                remember_another(self._repeats, key, repeat, keys=_MOST_SIZES)
                self._planner.note_generic_hit()
                if number:  # the next size is most likely near this one
                    self._patterns[kind] = pattern, *patterns[:number], *patterns[number + 1 :]
                return results
        return UNLIKE

    def _with_autograd(self, repeat: Repeat, pattern: Pattern, others: Hashable) -> Repeat:
        """A plain call goes straight to autograd, whose forward pass needs no guards again."""
        if not repeat.recording or others or repeat.written:
            return repeat
        bare = repeat._replace(conditions=(), checks=(), joint_check=None, recording=None)
        forward = MethodType(runner.call, bare)
        apply = pattern.context.library.cached_autograd_call(
            self._caller, pattern.interface.graph, forward
        )
        return repeat._replace(recording=(repeat.recording[0], apply))


def outs_in(keywords: dict[str, Any]) -> Sequence[Any]:
    out = keywords.get("out")
    return () if out is None else out if isinstance(out, tuple | list) else (out,)


def _split(operands: Sequence[Any], keywords: dict[str, Any]) -> tuple[Sequence[Any], Hashable]:
    """The operands and then the outs; and a key for the other keywords."""
    outs = outs_in(keywords)
    others = [static_key(it) for it in keywords.items() if it[0] != "out" or not outs]
    return (*operands, *outs), tuple(others)


def _kind_of(given: Sequence[Any], others: Hashable) -> Hashable:
    return others, *[_KINDS[type(it)](it) for it in given]


def _add_probes(given: Sequence[Any], call: Call, context: Context) -> None:
    guard = context.library.guard
    assert guard is not None
    for own, read in zip(given, (*call.operands.values(), *call.outs), strict=True):
        if isinstance(read, Static):
            _KINDS[type(own)] = _PROBES[type(own)] = static_key
        elif isinstance(read, View) and type(own) not in _PROBES and read.array is own:
            _KINDS[type(own)] = lambda it: (_dtype_and_rank(it), guard.address(it) % VECTOR_BYTES)
            _PROBES[type(own)] = guard.probe
