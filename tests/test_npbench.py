"""The command that runs NPBench, on a clone of three small kernels."""

import json
import subprocess
import sys

from tests.support.helpers import ROOT

KERNELS = {
    "product": "x[:] = np.outer(x, x) @ x",
    "long_loop": "for _ in range(200):\n        x[:] = 2.5 * x * (1 - x)",
    "refused": "return np.linalg.eig(np.outer(x, x))",
}


def _write_kernel(clone, name, body):
    folder = clone / "npbench" / "benchmarks" / name
    folder.mkdir(parents=True)
    start = "import numpy as np\n\ndef "
    (folder / f"{name}.py").write_text(f"{start}initialize(N): return np.linspace(0.1, 0.9, N)")
    (folder / f"{name}_numpy.py").write_text(f"{start}kernel(x):\n    {body}\n")
    info = {
        "relative_path": name,
        "module_name": name,
        "func_name": "kernel",
        "parameters": {"S": {"N": 12}},
        "init": {"func_name": "initialize", "input_args": ["N"], "output_args": ["x"]},
        "input_args": ["x"],
    }
    (clone / "bench_info" / f"{name}.json").write_text(json.dumps({"benchmark": info}))


def test_each_kernel_gets_a_verdict(tmp_path):
    (tmp_path / "bench_info").mkdir()
    for name, body in KERNELS.items():
        _write_kernel(tmp_path, name, body)
    command = [sys.executable, "-m", "benchmarks.npbench", tmp_path, "--peers"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert "2 of 3 are right, 1 are wrong or failed" in done.stdout
    assert "linalg.eig" in done.stdout
    assert done.returncode == 1
