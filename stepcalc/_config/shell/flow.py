"""Follow a script's branches, loops and functions. Where a test is undecided, follow both ways."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Callable

import attrs

from stepcalc._config.shell import syntax
from stepcalc._config.shell.arithmetic import calculate
from stepcalc._config.shell.conditions import Status, combine, match_pattern, negate
from stepcalc._config.shell.expansion import Expander
from stepcalc._config.shell.gaps import Undecided, is_gap
from stepcalc._config.shell.state import State, merge_states
from stepcalc._config.shell.syntax import Block, Statement
from stepcalc._config.shell.variables import Variables
from stepcalc._config.shell.words import Parameter, Text, Word, plain_text
from stepcalc._config.values import MAX_DEPTH, too_deep

Action = Callable[[], Status]

_MAX_TURNS = 200  # after these, a loop is taken to go on for an unknown time
_MAX_NESTING = 2 * MAX_DEPTH


@attrs.define
class _Target:
    """Where `break`, `continue`, `return` or `exit` leads, and the paths that went there."""

    keyword: str
    arrivals: list[tuple[State, Status]] = attrs.field(factory=list)


class Flow:
    """The control flow. A subclass says what a simple command does."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.expander = Expander(variables)
        self.is_reached = True  # False after a jump, until its target
        self._targets: list[_Target] = []
        self._depth = 0

    def simple(self, statement: syntax.Simple) -> Status:
        raise NotImplementedError

    def run_block(self, block: Block) -> Status:
        status: Status = True
        for statement in block:
            if self.is_reached:
                status = self.run(statement)
        return status

    def run(self, statement: Statement) -> Status:
        self.variables.budget.spend()
        self._depth += 1
        if self._depth > _MAX_NESTING:
            raise too_deep()
        status = self._dispatch(statement)
        self._depth -= 1
        return status

    def _dispatch(self, statement: Statement) -> Status:
        if isinstance(statement, syntax.Simple):
            return self.simple(statement)
        if isinstance(statement, syntax.Group):
            body = self._action(statement.body)
            return self.in_subshell(body) if statement.is_subshell else body()
        if isinstance(statement, syntax.Pipeline):
            for stage in statement.stages:
                self.in_subshell(self._action((stage,)))
            return Undecided()
        if isinstance(statement, syntax.Not):
            return negate(self.run(statement.statement))
        if isinstance(statement, syntax.AndOr):
            return self._and_or(statement)
        if isinstance(statement, syntax.If):
            condition = self.run_block(statement.condition)
            then = self._action(statement.then)
            return self._branch(condition, then, self._action(statement.otherwise))
        if isinstance(statement, syntax.Case):
            return self._case(self.expander.text(statement.subject), statement.items)
        if isinstance(statement, syntax.For):
            return self.until_jump("break", lambda: self._for(statement))
        if isinstance(statement, syntax.While):
            turn = self._turn(statement.body)
            return self.until_jump("break", lambda: self._while(self._test(statement), turn))
        self.variables.state.functions[self.expander.text(statement.name)] = statement.body
        return True

    def _action(self, block: Block) -> Action:
        return lambda: self.run_block(block)

    def _test(self, loop: syntax.While) -> Action:
        return self._action((loop.condition,))

    # Jumps

    def jump(self, keyword: str, status: Status = True, levels: int = 1) -> None:
        targets = [target for target in self._targets if target.keyword == keyword]
        if targets:
            targets[-min(levels, len(targets))].arrivals.append((self._copy(), status))
            self.is_reached = False

    def until_jump(self, keyword: str, action: Action) -> Status:
        """Run an action, and go on from its end and from each such jump inside it."""
        target = _Target(keyword)
        self._targets.append(target)
        status = action()
        self._targets.pop()
        for state, other_status in target.arrivals:
            if self.is_reached and other_status != status:
                other_status = Undecided()
            status = other_status
            self._join(state)
        return status

    def in_subshell(self, action: Action) -> Status:
        """Of what it changes, only the files last."""
        before = self._copy()
        outer_targets, self._targets = self._targets, []
        status = self.until_jump("exit", action)
        self._targets = outer_targets
        before.files = self.variables.state.files
        self.variables.state = before
        self.is_reached = True
        return status

    def _copy(self) -> State:
        return self.variables.state.copy(self.variables.budget)

    def _join(self, other: State, deciders: Sequence[str] = ()) -> None:
        """Go on from either the present path or another."""
        variables = self.variables
        if self.is_reached:
            other = merge_states(variables.state, other, variables.gaps, variables.budget, deciders)
        variables.state = other
        self.is_reached = True

    # Branches

    def _branch(self, condition: Status, then: Action, otherwise: Action) -> Status:
        if not self.is_reached:
            return condition
        if isinstance(condition, bool):
            return then() if condition else otherwise()

        first, second = (otherwise, then) if condition.if_unset is False else (then, otherwise)
        inherited = [name for name in condition.variables if self.variables.is_inherited(name)]
        before = self._copy()
        first_status = first()
        first_state = self.variables.state if self.is_reached else None
        is_test_of_one = condition.if_unset is not None and len(condition.variables) == 1
        if is_test_of_one and first_state and inherited and inherited[0] in first_state.values:
            self.variables.defaulted[inherited[0]] = None  # as `[ -z "$N" ] && N=8` gives it one
            return first_status

        self.variables.state = before
        self.is_reached = True
        second_status = second()
        if first_state is None:
            return second_status
        is_same = first_status == second_status or not self.is_reached
        self._join(first_state, condition.variables)
        return first_status if is_same else Undecided(condition.variables)

    def _and_or(self, statement: syntax.AndOr) -> Status:
        decisive = statement.operator == "||"
        left = self.run(statement.left)
        right: list[Status] = []

        def go_on() -> Status:
            right.append(self.run(statement.right))
            return right[0]

        status = self._branch(negate(left) if decisive else left, go_on, lambda: decisive)
        if isinstance(status, Undecided) and right:
            return combine(left, right[0], decisive)
        return status

    def _case(self, subject: str, items: Sequence[syntax.CaseItem]) -> Status:
        for index, item in enumerate(items):
            status: Status = False
            for pattern in map(self.expander.pattern, item.patterns):
                status = combine(status, match_pattern(subject, pattern, self.expander), True)
            if status is not False:
                return self._branch(
                    status,
                    lambda: self._case_body(subject, items[index:]),  # noqa: B023
                    lambda: self._case(subject, items[index + 1 :]),  # noqa: B023
                )
        return True

    def _case_body(self, subject: str, items: Sequence[syntax.CaseItem]) -> Status:
        status = self.run_block(items[0].body)
        if not self.is_reached or items[0].ending == ";;" or len(items) == 1:
            return status
        if items[0].ending == ";&":
            return self._case_body(subject, items[1:])
        return self._case(subject, items[1:])

    # Loops

    def _turn(self, body: Block) -> Action:
        return lambda: self.until_jump("continue", self._action(body))

    def _for(self, loop: syntax.For) -> Status:
        turn = self._turn(loop.body)
        if loop.head.bracket == "((":
            return self._count(loop.head.inner[0], turn)
        name = plain_text(loop.head.word) or ""
        words = ((Parameter("@", quoted=True),),) if loop.values is None else loop.values
        values = self.expander.fields(words)
        if name in self.variables.fixed:
            values = [self.variables.text(name)]
        elif loop.is_menu or any(map(_may_be_several, values)):
            self.variables.forget(name)
            return self._repeat(turn)
        for value in values:
            if self.is_reached:
                self.variables.set(name, value)
                turn()
        return Undecided()

    def _count(self, head: Word, body: Action) -> Status:
        """`for ((start; condition; step))`"""
        start, condition, step, *_ = [*_split_at_semicolons(head), (), ()]
        self.expander.number(start)

        def test() -> Status:
            return self.is_nonzero(self.expander.text(condition).strip() or "1")

        def turn() -> Status:
            body()
            return self.is_reached and self.expander.number(step) != 0

        return self._while(test, turn)

    def is_nonzero(self, expression: str) -> Status:
        value = calculate(expression, self.variables)
        return (
            Undecided(self.variables.gaps.variables(value))
            if isinstance(value, str)
            else value != 0
        )

    def _while(self, test: Action, turn: Action) -> Status:
        for _ in range(_MAX_TURNS):
            before = self._copy()
            status = test()
            if status is False or not self.is_reached:
                return True
            if isinstance(status, Undecided):
                if status.variables and all(map(_is_argument, status.variables)):
                    self.variables.defaulted["@"] = None  # it reads the script's own flags
                    return True
                break
            turn()
            if not self.is_reached or self.variables.state == before:
                return Undecided()
        return self._repeat(turn, test)

    def _repeat(self, *actions: Action) -> Status:
        """Any number of turns: whatever a turn changes is unknown, and so what depends on it."""
        forgotten: set[str] = set()
        while True:
            before = self._copy()
            for action in actions:
                if self.is_reached:
                    action()
            changed = set(_changed(before, self.variables.state)) - forgotten
            goes_round = self.is_reached
            self._join(before)
            if not (changed and goes_round):
                return Undecided()
            for name in sorted(changed):
                self.variables.forget(name)
            forgotten |= changed


def _changed(before: State, after: State) -> Iterable[str]:
    return (name for name, value in after.values.items() if before.values.get(name, ()) != value)


def _may_be_several(value: str) -> bool:
    return is_gap(value) or "*" in value


def _is_argument(name: str) -> bool:
    return name == "#" or name.isdigit()


def _split_at_semicolons(word: Word) -> Iterator[Word]:
    current: Word = ()
    for part in word:
        if not isinstance(part, Text):
            current += (part,)
            continue
        *ends, rest = part.text.split(";")
        for end in ends:
            yield (*current, Text(end))
            current = ()
        current += (Text(rest),)
    yield current
