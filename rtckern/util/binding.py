"""Match a call's arguments to a signature.

`inspect.Signature.bind` takes longer than a launch. So it runs once for each *outline* of a call,
which is the number of positional arguments and the names of the keywords.
"""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, Self

from rtckern.util.memo import remember
from rtckern.util.picking import picker

# Where an argument lies among a call's positional and then keyword values. `*args` takes a slice.
Place = int | slice


class Binder:
    """Binds calls to one signature. A call that does not fit raises Python's own TypeError."""

    def __init__(self, signature: Signature, defaults: Mapping[str, Any] | None = None) -> None:
        self.signature = signature
        self.defaults = _defaults_of(signature) if defaults is None else dict(defaults)
        self._default_values = tuple(self.defaults.values())
        self._places: dict[tuple[Any, ...], dict[str, Place]] = {}
        self._pickers: dict[tuple[Any, ...], Callable[[Sequence[Any]], Any]] = {}

    @classmethod
    def of_names(cls, names: Sequence[str], defaults: Mapping[str, Any]) -> Self:
        """Make a binder in which a required parameter may follow one that has a default."""
        kind = Parameter.POSITIONAL_OR_KEYWORD
        return cls(Signature([Parameter(name, kind) for name in names]), defaults)

    def given(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that the call gives, by name and in the signature's order."""
        values = (*args, *keywords.values())
        return {name: values[place] for name, place in self._places_of(args, keywords).items()}

    def values(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return every parameter's value in order, with the defaults filled in."""
        outline = len(args), *keywords
        pick = self._pickers.get(outline) or remember(
            self._pickers, outline, self._picker(args, keywords)
        )
        return pick((*args, *keywords.values(), *self._default_values))

    def named(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return every parameter's value by name, with the defaults filled in."""
        return dict(zip(self.signature.parameters, self.values(args, keywords), strict=True))

    def _picker(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[..., Any]:
        first_default = len(args) + len(keywords)
        places: dict[str, Any] = {name: n for n, name in enumerate(self.defaults, first_default)}
        places |= self._places_of(args, keywords)
        return picker([places[name] for name in self.signature.parameters])

    def _places_of(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Place]:
        outline = len(args), *keywords
        if (places := self._places.get(outline)) is None:
            places = remember(self._places, outline, self._find_places(len(args), list(keywords)))
        return places

    def _find_places(self, count: int, keywords: Sequence[str]) -> dict[str, Place]:
        by_keyword = {name: place for place, name in enumerate(keywords, count)}
        bound = self.signature.bind_partial(*range(count), **by_keyword).arguments
        places: dict[str, Place] = {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                places |= bound.get(name, {})
            elif name not in bound:
                if name not in self.defaults:
                    raise MissingArgument(name)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                places[name] = slice(bound[name][0], count)
            else:
                places[name] = bound[name]
        return places


class MissingArgument(TypeError):
    def __init__(self, name: str) -> None:
        super().__init__(f"missing a required argument: {name!r}")
        self.name = name


def _defaults_of(signature: Signature) -> dict[str, Any]:
    return {
        name: () if parameter.kind is Parameter.VAR_POSITIONAL else parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.kind is Parameter.VAR_POSITIONAL or parameter.default is not Parameter.empty
    }
