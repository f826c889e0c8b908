"""Call a region on tensors. torch expects certain strides of each result, so the results are made
here and passed as `out=`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo import guards

from rtckern.interop.torch.backend.formula import Formula, dispatcher_for
from rtckern.interop.torch.seeds import draw_seed
from rtckern.interop.torch.shapes import example_of, has_symbols
from rtckern.interop.torch.tensors import is_recording_graph
from rtckern.ir.dtypes import as_dtype
from rtckern.runtime.call import read_call
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.planner import Interface, Purpose
from rtckern.util import nsight

# An output has sizes, strides and a dtype; or else the number of the operand that it overwrites.
Layout = tuple[Sequence[int], Sequence[int], Any]
Layouts = Sequence[Layout | int]


class Example(NamedTuple):
    """A call on arrays without data."""

    dispatcher: Dispatcher
    operands: Sequence[Any]
    outs: Sequence[Any]

    def interface(self) -> Interface:
        """Plan the call, which raises if it is refused."""
        call = read_call(self.dispatcher.definition, self.operands, {"out": self.outs})
        request = call.request(call.values)
        planned, _ = self.dispatcher.planner.plan(request, call.values, Purpose.DESCRIPTION)
        return planned.interface


class Region:
    """A formula in one graph, whose examples the `operands` and the `results` are. The outputs in
    `in_place` are written to operands."""

    def __init__(
        self,
        formula: Formula,
        operands: Sequence[Any],
        results: Sequence[Any],
        in_place: Sequence[int] = (),
    ) -> None:
        self.formula, self.in_place = formula, tuple(in_place)
        self.is_dynamic = has_symbols([*operands, *results])
        self._dispatcher, self._draws = dispatcher_for(formula), formula.draws
        seed = [0] if self._draws else []
        examples = [*map(example_of, operands), *seed], list(map(example_of, results))
        self.example = Example(self._dispatcher, *examples)
        self._device = device = results[0].device
        # Inductor's own allocation skips the dispatcher, but takes no device.
        is_only_one = device.type == "cpu" or torch.cuda.device_count() == 1
        self._quick_empty = is_only_one and getattr(guards, f"_empty_strided_{device.type}")
        # Tensors on the CPU stay there, as they do in torch, even if there is a GPU.
        self._keywords = {"device": "cpu"} if device.type == "cpu" else {}
        tensors = ((n, x) for n, x in enumerate(operands) if isinstance(x, torch.Tensor))
        self._scalar_types = {
            number: as_dtype(x.dtype).numpy.type for number, x in tensors if x.is_cpu and not x.ndim
        }

    def with_seed(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Add a seed from the generator of the region's device, if it draws random numbers."""
        if not self._draws:
            return operands
        return *operands, draw_seed(None, self.empty([((0,), (1,), torch.uint8)]))

    def empty(self, layouts: Layouts, operands: Sequence[Any] = ()) -> list[Any]:
        make = self._quick_empty if self._quick_empty and not is_recording_graph() else self._empty
        return [
            operands[layout] if isinstance(layout, int) else make(*layout) for layout in layouts
        ]

    def run(self, operands: Sequence[Any], outs: list[Any]) -> list[Any]:
        """Fill the outputs, and return them. Gradients must be off."""
        self.call(self._dispatcher, operands, outs)
        return outs

    def call(self, dispatcher: Dispatcher, operands: Sequence[Any], outs: list[Any]) -> None:
        """Run the formula or its gradient. A number in a tensor on the CPU, as `x[mask] = 0` makes,
        is passed as a scalar, since it would keep the call off the fast path."""
        if self._scalar_types and not is_recording_graph():
            operands = list(operands)
            for number, scalar_type in self._scalar_types.items():
                operands[number] = scalar_type(operands[number].item())
        keywords = {"out": outs, **self._keywords}
        if nsight.IS_WATCHING:
            nsight.in_range(dispatcher.definition.name, dispatcher.call, operands, keywords)
        else:
            dispatcher.call(operands, keywords)

    def _empty(self, sizes: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
        return torch.empty_strided(sizes, strides, dtype=dtype, device=self._device)
