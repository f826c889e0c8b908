"""Calls that use several threads: interrupts, failures, and the end of the process."""

import threading
import time

import pytest

from rtckern.util import workers
from tests.support.helpers import run_python


def test_an_interrupt_ends_a_call_early_and_nothing_is_written_after_it(target):
    """The signal comes once writing has begun, and again while the workers stop."""
    run_python("""
        import signal, time
        text = "t = x; " + "t = lgamma(t + 2); " * 12 + "t + 1"
        kernel, out = rk.fuse(text), np.zeros(1 << 27, "float32")
        x = np.broadcast_to(np.float32(1.5), out.shape)
        kernel(x[:99], out=np.zeros(99, "float32"))

        def interrupt(number, frame):
            if frame.f_globals["__name__"].startswith("rtckern") and out[:: 1 << 20].any():
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        try:
            kernel(x, out=out)
        except KeyboardInterrupt:
            pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        written = np.count_nonzero(out[::256])
        time.sleep(0.3)
        assert 0 < written < len(out[::256]), written
        assert np.count_nonzero(out[::256]) == written
        assert (rk.add(np.ones(1 << 22), 1) == 2).all()
    """)


def test_no_run_of_interrupts_leaves_a_helper_at_work():
    """They come so fast that some land between any two steps of the clean-up."""
    run_python("""
        import signal, threading, time
        from rtckern.util import workers

        at_work = set()

        def endless():
            is_helper = threading.current_thread() is not threading.main_thread()
            while True:
                if is_helper:
                    at_work.add(threading.get_ident())
                time.sleep(0.001)
                if is_helper:
                    at_work.remove(threading.get_ident())
                yield

        def interrupt(number, frame):
            is_inside = frame.f_code is endless.__code__ or frame.f_globals is vars(workers)
            if is_inside and at_work:
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        for attempt in range(500):
            signal.setitimer(signal.ITIMER_REAL, 5e-5, 5e-5)
            try:
                workers.run_together(endless, 3)
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
            assert not at_work, attempt
    """)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(
    "later",
    [
        "atexit.register(work)",
        "threading.Thread(target=lambda: [threading.main_thread().join(), work()]).start()",
    ],
    ids=["atexit", "thread"],
)
def test_a_large_call_after_the_main_thread_has_ended(target, later, is_warm):
    done = run_python(f"""
        import atexit, threading
        work = lambda: print(rk.add(np.ones(1 << 22), 1).sum())
        if {is_warm}:
            work()
        {later}
    """)
    assert done.stdout.split() == [str(2.0**23)] * (1 + is_warm), done.stderr


def test_a_helpers_failure_stops_the_others_and_is_raised():
    caller, running = threading.current_thread(), []

    def endless():
        running.append(1)
        try:
            while threading.current_thread() is caller:
                time.sleep(0.001)
                yield
            raise LookupError("in a helper")
        finally:
            running.pop()

    with pytest.raises(LookupError, match="in a helper"):
        workers.run_together(endless, 4)
    assert not running
