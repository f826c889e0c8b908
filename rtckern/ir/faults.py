"""The errors that a kernel can report, which it does by writing a number to the status word."""

import itertools
from typing import NamedTuple

from rtckern import errors


class Fault(NamedTuple):
    error: str  # the name of its class, so that a stage with it stays plain data
    message: str

    def within(self, function: str) -> "Fault":
        return self._replace(message=f"in {function}, {self.message}")

    def exception(self) -> errors.Error:
        return errors.class_named(self.error)(self.message)


INDEX_OUT_OF_BOUNDS = Fault("BadIndex", "an index is out of bounds")
INTERRUPTED = Fault("Interrupted", "Ctrl-C ended a loop, so the results are incomplete")

_numbers = itertools.count(1)  # 0 says that all is well
_by_number: dict[int, Fault] = {}
_by_fault: dict[Fault, int] = {}


def failed_check(message: str) -> Fault:
    return Fault("FailedCheck", message)


def number_of(fault: Fault) -> int:
    """Return the number that stands for `fault`. Numbers are valid only within this process."""
    if fault not in _by_fault:
        number = next(_numbers)
        _by_number[number] = fault
        _by_fault.setdefault(fault, number)
    return _by_fault[fault]


def fault_numbered(number: int) -> Fault:
    return _by_number[number]
