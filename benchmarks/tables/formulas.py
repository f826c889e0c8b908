"""Formulas from model libraries and scientific ones, at seeded sizes."""

from functools import partial

from benchmarks.harness import floors
from benchmarks.harness.checks import Check, on_the_whole, torch_in_float32
from benchmarks.harness.contenders import BACK_END, INDUCTOR, JAX
from benchmarks.harness.records import Case, Table
from benchmarks.programs.formulas import generated, held_out, tuned


def _case(formula, seed):
    return Case(
        formula.name.replace("_", " "),
        formula.function,
        formula.data(formula.sizes(seed)),
        gradients=[list(formula.operands).index(name) for name in formula.gradients],
        check=Check(torch_in_float32, on_the_whole),
        floor=None if formula.is_all_pairs else floors.by_explain,
    )


def _cases(formulas, seed, *, are_all_pairs=False):
    return [_case(formula, seed) for formula in formulas if formula.is_all_pairs == are_all_pairs]


_Table = partial(Table, contenders=(BACK_END, INDUCTOR, JAX))
_ALL_PAIRS = partial(_cases, held_out.FORMULAS + tuned.FORMULAS, are_all_pairs=True)
TABLES = {
    "held-out": _Table("Held-out formulas", partial(_cases, held_out.FORMULAS), shows_mean=True),
    "tuned": _Table("Tuned formulas", partial(_cases, tuned.FORMULAS), shows_mean=True),
    "all-pairs": _Table("Sums over all pairs, in µs", _ALL_PAIRS),
    "generated": Table("Random formulas", partial(_cases, generated.FORMULAS), shows_mean=True),
}
