"""The system's C++ compiler."""

import functools
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rtckern.errors import CompileError, TargetError
from rtckern.targets.records import Binary, SourceText
from rtckern.util.forking import no_fork

_FLAGS = (
    "-std=c++17",
    "-O2",
    "-ftree-vectorize",
    "-march=native" if platform.machine() == "x86_64" else "-mcpu=native",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fPIC",
    "-Werror=return-type",  # in a user's code, a path without a result
)


@dataclass(frozen=True)
class Cxx:
    command: str
    target = "cpu"
    name = "the CPU"

    @classmethod
    def from_environment(cls) -> "Cxx":
        if sys.platform == "win32":
            raise TargetError("the CPU target needs Linux; on Windows, rtckern needs an NVIDIA GPU")
        return cls(os.environ.get("CXX", "").strip() or "c++")

    @property
    def version(self) -> str:
        return _query(self.command, "--version").partition("\n")[0]

    def identity(self, source: SourceText) -> str:
        # The predefined macros spell out the CPU features that "native" stands for.
        macros = sorted(_query(self.command, *_FLAGS, "-dM", "-E", "-xc++", "-").splitlines())
        return "\n".join([self.command, self.version, *self._flags(source), *macros])

    def build(self, source: SourceText) -> Binary:
        with tempfile.TemporaryDirectory(prefix="rtckern-") as folder:
            library = Path(folder, "kernel.so")
            arguments = (*self._flags(source), "-shared", "-xc++", "-", "-o", str(library))
            done = _run(self.command, arguments, source.text)
            if done.returncode:
                raise CompileError(done.stderr.replace("<stdin>", "kernel.cu"), source.text)
            return Binary(library.read_bytes(), log=done.stderr.encode())

    def _flags(self, source: SourceText) -> tuple[str, ...]:
        # Not -ffast-math: loading such a library would make the whole process flush subnormals.
        flags = *_FLAGS, f"-ffp-contract={'fast' if source.fast_math else 'off'}"
        # GCC 12 may turn a loop that copies and then clears into a memset before the memcpy.
        return flags if "clang" in self.version else (*flags, "-fno-tree-loop-distribute-patterns")


@functools.cache
def _query(command: str, *arguments: str) -> str:
    done = _run(command, arguments, "")
    if done.returncode:
        raise _unusable(command, done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout


def _run(command: str, arguments: tuple[str, ...], text: str) -> subprocess.CompletedProcess[str]:
    try:
        with no_fork():  # a child would hold the pipes open
            words = [*shlex.split(command), *arguments]
            return subprocess.run(
                words,
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
    except (OSError, ValueError) as error:
        raise _unusable(command, str(error)) from None


def _unusable(command: str, reason: str) -> TargetError:
    return TargetError(
        f"the CPU target needs a C++ compiler, and {command!r} does not run ({reason}); "
        "install g++ or clang++, or name one in CXX"
    )
