"""NVRTC compiles CUDA source to a cubin. It needs no GPU and no driver."""

import ctypes
import functools
import itertools
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rtckern.errors import BadValue, CompileError, TargetError, shown
from rtckern.targets.records import Binary, SourceText
from rtckern.util.forking import no_fork

INSTALL_ADVICE = "install rtckern's cu13 extra, or cu12 for a CUDA 12 driver"

# Where both are installed, the newer one is loaded.
_TO_CUDA_12 = "run `pip uninstall nvidia-cuda-nvrtc`, and then install rtckern's cu12 extra"
_WHEELS = "nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
_LEAST_CAPABILITY = 70  # for __grid_constant__


class Library(NamedTuple):
    api: Any
    version: tuple[int, int]
    path: Path
    architectures: tuple[int, ...]
    size: int  # tells patch releases apart, which the version does not


@functools.cache
@no_fork()
def library() -> Library:
    from cuda.bindings import nvrtc  # noqa: PLC0415
    from cuda.pathfinder import load_nvidia_dynamic_lib  # noqa: PLC0415

    try:
        path = Path(load_nvidia_dynamic_lib("nvrtc").abs_path or "")
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise TargetError(f"NVRTC was not found ({reason}); {INSTALL_ADVICE}") from None
    # NVRTC cannot find this itself if another library has loaded it first.
    for builtins in path.parent.glob(f"libnvrtc-builtins.so.{major}.{minor}"):
        ctypes.CDLL(str(builtins))
    architectures = tuple(nvrtc.nvrtcGetSupportedArchs()[1])
    return Library(nvrtc, (major, minor), path, architectures, path.stat().st_size)


def installed_file() -> tuple[str, int]:
    """Return the library's name and size. It is loaded for that only if it comes from no wheel."""
    if "cuda.bindings.nvrtc" not in sys.modules and (name_and_size := _file_in_wheel(*sys.path)):
        return name_and_size
    return library().path.name, library().size


@functools.cache
def _file_in_wheel(*folders: str) -> tuple[str, int] | None:
    for place, folder in itertools.product(_WHEELS, folders):
        with suppress(OSError):
            return Path(place).name, Path(folder, place).stat().st_size
    return None


def label_of(arch: str) -> str:
    return "{} {} {}".format(*installed_file(), arch)


class Nvrtc(NamedTuple):
    name: str  # "sm_90" for a cubin, "compute_90" for PTX alone

    @property
    def target(self) -> str:
        return "cuda"

    @classmethod
    def for_arch(cls, arch: Any) -> "Nvrtc":
        """Make a compiler for an architecture as users write it: "sm_90", "90", "9.0", 90 or
        "compute_90"."""
        match = _match_arch(arch)
        known = library().architectures
        if match is None or capability_of(arch) not in known:
            names = ", ".join(f"sm_{number}" for number in known)
            raise BadValue(f"arch must be one of {names}, not {shown(arch)}")
        prefix = "compute" if match[1] == "compute" else "sm"
        return cls(f"{prefix}_{match[2]}{match[3]}{match[4]}")

    @classmethod
    def for_gpu(cls, capability: int, driver_version: int) -> "Nvrtc":
        if capability < _LEAST_CAPABILITY:
            raise TargetError(
                f"the GPU is sm_{capability}, and rtckern needs sm_{_LEAST_CAPABILITY} or later; "
                "set RTCKERN_DEVICE=cpu to run without it"
            )
        loaded = library()
        if loaded.version[0] > driver_version // 1000:
            raise TargetError(
                f"{loaded.path} is from CUDA {loaded.version[0]}, but the driver supports only "
                f"CUDA {driver_version // 1000}; update the driver, or {_TO_CUDA_12}"
            )
        older = [number for number in loaded.architectures if number <= capability]
        if not older:
            raise TargetError(f"{loaded.path} no longer supports sm_{capability}; {_TO_CUDA_12}")
        return cls(f"sm_{capability}" if capability in older else f"compute_{max(older)}")

    def for_ptx(self) -> "Nvrtc":
        """Return a compiler to PTX, which runs on any later card too, whose driver compiles it."""
        return Nvrtc(self.name.replace("sm_", "compute_"))

    def identity(self, source: SourceText) -> str:
        return " ".join(
            map(str, ("NVRTC", *library().version, library().size, *self._flags(source)))
        )

    def build(self, source: SourceText) -> Binary:
        api, flags = library().api, [flag.encode() for flag in self._flags(source)]
        with no_fork():
            _, program = api.nvrtcCreateProgram(source.text.encode(), b"kernel.cu", 0, [], [])
            try:
                (status,) = api.nvrtcCompileProgram(program, len(flags), flags)
                log = _fetch(api, program, "ProgramLog").rstrip(b"\0")
                if status:
                    raise CompileError(log.decode(errors="replace") or status.name, source.text)
                ptx = _fetch(api, program, "PTX").rstrip(b"\0")
                return Binary(_fetch(api, program, "CUBIN"), ptx, log)
            finally:
                api.nvrtcDestroyProgram(program)

    def _flags(self, source: SourceText) -> list[str]:
        version = library().version
        return [
            f"--gpu-architecture={self.name}",
            "--std=c++17",
            "--use_fast_math" if source.fast_math else "--fmad=false",
            "--ptxas-options=--verbose",
            "--diag-suppress=177,186,549,550",  # on unused or unset values and foregone comparisons
            "--diag-error=117,940",  # in a user's code, a path without a result
            *(["--minimal"] if version >= (12, 4) else []),
            # Its own cache would start the driver.
            *(["--no-cache"] if version >= (12, 9) else []),
        ]


def capability_of(arch: Any) -> int | None:
    """Return 90 for "sm_90", and None for what names no architecture."""
    match = _match_arch(arch)
    return int(match[2] + match[3]) if match else None


def older_capability(actual: int) -> int | None:
    """Return the card that RTCKERN_ARCH asks a GPU to stand in for, if it is set."""
    if not (text := os.environ.get("RTCKERN_ARCH", "").strip()):
        return None
    asked = capability_of(text)
    possible = [
        architecture
        for architecture in library().architectures
        if _LEAST_CAPABILITY <= architecture <= actual
    ]
    if asked not in possible:
        names = ", ".join(f"compute_{number}" for number in possible)
        raise BadValue(
            f"on an sm_{actual} GPU, RTCKERN_ARCH must be one of {names}, not {shown(text)}"
        )
    return asked


def _match_arch(arch: Any) -> re.Match[str] | None:
    text = shown(arch) if isinstance(arch, int) else str(arch).strip().lower()
    return re.fullmatch(r"(?:(sm|compute)_?)?([0-9]{1,2})\.?([0-9])([af]?)", text)


def _fetch(api: Any, program: Any, part: str) -> bytes:
    _, size = getattr(api, f"nvrtcGet{part}Size")(program)
    buffer = bytearray(size)
    if size:
        getattr(api, f"nvrtcGet{part}")(program, buffer)
    return bytes(buffer)
