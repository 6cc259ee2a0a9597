"""Arguments as the plain values that a pickled plan holds."""

from __future__ import annotations

from collections.abc import Mapping

from stepcalc.frameworks.kit import Arguments


def plain_arguments(args: Arguments, world_size: int) -> dict[str, object]:
    """A dict that reads as the same arguments, and holds no live object."""
    plain = args.written()
    for key, value in plain.items():
        if isinstance(value, Mapping):
            plain[key] = dict(value)
    # explain() lists the ignored keys, but their values may be large or secret. The world size
    # stands in for them, since a key such as num_processes is ignored only with that value.
    plain.update(dict.fromkeys(args.ignored, world_size))
    return plain
