"""A program's arguments as its own parser would read them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import attrs

from stepcalc._config.load import parse
from stepcalc._config.tree import underscored
from stepcalc._config.unknown import Unknown
from stepcalc._config.values import normalize
from stepcalc.errors import ConfigError, short_repr

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_FLAG = re.compile(r"--?[A-Za-z_][\w.+-]*(=|$)")
_ASSIGNMENT = re.compile(r"\+{0,2}[A-Za-z_][\w./@-]*=")
_LIST_OF_FLAGS = re.compile(r"(args|opts|options|flags|params|@)$", re.IGNORECASE)
_MAX_PROGRAM_WORDS = 3
_BOOLEANS = {
    **dict.fromkeys(["true", "yes", "t", "y", "1"], True),
    **dict.fromkeys(["false", "no", "f", "n", "0"], False),
}


@attrs.frozen(kw_only=True)
class CommandLine:
    """Which programs are a framework's own, and how its parser reads their arguments.

    A command reaches `Framework.from_config` as a file would: the contents of the config that it
    names, with its flags on top. Dashes in a name become underscores, and dots nest it, so
    `--training.local-batch-size 8` is `{"training": {"local_batch_size": 8}}`. `--a=1` is
    `--a 1`, a flag with no value is True, one with several is a list, and the last of a repeated
    flag wins. Values mean what they would in a file. Give every name below with underscores.

    A program that no framework claims, such as `train.py`, goes to the framework that detects
    its flags as keys, and is then read again by that framework's CommandLine.

    Attributes:
        programs: Regular expressions, each for a whole program with its subcommand, such as
            `"trl (sft|dpo)"` or `r"pretrain_\\w+\\.py"`. A script goes by its file's name, and
            `python -m a.b` by "a.b". What matched becomes `Launch.program`.
        config_flags: The flags that name a config file, such as `"job.config_file"`.
        config_argument: Whether a bare argument that ends in .yaml, .yml, .json or .toml does.
        configs_in_order: Whether a config overrides the flags before it, as in jsonargparse.
            Otherwise flags win wherever they stand.
        names: Every flag that the parser is known to have. A start of just one of them stands
            for it, as in argparse. Leave it empty for a parser that takes no abbreviations.
        switches: The flags that never take a value, as with argparse's `store_true`.
        booleans: The flags that take an optional true, yes, t, y or 1, or their opposites, as in
            HfArgumentParser. `--no_NAME` and `--no-NAME` turn one off.
        assignments: Whether a bare `key=value` sets a key, as in OmegaConf.
        any_value: The keys of `Framework.settable` whose value moves nothing, such as a path
            that only has to be there. In a script, a value may be one that only running could
            tell. For any other settable key that is an error, which asks for `--env`. For these,
            and for keys that are not settable, it arrives as an `Unknown`, which is a `str`:
            call `validate_known(key, value)` if the plan turns out to need it.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> kit.CommandLine(programs=["toy train"]).match_program(["toy", "train", "--fast"])
        'toy train'
    """

    programs: Collection[str] = ()
    config_flags: Collection[str] = ("config",)
    config_argument: bool = True
    configs_in_order: bool = False
    names: Collection[str] = ()
    switches: Collection[str] = ()
    booleans: Collection[str] = ()
    assignments: bool = False
    any_value: Collection[str] = ()

    def match_program(self, words: Sequence[str]) -> str | None:
        """Tell whether a command is one of `programs`.

        Args:
            words: The program's name, and then its arguments.

        Returns:
            The program with its subcommand, or None.
        """
        for count in range(min(len(words), _MAX_PROGRAM_WORDS), 0, -1):
            program = " ".join(words[:count])
            if any(re.fullmatch(pattern, program) for pattern in self.programs):
                return program
        return None


class Setting(NamedTuple):
    key: str  # dotted
    value: object
    abbreviation: str | None = None  # what was written, if it was only the start of the key


class ConfigFile(NamedTuple):
    path: str


class Stray(NamedTuple):
    """A word that is neither a flag nor a flag's value."""

    word: str


def read_arguments(
    words: Sequence[str], syntax: CommandLine
) -> Iterator[Setting | ConfigFile | Stray]:
    """What each argument does, in order."""
    remaining = list(reversed(words))
    while remaining:
        word = remaining.pop()
        if is_flag(word):
            yield from _read_flag(word, remaining, syntax)
        elif syntax.assignments and _ASSIGNMENT.match(word):
            key, value = split_at_equals(word)
            yield Setting(underscored(key.lstrip("+")), _parse_value(value or "null"))
        elif _is_config_argument(word, syntax):
            yield ConfigFile(word)
        else:
            yield Stray(word)


def is_flag(word: str) -> bool:
    return bool(_FLAG.match(word))


def split_at_equals(word: str) -> tuple[str, str | None]:
    """The two sides of `name=value`. The value of an Unknown stays unknown."""
    name, equals, value = word.partition("=")
    if not equals:
        return name, None
    if isinstance(word, Unknown):
        return name, Unknown(value, word.variables)
    return name, value


def _read_flag(
    word: str, remaining: list[str], syntax: CommandLine
) -> Iterator[Setting | ConfigFile]:
    """Read one flag, and take its values off the end of `remaining`."""
    flag, attached = split_at_equals(word)
    written = underscored(flag.lstrip("-"))
    key = _full_name(written, syntax)
    negated = re.sub(r"(^|\.)no_", r"\1", key)
    if negated != key and negated in syntax.booleans and key not in syntax.booleans:
        yield Setting(negated, False)
        return

    if attached is not None:
        values = [attached]
    elif key in syntax.switches:
        values = []
    else:
        values = _take_values(remaining, syntax, is_config=key in syntax.config_flags)

    if key in syntax.config_flags and values:
        yield from map(ConfigFile, values)
    else:
        abbreviation = flag if key != written else None
        yield Setting(key, _flag_value(key, values, syntax), abbreviation)


def _full_name(written: str, syntax: CommandLine) -> str:
    if written in syntax.names or written in syntax.config_flags:
        return written
    matches = {name for name in syntax.names if name.startswith(written)}
    return matches.pop() if len(matches) == 1 else written


def _take_values(remaining: list[str], syntax: CommandLine, is_config: bool) -> list[str]:
    values: list[str] = []
    while remaining and not is_flag(remaining[-1]) and remaining[-1] != "--":
        word = remaining[-1]
        if _may_be_flags(word, follows_value=bool(values)):
            break
        is_assignment = syntax.assignments and _ASSIGNMENT.match(word)
        if values and (is_config or is_assignment or _is_config_after(values, word, syntax)):
            break
        values.append(remaining.pop())
    return values


def _may_be_flags(word: str, follows_value: bool) -> bool:
    """Whether a script's variable, such as $EXTRA_ARGS, holds further flags and not a value."""
    if not (isinstance(word, Unknown) and word.is_whole):
        return False
    return follows_value or bool(_LIST_OF_FLAGS.search(word))


def _is_config_after(values: list[str], word: str, syntax: CommandLine) -> bool:
    """Whether a word is the config, and not one more of a flag's data files."""
    return _is_config_argument(word, syntax) and not _is_config_argument(values[-1], syntax)


def _is_config_argument(word: str, syntax: CommandLine) -> bool:
    return syntax.config_argument and word.lower().endswith(_CONFIG_SUFFIXES)


def _flag_value(key: str, values: list[str], syntax: CommandLine) -> object:
    if not values:
        return True
    if len(values) > 1:
        return [_parse_value(value) for value in values]
    (text,) = values
    if key not in syntax.booleans or isinstance(text, Unknown):
        return _parse_value(text)
    if text.lower() not in _BOOLEANS:
        raise ConfigError(f"--{key} {short_repr(text)}: that is a switch; give true or false.")
    return _BOOLEANS[text.lower()]


def _parse_value(text: str) -> object:
    if text.startswith(("[", "{")) and not isinstance(text, Unknown):
        try:
            return parse(text)
        except ConfigError:  # such as a prompt's template
            return text
    return normalize(text)
