"""torch's other tracers and transforms: export, make_fx, torch.func, and tensors without data."""

import math

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_equal, assert_same, refused, run_python, sample
from tests.support.programs import GATHERS, VIEWS

torch = pytest.importorskip("torch")
F = torch.nn.functional
assert_close = torch.testing.assert_close

LINES = [*VIEWS.strip().splitlines(), *GATHERS.strip().splitlines()]


def function_of(line):
    return eval(f"lambda x, i: ({', '.join(line.split('; '))},)")


def ops_in(graph_module):
    return [str(node.target) for node in graph_module.graph.nodes if "rtckern" in str(node.target)]


@pytest.mark.parametrize("calls", [0, 3])
@pytest.mark.parametrize(
    "settings", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}], ids=str
)
def test_make_fx(tensor, calls, settings):
    from torch.fx.experimental.proxy_tensor import make_fx

    kernel = rk.fuse("x * x")

    for _ in range(calls):
        kernel(tensor(5, grad=True)), kernel(x := tensor(5), out=x)
    x, y = tensor(5, grad=True), tensor(5)
    traced = make_fx(lambda x: kernel(x) + 1, **settings)(tensor(5, grad=True))
    assert ops_in(traced) == ["rtckern.call.default"]
    assert_equal(traced(x), x * x + 1)
    assert_equal(torch.autograd.grad(traced(x).sum(), x)[0], 2 * x.detach())
    expected = y * y
    assert make_fx(lambda y: kernel(y, out=y), **settings)(tensor(5))(y) is y
    assert_equal(y, expected)


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("silu(x + b) * 2.5", {}),
        ("softmax(x, 0), argmax(x, 1), sum(b)", {}),
        ("concatenate([x[1:], b[None]])", {"out_dtype": "float64"}),
        ("x - b", {"out": "x"}),
        ("x[1:] += b", {}),
    ],
)
def test_opcheck(tensor, text, keywords):
    from torch.fx.experimental.proxy_tensor import make_fx

    kernel, writes = rk.fuse(text, args="x, b"), "+=" in text or "out" in keywords
    inputs = (
        tensor(5, 4, grad=not writes).T.detach().requires_grad_(not writes),
        tensor(5, grad=not writes),
    )
    traced = make_fx(lambda x, b: kernel(x, b, **({"out": x} if "out" in keywords else keywords)))(
        *inputs
    )
    [node] = [candidate for candidate in traced.graph.nodes if "rtckern" in str(candidate.target)]
    given = dict(zip(traced.graph.nodes, inputs, strict=False))
    report = torch.library.opcheck(node.target, torch.fx.node.map_arg(node.args, given.get))
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.slow
@pytest.mark.parametrize("is_strict", [False, True])
def test_export_to_another_process(tensor, tmp_path, is_strict):
    table = np.float32([1, 2, 4, 8])
    kernel = rk.fuse(lambda x, w: (x - x.max(0)).reshape(-1, 4) * table + w[:4])

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(tensor(8))

        def forward(self, x):
            y = x + 1
            return kernel(rk.relu(y, out=y), self.w)

    model, x = Model(), tensor(13, 8)
    dynamic = {"x": {0: torch.export.Dim("rows", min=2)}}
    program = torch.export.export(model, (tensor(8, 8),), dynamic_shapes=dynamic, strict=is_strict)
    assert ops_in(program) == ["rtckern.write.default", "rtckern.call.default"]
    torch.export.save(program, tmp_path / "model.pt2")
    y = (x + 1).relu()
    torch.save(
        (x, (y - y.amax(0)).reshape(-1, 4) * x.new_tensor(table) + model.w[:4]), tmp_path / "data"
    )
    run_python(
        """
        import torch
        x, expected = torch.load("data")
        program = torch.export.load("model.pt2")
        torch.testing.assert_close(program.module()(x), expected)
        """,
        cwd=tmp_path,
    )


def test_an_exported_program_refuses_what_it_was_not_traced_for(tensor):
    from torch.fx.experimental.proxy_tensor import make_fx

    kernel = rk.fuse(lambda x: x / math.sqrt(len(x)))
    with refused(ValueError, "traced for other sizes"):
        make_fx(lambda x: kernel(x))(tensor(4))(tensor(5))


def test_meta_and_fake_tensors(tensor):
    from torch._subclasses.fake_tensor import FakeTensorMode

    kernel, x = rk.fuse("x * s, (x > 0).sum(0)"), tensor(3, 5, dtype=torch.bfloat16, grad=True).T
    for _ in range(3):
        kernel(x, 2.0)
    for other in (x.to("meta"), FakeTensorMode().from_tensor(x)):
        scaled, counts = kernel(other, 2.0)
        assert (type(scaled), scaled.device, scaled.stride()) == (type(other), other.device, (1, 5))
        assert (scaled.dtype, counts.dtype, counts.shape) == (x.dtype, torch.int64, (3,))
        assert torch.autograd.grad(scaled.sum(), other)[0].shape == (5, 3)
    with refused(ValueError, "do not broadcast"):
        rk.add(x.to("meta"), x.to("meta").T)


# The texts that hold for one shape, since no rule gives theirs or since they name its sizes.
_TIED = (
    "diagonal",
    "sliding_window",
    "reshape(",
    "broadcast_to",
    "True",
    "[1, 0, 2, 3]",
    "split(x, 5",
)


@pytest.mark.parametrize("line", LINES)
def test_symbolic_shapes_hold_wherever_their_guards_do(line):
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def arrays(shape):
        return np.zeros(shape, "f4"), np.zeros((2, 3), "i8")

    for text in line.split("; "):
        function, symbols = function_of(text), ShapeEnv(duck_shape=False)
        try:
            function(*arrays(first := (4, 6, 10)))
        except (IndexError, ValueError):
            first = (5, 6, 8)
        fakes = list(
            map(FakeTensorMode(shape_env=symbols).from_tensor, map(torch.tensor, arrays(first)))
        )
        sizes = [size.node.expr for fake in fakes for size in fake.shape]
        (result,), served = rk.fuse(function)(*fakes), 0
        for shape in (first, (first[0], 6, 15), (first[0] + 2, 10, 20), (2, 2, 2), (30, 12, 5)):
            if symbols.evaluate_guards_for_args(
                fakes, list(map(torch.tensor, arrays(shape))), ignore_static=False
            ):
                try:
                    (expected,) = function(*arrays(shape))
                except (IndexError, ValueError):
                    continue
                values = dict(zip(sizes, (*shape, 2, 3), strict=True))
                actual = [
                    size if type(size) is int else size.node.expr.subs(values)
                    for size in result.shape
                ]
                assert tuple(actual) == np.shape(expected), text
                served += 1
        assert served > 1 or (served and any(word in text for word in _TIED)), text


@pytest.mark.parametrize("line", LINES)
def test_vmap_of_views_and_gathers(target, line):
    function = function_of(line)
    shape = (4, 6, 10) if line in VIEWS else (5, 6, 8)
    x, i = sample((3, *shape), "i4"), sample((3, 2, 3), "i8") % 10 - 5
    kernel = rk.fuse(lambda x, i: (*function(x, i), x))
    for dims in ((0, 0), (0, None), (None, 0))[: 1 if line in VIEWS else 3]:
        given = [array if dim == 0 else array[0] for array, dim in zip((x, i), dims, strict=True)]
        array = torch.vmap(kernel, dims)(*(torch.tensor(array, device=target) for array in given))
        each = [function(x[n * (dims[0] == 0)], i[n * (dims[1] == 0)]) for n in range(3)]
        for text, result, *wanted in zip(line.split("; "), array, *each, strict=False):
            assert_same(result.cpu(), np.stack(wanted), what=text)


def test_vmap_of_ranks_reductions_and_scatters(tensor):
    def function(m, x, b, i):
        y = m.zeros_like(x)
        y = y + x * b - (x * b).sum(0)
        return y, b * 2, m.bincount(i, minlength=5), x.sum() + b[i[0]]

    kernel = rk.fuse(lambda x, b, i: function(np, x, b, i))
    x, b = tensor(5, 3, 5, 5), tensor(5, 3, 5)
    i = (tensor(5, 3, 9) * 100).long() % 5
    actual = torch.vmap(torch.vmap(kernel), in_dims=1)(x, b, i)
    for m in range(3):
        for n in range(5):
            assert_close(
                [result[m, n] for result in actual],
                list(function(torch, x[n, m], b[n, m], i[n, m])),
            )
    assert_close(torch.vmap(rk.mul, (None, 0))(x[0, 0], b[:, 0, 0]), x[0, 0] * b[:, :1, :1])
    assert torch.vmap(rk.roll, (0, None))(x[:0], 1).shape == (0, 3, 5, 5)


def test_vmap_checks_indices_on_the_host():
    x, i = torch.ones(2, 3), torch.tensor([[0], [3]])
    with refused(IndexError, "out of bounds"):
        torch.vmap(rk.take)(x, i)


def test_vmap_counts_positions_in_each_example(tensor):
    x = torch.ones_like(tensor(4, 500))
    assert_equal(torch.vmap(rk.fuse("x * 0 + index(0) > 2"))(x), (x.cumsum(1) > 3))
    seeded = torch.vmap(lambda a: rk.dropout(a, 0.5, seed=3))(x)
    assert_equal(seeded, rk.dropout(x[0], 0.5, seed=3).expand(4, -1))
    for randomness, count in (("same", 1), ("different", 4)):
        assert len(torch.vmap(rk.dropout, randomness=randomness)(x).unique(dim=0)) == count


@pytest.mark.slow
def test_torch_func_transforms_nest(tensor):
    def losses(softmax, take):
        return lambda w, x, i: take(softmax(x * w, -1) ** 2, i).sum()

    func, inputs = (
        torch.func,
        (tensor(6, dtype=torch.float64), tensor(4, 3, 6, dtype=torch.float64)),
    )
    i = (tensor(4, 2) * 100).long() % 18
    for transform in (
        lambda f: func.vmap(func.grad(f, (0, 1)), (None, 0, 0)),
        lambda f: func.grad(lambda *args: func.vmap(f, (None, 0, 0))(*args).sum(), (0, 1)),
        lambda f: lambda w, x, i: func.jacrev(func.jacrev(f))(w, x[0], i[0]),
    ):
        actual = transform(losses(rk.softmax, rk.take))(*inputs, i)
        assert_close(
            actual, transform(losses(torch.softmax, lambda x, i: x.flatten()[i]))(*inputs, i)
        )


def test_backward_saves_only_what_it_reads(tensor):
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs, saved = [tensor(8, 16, grad=True), tensor(16), tensor(8, 16, grad=True)], []
    traced = make_fx(lambda *args: rk.apply("x * b + r, sqrt(x)", args))(*inputs)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = make_fx(lambda *args: rk.apply("x * b + r", args))(*inputs)
        saved.clear()
        result(*inputs)
    assert [t.data_ptr() for t in saved] == [inputs[1].data_ptr()]
    assert_equal(
        torch.autograd.grad(traced(*inputs)[0].sum(), inputs[0])[0], inputs[1].expand(8, 16)
    )


def test_what_is_refused_by_name(tensor):
    x, func = tensor(3, 3), torch.func
    for match, call in {
        "dual|forward mode": lambda: func.jvp(rk.exp, (x,), (x,)),
        "forward mode": lambda: func.hessian(lambda a: rk.exp(a).sum())(x),
        "vmap cannot follow out=": lambda: func.vmap(lambda a: rk.exp(a, out=a))(x),
        "b is a ndarray": lambda: func.vmap(lambda a: rk.add(a, np.ones(3)))(x),
        "stream=": lambda: rk.exp(x.to("meta"), stream=0),
    }.items():
        with refused(TypeError, match):
            call()


@pytest.mark.slow
def test_a_dtensor_is_refused(tmp_path):
    run_python(
        """
        import pytest, torch
        from torch.distributed.tensor import distribute_tensor, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
        x = distribute_tensor(torch.ones(4), init_device_mesh("cpu", (1,)))
        for function in (rk.exp, torch.compile(lambda it: rk.exp(it), backend="aot_eager")):
            with pytest.raises(rk.Error, match="DTensor"):
                function(x)
        """
    )


def test_autocast_changes_no_dtype(tensor, target):
    x = tensor(4, 4)
    with torch.autocast(target, torch.bfloat16):
        assert [rk.softmax(a).dtype for a in (x, x @ x)] == [torch.float32, torch.bfloat16]
