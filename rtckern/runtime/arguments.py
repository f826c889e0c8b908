"""Match a call's arguments to operands, and read its keywords."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.config import CALL_KEYWORDS
from rtckern.errors import BadType, suggestion
from rtckern.frontend.settings import read_setting
from rtckern.ir.dtypes import DType, as_dtype
from rtckern.ir.shapes import Shape, is_sequence, read_shape
from rtckern.ops.binding import arity_hint
from rtckern.targets.cuda.streams import read_stream
from rtckern.util.binding import Binder, MissingArgument
from rtckern.util.forking import cached_property


class Options(NamedTuple):
    outs: tuple[Any, ...] | None = None
    out_dtype: tuple[DType | None, ...] | DType | None = None  # for each output, or for all
    accumulate: bool = False
    shape: Shape | None = None
    stream: int | None = None
    device: Any = None

    @property
    def has_outs(self) -> bool:
        return any(out is not None for out in self.outs or ())


class Signature:
    def __init__(self, name: str, operands: Sequence[str], defaults: Mapping[str, Any]) -> None:
        self.name = name
        self.operands = tuple(operands)
        self.defaults = dict(defaults)

    def bind(self, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """Return all the operands in order. Those passed by name are taken out of `keywords`."""
        if len(args) > len(self.operands):
            raise BadType(f"{self._takes()}, but got {len(args)}; an output goes in out=")
        for name in [name for name in keywords if not name.isascii()]:  # as Python reads a name
            keywords[unicodedata.normalize("NFKC", name)] = keywords.pop(name)
        rest = self.operands[len(args) :]
        named = {name: keywords.pop(name) for name in rest if name in keywords}
        try:
            return list(self._binder.values(args, named))
        except MissingArgument as missing:
            self.refuse_unknown(keywords)
            hint = arity_hint(self.name)
            raise BadType(f"{self._takes()}, but {missing.name} is missing{hint}") from None

    @cached_property
    def _binder(self) -> Binder:
        return Binder.of_names(self.operands, self.defaults)

    def refuse_unknown(self, keywords: Mapping[str, Any]) -> None:
        for name in keywords:
            if name in self.operands:
                raise BadType(f"{self._takes()}, but got {name} twice")
            if name not in CALL_KEYWORDS:
                near = suggestion(name, (*self.operands, *CALL_KEYWORDS))
                near = "; did you mean 'out_dtype'?" if name == "dtype" else near
                raise BadType(f"{self._takes()}, and has no keyword {name!r}{near}")

    def _takes(self) -> str:
        count = len(self.operands)
        noun = "operand" if count == 1 else "operands"
        return f"{self.name} takes {count} {noun} ({', '.join(self.operands)})"


def read_options(keywords: Mapping[str, Any]) -> Options:
    out, dtype, shape, stream = map(keywords.get, ("out", "out_dtype", "shape", "stream"))
    return Options(
        None if out is None else tuple(out) if is_sequence(out) else (out,),
        tuple(map(_optional_dtype, dtype)) if is_sequence(dtype) else _optional_dtype(dtype),
        read_setting("accumulate", keywords.get("accumulate", False)),
        None if shape is None else read_shape(shape),
        None if stream is None else read_stream(stream),
        keywords.get("device"),
    )


def _optional_dtype(dtype: Any) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def backward_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return those keywords of a call that its gradient takes too."""
    return {name: keywords[name] for name in ("shape", "device") if name in keywords}
