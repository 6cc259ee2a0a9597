"""Arguments as the plain values that a pickled plan holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepcalc.frameworks.arguments import world_size_keyword
from stepcalc.frameworks.kit import Arguments

BLANK = ""  # stands in for the value of a key that is only listed


def plain_arguments(args: Arguments, world_size: int) -> dict[str, object]:
    """A dict that reads as the same arguments, and holds no live object."""
    plain = args.written()
    for key, value in plain.items():
        if isinstance(value, Mapping):
            plain[key] = dict(value)
    # explain() lists the ignored keys, but their values may be large or secret.
    for key in args.ignored:
        plain[key] = _stand_in(key, args.unread, world_size)
    return plain


def is_world_size_name(key: str) -> bool:
    """Whether some tool calls the number of processes by this name."""
    return bool(world_size_keyword({key: 2}, in_force=1))


def _stand_in(key: str, unread: Sequence[str], world_size: int) -> object:
    """A small value for an ignored key, which is reported as unread only if the real one was."""
    if key in unread or is_world_size_name(key):
        return world_size  # a key such as num_processes is ignored only with that value
    prefix = f"{key}."
    nested = [dotted[len(prefix) :] for dotted in unread if dotted.startswith(prefix)]
    if nested:
        return dict.fromkeys(nested, 1)
    return BLANK
