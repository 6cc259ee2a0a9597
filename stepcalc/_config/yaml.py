"""PyYAML's safe loader, with limits on what a small file can make it build."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import yaml

from stepcalc._config.values import MAX_DEPTH, MAX_NUMBER_LENGTH, mapping, normalize, too_deep
from stepcalc.errors import ConfigError, short_repr

MAX_ALIASED_VALUES = 100_000  # that all aliases together may stand for
_CHARACTERS_PER_VALUE = 100  # a long text weighs as much as many values

_NO_SEPARATOR = re.compile(r"\s*[\w.-]+(:[^\s/]|\s*=)")  # `max_steps:7` or `max_steps = 7`
_TAG = "tag:yaml.org,2002:"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.flattened: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Look for repeated keys before `<<` brings in those that a mapping may repeat."""
        if node in self.flattened:
            return
        self.flattened.add(node)
        mapping(
            (self.construct_object(key, deep=True), self.construct_object(value, deep=True))
            for key, value in node.value
            if key.tag != f"{_TAG}merge"
        )
        super().flatten_mapping(node)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if len(node.value) > MAX_NUMBER_LENGTH:
            return node.value
        return _SafeLoader.yaml_constructors[node.tag](self, node)

    def refuse_tag(self, node: yaml.Node) -> None:
        tag = short_repr(node.tag.replace(_TAG, "!!"))
        raise ConfigError(
            f"line {node.start_mark.line + 1} has the tag {tag}, which is never run; "
            "write a plain value."
        )


_Loader.yaml_constructors = {None: _Loader.refuse_tag}
for _kind in ("int", "float"):
    _Loader.add_constructor(_TAG + _kind, _Loader.construct_number)
for _kind in ("str", "timestamp", "value", "merge"):
    _Loader.add_constructor(_TAG + _kind, _SafeLoader.construct_yaml_str)
for _kind in ("null", "bool", "seq", "map"):
    _Loader.add_constructor(_TAG + _kind, _SafeLoader.yaml_constructors[_TAG + _kind])


def parse_yaml(text: str) -> Any:
    try:
        _validate_size(text)
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    except ConfigError:
        raise
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(text, error) from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        # PyYAML's constructors raise built-in errors, as for `!!int x`.
        reason = " ".join(str(error).split())[:200]
        raise ConfigError(f"it is not valid YAML ({reason}).") from None
    if len(documents) > 1:
        raise ConfigError(f"it holds {len(documents):,} YAML documents; keep one.")
    return normalize(documents[0]) if documents else None


def _syntax_error(text: str, error: yaml.MarkedYAMLError) -> ConfigError:
    problem = str(error.problem)[:200]
    if "nesting depth" in problem:  # libyaml reads ahead, and may meet its own limit first
        return too_deep()
    lines = text.splitlines()
    index = _faulty_line(lines, error)
    line = "".join(lines[index : index + 1])
    if line.startswith("\t"):
        fix = "indent with spaces"
    elif _NO_SEPARATOR.match(line):
        fix = "write it as `key: value`, with a colon and a space"
    else:
        fix = "check its indentation, quotes and brackets"
    return ConfigError(
        f"line {index + 1} is not valid YAML ({problem}, in {short_repr(line)}); {fix}."
    )


def _faulty_line(lines: list[str], error: yaml.MarkedYAMLError) -> int:
    """The index of the line to mend. The parser often notices a mistake only on a later line."""
    noticed = error.problem_mark.line if error.problem_mark else 0
    was_left_open = re.search("simple key|quoted scalar|flow", error.context or "")
    if error.context_mark and was_left_open and not _is_inside_flow(lines, error):
        return error.context_mark.line
    for index in reversed(range(min(noticed, len(lines)))):
        if _NO_SEPARATOR.match(lines[index]):  # it ran on into the next line, as one text
            return index
        if lines[index].strip():
            break
    return noticed


def _is_inside_flow(lines: list[str], error: yaml.MarkedYAMLError) -> bool:
    """Whether the brackets span lines on purpose, as in JSON, so that they are not the mistake."""
    assert error.context_mark is not None
    opening = "".join(lines[error.context_mark.line : error.context_mark.line + 1])
    return "flow" in str(error.context) and opening.rstrip().endswith(("{", "["))


class _Size(NamedTuple):
    values: int
    depth: int  # of the collections inside it, itself included


class _OpenCollection:
    def __init__(self, anchor: str | None) -> None:
        self.anchor = anchor
        self.size = _Size(values=1, depth=1)

    def add(self, item: _Size) -> None:
        self.size = _Size(self.size.values + item.values, max(self.size.depth, item.depth + 1))


def _validate_size(text: str) -> None:
    """Measure the document from the parser's events, before anything is built from it."""
    aliased_values = 0
    anchored: dict[str | None, _Size] = {}
    stack: list[_OpenCollection] = []
    for event in yaml.parse(text, _SafeLoader):
        finished = _Size(values=0, depth=0)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_OpenCollection(event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            collection = stack.pop()
            finished = anchored[collection.anchor] = collection.size
        elif isinstance(event, yaml.ScalarEvent):
            weight = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            finished = anchored[event.anchor] = _Size(values=weight, depth=0)
        elif isinstance(event, yaml.AliasEvent):
            if any(collection.anchor == event.anchor for collection in stack):
                raise ConfigError(
                    f"the YAML alias {short_repr(event.anchor)} stands inside its own anchor; "
                    "remove it."
                )
            finished = anchored.get(event.anchor, _Size(values=1, depth=0))
            aliased_values += finished.values

        if stack:
            stack[-1].add(finished)
        if len(stack) + finished.depth > MAX_DEPTH:
            raise too_deep()
        if aliased_values > MAX_ALIASED_VALUES:
            raise ConfigError(
                f"its YAML aliases stand for more than {MAX_ALIASED_VALUES:,} values; "
                "is it the right file?"
            )
