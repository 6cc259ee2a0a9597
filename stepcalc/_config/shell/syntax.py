"""A script's statements, as the bash grammar of tree-sitter finds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Tuple, Union

from stepcalc._config.shell.tokens import Outline, Token, outline
from stepcalc._config.shell.words import Word
from stepcalc.errors import ConfigError

if TYPE_CHECKING:
    from tree_sitter import Node, Parser


class Simple(NamedTuple):
    """Assignments and words, or one `((...))` or `[[...]]`."""

    tokens: tuple[Token, ...]


class Group(NamedTuple):
    body: Block
    is_subshell: bool = False


class Pipeline(NamedTuple):
    stages: Block


class Not(NamedTuple):
    statement: Statement


class AndOr(NamedTuple):
    left: Statement
    operator: str
    right: Statement


class If(NamedTuple):
    condition: Block
    then: Block
    otherwise: Block


class CaseItem(NamedTuple):
    patterns: tuple[Word, ...]
    body: Block
    ending: str  # ";;", or ";&" or ";;&" to go on


class Case(NamedTuple):
    subject: Word
    items: tuple[CaseItem, ...]


class For(NamedTuple):
    head: Token  # the variable, or `((start; condition; step))`
    values: tuple[Word, ...] | None  # None for the script's arguments
    body: Block
    is_menu: bool  # `select`


class While(NamedTuple):
    condition: Statement
    body: Block


class Function(NamedTuple):
    name: Word
    body: Statement


Statement = Union[Simple, Group, Pipeline, Not, AndOr, If, Case, For, While, Function]
Block = Tuple[Statement, ...]


def parse_script(text: str, first_line: int = 1) -> Block:
    script = outline(text, first_line)
    root = _parser().parse(script.text.encode()).root_node
    builder = _Builder(script)
    if root.has_error:
        raise builder.syntax_error(_first_error(root))
    return builder.block(root.children)


def _parser() -> Parser:
    try:
        import tree_sitter
        import tree_sitter_bash
    except ImportError:
        raise ConfigError(
            "reading a script needs `pip install 'stepcalc[shell]'`, on Python 3.9 or later; "
            "or give its training command after --."
        ) from None
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _first_error(node: Node) -> Node:
    while not node.is_error:
        faulty = [child for child in node.children if child.has_error]
        if not faulty:
            break
        node = faulty[0]
    return node


class _Builder:
    def __init__(self, script: Outline) -> None:
        self.script = script

    def syntax_error(self, node: Node) -> ConfigError:
        row = self.script.text.count("\n", 0, node.start_byte)
        line = self.script.lines[min(row, len(self.script.lines) - 1)]
        return ConfigError(
            f"line {line} does not follow bash's grammar; `bash -n` on the script says why."
        )

    def block(self, nodes: Sequence[Node]) -> Block:
        statements: list[Statement] = []
        for node in nodes:
            if node.is_named:
                statements.append(self.statement(node))
            elif node.type == "&" and statements:  # a job in the background keeps its variables
                statements[-1] = Pipeline((statements[-1],))
        return tuple(statements)

    def statement(self, node: Node) -> Statement:
        children = node.named_children
        if node.type == "command":
            return Simple(tuple(map(self._token, children)))
        if node.type in ("compound_statement", "do_group", "subshell"):
            return Group(self.block(node.children), is_subshell=node.type == "subshell")
        if node.type == "pipeline":
            return Pipeline(self.block(children))
        if node.type == "negated_command":
            return Not(self.statement(children[0]))
        if node.type == "list":
            left, operator, right = node.children
            return AndOr(self.statement(left), operator.type, self.statement(right))
        if node.type == "if_statement":
            return self._if(node.children)
        if node.type == "case_statement":
            return Case(self._token(children[0]).word, tuple(map(self._case_item, children[1:])))
        if node.type == "for_statement":
            return self._for(node)
        if node.type == "while_statement":
            condition = Group(self.block(node.children[:-1]))
            is_until = node.children[0].type == "until"
            return While(Not(condition) if is_until else condition, self.block(children[-1:]))
        if node.type == "function_definition":
            return Function(self._token(children[0]).word, self.statement(children[1]))
        raise self.syntax_error(node)

    def _token(self, node: Node) -> Token:
        text = self.script.text[node.start_byte : node.end_byte]
        if not (text.startswith("w") and text[1:].isdigit()):
            raise self.syntax_error(node)
        return self.script.tokens[int(text[1:])]

    def _if(self, nodes: list[Node]) -> If:
        """From the children of an `if` or an `elif`, followed by the clauses after it."""
        kinds = [node.type for node in nodes]
        clauses = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        then_start = kinds.index("then")
        then = [node for node in nodes[then_start:] if node not in clauses]
        otherwise: Block = ()
        if clauses and clauses[0].type == "elif_clause":
            otherwise = (self._if([*clauses[0].children, *clauses[1:]]),)
        elif clauses:
            otherwise = self.block(clauses[0].children)
        return If(self.block(nodes[:then_start]), self.block(then), otherwise)

    def _case_item(self, node: Node) -> CaseItem:
        kinds = [child.type for child in node.children]
        if ")" not in kinds:
            raise self.syntax_error(node)
        body_start = kinds.index(")")
        patterns = [child for child in node.children[:body_start] if child.is_named]
        return CaseItem(
            patterns=tuple(self._token(pattern).word for pattern in patterns),
            body=self.block(node.children[body_start:]),
            ending=kinds[-1] if kinds[-1] in (";&", ";;&") else ";;",
        )

    def _for(self, node: Node) -> For:
        head, *values, body = node.named_children
        has_values = any(child.type == "in" for child in node.children)
        return For(
            head=self._token(head),
            values=tuple(self._token(value).word for value in values) if has_values else None,
            body=self.block([body]),
            is_menu=node.children[0].type == "select",
        )
