"""Row programs. torch runs its own op for each."""

from benchmarks import row_functions as plain
from benchmarks.timing import Row, microseconds
from benchmarks.whole_functions import Case, arrays_for, contenders, expected_of, measure, verify

_LAUNCHES_IN_A_GRAPH = 100


def _softmax(torch, x):
    return torch.softmax(x, -1)


def _masked_softmax(torch, x, mask):
    return torch.softmax((x * 0.125).masked_fill(~mask, -torch.inf), -1)


def _rms_norm(torch, x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


def _add_rms_norm(torch, x, residual, w):
    return _rms_norm(torch, h := x + residual, w), h


def _layer_norm(torch, x, w, b):
    return torch.nn.functional.layer_norm(x, w.shape, w, b, 1e-5)


_TALL, _TALLER = (196608, 4096), (786432, 1024)

# fmt: off
CASES = [
    Case("softmax", plain.softmax, [(32768, 4096)], _softmax),
    Case("softmax", plain.softmax, [(655360, 100)], _softmax, "float32"),
    Case("softmax", plain.softmax, [(2560, 50257)], _softmax),
    Case("softmax", plain.softmax, [(1024, 131072)], _softmax),
    Case("scale, mask, softmax", plain.masked_softmax, [(16, 8, 1024, 1024), (16, 1, 1, 1024)],
         _masked_softmax, prepare=lambda torch, x, mask: (x, mask > -1)),
    Case("add and RMSNorm", plain.add_rms_norm, [(16384, 4096)] * 2 + [(4096,)], _add_rms_norm),
    Case("LayerNorm", plain.layer_norm, [(163840, 768), (768,), (768,)], _layer_norm),
    Case("variance down axis 0", plain.variance, [(16384, 8192)],
         lambda torch, x: torch.var(x, 0, correction=0), "float32", kept_axis=1),
    Case("argmax of rows", plain.argmax, [(8192, 32000)], lambda torch, x: torch.argmax(x, -1)),
    Case("softmax and backward", plain.softmax, [_TALL], _softmax, has_backward=True),
    Case("RMSNorm and backward", plain.rms_norm, [_TALL, (4096,)], _rms_norm, has_backward=True),
    Case("LayerNorm and backward", plain.layer_norm, [_TALLER, (1024,), (1024,)], _layer_norm,
         has_backward=True),
]
# fmt: on


def rows(run):
    return measure(run, CASES)


def one_row(run):
    """What a decoding step asks for: each launch of a graph reads the result of the one before."""
    if not run.has("torch"):
        return
    import torch

    case = Case("RMSNorm, 1 x 4096", plain.rms_norm, [(1, 4096), (4096,)], _rms_norm)
    x, w = arrays_for(torch, case)
    w.sign_()  # so that a hundred products stay finite
    row, expected = Row(case.name), expected_of(torch, case, [x, w])
    for name, call, _ in contenders(run, torch, case, [x, w]):
        if name != "jax.jit":
            verify(torch, call(), expected, ulps=1 if name == "rtckern" else 16)
            graph, result = torch.cuda.CUDAGraph(), call()
            # In the default mode, JAX's thread that queries its streams could destroy the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                for _ in range(_LAUNCHES_IN_A_GRAPH):
                    result = call.func(*call.args[:-2], result, w)
            row.times[name] = microseconds(graph.replay) / _LAUNCHES_IN_A_GRAPH
    yield row
