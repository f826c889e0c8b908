"""CuPy arrays on CuPy's current stream, captured into a CUDA graph."""

import cupy

import rtckern as rk

decay = rk.fuse("x * keep + 1")
x = cupy.zeros((1024, 1024), "float32")
cupy.cuda.Device().synchronize()

with cupy.cuda.Stream(non_blocking=True) as stream:
    stream.begin_capture()
    decay(x, 0.5, out=x)
    graph = stream.end_capture()
    for _ in range(3):
        graph.launch()
    assert (x == 1.75).all()
print("Three replays of the graph gave", x[0, 0])
