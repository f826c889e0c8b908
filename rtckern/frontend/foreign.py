"""Other libraries' spellings in a traced function, which fail in words of their own."""

import traceback

from rtckern.errors import BadType, Error
from rtckern.frontend.tracer import Tracer
from rtckern.ops.operators import TORCH_CASTS

_LIBRARIES = {"cupy": "CuPy", "cupyx": "CuPy", "torch": "torch", "jax": "JAX"}


def refuse_foreign(error: Exception) -> None:
    """Raises a clearer error, if that is where this one comes from."""
    if (
        isinstance(error, AttributeError)
        and type(error.obj) is Tracer
        and error.name in TORCH_CASTS
    ):
        raise BadType(f"to convert, write x.astype({TORCH_CASTS[error.name]!r})") from error
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(frame.f_code is Tracer.__array_ufunc__.__code__ for frame in frames):
        return  # the library handed the call over, so the error is the right one
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    if "Tracer" in str(error) and not isinstance(error, Error):  # these two leave no frame
        packages += [it for it, word in (("torch", "Tensor"), ("jax", "JAX")) if word in str(error)]
    if library := next((_LIBRARIES[it] for it in packages if it in _LIBRARIES), None):
        raise BadType(
            f"a call of {library} failed while the function was traced. It cannot take a traced "
            f"value; call NumPy's or rtckern's function in its place ({error})"
        ) from error
