"""Make `np.float32(x)` work on a traced array.

NumPy's scalar types call `__array__`, and hand on a subclass of ndarray as it is. So a tracer of
such a class comes back. `np.asarray(x, dtype)` makes the same call, but strips the class and leaves
an empty array; that shows as a tracer that the function never used.
"""

from typing import Any

import numpy as np

_EMPTY = (0, 0)


class CastByNumpy(np.ndarray[Any, Any]):
    """The base that a tracer has, after its own, to pass for an array."""

    @classmethod
    def of(cls, tracer: Any, dtype: Any) -> Any:
        cast: Any = np.ndarray.__new__(cls, _EMPTY, dtype)
        cast._become(tracer.astype(dtype, copy=False))
        return cast

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, CastByNumpy):  # as in np.float64(np.float32(x))
            self._become(source.astype(np.asarray(self).dtype, copy=False))

    def __getattribute__(self, name: str) -> Any:
        fields = object.__getattribute__(self, "__dict__")
        if name == "_cell":
            fields["_trace"].unused_casts.pop(id(self), None)
        elif not name.startswith("_") and not hasattr(type(self).__bases__[0], name):
            raise AttributeError(f"a traced value has no {name!r}", name=name, obj=self)
        return object.__getattribute__(self, name)

    def _become(self, tracer: Any) -> None:
        self.__dict__.update(vars(tracer))
        tracer._trace.unused_casts[id(self)] = self
