"""Source and NVRTC, which need no GPU."""

import re

import numpy as np
import pytest

import rtckern as rk
from rtckern.ops import BUILTIN
from rtckern.targets.cuda import nvrtc
from tests.support.helpers import refused

EVERYDAY = """
    gelu(a) silu(a) mish(a) sigmoid(a) log_sigmoid(a) gelu_tanh(a) tanhshrink(a) digamma(a)
    a*0.1+s a**2 a**0.5 a//s smooth_l1(a) degrees(a) a*sqrt(s) a*where(a>0,0.1,s) logaddexp(a,s)
    hardswish(a) selu(a) rrelu(a,training=True,seed=1) a*randn(1) erfinv(a) sinc(a)
""".split()


def test_the_source_is_short_and_needs_no_header():
    source = rk.source("t = x * scale; where(t > 0, t, expm1(t))", ["float32", 2.0])
    assert source.startswith("// t0 = x * scale\n// where(t0 > 0, t0, expm1(t0))\n")
    assert "#include" not in source
    assert "sigmoid" not in source
    assert len(source.splitlines()) < 90


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_every_loop_and_storage_type_on_every_architecture(arch):
    if int(arch[3:]) not in nvrtc.library().architectures:
        pytest.skip("this NVRTC is too old")
    text = """astype(clip(mish(a), 0, 1), 'float8_e4m3fn'), astype(b, 'float8_e5m2'),
              astype(c * rand(1), 'bfloat16'), sum(a * z), d + d"""
    square = np.zeros((64, 64), "f4")
    compiled = rk.compile(
        text,
        [
            "float16",
            "bfloat16",
            "float8_e4m3fn",
            "complex64",
            np.zeros((2, 64, 64), "f4")[..., :1, :],
        ],
        arch=arch,
    )
    odd = np.zeros((333, 333), "u1")
    others = [
        rk.compile("add", [square, square.T], arch=arch),
        rk.compile("add", [odd, odd.T], arch=arch),
        rk.compile("add", [odd[:, 1:], 1], out=odd[:, :-1], arch=arch),
        *(rk.compile(f"amax(x, {axis})", odd, arch=arch) for axis in (0, 1, None)),
    ]
    for each in (compiled, *compiled.rest, *others):
        assert each.cubin.startswith(b"\x7fELF")
        assert f".target {arch}" in each.ptx
        assert ("griddepcontrol.wait" in each.ptx) == (int(arch[3:]) >= 90)
        assert 0 < each.registers <= 255
        assert "warning" not in each.log


_OF_INTEGERS = """
    gcd lcm ldexp bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift
    bitwise_right_shift bitwise_count
""".split()
_NOT_OF = {
    "b": "sub negation sign negone gcd lcm round round_away".split(),
    "i": [],
    "u": ["negone", "ldexp"],
    "f": _OF_INTEGERS,
}
_OF_COMPLEX_NUMBERS = """
    add sub mul div power float_power left equal not_equal where logical_and logical_or logical_xor
    logical_not isnan isinf isfinite identity negation abs sign square reciprocal zero one negone
    rint round real imag conj angle exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh
    tanh arcsin arccos arctan arcsinh arccosh arctanh detach
""".split()


def _takes(name, kind):
    return name in _OF_COMPLEX_NUMBERS if kind == "c" else name not in _NOT_OF[kind]


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"]
)
def test_every_op_compiles(dtype):
    kind = np.dtype(dtype).kind
    ops = {op: None for op in BUILTIN.values() if op.public and op.code and not op.settings}
    names = [op.name for op in ops]
    taken = [name for name in names if _takes(name, kind)]
    calls = {name: f"{name}({', '.join('abc'[: len(BUILTIN[name].operands)])})" for name in names}
    for name in set(names) - set(taken):
        with refused(TypeError, "cannot take"):
            rk.fuse(calls[name], args="a, b, c").source(*[dtype] * 3)
    padding = (
        "p = a\n" + "p = where(b, p, c)\n" * 200
    )  # a long body is compiled once, not once a lane
    compiled = rk.fuse(padding + ", ".join([*map(calls.get, taken), "p"]), args="a, b, c").compile(
        *[dtype] * 3
    )
    assert "warning" not in compiled.log


def _wide_accesses(ptx, verb):
    return len(re.findall(rf"{verb}\.global\.(v4\.[ufb]32|v2\.[ufb]64)", ptx))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_contiguous_accesses_are_16_bytes(dtype):
    ptx = rk.compile("add", [dtype] * 2, arch="sm_90").ptx
    assert (_wide_accesses(ptx, "ld"), _wide_accesses(ptx, "st")) == (2, 1)
    assert ".nc" not in ptx  # such loads may move above the wait for the previous kernel


def test_large_operands_keep_their_vectors_beside_awkward_ones():
    x = np.zeros((8, 64, 7, 7), "f2")
    wide = np.zeros((64, 256), "f2")
    for operands in (
        [x, x[0, :, :1, :1]],
        [x.ravel()[8:-8], x.ravel()[1:-15]],
        [wide[:, :128], wide[:, 128:]],
        [wide[:, :64], wide[:, :64].T],
    ):
        ptx = rk.compile("add", operands).ptx
        assert _wide_accesses(ptx, "ld")
        assert _wide_accesses(ptx, "st")
        assert not re.search(r"\b(div|rem)\.", ptx)


def test_float32_kernels_have_no_float64():
    assert ".f64" not in rk.fuse(", ".join(EVERYDAY), args="a, s").compile("float32", 0.3).ptx


def test_only_fast_math_contracts():
    assert "fma" not in rk.compile("a * b + c", ["float32"] * 3).ptx
    assert "fma.rn.ftz" in rk.fuse("a * b + c", fast_math=True).compile(*["float32"] * 3).ptx


def test_architectures_as_people_write_them():
    assert {
        rk.compile("exp", "float32", arch=arch).arch for arch in ("sm_90", "SM90", "9.0", 90)
    } == {"sm_90"}
    assert rk.compile("exp", "float32").arch == "sm_80"
    virtual = rk.compile("exp", "float32", arch="compute_90")
    assert (virtual.arch, virtual.cubin, ".target sm_90" in virtual.ptx) == (
        "compute_90",
        b"",
        True,
    )
    for arch in ("sm_13", "compute_13", "sm_90 --use_fast_math"):
        with refused(ValueError, "arch must be one of"):
            rk.compile("exp", "float32", arch=arch)


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    compiler = nvrtc.Nvrtc.for_gpu(990, 99_000)
    assert compiler.name == f"compute_{max(nvrtc.library().architectures)}"
    with refused(RuntimeError, r"libnvrtc.*driver supports only CUDA 11"):
        nvrtc.Nvrtc.for_gpu(90, 11_080)
