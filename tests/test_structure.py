"""Rules of the source that no linter holds."""

import re

from tests.support.helpers import ROOT

PACKAGE = ROOT / "rtckern"
# The front end turns syntax into ops, and the migration turns old names into ops.
MAY_NAME_OPS = "ops", "frontend", "migration.py"


def _lines_with(pattern, outside):
    return [
        f"{path.relative_to(PACKAGE)}: {line.strip()}"
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in outside
        for line in path.read_text(encoding="utf-8").splitlines()
        if re.search(pattern, line)
    ]


def test_no_code_outside_the_op_table_tests_an_ops_name():
    assert _lines_with(r"""op\.name (==|!=|in|not in) ["'(]""", outside=["ops"]) == []


def test_passes_take_the_ops_that_they_match_from_one_list():
    assert _lines_with(r"""BUILTIN\[["']""", outside=MAY_NAME_OPS) == []
