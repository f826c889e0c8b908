"""Read a kernel from a clone of NPBench, and judge its results by the suite's own tolerances."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np


class Benchmark:
    def __init__(self, clone: Path, name: str) -> None:
        text = (clone / "bench_info" / f"{name}.json").read_text(encoding="utf-8")
        self._info = json.loads(text)["benchmark"]
        folder = self._info["relative_path"].replace("/", ".")
        self._module = f"npbench.benchmarks.{folder}.{self._info['module_name']}"
        self._stem = clone.joinpath(*self._module.split("."))
        if str(clone) not in sys.path:
            sys.path.insert(0, str(clone))

    def has_port(self, library: str) -> bool:
        return self._stem.with_name(f"{self._stem.name}_{library}.py").exists()

    def function(self, library: str):
        return getattr(
            importlib.import_module(f"{self._module}_{library}"), self._info["func_name"]
        )

    def arguments(self, size: str) -> list:
        values = dict(self._info["parameters"][size])
        if init := self._info.get("init"):
            initialise = getattr(importlib.import_module(self._module), init["func_name"])
            made, names = initialise(*map(values.get, init["input_args"])), init["output_args"]
            values |= zip(names, made if len(names) > 1 else [made], strict=True)
        return [values[name] for name in self._info["input_args"]]

    def agrees(self, ours, theirs) -> bool:
        if isinstance(theirs, tuple | list):
            return len(ours) == len(theirs) and all(map(self.agrees, ours, theirs))
        if theirs is None or ours is None:
            return ours is theirs
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        info = self._info
        if np.allclose(
            ours, theirs, info.get("rtol", 1e-5), info.get("atol", 1e-8), equal_nan=True
        ):
            return True
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        return bool(error < info.get("norm_error", 1e-5))


def names_in(clone: Path) -> list[str]:
    return sorted(path.stem for path in (clone / "bench_info").glob("*.json"))
