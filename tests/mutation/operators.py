"""Mutants: one small change to one expression or statement, put into the running process and never on disk."""

import ast
import gc
import types
from pathlib import Path
from typing import NamedTuple

SWAPS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult, ast.Div: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In, ast.And: ast.Or, ast.Or: ast.And,
}  # fmt: skip
OPPOSITES = [("min", "max"), ("any", "all"), ("ceil", "floor")]
NAMES = {a: b for pair in OPPOSITES for a, b in (pair, pair[::-1])}


def edits(node):
    """Each (field, new value) that mutates this node."""
    if isinstance(node, (ast.BinOp, ast.BoolOp, ast.AugAssign)) and type(node.op) in SWAPS:
        yield "op", SWAPS[type(node.op)]()
    if isinstance(node, ast.Compare):
        for i, op in enumerate(node.ops):
            yield "ops", [*node.ops[:i], SWAPS[type(op)](), *node.ops[i + 1 :]]
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        yield "value", not node.value if isinstance(node.value, bool) else node.value + 1
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.Not, ast.USub)):
        yield "operand", ast.UnaryOp(node.op, node.operand)
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in NAMES:
        yield "func", ast.Name(NAMES[node.func.id], ast.Load())
    if (
        isinstance(node, ast.Attribute)
        and node.attr in ("ceil", "floor")
        and getattr(node.value, "id", "") == "math"
    ):
        yield "attr", NAMES[node.attr]
    if isinstance(node, (ast.If, ast.IfExp, ast.While)):
        yield "test", ast.UnaryOp(ast.Not(), node.test)
    if isinstance(node, (ast.Assign, ast.Return, ast.Expr)) and not isinstance(
        node.value, (ast.Constant, type(None))
    ):
        # The value is lost, or the statement does nothing. It stays in the text, so a generator stays one.
        yield "value", ast.BoolOp(ast.And(), [ast.Constant(None), node.value])


def sites(tree):
    """Every (node, field, new value, the lines of its statement) inside a function."""
    seen = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for statement in reversed(
            [
                node
                for line in function.body
                for node in ast.walk(line)
                if isinstance(node, ast.stmt)
            ]
        ):
            for node in ast.walk(statement):
                if id(node) not in seen:
                    seen.add(id(node))
                    yield from (
                        (node, *edit, range(statement.lineno, node.end_lineno + 1))
                        for edit in edits(node)
                    )


class Mutant(NamedTuple):
    path: Path
    number: int
    lines: range
    kind: str
    text: str

    def apply(self, functions):
        """Give the file's live functions their mutated code."""
        tree = ast.parse(self.path.read_text())
        node, field, value, _ = list(sites(tree))[self.number]
        setattr(node, field, value)
        for code in _codes(compile(ast.fix_missing_locations(tree), str(self.path), "exec")):
            if _key(code) in functions:
                functions[_key(code)].__code__ = code


def mutants_of(path, root):
    for number, (node, field, value, lines) in enumerate(sites(ast.parse(path.read_text()))):
        changed = type(node)(**{**vars(node), field: value})
        before, after = (ast.unparse(each).partition("\n")[0][:80] for each in (node, changed))
        swapped = field != "test" and isinstance(node, (ast.expr, ast.AugAssign))
        text = f"{path.relative_to(root)}:{node.lineno}:{node.col_offset}  {before}  ->  {after}"
        yield Mutant(
            path, number, lines, "swaps" if swapped else "negated conditions and lost values", text
        )


def live_functions():
    """Every function and method that has a name of its own. Their code holds that of the ones inside them."""
    found = (each for each in gc.get_objects() if type(each) is types.FunctionType)
    return {_key(each.__code__): each for each in found if "<" not in each.__code__.co_qualname}


def _key(code):
    return code.co_filename, code.co_qualname, code.co_firstlineno


def _codes(code):
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield each
            yield from _codes(each)
