"""Reading and setting a script's variables."""

from __future__ import annotations

from collections.abc import Mapping

from stepcalc._config.shell.gaps import Budget, Gaps, is_gap
from stepcalc._config.shell.state import State, Value, as_array

_ALWAYS_SET = {"HOME", "HOSTNAME", "PATH", "PWD", "RANDOM", "SECONDS", "USER", "BASH_SOURCE"}


class Variables:
    """The variables on the path that is being followed.

    Attributes:
        fixed: Those that `--env` gives, which hold whatever the script assigns.
        defaulted: Those that were taken to be missing from the environment.
        mentioned: Every name that was read or set.
    """

    def __init__(self, fixed: Mapping[str, str]) -> None:
        self.fixed = fixed
        self.state = State()
        self.gaps = Gaps()
        self.budget = Budget()
        self.defaulted: dict[str, None] = {}
        self.mentioned: set[str] = set()
        self._fixed_arrays: set[str] = set()  # where the script assigns one, each word is an item

    def get(self, name: str) -> Value:
        self.mentioned.add(name)
        arguments = self.state.arguments
        if arguments is not None and (name in ("@", "*", "#") or _is_position(name)):
            return self._argument(name, arguments)
        if _is_position(name):
            name = str(int(name[:9]) + self.state.shifts)
        if name in self._fixed_arrays:
            return tuple(self.fixed[name].split())
        if name in self.fixed:
            return self.fixed[name]
        if name in self.state.values:
            return self.state.values[name]
        if name in ("@", "*"):
            self.defaulted["@"] = None
            return ()
        if name.isidentifier() or name.isdigit():
            return self.gaps.of_variable(name)
        return self.gaps.add(f"${name}", ["#"] if name == "#" else [])

    def _argument(self, name: str, arguments: tuple[str, ...]) -> Value:
        if name in ("@", "*"):
            return arguments
        if name == "#":
            return self.count(arguments, "$#")
        return self.item(arguments, int(name[:9]) - 1, f"${name}")

    def count(self, items: tuple[str, ...], source: str) -> str:
        """The length of an array, where a gap may stand for any number of items."""
        if any(map(is_gap, items)):
            return self.gaps.add(source, self.gaps.variables(*items))
        return str(len(items))

    def item(self, items: tuple[str, ...], index: int, source: str) -> str | None:
        passed = items[:index] if index >= 0 else items[index:]
        if any(map(is_gap, passed)):
            return self.gaps.add(source, self.gaps.variables(*passed))
        return items[index] if -len(items) <= index < len(items) else None

    def text(self, name: str) -> str:
        """What `$name` gives."""
        return "".join(as_array(self.get(name))[:1])

    def is_inherited(self, name: str) -> bool:
        """Whether only the environment or the script's caller could have set it."""
        if name in self.fixed or name in _ALWAYS_SET:
            return False
        if _is_position(name):
            return self.state.arguments is None
        if name.startswith("SLURM_") and "SLURM_JOB_ID" in self.state.values:
            return False
        return name.isidentifier() and name not in self.state.values and not self.state.has_sourced

    def set(self, name: str, value: Value) -> None:
        self.mentioned.add(name)
        if name in self.fixed:
            if isinstance(value, tuple):
                self._fixed_arrays.add(name)
            return
        if isinstance(value, str) and is_gap(value):
            value = self._named_gap(name, value)
        elif isinstance(value, tuple) and len(value) == 1 and is_gap(value[0]):
            value = (self._named_gap(name, value[0]),)
        self.state.values[name] = value
        if self.state.exports_all:
            self.export(name)

    def _named_gap(self, name: str, gap: str) -> str:
        """After `N=$1` or `N=$(nproc)`, it is N that the user is asked for."""
        causes = self.gaps.variables(gap)
        if causes and all(cause.isidentifier() for cause in causes):
            return self.gaps.add(f"${name}", causes)
        return self.gaps.of_variable(name)

    def forget(self, name: str) -> None:
        self.set(name, self.gaps.of_variable(name))

    def forget_all(self) -> None:
        """After code that cannot be seen, which may set any variable."""
        self.budget.spend(len(self.state.values))
        for name in list(self.state.values):
            if not name.startswith("SLURM_") and name != "IFS":
                self.forget(name)
        self.state.has_sourced = True

    def export(self, name: str) -> None:
        if name not in self.state.exported:
            self.budget.spend(characters=len(self.state.exported))
            self.state.exported |= {name}

    def environment(self) -> dict[str, str]:
        """The variables that a program is given."""
        values = {name: self.state.values.get(name) for name in self.state.exported}
        exported = {name: value for name, value in values.items() if isinstance(value, str)}
        self.budget.spend(characters=10 * len(exported))
        return {**exported, **self.fixed}


def _is_position(name: str) -> bool:
    return name.isdigit() and name != "0"
