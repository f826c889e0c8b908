"""Describe the machine for `rtckern info`. A missing part is described by the error that it
gives."""

import platform
from collections.abc import Callable, Iterator

from rtckern.cache import settings, store
from rtckern.config import VERSION
from rtckern.errors import Error
from rtckern.ir.routines import MathLibrary
from rtckern.runtime.fast_path import fallback, table
from rtckern.targets.cpu.cxx import Cxx
from rtckern.targets.cuda import driver, nvrtc
from rtckern.targets.cuda.gpu import describe as describe_gpu
from rtckern.targets.cuda.libraries import loading
from rtckern.targets.devices import find_device


def describe() -> Iterator[tuple[str, str]]:
    parts: dict[str, Callable[[], str]] = {
        "rtckern": lambda: f"{VERSION}, on Python {platform.python_version()}",
        "Driver": _driver,
        "GPUs": _gpus,
        "NVRTC": _nvrtc,
        "Libraries": _math_libraries,
        "C++ compiler": lambda: Cxx.from_environment().version,
        "Fast path": _fast_path,
        "Cache": describe_cache,
        "Runs on": lambda: find_device().name,
    }
    for label, part in parts.items():
        try:
            yield label, part()
        except Error as error:
            yield label, str(error)


def describe_cache() -> str:
    info = store.info()
    if info.directory is None:
        return "none, as there is no home folder; set RTCKERN_CACHE_DIR"
    size = f"{info.bytes:,} of {settings.max_bytes():,} bytes"
    return f"{info.directory}: {info.entries} entries, {size}"


def _fast_path() -> str:
    if table.runner is not fallback:
        return "in C"
    return "in Python; install rtckern again with a C compiler and Python's headers at hand"


def _driver() -> str:
    if absence := driver.absence():
        return f"{absence}; to run on a GPU, install NVIDIA's driver and check CUDA_VISIBLE_DEVICES"
    version = driver.call("cuDriverGetVersion")
    return f"supports CUDA {version // 1000}.{version % 1000 // 10}"


def _gpus() -> str:
    lines = []
    for ordinal in range(0 if driver.absence() else driver.call("cuDeviceGetCount")):
        capability, model, memory = describe_gpu(ordinal)
        lines.append(f"cuda:{ordinal} is {model}, sm_{capability}, {memory / 2**30:.0f} GiB")
    return "; ".join(lines) or "none"


def _nvrtc() -> str:
    library = nvrtc.library()
    if not driver.absence():  # raises if the two do not go together
        nvrtc.Nvrtc.for_gpu(describe_gpu(0)[0], driver.call("cuDriverGetVersion"))
    return "{}.{}, from {}".format(*library.version, library.path)


def _math_libraries() -> str:
    versions = {library: loading.version(library) for library in MathLibrary}
    listed = ", ".join(
        f"{library} {'.'.join(map(str, version)) if version else 'is missing'}"
        for library, version in versions.items()
    )
    return listed if all(versions.values()) else f"{listed}; run {loading.install_command()}"
