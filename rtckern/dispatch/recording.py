"""Which framework, if any, is tracing or transforming a call's arrays."""

from collections.abc import Sequence
from typing import Any

from rtckern.containers import is_instance
from rtckern.errors import TargetError
from rtckern.forking import imported


def recording_framework(arrays: Sequence[Any]) -> Any:
    """The module whose `record` must take the call, or None if the call can just run."""
    if any(is_instance(it, "jax.core", "Tracer") for it in arrays):
        if imported("jax").__version_info__ < (0, 10):
            raise TargetError("a call that JAX traces needs JAX 0.10 or later")
        return imported("rtckern.frameworks.jax_calls")
    tensors = [it for it in arrays if is_instance(it, "torch", "Tensor")]
    adapter = imported("rtckern.adapters.torch_tensors") if tensors else None
    if not (adapter and adapter.are_recorded(tensors)):
        return None
    if not adapter.CAN_RECORD:
        raise TargetError("a call that torch traces or transforms needs torch 2.8 or later")
    return imported("rtckern.frameworks.torch_calls")
