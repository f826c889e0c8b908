"""A task holds its stage as text, which Dask can pickle and tokenize."""

import functools

from rtckern.ir.access import Access
from rtckern.ir.affine import Affine
from rtckern.ir.body import Body, Input, Output, Reducer
from rtckern.ir.encoding import decode, encode
from rtckern.ir.faults import Fault
from rtckern.ir.json_text import from_json, to_json
from rtckern.ir.lines import Line
from rtckern.ir.primitives import Combine
from rtckern.ir.stage import Stage, Stride
from rtckern.ir.tiling import Arc, Cover, Tiling
from rtckern.ops.stored import stored_op

_RECORDS = Stage, Body, Input, Output, Reducer, Combine, Access, Affine, Stride, Fault, Line
_OF_TILES = Tiling, Arc, Cover


def encoded(stage: Stage) -> str:
    return to_json(encode(stage))


@functools.lru_cache(maxsize=64)
def decoded(stage: str) -> Stage:
    return decode(from_json(stage), stored_op, _RECORDS + _OF_TILES)
