"""Random text: what is a formula gives NumPy's answer, and the rest a kernel or our own error."""

from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import rtckern as rk
from tests.support.helpers import assert_same, sample

WORDS = [
    *r"""
    x y σ out pi np. rk. exp( where( sum( clip( astype( rand( index( divmod( uniform( rrelu(
    ( ) ) ) , , + - * / // ** % << < == & ~ = += ; . [ ] { } : @ ? ! # \ ' 0 1 -1 2.5 1e400 1j 99999
    'int8' None True axis= dtype= keepdims= if else not and lambda return import for in *x ...
    """.split(),
    *("\n", "\r\n", "\t", "\x00"),
]
TERMS = st.recursive(
    st.sampled_from(
        ["x", "y", "0", "-1", "2.5", "1j", "None", "'int8'", "True", "()", "(x, y)", "9**99"]
    ),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "/", "**", "<<", "%", "<", "&", ","]),
            inner,
        ),
        st.builds(
            lambda name, args: f"{name}({', '.join(args)})",
            st.sampled_from(rk.list_ops()),
            st.lists(inner, max_size=3),
        ),
    ),
    max_leaves=6,
)
# Each of these is valid over two square matrices of integers, as text and as Python.
FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "x.T", "y[::-1]", "(x * 3)", "(2 - y)"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*&|^"), inner),
        st.builds("np.{}({}, {})".format, st.sampled_from(["maximum", "minimum"]), inner, inner),
        st.builds("np.where({} < {}, x, 7)".format, inner, inner),
        st.builds("(-abs({}))".format, inner),
        st.builds("({}.max(axis=0) + x)".format, inner),
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(FORMULAS)
def test_a_valid_formula_is_never_refused(text):
    x = sample((3, 3), "i4")
    assert "__global__" in rk.fuse(f"{text} + x", args="x, y").source(x, x.copy())


def test_a_valid_formula_gives_numpys_answer(target):
    x, y = sample((3, 3), "i4"), sample((3, 3), "i4", 1)

    @settings(max_examples=12)
    @given(FORMULAS)
    def check(text):
        expected = eval(f"{text} + x", {"np": np, "x": x, "y": y})
        assert_same(rk.fuse(f"{text} + x", args="x, y")(x, y), expected)

    check()


def test_any_text_gives_a_kernel_or_our_error():
    accepted = set()
    soups = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join)

    @settings(max_examples=1500)
    @given(st.one_of(st.text(max_size=30), soups, TERMS))
    def check(text):
        with suppress(rk.Error):
            kernel = rk.fuse(text)
            assert "__global__" in kernel.source(*["float32"] * len(kernel.args))
            accepted.add(text)

    check()
    assert len(accepted) > 20
