"""Whose config a file is, told from its keys."""

from __future__ import annotations

from stepcalc._config.tree import Tree
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._registry import candidates, framework_names
from stepcalc.frameworks._unsupported import unsupported_tool
from stepcalc.frameworks.kit import Framework, Match


class NotRecognised(ConfigError):
    """No framework knows the keys."""


def detect_framework(tree: Tree) -> Framework:
    """The framework that is surest that this file is its own."""
    match, surest = _best_matches(tree)
    refusal = unsupported_tool(tree)
    if refusal and match < Match.CERTAIN:
        raise NotModelled(refusal)
    if match == Match.NO:
        _validate_not_embedded(tree)
        raise NotRecognised(
            f"none of its keys tells whose config it is. {_what_is_read()}; "
            "name one with --framework, or plan this run from flags instead."
        )
    if len(surest) > 1:
        formats = " and ".join(framework.format for framework in surest.values())
        flags = " or ".join(f"--framework {name}" for name in surest)
        raise ConfigError(
            f"it has the keys of both {formats}; keep those that the run uses, or give {flags}."
        )
    (framework,) = surest.values()
    return framework


def _best_matches(tree: Tree) -> tuple[Match, dict[str, Framework]]:
    """The best match, and every framework that has it, by name."""
    for fallbacks in (False, True):
        frameworks = dict(candidates(tree, fallbacks=fallbacks))
        matches = {name: framework.detect(tree) for name, framework in frameworks.items()}
        best = max(matches.values(), default=Match.NO)
        if best == Match.CERTAIN:
            break
    return best, {name: frameworks[name] for name, match in matches.items() if match == best}


def _validate_not_embedded(tree: Tree) -> None:
    """A framework's settings in a section of another tool's file may never reach it as they are."""
    sections = {key: value for key, value in tree.items() if isinstance(value, dict)}
    keys = {key for section in sections.values() for key in section}
    for _, framework in candidates(keys, fallbacks=True):
        for key, section in sections.items():
            if framework.detect(section) >= Match.LIKELY:
                raise NotModelled(
                    f"its {short_repr(key)} section looks like {framework.format}, but another "
                    "tool reads the file and may change those settings; if it does not, copy "
                    "that section to a file of its own."
                )


def _what_is_read() -> str:
    return f"stepcalc reads its own JSON and the configs of {', '.join(framework_names())}"
