"""The CPU target beside NumPy and numexpr, in milliseconds."""

import numpy as np

import rtckern as rk
from benchmarks.harness.optional import is_installed
from benchmarks.harness.records import Row, SpecialTable
from benchmarks.harness.timing import microseconds
from benchmarks.tables.elementwise import adam_data, option_data
from rtckern.util.workers import core_count

# numexpr has no erf, so all three use Abramowitz and Stegun's 26.2.17 for the normal distribution.
_NORMAL = """k = one / (one + c0 * abs({d}))
    tail = c6 * exp(-half * {d} * {d}) * k * (c1 + k * (c2 + k * (c3 + k * (c4 + k * c5))))
    n{d} = where({d} > 0, one - tail, tail)"""
_BLACK_SCHOLES = f"""spread = sigma * sqrt(years)
    d1 = (log(spot / strike) + drift * years) / spread
    d2 = d1 - spread
    {_NORMAL.format(d="d1")}
    {_NORMAL.format(d="d2")}
    discounted = strike * exp(-rate * years)
    call = spot * nd1 - discounted * nd2
    put = call - spot + discounted"""
_ADAM = """m1 = b1 * m + a1 * g
    v1 = b2 * v + a2 * g * g
    p1 = p - lr * m1 / (sqrt(v1) + eps)"""
# Typed, because numexpr would widen float32 to meet a Python float.
_CONSTANTS = {
    name: np.float32(value)
    for name, value in {
        "one": 1, "half": 0.5, "sigma": 0.3, "rate": 0.02, "drift": 0.065, "c0": 0.2316419,
        "c1": 0.31938153, "c2": -0.356563782, "c3": 1.781477937, "c4": -1.821255978,
        "c5": 1.330274429, "c6": 0.39894228, "b1": 0.9, "a1": 0.1, "b2": 0.999, "a2": 0.001,
        "lr": 1e-3, "eps": 1e-8,
    }.items()
}  # fmt: skip


def _step_by_step(evaluate, text, operands, outputs):
    scope = dict(operands)
    for line in text.splitlines():
        name, _, expression = line.strip().partition(" = ")
        scope[name] = evaluate(expression, scope)
    return [scope[name] for name in outputs]


def _cpu_target(run):
    count = 2**23
    evaluators = {"NumPy": lambda expression, scope: eval(expression, vars(np), scope)}
    if is_installed("numexpr"):
        import numexpr

        numexpr.set_num_threads(core_count())
        evaluators["numexpr"] = numexpr.evaluate
    cases = [
        ("Adam", _ADAM, "p g m v", adam_data(count), ["p1", "m1", "v1"]),
        (
            "Black-Scholes",
            _BLACK_SCHOLES,
            "spot strike years",
            option_data(count),
            ["call", "put"],
        ),
    ]
    for name, text, names, data, outputs in cases:
        random, kernel = np.random.default_rng(0), rk.fuse(f"{text}\n{', '.join(outputs)}")
        arrays = {
            key: random.uniform(array.low, array.high, count).astype("f4")
            for key, array in zip(names.split(), data, strict=True)
        }
        operands = {key: (arrays | _CONSTANTS)[key] for key in kernel.args}
        calls = {
            "rtckern": lambda kernel=kernel, operands=operands: kernel(**operands, device="cpu")
        }
        for label, evaluate in evaluators.items():
            calls[label] = lambda args=(evaluate, text, operands, outputs): _step_by_step(*args)
        for call in calls.values():
            np.testing.assert_allclose(call(), calls["NumPy"](), atol=1e-4)
        times = {label: microseconds(call, 3) / 1000 for label, call in calls.items()}
        yield Row(f"{name}, f32, {count:,} elements, {core_count()} cores", times)


TABLES = {"cpu": SpecialTable("The CPU target, in ms", _cpu_target, needs_gpu=False)}
