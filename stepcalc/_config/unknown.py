"""A value in a script that only running it could tell."""

from __future__ import annotations

from collections.abc import Iterable

from stepcalc.errors import ConfigError

_MAX_VARIABLES_SHOWN = 4


class Unknown(str):
    """Text such as "$OUT/log.txt", with a part that only running the script could tell.

    It is a `str`, so it passes wherever any path or name will do.

    Attributes:
        variables: The script's variables that `--env` would have to fix. There are none if a
            command's output is used in place.
        is_whole: Whether no part of it is known, so that it may even be several flags.
    """

    variables: tuple[str, ...]
    is_whole: bool

    def __new__(cls, text: str, variables: Iterable[str] = (), is_whole: bool = False) -> Unknown:
        unknown = super().__new__(cls, text)
        unknown.variables = tuple(dict.fromkeys(variables))
        unknown.is_whole = is_whole
        return unknown

    def advice(self) -> str:
        """How to make it known, as the end of a message with no full stop."""
        if not self.variables:
            return "write the value in its place"
        shown = self.variables[:_MAX_VARIABLES_SHOWN]
        return "give " + " ".join(f"--env {variable}=VALUE" for variable in shown)


def validate_known(key: str, value: object) -> None:
    """Ask for `--env` if the plan needs this value, and it is or holds an Unknown."""
    if isinstance(value, (list, tuple)):
        for item in value:
            validate_known(key, item)
    if isinstance(value, Unknown):
        raise ConfigError(
            f"{key} is {value[:80]}, which only running the script could tell; {value.advice()}."
        )
