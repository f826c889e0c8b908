"""Expression text, as people type it and as they mistype it."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, refused

CLEAN = "t = x * 0.001 + y; exp(t) - t"


@pytest.mark.parametrize(
    "text",
    [
        "    t = x * 0.001 + y\n    exp(t) - t\n",
        "\n\tt = x * 0.001 + y\n        exp(t) - t",
        "t = x * 0.001 + y\r\nexp(t) - t\r\n",
        "\ufefft = x * 0.001 + y; exp(t) - t;",
        "# scale first\nt = x * 1e-3 + y  # t's the sum\n\nnp.exp(t) - t",
        "t = x * 0.001 +\n    y\nexp(t) -\n    t",
        "t = x * 0.001\n    + y\nexp(t)\n    - t",
        "t = (x * 0.001\n + y)\nexp(\n t,\n)\n-t",
        "t = x * 0.001 \\\n + y\nreturn numpy.exp(t) - t",
        "t = x * .001; t = t + y; z = t.exp() - t",
        "t = add(multiply(x, 0.001), y); rk.sub(math.exp(x=t), t)",
    ],
)
def test_text_as_typed_gives_the_same_kernel(text):
    assert rk.source(text, ["float32"] * 2) == rk.source(CLEAN, ["float32"] * 2)


def test_a_negated_result_on_its_own_line_is_not_a_subtraction():
    assert rk.source("t = x * 2\n-t", ["float32"]) == rk.source("-(x * 2)", ["float32"])


def test_operands_come_in_order_of_first_appearance():
    assert rk.fuse("gamma * x + beta").args == ("gamma", "x", "beta")
    assert rk.fuse("clip(hi=c, x=a, lo=b) * pi + inf * nan").args == ("c", "a", "b")
    assert (
        rk.fuse("a - b", args=("b", "a")).args == rk.fuse("a - b", args="b, a").args == ("b", "a")
    )


def test_any_name_works(target):
    x = np.float32([2])
    text = "int + float * threadIdx - σ + in0 * t0 + exp(exp * 0) + args + self"
    assert_same(rk.apply(text, [x] * 8, self=x), np.float32([13]))
    assert_same(rk.fuse(lambda µ, lane: µ * lane)(x, x), x * x)  # noqa: PLC2401


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("x + gleu(x)", r"did you mean 'gelu'\?\n    x \+ gleu\(x\)\n        \^"),
        ("a && b", r"\(a\) & \(b\)"),
        ("a || b", r"\(a\) \| \(b\)"),
        ("c ? a : b", r"where\(c, a, b\)"),
        ("x * 0.5f", r"write 0\.5 for"),
        ("!x", "logical_not"),
        ("a if c else b", r"where\(c, a, b\)"),
        ("a and b", r"\(a\) & \(b\)"),
        ("0 < x < 1", "for a chain"),
        ("x.real = 1; x", "only names can be assigned to"),
        ("2(x + 1)", r"is a \* missing"),
        ("float(x)", "astype"),
        ("x \N{MINUS SIGN} 1", "U\\+2212"),
        ("x + (y", "never closed"),
        ("x; y", "with commas"),
        ("  # nothing", "empty"),
        ("out + 1", "keyword of every call"),
        ("x * arch", "keyword of every call"),
        ("y = a*b\n    -c*d", "y is assigned and never used, and the next line starts with an op"),
        ("sum(x, axis=n)", "axis must be written out"),
        ("__import__('os').system('true')", "there is no op"),
        ("x.__class__", "not allowed"),
        ("import os", "only assignments"),
        ("x\0", "null"),
    ],
)
def test_mistakes_show_the_spelling_that_works(text, match):
    with refused(ValueError, match):
        rk.fuse(text)


def test_mistakes_that_need_the_operands():
    x = np.float32([1])
    with refused(ValueError, "did you mean 'gelu'"):
        rk.apply("gleu", x)
    with refused(TypeError, r"write \*\* for a power"):
        rk.apply("x ^ 2", x, device="cpu")
    with refused(TypeError, "the reduction is amax"):
        rk.fuse("max(x)")
    with refused(ValueError, "did you mean 'scale'"):
        rk.fuse("x * sacle", args=("x", "scale"))
    with refused(ValueError, "not a name"):
        rk.fuse("x", args=("x", "y\n#include <z>"))


def test_the_users_text_never_reaches_the_compiler():
    source = rk.source("x + 1  # */ secret", ["float32"])
    assert source.startswith("// x + 1\n")
    assert "secret" not in source


@pytest.mark.parametrize(
    ("text", "match"),
    [
        (" + ".join(f"x{n}" for n in range(1025)), "1,?024 operands"),
        ("t = x\n" + "t = t * x + t\n" * 5001, "10,000 nodes"),
        ("x" + " " * (1 << 20), "characters long"),
        ("(" * 500 + "x" + ")" * 500, "nested"),
        ("x" + "+x" * 60_000, "nested deeper"),
        ("t = t + x\n" * 100_000, "names, numbers and brackets"),
        ("x + " + "9" * 400, "1024 bits"),
    ],
    ids=["operands", "nodes", "length", "parentheses", "depth", "words", "integer"],
)
def test_limits(text, match):
    with refused(Exception, match):
        rk.fuse(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "t = x\n" + "t = sin(t) * x\n" * 4990,
        "t = 0\n" + "t = where(x, 1.5, t)\n" * 9000 + "t * x",
        "x" + " + x" * 1500,
    ],
    ids=["chain", "choices", "one line"],
)
def test_the_largest_expressions_need_no_recursion(text):
    kernel = rk.fuse(text)
    assert "__global__" in kernel.source("float32")
    assert "__global__" in kernel.grad().source("float32", "float32")


def test_a_long_expression_runs(target):
    x = expected = np.arange(50, dtype="i4")
    for _ in range(150):
        expected = expected * 3 + x
    assert_same(rk.apply("t = x\n" + "t = t * 3 + x\n" * 150, x), expected)


@pytest.mark.parametrize("space", ["\u00a0", "\u2009", "\u3000", " \u200b", "\ufeff "])
def test_pasted_spaces(target, space):
    assert_same(rk.apply(f"{space}t ={space}x{space}+ 1\n{space}t * 2", np.ones(2)), [4.0, 4])


def test_a_keyword_is_read_as_its_name_in_the_text_is(target):
    for name in ("\u00b5", "\u03bc"):  # the micro sign, and mu
        for _ in range(3):
            assert_same(rk.apply("\u00b5 * 2", **{name: np.ones(2)}), [2.0, 2])


@pytest.mark.parametrize(
    "text",
    [
        "torch.sin(x)",
        "F.silu(x)",
        "scipy.special.expit(x)",
        "torch.nn.functional.leaky_relu(x)",
        "torch.max(x)",
        "x * torch.pi",
    ],
)
def test_another_librarys_prefix_is_named(text):
    with refused(ValueError, f"not those of {text.removeprefix('x * ').partition('.')[0]};"):
        rk.fuse(text)


def test_an_operand_may_have_a_librarys_name():
    assert rk.fuse("F.clip(0, 1) + special.T.sum()").args == ("F", "special")


@pytest.mark.parametrize(
    ("call", "dtype"), [("x.float()", "float32"), ("x.long()", "int64"), ("float(x)", "float64")]
)
def test_advice_on_a_conversion_keeps_its_dtype(call, dtype):
    with refused(ValueError, f"astype.x, '{dtype}'"):
        rk.fuse(call)


@pytest.mark.parametrize("name", ["argwhere", "nancumsum", "expn", "betaincc"])
def test_no_other_function_is_suggested_for_a_missing_one(name):
    for attempt in (lambda: rk.fuse(f"{name}(x)"), lambda: getattr(rk, name)):
        with pytest.raises((ValueError, AttributeError), match=name) as caught:
            attempt()
        assert "did you mean" not in str(caught.value)
