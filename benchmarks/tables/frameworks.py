"""Parts of a model's training, inside torch and JAX."""

import tempfile
from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.harness.optional import is_installed, jax, torch
from benchmarks.harness.processes import side_by_side
from benchmarks.harness.records import Row, SpecialTable, row_over_floor
from benchmarks.harness.timing import caches_in, in_turns, microseconds, seconds
from benchmarks.programs import rows
from benchmarks.programs.namespaces import rtckern_namespace, torch_namespace, with_namespace
from benchmarks.tables.functions import rms_norm

_LAUNCHES_IN_A_GRAPH = 100
_WIDTH, _LAYERS, _VOCABULARY, _CONTEXT = 1024, 24, 50257, 1024
_BACKENDS = {"rtckern": "rtckern", "Inductor": "inductor"}
_TOKENS = 4, 2048
_DECODER = {
    "hidden_size": 2048,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "use_cache": False,
}
_EXPERTS = {"num_local_experts": 32, "num_experts_per_tok": 4, "intermediate_size": 1024}
_MODELS = {
    "Llama": {**_DECODER, "vocab_size": 128256, "intermediate_size": 5632},
    "Mixtral": {**_DECODER, **_EXPERTS, "vocab_size": 32000},
}


def _training(job):
    import transformers

    name, backend = job
    kind = getattr(transformers, f"{name}ForCausalLM")
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = kind._from_config(kind.config_class(**_MODELS[name]), dtype=torch.bfloat16)
        tokens = torch.randint(model.config.vocab_size, _TOKENS)
    loss_of = torch.compile(lambda: model(tokens, labels=tokens).loss, backend=_BACKENDS[backend])

    def step():
        model.zero_grad()
        (loss := loss_of()).backward()
        return loss.detach()

    def measure():
        torch.cuda.reset_peak_memory_stats()
        time, peak = microseconds(step, 4), torch.cuda.max_memory_allocated()
        figures = {"a step, ms": time / 1e3, "peak memory, MiB": peak / 2**20}
        loss, norms = step().item(), [p.grad.float().norm().item() for p in model.parameters()]
        torch.cuda.empty_cache()
        return figures | {"the first step, s": first}, [loss, *norms]

    first = seconds(step)
    torch.cuda.empty_cache()
    return measure


def _training_with_empty_caches(folder, job):
    with caches_in(f"{folder}/{'-'.join(job)}"):
        return _training(job)


def _training_steps(run):
    """Time Hugging Face's models, forward and backward. The two back ends must agree."""
    if not is_installed("transformers"):
        return
    jobs = [(name, backend) for name in _MODELS for backend in _BACKENDS]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        results = side_by_side(partial(_training_with_empty_caches, folder), jobs, len(jobs))
        outcomes = dict(zip(jobs, results, strict=True))
    for name in _MODELS:
        np.testing.assert_allclose(*(outcomes[name, x][1] for x in _BACKENDS), rtol=0.05)
    yield from (Row(", ".join(job), figures) for job, (figures, _) in outcomes.items())


def _one_row(run):
    """As in a decoding step, each launch of a graph reads the result of the one before."""
    x, w = (torch.randn(shape, device="cuda").bfloat16() for shape in ((1, 4096), (4096,)))
    w.sign_()  # A hundred products then stay finite.
    functions = {
        "rtckern": rk.fuse(with_namespace(rows.rms_norm, rtckern_namespace())),
        "torch": rms_norm,
        "torch.compile": torch.compile(partial(rows.rms_norm, torch_namespace()), dynamic=False),
    }
    row = Row("RMSNorm, bf16, 1 × 4096")
    for name, function in functions.items():
        graph, result = torch.cuda.CUDAGraph(), function(x, w)
        torch.testing.assert_close(result, rms_norm(x, w))
        # In the default mode, JAX's thread that queries its streams could destroy the capture.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            for _ in range(_LAUNCHES_IN_A_GRAPH):
                result = function(result, w)
        row.figures[name] = microseconds(graph.replay) / _LAUNCHES_IN_A_GRAPH
    yield row


def _llama_block(run):
    from examples.llama_block import make_blocks, rotary_tables, step

    torch.compiler.reset()
    plain, fused = make_blocks(2048, 16, 5632, "cuda", torch.bfloat16)
    x = torch.randn(4, 2048, 2048, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    inputs = x, rotary_tables(2048, 128, "cuda"), torch.randn_like(x)
    blocks = {
        "rtckern": fused,
        "rtckern, compiled": torch.compile(fused, fullgraph=True, dynamic=False),
        "torch": plain,
        "torch.compile": torch.compile(plain, fullgraph=True, dynamic=False),
    }
    steps = {name: partial(step, block, *inputs) for name, block in blocks.items()}
    for call in steps.values():
        for actual, wanted in zip(call(), steps["torch"](), strict=True):
            assert (actual - wanted).float().norm() < 0.02 * wanted.float().norm()
    timers = {name: partial(microseconds, step, 10, 1) for name, step in steps.items()}
    yield Row("width 2,048, 8,192 tokens, bf16", in_turns(timers))


def _inside_jit(run):
    if not run.has("jax"):
        return
    softmax = with_namespace(rows.softmax, rtckern_namespace())
    for name, kernel, in_jax, shapes in (
        ("SwiGLU", rk.fuse("silu(a) * b"), lambda a, b: jax.nn.silu(a) * b, [(8192, 11008)] * 2),
        ("softmax", rk.fuse(softmax), jax.nn.softmax, [(32768, 4096)]),
    ):
        tensors = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
        arrays = list(map(jax.dlpack.from_dlpack, tensors))
        on_tensors, jitted = partial(kernel, *tensors), partial(jax.jit(kernel), *arrays)
        assert torch.equal(torch.from_dlpack(jitted()), on_tensors())
        # JAX takes long to start a round and to end it, whatever it runs, so there are two lengths.
        for calls in (30, 300):
            timer = partial(microseconds, calls=calls, rounds=1)
            jax_timer = partial(timer, wait=jax.block_until_ready)
            timers = {
                "on tensors": partial(timer, on_tensors),
                "in jax.jit": partial(jax_timer, jitted),
                "JAX's own code": partial(jax_timer, partial(jax.jit(in_jax), *arrays)),
            }
            yield Row(f"{name}, {shapes[0][0]} × {shapes[0][1]}, {calls} calls", in_turns(timers))


def _shapes():
    def linear(inputs, outputs):
        return [(inputs * _WIDTH, outputs * _WIDTH), (outputs * _WIDTH,)]

    norm = [(_WIDTH,)] * 2
    layer = [*norm, *linear(1, 3), *linear(1, 1), *norm, *linear(1, 4), *linear(4, 1)]
    return [(_VOCABULARY, _WIDTH), (_CONTEXT, _WIDTH), *layer * _LAYERS, *norm]


@rk.fuse
def adamw(p, g, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.01):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    update = m / (np.sqrt(v) / (1 - beta2**step) ** 0.5 + eps)
    return p * (1 - lr * decay) - lr / (1 - beta1**step) * update, m, v


def _lists(run):
    """Run an optimizer's work on the arrays of GPT-2 medium, beside torch's kernels for lists."""

    def row(name, calls, nbytes):
        times = {contender: microseconds(call, 20) for contender, call in calls.items()}
        return row_over_floor(name, times, nbytes / run.rate)

    params, grads = ([torch.randn(shape, device="cuda") for shape in _shapes()] for _ in range(2))
    ms, vs = ([torch.zeros_like(param) for param in params] for _ in range(2))
    theirs = [param.clone() for param in params]
    for param, grad in zip(theirs, grads, strict=True):
        param.grad = grad
    optimizer, nbytes = torch.optim.AdamW(theirs, fused=True), sum(param.nbytes for param in params)
    step = partial(adamw.foreach, params, grads, ms, vs, out=(params, ms, vs))
    for count in (1, 2):
        step(count)
        optimizer.step()
    torch.testing.assert_close(params, theirs)

    def each():
        for p, g, m, v in zip(params, grads, ms, vs, strict=True):
            adamw(p, g, m, v, 3, out=(p, m, v))

    calls = {"rtckern": partial(step, 3), "torch": optimizer.step, "a call for each": each}
    yield row(f"AdamW, {len(params)} f32 arrays", calls, 7 * nbytes)

    squares = rk.fuse("sum(g * g)")
    expected = torch.stack([grad.double().square().sum() for grad in grads])
    torch.testing.assert_close(squares.foreach(grads), expected.float(), rtol=1e-6, atol=0)
    calls = {
        "rtckern": partial(squares.foreach, grads),
        "torch": partial(torch._foreach_norm, grads),
        "a call for each": lambda: [squares(grad) for grad in grads],
    }
    yield row("their sums of squares", calls, nbytes)


TABLES = {
    "training": SpecialTable("Training steps through torch.compile", _training_steps),
    "llama": SpecialTable("A Llama block, forward and backward, in µs", _llama_block),
    "one-row": SpecialTable("One row from a graph, in µs", _one_row),
    "lists": SpecialTable("Lists of arrays", _lists),
    "jit": SpecialTable("The same kernel inside jax.jit and on tensors, in µs", _inside_jit),
}
