"""Ctrl-C ends a loop that would go on for hours, and the process can then go on."""

import textwrap

import pytest

from tests.support.helpers import run_python

# The bound keeps a failed test from holding the device for ever.
PRELUDE = """
import os, signal, threading, time

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it

def count(x):
    return rk.while_loop(lambda it: it > 0, lambda it: np.sqrt(it * it + 1), x, max_steps=2**31)

kernel = rk.fuse(count)

def is_interrupted(run, after=0.5):
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        run()
        timer.join()
    except KeyboardInterrupt:
        return True
    return False

def forget_the_interrupt():
    try:
        rk.synchronize()
    except RuntimeError as error:
        assert "Ctrl-C ended a loop" in str(error)

def check(place, wait):
    quick, endless = (place(np.full(64, it, "f4")) for it in (-1, 1))
    for _ in range(3):
        wait(kernel(quick))
    for _ in range(2):
        assert is_interrupted(lambda: wait(kernel(endless)))
        forget_the_interrupt()
        assert wait(kernel(quick)).tolist() == [-1] * 64
    bounded = rk.fuse(lambda x: rk.fori_loop(0, 100_000, lambda i, it: it + 1, x))
    assert wait(bounded(quick)).tolist() == [99_999] * 64
"""

WAYS = {
    "numpy": "check(np.asarray, np.asarray)",
    "rtckern": "check(rk.to_device, rk.DeviceArray.to_numpy)",
    "torch": """
        import torch
        check(lambda it: torch.tensor(it, device=os.environ["RTCKERN_DEVICE"]), torch.Tensor.cpu)
    """,
    "jax": """
        import jax
        device, kernel = jax.devices(os.environ["RTCKERN_DEVICE"])[0], jax.jit(kernel)
        check(lambda it: jax.device_put(it, device), np.asarray)
    """,
}


def run(code):
    return run_python(PRELUDE + textwrap.dedent(code), timeout=90)


@pytest.mark.slow
@pytest.mark.parametrize("library", WAYS)
def test_ctrl_c_ends_a_loop(target, library):
    pytest.importorskip(library)
    assert run(WAYS[library]).returncode == 0


@pytest.mark.gpu
def test_ctrl_c_reaches_every_thread_and_no_later_call():
    """Only one thread reads the flag at first, and most have not yet started by then."""
    done = run("""
        steps = rk.fuse(lambda x, count: rk.fori_loop(0, count, lambda i, y: y * 3 + 1, x))
        steps.compile(x := rk.zeros(1 << 22, "uint32"), 2**40)
        print(is_interrupted(lambda: steps(x, 2**40).to_numpy()))
        forget_the_interrupt()
        assert (steps(x, 100_000).to_numpy() == pow(3, 100_000, 2**33) // 2).all()
    """)
    assert done.stdout == "True\n"


@pytest.mark.slow
def test_ctrl_c_ends_a_nest_of_short_loops(target):
    done = run("""
        def nest(depth, x):
            if not depth:
                return np.sqrt(x * x + 1)
            return rk.fori_loop(0, 400, lambda i, it: nest(depth - 1, it), x)

        deep = rk.fuse(lambda x: nest(4, x))
        print(is_interrupted(lambda: deep(rk.ones(64)).to_numpy(), after=4))
    """)
    assert done.stdout == "True\n"


# Each would take minutes at the least, in one of the ways in which a Python loop can run.
PYTHON_LOOPS = {
    "in each thread": """
        for i in range(len(x)):
            for _ in range(count):
                x[i] = np.sqrt(x[i] * x[i] + 1)
    """,
    "with barriers": """
        for _ in range(count):
            x[1:] = np.sqrt(x[:-1] * x[1:] + 1)
    """,
    "until a test fails": """
        while x.sum() > 0 and count > 0:
            x[:] = np.sqrt(x * x[::-1] + 1)
            count -= 1
    """,
    "as a graph": """
        for _ in range(count):
            x[:] = np.fft.ifft(np.fft.fft(x.astype("f8"))).real + 1
            if x.min() < 0:
                break
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("size", [64, 200_000])
@pytest.mark.parametrize("way", PYTHON_LOOPS)
def test_ctrl_c_ends_a_python_loop(target, way, size, tmp_path):
    (tmp_path / "program.py").write_text(f"import numpy as np\ndef f(x, count):{PYTHON_LOOPS[way]}")
    done = run(f"""
        import runpy
        f = runpy.run_path({str(tmp_path / "program.py")!r})["f"]
        loop, x, expected = rk.fuse(f), rk.ones({size}), np.ones({size}, "f4")
        loop.compile(x, 2**31 - 2)
        print(is_interrupted(lambda: [loop(x, 2**31 - 2), rk.synchronize()], after=4))
        forget_the_interrupt()
        loop(x := rk.to_device(expected), 100), f(expected, 100)
        np.testing.assert_allclose(x.to_numpy(), expected, rtol=1e-5)
    """)
    assert done.stdout == "True\n"


@pytest.mark.slow
def test_results_that_were_cut_short_are_never_taken_for_whole(target):
    """Here the interrupt arrives in a thread that has nothing to do with the call."""
    done = run("""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: [kernel(rk.full(64, -1.0)), rk.ones(64)]).result()  # to compile
            result = pool.submit(lambda: kernel(rk.ones(64)).to_numpy())
            assert is_interrupted(lambda: time.sleep(60), after=2)
            print(result.exception())
    """)
    assert "Ctrl-C ended a loop, so the results are incomplete" in done.stdout


def test_a_programs_own_handler_keeps_its_loops(target):
    done = run("""
        signal.signal(signal.SIGINT, lambda *_: print("handled"))
        steps = rk.fuse(lambda x: rk.fori_loop(0, 50_000_000, lambda i, it: it * 3 + 1, x))
        steps.compile(x := rk.zeros(1, "uint32"))
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        assert steps(x).item() == pow(3, 50_000_000, 2**33) // 2
    """)
    assert done.stdout == "handled\n"


@pytest.mark.slow
def test_an_interrupt_never_leaves_jax_a_wrong_result(target):
    pytest.importorskip("jax")
    done = run("""
        import jax
        x = jax.device_put(np.ones(64, "f4"), jax.devices(os.environ["RTCKERN_DEVICE"])[0])
        double, interrupts = jax.jit(lambda x: rk.mul(x, 2)), 0
        double(x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 2e-4 + turn * 1e-6)
                for _ in range(100_000):
                    assert (np.asarray(double(x)) == 2).all()
            except KeyboardInterrupt:
                interrupts += 1
        print(interrupts)
    """)
    assert int(done.stdout) > 250


@pytest.mark.slow
def test_python_exits_while_a_jitted_call_is_pending(target):
    pytest.importorskip("jax")
    done = run("""
        import jax
        x = jax.numpy.ones((1000, 1000))
        step = jax.jit(lambda x: rk.tanh(x @ x))
        for _ in range(10):
            x = step(x)
        print("left")
    """)
    assert done.stdout == "left\n"
