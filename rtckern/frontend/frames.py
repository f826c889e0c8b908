"""Find the user's own code on the stack while a function is traced."""

import contextlib
import os
import sys
import traceback
from collections.abc import Hashable
from types import FrameType

import numpy as np

from rtckern import config
from rtckern.ir.lines import Line

_OURS = os.path.dirname(config.__file__) + os.sep
_NOT_THE_USERS = _OURS, os.path.dirname(np.__file__) + os.sep, contextlib.__file__, "<frozen "

HOOKS = "_rtckern_"  # the name by which rewritten code knows its hooks


def users_line() -> Line | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame and Line(frame.f_code.co_filename, frame.f_lineno)


def line_of_error(error: BaseException) -> Line | None:
    """Return the innermost of the user's lines that an error has passed through."""
    lines = [
        Line(frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_NOT_THE_USERS)
    ]
    return lines[-1] if lines else None


def present_site() -> Hashable:
    """Return what names this point of rewritten code, and the calls that led to it, in any pass."""
    frame: FrameType | None = sys._getframe(1)
    calls = []
    while frame:
        if HOOKS in frame.f_code.co_freevars:
            calls.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return tuple(calls)
