"""Load NVIDIA's math libraries on first use. nvmath finds them, also where torch, JAX or CuPy has
installed them."""

import functools
from typing import Any

from rtckern.errors import TargetError
from rtckern.ir.routines import MathLibrary
from rtckern.targets.cuda import driver
from rtckern.util.imports import imported

# nvmath's module for each library, and the one that knows its version.
_MODULES = {
    MathLibrary.BLAS: ("cublas", "cublas"),
    MathLibrary.FFT: ("cufft", "cufft"),
    MathLibrary.SOLVER: ("cusolverDn", "cusolver"),
}


@functools.cache
def bindings(library: MathLibrary) -> Any:
    return imported(f"nvmath.bindings.{_MODULES[library][0]}")


@functools.cache
def version(library: MathLibrary) -> tuple[int, ...] | None:
    """Load a library and return its version, or return None if it or nvmath is missing."""
    try:
        module = imported(f"nvmath.bindings.{_MODULES[library][1]}")
        return tuple(map(module.get_property, range(3)))
    except (ImportError, RuntimeError):  # The second is how a library is not found.
        return None


def install_command() -> str:
    is_older = not driver.absence() and driver.call("cuDriverGetVersion") < 13000
    return f"pip install 'rtckern[math-cu{12 if is_older else 13}]'"


def require(library: MathLibrary, routine_name: str) -> None:
    if version(library) is None:
        raise TargetError(
            f"{routine_name} needs {library} and nvmath on a GPU; install them with "
            f"{install_command()}"
        )
