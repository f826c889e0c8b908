"""The benchmarks' harness times what is right, and only that."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.harness import report
from benchmarks.harness.checks import Check, exactly, in_numpy
from benchmarks.harness.contenders import TORCH
from benchmarks.harness.processes import side_by_side
from benchmarks.harness.records import FLOOR, Case, Run, Table
from benchmarks.harness.trial import Trial
from benchmarks.programs import indexing, rows
from benchmarks.programs.data import normal
from benchmarks.tables import TABLES
from tests.support.helpers import ROOT

pytest.importorskip("torch")

_GRID = normal("float32", (8, 16))  # It has 512 bytes.


def measured(case):
    """The memory moves a byte in a microsecond, so a floor is a count of bytes."""
    return Trial(Table("", None, [TORCH]), case, Run(["torch"], rate=1, seed=0))()


@pytest.mark.parametrize(
    ("case", "floor"),
    [
        (Case("softmax", rows.softmax, _GRID), 1024),
        (Case("with its backward", rows.softmax, _GRID, gradients=[0]), 2560),
        (Case("in place", indexing.jacobi, _GRID * 2, check=Check(in_numpy, exactly)), 1024),
    ],
)
def test_each_contender_gets_a_time(target, case, floor):
    row = measured(case)
    assert (row.notes, list(row.figures)) == ([], [FLOOR, "rtckern", "torch"])
    assert row.figures[FLOOR] == floor


def test_a_wrong_result_gets_no_time(target):
    row = measured(Case("wrong", lambda x: x + 1, _GRID, in_torch=lambda x: x + 1.001))
    assert row.has_failed
    assert "rtckern" not in row.figures
    assert "- rtckern on wrong, f32, 8 × 16: AssertionError" in report.table([row])


def test_no_two_cases_of_a_sweep_share_a_cell():
    for table in TABLES.values():
        cases = table.cases(0) if isinstance(table, Table) else []
        cells = [(case.name, case.column) for case in cases if case.column]
        assert len(set(cells)) == len(cells)


@pytest.mark.slow
def test_the_command_measures_a_case_in_another_process(tmp_path):
    case = "--only", "large", "--matching", "outer product", "--peers"
    command = [sys.executable, "-m", "benchmarks", *case, "--out", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = json.loads((tmp_path / "speed.json").read_text(encoding="utf-8"))["large"]
    assert row["figures"]["rtckern"] > 0
    assert row["name"] in (tmp_path / "speed.md").read_text(encoding="utf-8")


def test_results_come_back_in_order():
    jobs = [np.arange(count) for count in range(5)]
    assert list(side_by_side(_summing, jobs, 2)) == [0, 0, 1, 3, 6]


def _summing(array):
    return array.sum
