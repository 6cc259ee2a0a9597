"""The numbers in a framework's version, as its package reports it or a user types it."""

from __future__ import annotations

import re

# A pre-release, or a build such as "+6d151f4", counts as its release.
_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:[.-]?[a-z].*|\+.*)?")


def parse_numbers(version: object) -> tuple[int, ...]:
    """Two or three numbers, or none if this is not a version.

    >>> [parse_numbers(text) for text in ("v2.5", "5.1.0.dev0", "0.21.0+6d151f4", "latest")]
    [(2, 5), (5, 1, 0), (0, 21, 0), ()]
    """
    match = _VERSION.fullmatch(version.strip()) if isinstance(version, str) else None
    if match is None:
        return ()
    return tuple(int(part) for part in match.groups() if part)
