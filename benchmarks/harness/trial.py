"""Run one case: compile it for each contender, check the results, and time the calls."""

import gc
import math
import sys
from contextlib import contextmanager

import rtckern as rk
from benchmarks.harness.contenders import RTCKERN, as_tuple, fused, outcome
from benchmarks.harness.optional import cupy, torch
from benchmarks.harness.records import FLOOR, Row
from benchmarks.harness.timing import empty_caches, microseconds, seconds
from benchmarks.programs.data import Data

_PEERS_SLACK = 16  # Peers round their intermediate results.
_SHORT_NAMES = {"bfloat": "bf", "float": "f", "complex": "c", "uint": "u", "int": "i"}


def operands_of(case, seed):
    """Draw a case's operands. If it has gradients, the last operand is that of its result."""
    generator = torch.Generator(rk.default_device()).manual_seed(seed)
    drawn = (x.draw(generator) if isinstance(x, Data) else x for x in case.operands)
    operands = list(case.prepare(*drawn))
    if case.gradients:
        result = fused(case)(*operands)
        upstream = torch.empty_like(result, memory_format=torch.contiguous_format)
        operands.append(upstream.normal_(generator=generator))
    return operands


def _name_of(case):
    """Add the dtype and the shape of the largest operand. The cases of a sweep share a name."""
    if case.column:
        return case.name
    arrays = [x for x in case.operands if isinstance(x, Data)]
    largest = max(arrays, key=lambda data: math.prod(data.shape))
    kind = largest.dtype.rstrip("0123456789")
    dtype = largest.dtype.replace(kind, _SHORT_NAMES[kind])
    shapes = (" × ".join(map(str, x.shape)) for x in (arrays if case.names_all else [largest]))
    return f"{case.name}{' †' if case.gradients else ''}, {dtype}, {' and '.join(shapes)}"


def _release_memory():
    rk.release_memory()
    torch.cuda.empty_cache()
    if "cupy" in sys.modules:
        cupy.get_default_memory_pool().free_all_blocks()


class Trial:
    """Making a trial compiles its case, beside other processes. Calling it needs the machine."""

    def __init__(self, table, case, run):
        self._table, self._case, self._run = table, case, run
        self._row = Row(_name_of(case))
        self._calls, self._extras = {}, {}
        torch.compiler.reset()
        gc.collect()
        with case.setting(), self._noting_failure(RTCKERN):
            self._compile()
        _release_memory()

    def __call__(self):
        with self._case.setting(), self._noting_failure(RTCKERN):
            if self._calls and self._case.check:
                self._verify()
            self._time()
        self._calls = self._operands = self._expected = None
        _release_memory()
        return self._row

    @contextmanager
    def _noting_failure(self, contender):
        """A contender that fails gets a note in place of a time, and the run goes on."""
        try:
            yield
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:120]
            where = f"{self._row.name} {self._case.column}".strip()
            self._row.notes.append(f"{contender.name} on {where}: {type(error).__name__}: {reason}")
            self._row.has_failed |= contender.peer is None
            self._calls.pop(contender, None)

    def _compile(self):
        case, table = self._case, self._table
        self._operands = operands = operands_of(case, self._run.seed)
        if case.check and case.check.is_on_the_host:
            self._expected = case.check.reference(case, self._sample())
        call = RTCKERN.bind(case, operands)
        with empty_caches():
            first_call = seconds(call)
        self._floor = None
        if case.floor:
            arrays = [x for x in as_tuple(call()) if hasattr(x, "nbytes")]
            self._floor = case.floor(case, operands, arrays) / self._run.rate
        if table.shows_first_call:
            self._extras["first call, s"] = first_call
        if table.shows_scratch:
            scratch = fused(case).explain(*operands).scratch_bytes
            self._extras["arrays of scratch"] = scratch / operands[0].nbytes
        self._calls[RTCKERN] = call
        for contender in table.contenders:
            if contender.peer is None or self._run.has(contender.peer):
                with self._noting_failure(contender):
                    self._calls[contender] = call = contender.bind(case, operands)
                    contender.wait(call())

    def _sample(self):
        sample = self._case.check.sample
        return sample(*self._operands) if sample else self._operands

    def _refill(self):
        """Draw the operands' values again, since calls may have written them."""
        fresh = operands_of(self._case, self._run.seed)
        for operand, values in zip(self._operands, fresh, strict=True):
            if torch.is_tensor(operand):
                operand.copy_(values)
        rk.synchronize()

    def _verify(self):
        case, check = self._case, self._case.check
        self._refill()
        sample = self._sample()
        expected = self._expected if check.is_on_the_host else check.reference(case, sample)
        dtypes = None  # Those of the first contender, which is rtckern.
        for contender, call in list(self._calls.items()):
            if contender.peer and not check.covers_peers:
                continue
            with self._noting_failure(contender):
                results = contender.bind(case, sample)() if check.sample else call()
                contender.wait(results)
                results = outcome(results, sample)
                dtypes = dtypes or [result.dtype for result in results]
                # A peer may round as rtckern does, and yet return a wider dtype.
                results = list(map(torch.Tensor.to, results, dtypes))
                check.verify(results, expected, _PEERS_SLACK if contender.peer else 1)
                del results
            self._refill()

    def _time(self):
        figures = self._row.figures
        if self._calls and self._floor and not self._case.column:
            figures[FLOOR] = self._floor
        for contender, call in self._calls.items():
            time = microseconds(call, wait=contender.wait)
            figures[self._case.column or contender.name] = time / (self._floor or 1)
        figures |= self._extras
