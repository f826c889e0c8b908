"""Layouts of arrays that lead to each loop."""

import numpy as np

s = np.s_


def whole(array):
    return array


def _cut(key):
    return lambda array: array[key]


def _t(*axes):
    return lambda array: array.transpose(*axes)


# The base shape and the view of it, for a, for b, and for out.
LAYOUTS = {
    "contiguous": [((5000,), whole)] * 3,
    "misaligned input": [((5001,), _cut(s[1:])), ((5000,), whole), ((5000,), whole)],
    "all misaligned alike": [((5003,), _cut(s[3:]))] * 3,
    "misaligned output": [((5000,), whole), ((5000,), whole), ((5002,), _cut(s[1:-1]))],
    "reversed and gapped": [((3000,), _cut(s[::-1])), ((6000,), _cut(s[::2])), ((3000,), whole)],
    "gapped output": [((3000,), whole), ((3000,), whole), ((9000,), _cut(s[::-3]))],
    "padded rows": [((40, 96), _cut(s[:, 32:])), ((64,), whole), ((40, 80), _cut(s[:, :64]))],
    "odd rows": [((40, 103), _cut(s[:, 1:102])), ((40, 1), whole), ((40, 101), whole)],
    "odd output rows": [((40, 101), whole), ((101,), whole), ((40, 103), _cut(s[:, :101]))],
    "long odd output rows": [
        ((9, 331), whole),
        ((9, 1), whole),
        ((9, 334), _cut(s[:, 2:-1])),
    ],
    "three channels into four": [((900, 3), whole), ((3,), whole), ((900, 4), _cut(s[:, :3]))],
    "channels of 49": [((3, 20, 7, 7), whole), ((20, 1, 1), whole), ((3, 20, 7, 7), whole)],
    "rows of 3": [((50, 30, 3), whole), ((3,), whole), ((50, 30, 3), whole)],
    "outer product": [((70, 1), whole), ((1, 64), whole), ((70, 64), whole)],
    "0-d operand": [((333,), whole), ((), whole), ((333,), whole)],
    "transposed": [((128, 192), _t()), ((192, 128), whole), ((192, 128), whole)],
    "transposed, odd": [((65, 131), _t()), ((65, 131), _t()), ((131, 65), whole)],
    "transposed, ragged": [((301, 143), _t()), ((143, 301), whole), ((143, 301), whole)],
    "transposed, half a sector off": [
        ((1168, 130), _t()),
        ((1168,), whole),
        ((130, 1168), whole),
    ],
    "NHWC to NCHW": [
        ((2, 40, 30, 3), _t(0, 3, 1, 2)),
        ((3, 1, 1), whole),
        ((2, 3, 40, 30), whole),
    ],
    "NCHW to NHWC": [((2, 12, 20, 30), _t(0, 2, 3, 1)), ((12,), whole), ((2, 20, 30, 12), whole)],
    "three orders": [
        ((20, 30, 40), _t(2, 1, 0)),
        ((40, 20, 30), _t(0, 2, 1)),
        ((40, 30, 20), whole),
    ],
}

# A shape, its axes, and the traits that the schedule has if the call takes the path that is meant.
PATHS = {
    "short rows": ((60_001, 5), 1, {"resident", "registers"}),
    "longer rows, a group each": ((1100, 251), 1, {"resident", "registers"}),
    "a middle axis before a short one": ((1200, 33, 7), 1, {"resident", "registers"}),
    "a long middle axis before a short one": ((130, 700, 3), 1, {"resident", "registers"}),
    "a few short rows": ((5001, 5), 1, {"reduce", "inner"}),
    "a few before a short one": ((70, 33, 7), 1, {"reduce", "outer"}),
    "odd runs": ((40, 1301), 1, {"reduce", "inner", "OVERLAPS"}),
    "odd runs around a kept axis": ((6, 5, 301), (0, 2), {"reduce", "inner", "OVERLAPS"}),
    "short runs around a kept axis": ((130, 5, 49), (0, 2), {"reduce", "outer", (0,)}),
    "odd rows": ((300, 131), 0, {"reduce", "outer", "shifted"}),
    "few rows": ((3, 5003), 0, {"reduce", "outer", "shifted"}),
    "rows end to end": ((40_000, 3), 0, {"reduce", "outer", "cyclic"}),
    "rows end to end, with a rest": ((2, 20_003, 5), 1, {"reduce", "outer", "cyclic"}),
}
