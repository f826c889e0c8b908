"""Plan a region's gradient, and join it to autograd."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from rtckern.interop.torch.backend.donation import can_donate, unshared
from rtckern.interop.torch.backend.formula import Formula, dispatcher_for
from rtckern.interop.torch.backend.region import Example, Layout, Layouts, Region
from rtckern.interop.torch.shapes import example_of, has_symbols
from rtckern.ir.shapes import dense_strides, memory_order
from rtckern.runtime.call import without_data
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.view import View
from rtckern.util.memo import remember


class Backward(NamedTuple):
    """The gradient for some of a region's operands."""

    region: Region
    formula: Formula  # the region's, or one that takes the `saved_outputs` too
    wrt: tuple[int, ...]
    constant_outputs: tuple[int, ...]  # those that depend on none of the operands in `wrt`
    saved_outputs: tuple[int, ...] = ()

    def dispatcher(self, unused: tuple[int, ...]) -> Dispatcher:
        names = tuple(self.formula.operands[number] for number in self.wrt)
        return dispatcher_for(self.formula).gradient(names, len(self.formula.outputs), unused)

    def with_saved(self, numbers: Sequence[int]) -> "Backward":
        saved = tuple(self.formula.outputs[number] for number in numbers)
        return self._replace(
            formula=self.formula._replace(saved=saved), saved_outputs=tuple(numbers)
        )

    def operands(self, given: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        return [*given, *(results[number] for number in self.saved_outputs)]

    def example(self, given: Sequence[Any] = (), results: Sequence[Any] = ()) -> Example:
        """Describe the call that follows a forward one, by default the region's example."""
        given, results = given or self.region.example.operands, results or self.region.example.outs
        upstream = (0.0 if n in self.constant_outputs else x for n, x in enumerate(results))
        outs = [_compacted(given[number]) for number in self.wrt]
        operands = [*self.operands(given, results), *upstream]
        return Example(self.dispatcher(self.constant_outputs), operands, outs)

    def saved_bytes(self, weights: Collection[int]) -> int:
        """Count what autograd would keep, apart from the operands that the model holds anyway."""
        example = self.example()
        reads = example.interface().reads - {self.formula.operands[number] for number in weights}
        named = zip(self.formula.operands, example.operands, strict=False)
        return sum(x.spec.distinct_bytes for name, x in named if name in reads and type(x) is View)

    def saving(
        self, given: Sequence[Any], results: Sequence[Any], private: Collection[int]
    ) -> "_Saving":
        """Find out what this call's backward reads, and which `private` operands it may overwrite.
        A view may skip an operand at some sizes, so symbolic ones save all."""
        operands, names = self.operands(given, results), self.formula.operands
        example = self.example(list(map(example_of, given)), list(map(example_of, results)))
        reads = names if has_symbols(operands) else example.interface().reads
        tensors = [number for number, x in enumerate(operands) if isinstance(x, torch.Tensor)]
        unread = [n for n in tensors if names[n] not in reads]
        gradients = [_gradient_layout(given[number]) for number in self.wrt]
        donors = [
            n
            for place, n in enumerate(self.wrt)
            if n in private and n not in unread and not has_symbols(operands)
            if can_donate(example, names[n], place, given[n], gradients[place])
        ]
        return _Saving(
            [number for number in tensors if number not in unread],
            [number for number in range(len(operands)) if number not in tensors],
            {
                n: (tuple(operands[n].shape), (0,) * operands[n].ndim, operands[n].dtype)
                for n in unread
            },
            gradients,
            donors,
            functools.cache(self.dispatcher),
        )


def plan_backward(
    region: Region, needs: Sequence[bool], weights: Collection[int]
) -> Backward | None:
    """Return the gradient for the operands that `needs` marks, or None if no output depends on one.

    It may take some outputs in the place of operands, if that saves no more bytes. A norm that
    follows a residual sum then keeps that sum, and not both of its terms. Integers are always
    kept, since they are as a rule the small result of much work, such as a sort."""
    formula, wanted = region.formula, {number for number, need in enumerate(needs) if need}
    sources = [operands & wanted for operands in formula.gradient_sources()]
    constant = [n for n, operands in enumerate(sources) if n in region.in_place or not operands]
    wrt = sorted(set().union(*(x for n, x in enumerate(sources) if n not in constant)))
    if not wrt:
        return None
    plain = Backward(region, formula, tuple(wrt), tuple(constant))
    reused = [
        n for n in map(formula.outputs.index, formula.reused_outputs) if n not in region.in_place
    ]
    indices = [n for n in reused if region.example.outs[n].spec.dtype.is_integer]
    choices = dict.fromkeys([plain.with_saved(reused), plain.with_saved(indices)])
    return min(choices, key=lambda choice: choice.saved_bytes(weights))


def _compacted(array: View) -> View:
    view = without_data(None, (), array.spec.dtype)
    view.spec = array.spec.compacted()
    return view


class _Saving(NamedTuple):
    """Says what autograd keeps of the backward pass's operands, and what that pass allocates."""

    tensors: list[int]  # the operands that autograd saves
    numbers: list[int]  # the operands that are Python numbers
    stand_ins: Mapping[int, Layout]  # for the tensors of which only the shapes are needed
    gradients: list[Layout]
    donors: list[int]  # the operands whose memory can take their gradients
    dispatcher: Callable[[tuple[int, ...]], Dispatcher]  # takes the outputs without a gradient


class Roles(NamedTuple):
    """Says what the graph knows of a region's operands. Each field holds some of their numbers."""

    overwritten: Collection[int]  # before any backward pass
    private: Collection[int]  # never seen outside the graph
    weights: Collection[int]  # a model's parameters


class RegionCall:
    """What a graph calls."""

    def __init__(self, region: Region, roles: Roles) -> None:
        self.__name__ = f"rtckern_{region.formula.name}"
        self.region, self.roles = region, roles
        self._backwards: dict[tuple[bool, ...], Backward | None] = {}
        self._savings: dict[tuple[Any, ...], _Saving] = {}

    def __call__(self, layouts: Layouts, *operands: Any) -> Sequence[Any]:
        region = self.region
        seeded = region.with_seed(operands)
        if not torch.is_grad_enabled():
            return region.run(seeded, region.empty(layouts, operands))
        needs = tuple([getattr(operand, "requires_grad", False) for operand in operands])
        if backward := self.backward_for(needs):
            return _apply(self, backward, layouts, *seeded)
        with torch.no_grad():
            return region.run(seeded, region.empty(layouts, operands))

    def backward_for(self, needs: tuple[bool, ...]) -> Backward | None:
        if needs not in self._backwards:
            self._backwards[needs] = (
                plan_backward(self.region, needs, self.roles.weights) if any(needs) else None
            )
        return self._backwards[needs]

    def saving(self, backward: Backward, given: Sequence[Any], results: Sequence[Any]) -> _Saving:
        key: tuple[Any, ...] = backward.wrt
        if self.region.is_dynamic:
            if has_symbols(given):
                return backward.saving(given, results, self.roles.private)
            key += tuple(
                [
                    getattr(x, "shape", None) or (type(x) is int and x)
                    for x in given[: backward.formula.operand_count]
                ]
            )
        return self._savings.get(key) or remember(
            self._savings, key, backward.saving(given, results, self.roles.private)
        )


class FusedRegion(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, call: RegionCall, backward: Backward, layouts: Layouts, *given: Any
    ) -> Any:
        results = call.region.empty(layouts, given)
        kept = backward.operands(given, results)
        saving = call.saving(backward, given, results)
        for number in call.roles.overwritten:
            if number not in saving.stand_ins:
                kept[number] = given[number].clone()
        call.region.run(given, [*results])
        context.save_for_backward(*[kept[number] for number in saving.tensors])
        context.plan = backward, saving, [kept[number] for number in saving.numbers]
        context.set_materialize_grads(False)
        for number in call.region.in_place:
            results[number] = None
        constants = (results[number] for number in backward.constant_outputs)
        context.mark_non_differentiable(*[x for x in constants if x is not None])
        return tuple(results)

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a backward() within a compiled function
            return torch.compiler.disable(_gradients)(context, *upstream)
        return _gradients(context, *upstream)


@once_differentiable
def _gradients(context: Any, *upstream: Any) -> tuple[Any, ...]:
    backward, saving, numbers = context.plan
    region, gradients = backward.region, [None] * len(context.needs_input_grad)
    unused = tuple([number for number, gradient in enumerate(upstream) if gradient is None])
    if len(unused) == len(upstream):
        return tuple(gradients)
    kept = dict(
        zip(saving.tensors + saving.numbers, (*context.saved_tensors, *numbers), strict=True)
    )
    kept |= zip(saving.stand_ins, region.empty([*saving.stand_ins.values()]), strict=True)
    layouts = saving.gradients
    if saving.donors:
        free = unshared(context, kept, saving.donors)
        layouts = [n if n in free else x for n, x in zip(backward.wrt, layouts, strict=True)]
    operands = [kept[number] for number in range(len(kept))]
    outs = region.empty(layouts, operands)
    operands += [0.0 if gradient is None else gradient for gradient in upstream]
    region.call(saving.dispatcher(unused), operands, outs)
    for number, gradient in zip(backward.wrt, outs, strict=True):
        gradients[_FIRST_OPERAND + number] = gradient
    return tuple(gradients)


def _gradient_layout(operand: Any) -> Layout:
    """A gradient in its operand's memory order passes through views without a copy."""
    spec = example_of(operand).spec
    strides = dense_strides(operand.shape, 1, memory_order(spec.shape, [spec.strides]))
    return tuple(operand.shape), strides, operand.dtype


_FIRST_OPERAND = 3  # among the arguments of `forward`
# This skips the wrapper in Python, which only looks for transforms.
_apply = super(torch.autograd.Function, FusedRegion).apply
