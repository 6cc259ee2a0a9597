"""Mutants: one small change to one expression or statement, made in memory and never on disk."""

import ast
import gc
import types
from pathlib import Path
from typing import NamedTuple

from tests.helpers.paths import ROOT

OPERATOR_SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.FloorDiv: ast.Mult,
    ast.Div: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
ROUNDING_SWAPS = {"ceil": "floor", "floor": "ceil"}
FUNCTION_SWAPS = {"min": "max", "max": "min", "any": "all", "all": "any", **ROUNDING_SWAPS}
MAX_TEXT_LENGTH = 80


class Edit(NamedTuple):
    """A new value for one field of a node."""

    node: ast.AST
    field: str
    value: object


def _swaps(node):
    """Edits that replace an operator, a number or a function by its neighbour or its opposite."""
    if isinstance(node, (ast.BinOp, ast.BoolOp, ast.AugAssign)):
        if type(node.op) in OPERATOR_SWAPS:
            yield Edit(node, "op", OPERATOR_SWAPS[type(node.op)]())
    elif isinstance(node, ast.Compare):
        for index, operator in enumerate(node.ops):
            operators = list(node.ops)
            operators[index] = OPERATOR_SWAPS[type(operator)]()
            yield Edit(node, "ops", operators)
    elif isinstance(node, ast.Constant):
        if isinstance(node.value, bool):
            yield Edit(node, "value", not node.value)
        elif isinstance(node.value, (int, float)):
            yield Edit(node, "value", node.value + 1)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.Not, ast.USub)):
        yield Edit(node, "operand", ast.UnaryOp(node.op, node.operand))  # twice cancels it
    elif isinstance(node, ast.Call) and _name(node.func) in FUNCTION_SWAPS:
        yield Edit(node, "func", ast.Name(FUNCTION_SWAPS[node.func.id], ast.Load()))
    elif _is_math_rounding(node):
        yield Edit(node, "attr", ROUNDING_SWAPS[node.attr])


def _name(node):
    return node.id if isinstance(node, ast.Name) else None


def _is_math_rounding(node):
    if not isinstance(node, ast.Attribute):
        return False
    return _name(node.value) == "math" and node.attr in ROUNDING_SWAPS


def _disruptions(node):
    """Edits that negate a condition, or that lose a statement's value and its effect."""
    if isinstance(node, (ast.If, ast.IfExp, ast.While)):
        yield Edit(node, "test", ast.UnaryOp(ast.Not(), node.test))
    is_statement = isinstance(node, (ast.Assign, ast.Return, ast.Expr))
    if is_statement and node.value is not None and not isinstance(node.value, ast.Constant):
        # `None and value` keeps the value in the code, so that a generator stays one.
        yield Edit(node, "value", ast.BoolOp(ast.And(), [ast.Constant(None), node.value]))


EDITS_BY_KIND = {"swaps": _swaps, "negated conditions and lost values": _disruptions}


def _statements_in_functions(tree):
    """For each function, its statements with the innermost first."""
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef):
            nodes = [node for statement in function.body for node in ast.walk(statement)]
            yield from (node for node in reversed(nodes) if isinstance(node, ast.stmt))


def _all_edits(tree):
    """Yield each edit inside a function, with its kind and the lines that run it."""
    seen = set()
    for statement in _statements_in_functions(tree):
        for node in ast.walk(statement):
            if node in seen:
                continue
            seen.add(node)
            for kind, find_edits in EDITS_BY_KIND.items():
                for edit in find_edits(node):
                    yield edit, kind, range(statement.lineno, node.end_lineno + 1)


class Mutant(NamedTuple):
    """The edit with this `index` among those of the file at `path`."""

    path: Path
    index: int
    lines: range
    kind: str
    text: str

    @property
    def module_name(self):
        parts = self.path.relative_to(ROOT).with_suffix("").parts
        return ".".join(part for part in parts if part != "__init__")

    def apply(self, functions):
        """Give the file's live functions their mutated code."""
        tree = ast.parse(self.path.read_text(encoding="utf-8"))
        edit, _, _ = list(_all_edits(tree))[self.index]
        setattr(edit.node, edit.field, edit.value)
        module_code = compile(ast.fix_missing_locations(tree), str(self.path), "exec")
        for code in _nested_code(module_code):
            function = functions.get(_code_key(code))
            if function is not None:
                function.__code__ = code


def list_mutants(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for index, (edit, kind, lines) in enumerate(_all_edits(tree)):
        yield Mutant(path=path, index=index, lines=lines, kind=kind, text=_describe(path, edit))


def _describe(path, edit):
    fields = {**vars(edit.node), edit.field: edit.value}
    changed = type(edit.node)(**fields)
    location = f"{path.relative_to(ROOT)}:{edit.node.lineno}:{edit.node.col_offset}"
    return f"{location}  {_first_line(edit.node)}  ->  {_first_line(changed)}"


def _first_line(node):
    return ast.unparse(node).splitlines()[0][:MAX_TEXT_LENGTH]


def live_functions():
    """Every function and method that is not nested. Its code holds that of the ones inside it."""
    functions = {}
    for value in gc.get_objects():
        if type(value) is types.FunctionType and "<" not in value.__code__.co_qualname:
            functions[_code_key(value.__code__)] = value
    return functions


def _code_key(code):
    return code.co_filename, code.co_qualname, code.co_firstlineno


def _nested_code(code):
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested_code(constant)
