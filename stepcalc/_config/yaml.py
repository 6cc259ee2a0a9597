"""PyYAML's safe loader, kept from running away. Only this module needs the `yaml` extra."""

from __future__ import annotations

from typing import Any

import yaml

from stepcalc._config.load import DEEPEST, LONGEST_NUMBER, mapping, normalize, too_deep
from stepcalc.errors import ConfigError, short_repr

MOST_ALIASED = 100_000  # values that aliases may stand for, in all

_TAG = "tag:yaml.org,2002:"
_Safe: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Safe):  # type: ignore[misc]
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.flattened: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Look for repeated keys before `<<` brings in those that a mapping may repeat."""
        if node not in self.flattened:
            self.flattened.add(node)
            own = [pair for pair in node.value if pair[0].tag != f"{_TAG}merge"]
            mapping(
                (self.construct_object(key, True), self.construct_object(value, True))
                for key, value in own
            )
            super().flatten_mapping(node)

    def short_number(self, node: yaml.ScalarNode) -> Any:
        return (
            node.value
            if len(node.value) > LONGEST_NUMBER
            else _Safe.yaml_constructors[node.tag](self, node)
        )

    def refuse_tag(self, node: yaml.Node) -> None:
        tag = short_repr(node.tag.replace(_TAG, "!!"))
        raise ConfigError(
            f"line {node.start_mark.line + 1} has the tag {tag}, which is never run; write a plain value."
        )


_Loader.yaml_constructors = {
    None: _Loader.refuse_tag,
    **{f"{_TAG}{kind}": _Loader.short_number for kind in ("int", "float")},
    **{
        f"{_TAG}{kind}": _Safe.construct_yaml_str for kind in ("str", "timestamp", "value", "merge")
    },
    **{
        f"{_TAG}{kind}": _Safe.yaml_constructors[f"{_TAG}{kind}"]
        for kind in ("null", "bool", "seq", "map")
    },
}


def parse_yaml(text: str) -> Any:
    try:
        _refuse_runaway(text)
        documents = [each for each in yaml.load_all(text, _Loader) if each is not None]
    except ConfigError:
        raise
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(
            error.problem
        ):  # libyaml reads ahead, and may meet its own limit first
            raise too_deep() from None
        number = error.problem_mark.line if error.problem_mark else 0
        line = short_repr("".join(text.splitlines()[number : number + 1]))
        fix = (
            "indent with spaces" if line.startswith("'\\t") else "check its indentation and quotes"
        )
        raise ConfigError(
            f"line {number + 1} is not valid YAML ({str(error.problem)[:200]}, in {line}); {fix}."
        ) from None
    except (
        yaml.YAMLError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:  # as from `!!int x`
        raise ConfigError(f"it is not valid YAML ({' '.join(str(error).split())[:200]}).") from None
    if len(documents) > 1:
        raise ConfigError(f"it holds {len(documents):,} YAML documents; keep one.")
    return normalize(documents[0]) if documents else None


def _refuse_runaway(text: str) -> None:
    """Measure the document from its events, before anything is built from it."""
    values = aliased = 0
    anchored: dict[
        str | None, tuple[int, int]
    ] = {}  # each finished anchor's count of values, and its height
    opened: list[
        tuple[str | None, int]
    ] = []  # each open collection's anchor, and the count before it
    heights = [0]  # of the tallest item so far, in the document and in each open collection
    for event in yaml.parse(text, _Safe):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            heights.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = opened.pop(), heights.pop() + 1
            anchored[anchor] = values - before, height
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise ConfigError(
                    f"the YAML alias {short_repr(event.anchor)} stands inside its own anchor; remove it."
                )
            size, height = anchored.get(event.anchor, (1, 0))
            values, aliased = values + size, aliased + size
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 100  # a long text weighs as much as many values
            values, anchored[event.anchor] = values + size, (size, 0)
        heights[-1] = max(heights[-1], height)
        if len(opened) + height > DEEPEST:
            raise too_deep()
        if aliased > MOST_ALIASED:
            raise ConfigError(
                f"its YAML aliases stand for more than {MOST_ALIASED:,} values; is it the right file?"
            )
