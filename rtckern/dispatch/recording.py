"""Which framework, if any, is tracing or transforming a call's arrays."""

from collections.abc import Sequence
from typing import Any

from rtckern.containers import is_instance
from rtckern.forking import imported


def recording_framework(arrays: Sequence[Any]) -> Any:
    """The module whose `record` must take the call, or None if the call can just run."""
    if any(is_instance(it, "jax.core", "Tracer") for it in arrays):
        return imported("rtckern.frameworks.jax_calls")
    tensors = [it for it in arrays if is_instance(it, "torch", "Tensor")]
    if tensors and imported("rtckern.adapters.torch_tensors").are_recorded(tensors):
        return imported("rtckern.frameworks.torch_calls")
    return None
