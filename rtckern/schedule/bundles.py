"""Move neighbouring elements that one step of a loop takes together, as one wider integer.

`x[..., 0::2]` and `x[..., 1::2]` have a stride of 2, which would cost an access for each element.
As a *bundle* they have a stride of 1, and so keep their vectors.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rtckern.ir.access import Access
from rtckern.ir.body import Body, Output
from rtckern.ir.dtypes import DTYPES, DType
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.ir.primitives import CONSTANT, CONVERT, LOAD
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import untraced
from rtckern.ir.stage import Stage
from rtckern.ir.types import Type
from rtckern.ops.core import BITCAST, BITWISE_OR, LEFT_SHIFT, RIGHT_SHIFT

_SIZES = 2, 4, 8  # in bytes

Bundle = tuple[int, ...]  # the numbers of some inputs or outputs, in the order of their addresses


class _Bundles(NamedTuple):
    inputs: tuple[Bundle, ...]
    outputs: tuple[Bundle, ...]


_bodies: WeakKeyDictionary[Body, dict[_Bundles, Body]] = WeakKeyDictionary()


def bundled(stage: Stage, specs: Mapping[str, ArraySpec]) -> Stage:
    """Return the stage with its bundles, each in the place of its first member."""
    body = stage.body
    reads = {
        n: stage.reads[n]
        for n, input in enumerate(body.inputs)
        if not (input.is_iota or input.per_row)
    }
    writes = {n: stage.writes[n] for n, out in enumerate(body.outputs) if not out.is_reduced}
    bundles = _Bundles(*(tuple(_find(side, stage, specs)) for side in (reads, writes)))
    if not any(bundles):
        return stage
    known = _bodies.setdefault(body, {})
    if bundles not in known:
        known[bundles] = _rewritten(body, bundles)
    return stage._replace(
        body=known[bundles],
        reads=tuple(stage.reads[n] for n in _kept(len(stage.reads), bundles.inputs)),
        writes=tuple(stage.writes[n] for n in _kept(len(stage.writes), bundles.outputs)),
    )


def _find(
    accesses: Mapping[int, Access], stage: Stage, specs: Mapping[str, ArraySpec]
) -> Iterator[Bundle]:
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for number, access in accesses.items():
        alike[access.buffer, *(index.terms for index in access.at)].append(number)
    for numbers in (numbers for numbers in alike.values() if len(numbers) > 1):
        spec = specs[accesses[numbers[0]].buffer]
        itemsize = spec.dtype.itemsize
        strides = accesses[numbers[0]].strides(spec, len(stage.shape))
        step = min((stride for stride in strides if stride > 0), default=0)
        if step not in _SIZES or step == itemsize or any(stride % step for stride in strides):
            continue
        count = untraced(step) // itemsize
        numbers.sort(key=lambda number: accesses[number].offset(spec))
        while len(numbers) >= count:
            start = accesses[numbers[0]].offset(spec)
            places = [accesses[number].offset(spec) - start for number in numbers[:count]]
            is_whole = places == list(range(0, count * itemsize, itemsize))
            if is_whole and (spec.misalignment + start) % step == 0:
                yield tuple(numbers[:count])
            del numbers[: count if is_whole else 1]


def _kept(count: int, bundles: Sequence[Bundle]) -> list[int]:
    dropped = {number for bundle in bundles for number in bundle[1:]}
    return [number for number in range(count) if number not in dropped]


def _rewritten(body: Body, bundles: _Bundles) -> Body:
    kept, inputs = _kept(len(body.inputs), bundles.inputs), list(body.inputs)
    loads = {
        old: Node(LOAD, (), {"index": new}, Type(inputs[old].dtype)) for new, old in enumerate(kept)
    }
    for bundle in bundles.inputs:
        first, dtype = bundle[0], inputs[bundle[0]].dtype
        inputs[first] = inputs[first]._replace(dtype=_unsigned(dtype, len(bundle)))
        whole = Node(LOAD, (), loads[first].attrs, Type(inputs[first].dtype))
        loads |= {number: _part_of(whole, place, dtype) for place, number in enumerate(bundle)}
    copies: dict[Node, Node] = {}
    for node in body.nodes:
        args = tuple([copies[arg] for arg in node.args])
        copies[node] = (
            loads[node.attrs["index"]]
            if node.op is LOAD
            else Node(node.op, args, node.attrs, node.type)
        )
    outputs = [out._replace(value=copies[out.value]) for out in body.outputs]
    for bundle in bundles.outputs:
        outputs[bundle[0]] = _joined([outputs[number] for number in bundle])
    return dataclasses.replace(
        body,
        inputs=tuple(inputs[number] for number in kept),
        outputs=tuple(outputs[number] for number in _kept(len(outputs), bundles.outputs)),
    )


def _part_of(whole: Node, place: int, dtype: DType) -> Node:
    bits = _op(CONVERT, _unsigned(dtype), _shifted(RIGHT_SHIFT, whole, 8 * dtype.itemsize * place))
    return _op(BITCAST, dtype, bits)


def _joined(parts: Sequence[Output]) -> Output:
    dtype = parts[0].dtype
    wide, words = _unsigned(dtype, len(parts)), []
    for place, part in enumerate(parts):
        bits = Node(BITCAST, (part.value,), {"operand": dtype}, Type(_unsigned(dtype)))
        words.append(_shifted(LEFT_SHIFT, _op(CONVERT, wide, bits), 8 * dtype.itemsize * place))
    return Output(wide, reduce(lambda a, b: _op(BITWISE_OR, wide, a, b), words))


def _unsigned(dtype: DType, count: int = 1) -> DType:
    return DTYPES[f"uint{8 * dtype.itemsize * count}"]


def _shifted(op: Op, word: Node, by: int) -> Node:
    return (
        _op(op, word.type.dtype, word, Node(CONSTANT, (), {"value": by}, word.type)) if by else word
    )


def _op(op: Op, dtype: DType, *args: Node) -> Node:
    return Node(op, args, {"operand": args[0].type.dtype}, Type(dtype))
