"""Measure every approximate op's worst error, per dtype and target, as Markdown tables."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from rtckern.targets.cuda import driver
from tests.support import special_oracles, ulps
from tests.support.helpers import BF16, FLOATS
from tests.support.oracles import APPROXIMATE

DTYPES = [FLOATS[0], BF16, *FLOATS[1:]]


def _measure(name, devices, counts):
    """For each device, the worst error by dtype."""
    dtypes = DTYPES[-1:] if name == "float_power" else DTYPES
    actual = {
        dtype: ulps.measure([name], dtype, counts[dtype.itemsize == 8], devices)[name]
        for dtype in dtypes
    }
    return [{dtype: worst[n] for dtype, worst in actual.items()} for n in range(len(devices))]


def _row(name, by_device):
    oracle = APPROXIMATE[name]
    cells = [
        " / ".join(f"{errors[dtype].ulps:.0f}" for errors in by_device if dtype in errors)
        for dtype in DTYPES
    ]
    note = ""
    if oracle.cancels:
        worst = [max(errors[dtype].absolute for errors in by_device) for dtype in DTYPES[2:]]
        scaled = [
            [f"{error * eps:.1e}" for error, eps in zip(pair, (2**-23, 2**-52), strict=True)]
            for pair in (oracle.absolute, worst)
        ]
        note = f"{oracle.note}: {', '.join(scaled[0])} (measured {', '.join(scaled[1])})"
    return f"| `{name}` | {' | '.join(cells)} | {oracle.ulps[0]}, {oracle.ulps[1]} | {note} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "--devices", nargs="+", default=None, help="default: cuda if there is one, and cpu"
    )
    parser.add_argument(
        "--points", type=int, nargs=2, default=(300_000, 3000), metavar=("FLOAT32", "FLOAT64")
    )
    options = parser.parse_args()
    devices = options.devices or ["cuda"] * (driver.absence() is None) + ["cpu"]
    print(
        f"| Op ({' / '.join(devices)}) | {' | '.join(map(str, DTYPES))} "
        "| Bound: float32, float64 | Or an absolute bound |"
    )
    print("|---|--:|--:|--:|--:|--:|---|")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = {name: pool.submit(_measure, name, devices, options.points) for name in APPROXIMATE}
        for name, job in jobs.items():
            print(_row(name, job.result()), flush=True)
        print(f"\n| Function | {' | '.join(devices)} | SciPy |\n|---|{'--:|' * (len(devices) + 1)}")
        measure = partial(special_oracles.measure, count=options.points[1], devices=devices)
        calls = special_oracles.SPECIAL
        for call, errors in zip(calls, pool.map(measure, calls), strict=True):
            print(f"| `{call}` | {' | '.join(f'{error:.0e}' for error, _ in errors)} |", flush=True)


if __name__ == "__main__":
    main()
