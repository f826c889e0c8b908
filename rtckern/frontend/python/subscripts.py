"""`a[key]`, where `a` is not traced, and the key or the assigned value may be."""

import os
from typing import Any

import numpy as np

from rtckern.frontend.aliasing import refuse_write
from rtckern.frontend.python import creation, lists
from rtckern.frontend.python.flow import before_looking_into, current_flow
from rtckern.frontend.python.merging import Items, common_model, flattened, is_leaf, model_of
from rtckern.frontend.python.ownership import is_number
from rtckern.frontend.python.shadows import unwatched
from rtckern.frontend.script.variation import DATA, Facet, Variation
from rtckern.frontend.tracer import Tracer, as_tracer, is_unknown
from rtckern.ir.lists import Appended
from rtckern.util.pytree import leaves


def indexed(container: Any) -> Any:
    kind = type(container)
    if kind is np.ndarray:
        return _OfArray(container)
    if kind in (list, tuple):
        before_looking_into(container)
        return _OfSequence(container)
    if container is os.environ or current_flow().shadows.is_unwatched(container):
        raise unwatched(container)
    is_trick = kind.__module__.endswith("index_tricks_impl")
    return _OfTrick(container) if is_trick else lists.closed(container)


def _open_tracers(tree: Any) -> list[Tracer]:
    return [leaf for leaf in leaves(tree) if is_unknown(leaf)]


class _Subscripted:
    def __init__(self, container: Any) -> None:
        self._container = container

    def __setitem__(self, key: Any, value: Any) -> None:
        self._container[key] = value

    def __delitem__(self, key: Any) -> None:
        if lists.is_open(self._container):
            raise lists.unsupported("del")
        del self._container[key]


class _OfArray(_Subscripted):
    def __getitem__(self, key: Any) -> Any:
        key = current_flow().with_lists_closed(key, is_key=True)
        if tracers := _open_tracers(key):
            return as_tracer(tracers[0]._trace, self._container)[key]
        return self._container[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if tracers := _open_tracers((key, value)):
            refuse_write(tracers[0]._trace, self._container)
        if any(isinstance(leaf, Tracer) for leaf in leaves(value)):
            # As a constant, a scalar argument would be traced again for each of its values.
            current_flow().make_writable()
        self._container[key] = value


class _OfSequence(_Subscripted):
    def __getitem__(self, key: Any) -> Any:
        values = self._container
        if lists.is_open(values):
            return lists.item(values, key)
        if not (isinstance(key, Tracer) and _open_tracers(key) and values and key._trace.can_stage):
            return values[key]
        trace = key._trace
        causes = trace.variation(key._node).causes | (set() if key._type.is_host else {DATA})
        choice = Variation(Facet.VALUE, causes)
        if all(map(is_number, values)):
            table = trace.script.constant(Appended([(value,) for value in values], len(values)))
            models = [model_of(trace, value) for value in {type(v): v for v in values}.values()]
            return lists.item([Items(table, common_model(models, choice))], key)
        if DATA not in causes or not all(map(is_leaf, flattened(values))):
            return values[key]  # this unrolls the loop, or refuses
        items = lists.items_of(values)
        return lists.item([Items(items.variable, common_model([items.model], choice))], key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if lists.is_open(self._container):
            raise lists.unsupported("an assignment to an item")
        self._container[key] = value


class _OfTrick(_Subscripted):
    """Stands for `np.mgrid`, `np.r_` and their kin."""

    def __getitem__(self, key: Any) -> Any:
        key = current_flow().with_lists_closed(key, is_key=False)
        return creation.by_index_trick(self._container, key)
