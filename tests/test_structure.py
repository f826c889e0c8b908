"""Rules of the source that no linter holds."""

import ast
import re

from rtckern.ops import BUILTIN
from tests.support.helpers import ROOT

PASSES = "transforms", "fusion", "schedule", "codegen"


def modules_in(*folders):
    for folder in folders:
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield path.relative_to(ROOT), ast.parse(path.read_text(encoding="utf-8"))


def ops_named_in(tree):
    """Yield each op that is called or looked up by its name, however the helper is called."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("partial"), [_, ast.Constant(name), *_]):
                pass
            case ast.Call(ast.Name("Vector") | ast.Attribute(_, "format")):
                continue  # these name things in C++
            case ast.Call(_, [ast.Constant(name), *_]) | ast.Attribute(ast.Name("xp"), name):
                pass
            case ast.Subscript(ast.Name("BUILTIN" | "PUBLIC"), key):
                name = getattr(key, "value", "add")  # a variable may hold any op's name
            case _:
                continue
        if name in BUILTIN:
            yield name


def test_the_search_for_ops_sees_each_spelling():
    code = 'self._op("mul", a); x.op("exp"); partial(f, "add"); xp.sin(a); BUILTIN["cos"]; f("no")'
    assert set(ops_named_in(ast.parse(code))) == {"mul", "exp", "add", "sin", "cos"}


def test_passes_take_the_ops_that_they_match_from_one_list():
    modules = modules_in(*(f"rtckern/{folder}" for folder in PASSES))
    assert [f"{path}: {name}" for path, tree in modules for name in ops_named_in(tree)] == []


def test_no_code_outside_the_op_table_tests_an_ops_name():
    for path, tree in modules_in("rtckern"):
        if path.parts[1] != "ops":
            assert not re.search(r"""op\.name (==|!=|in|not in) ["'(]""", ast.unparse(tree)), path


def test_no_import_by_string_is_hidden_from_the_linter():
    """A lazy module must also have an import statement, which only type checkers carry out."""
    for path, tree in modules_in("rtckern"):
        statements = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        stated = {f"{node.module}.{alias.name}" for node in statements for alias in node.names}
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        texts = (arg.value for call in calls for arg in call.args if isinstance(arg, ast.Constant))
        named = {text for text in texts if re.fullmatch(r"rtckern(\.\w+)+", str(text))}
        assert named <= stated, path


def test_no_test_module_imports_another():
    for path, tree in modules_in("tests", "benchmarks"):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not re.search(r"\btest_\w+", ast.unparse(node)), path


def test_the_tests_mirror_the_source():
    def folders(top):
        return {path.parent.relative_to(ROOT / top) for path in (ROOT / top).rglob("__init__.py")}

    assert {str(folder) for folder in folders("tests") - folders("rtckern")} <= {"support"}
