"""Seeds from torch's generators, which `manual_seed`, checkpointing and CUDA graphs control."""

import hashlib
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

import torch

from rtckern.errors import BadType
from rtckern.interop.torch.tensors import are_recorded, device_of, is_recording_graph, refuse_exotic
from rtckern.util.forking import reset_in_child

_SEEDS = (1 << 63) - 1

_advancing = threading.Lock()


def draw_seed(generator: Any, tensors: Sequence[Any]) -> Any:
    """Draw a seed, by default from the generator of the tensors' device. It never waits for a GPU.

    Even a call without tensors draws from torch, so that checkpointing can repeat it."""
    seed = _draw(generator, tensors)
    return seed if tensors or generator is not None else seed ^ _fork_salt


def _draw(generator: Any, tensors: Sequence[Any]) -> Any:
    for tensor in tensors:
        refuse_exotic(tensor)
    if tensors and are_recorded(tensors):
        if generator is None:  # even None would pick the overload that takes one
            return torch.randint(_SEEDS, (), device=device_of(tensors))
        return torch.randint(_SEEDS, (), device=generator.device, generator=generator)
    if is_recording_graph():
        raise BadType(
            "a seed that is drawn while torch records a graph would be the same in every run; "
            "pass a tensor as an operand or as out=, or pass a seed"
        )
    if generator is None:
        ordinal = max((tensor.get_device() for tensor in tensors), default=-1)
        generator = (
            torch.default_generator if ordinal < 0 else torch.cuda.default_generators[ordinal]
        )
    if (device := generator.device).type != "cuda":
        return _random_word(generator).item()
    if torch.cuda.is_current_stream_capturing():  # each replay must draw again
        return _random_word(generator)
    with _advancing:
        offset = generator.get_offset()
        # Only a draw of torch's own holds the generator's lock while it advances the offset.
        torch.rand((), dtype=torch.float32, device=device, generator=generator)
    # Hashed, since torch's own numbers come from the same Philox.
    state = struct.pack("QQ", generator.initial_seed(), offset)
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest())


def _random_word(generator: Any) -> Any:
    word = torch.empty((), dtype=torch.int64, device=generator.device)
    return word.random_(-(1 << 63), None, generator=generator).view(torch.uint64)


def _renew_salt() -> None:
    global _fork_salt
    _fork_salt = int.from_bytes(os.urandom(8))


_fork_salt = 0  # forked workers inherit one state of torch's generator, and must not share seeds

reset_in_child(_renew_salt)
