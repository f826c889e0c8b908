"""Explain the errors that other libraries raise when a traced function calls them."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rtckern.errors import BadType, Error
from rtckern.frontend.trace import Trace
from rtckern.frontend.tracer import NO_ARRAY, Tracer
from rtckern.ir.printer import describe
from rtckern.ops import PUBLIC
from rtckern.ops.spellings import TORCH_CASTS

_LIBRARIES = {"cupy": "CuPy", "cupyx": "CuPy", "torch": "torch", "jax": "JAX"}


@contextmanager
def refusing_foreign(trace: Trace) -> Iterator[None]:
    """Wrap the call of a user's function, and put a clear refusal in the place of such an error."""
    outer, trace.unused_casts = trace.unused_casts, {}
    try:
        yield
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        _refuse_lost_cast(trace, f" (the function then failed with: {error})")
        _refuse_foreign(error)
        raise
    else:
        _refuse_lost_cast(trace)
    finally:
        trace.unused_casts = outer


def _refuse_lost_cast(trace: Trace, more: str = "") -> None:
    if casts := list(trace.unused_casts.values()):
        raise BadType(f"the traced value {describe(casts[0]._node.args[0])} {NO_ARRAY}{more}")


def _refuse_scipy(frame: FrameType, error: Exception) -> None:
    name, module = frame.f_code.co_name, frame.f_globals["__name__"]
    # In SciPy's other modules, an op's name may mean something else.
    if name in PUBLIC and module.startswith("scipy.special"):
        message = f"SciPy's {name} is no ufunc, so it cannot be traced; call rk.{name}"
        raise BadType(message) from error
    if isinstance(error, TypeError | AttributeError) and not isinstance(error, Error):
        raise BadType(f"SciPy's {name} cannot be traced; call it outside the function") from error


def _refuse_foreign(error: Exception) -> None:
    """Raise a clearer error if this one came from handing a traced value to another library."""
    if isinstance(error.__cause__, Error) and not isinstance(error, Error):
        # NumPy hides our refusal behind its own words when a traced value is assigned to its array.
        raise BadType(
            "a traced value cannot be put into a NumPy array; make the array with "
            f"rk.zeros(shape) or np.zeros_like(x), or make it a parameter ({error.__cause__})"
        ) from error
    if (
        isinstance(error, AttributeError)
        and isinstance(error.obj, Tracer)
        and error.name in TORCH_CASTS
    ):
        raise BadType(f"to convert, write x.astype({TORCH_CASTS[error.name]!r})") from error
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(frame.f_code is Tracer.__array_ufunc__.__code__ for frame in frames):
        return  # the library handed the call over, so the error is the right one
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    if "scipy" in packages:
        _refuse_scipy(frames[packages.index("scipy")], error)
    if "Tracer" in str(error) and not isinstance(error, Error):  # these two leave no frame
        packages += [
            name for name, word in (("torch", "Tensor"), ("jax", "JAX")) if word in str(error)
        ]
    if library := next(
        (_LIBRARIES[package] for package in packages if package in _LIBRARIES), None
    ):
        raise BadType(
            f"a call of {library} failed while the function was traced. It cannot take a traced "
            f"value; call NumPy's or rtckern's function in its place ({error})"
        ) from error
