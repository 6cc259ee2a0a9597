"""Findings, and their fixes as data that can be applied or written out for any reader."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, Tuple

import attrs

from stepcalc.model.fields import FrozenMap
from stepcalc.tables import Table, Tabular, pluralize

Severity = Literal["warning", "note"]

# The codes of stepcalc's own findings. A plug-in's finding may have another.
Code = Literal[
    "empty-run",
    "limit-overridden",
    "short-window",
    "dropped-samples",
    "global-step-stride",
    "warmup-exceeds-run",
    "schedule-length",
    "scheduler-clock",
    "never-fires",
    "uneven-cadence",
    "mid-window",
    "no-final-checkpoint",
    "mixed-rounds",
    "mid-round",
    "truncated-rows",
    "save-without-validation",
    "weights-only-checkpoint",
    "resume-data",
    "resume-batch",
    "resume-lr",
    "resume-ignored",
    "resume-progress",
    "unread-setting",
    "sample-cap",
    "setting-overridden",
    "unchecked",
    "checkpoint-interval",
    "long-pauses",
    "restart-cost",
]


@attrs.frozen
class Fix:
    """How to make a finding go away.

    Attributes:
        changes: New values for the user's own arguments. None means "leave it out".
            Empty if the fix is not mechanical.
        note: What the changes cannot say, such as a consequence or another way. It follows
            them after a comma, or is the whole fix. It has no full stop.
        python: The changes as Python code, where `name=value` is not what the user writes.
        cli_note: The note for the command line, where `note` would name a Python call.
        first_run: The changes belong to the run that saved the checkpoint, not to the resume.

    Examples:
        >>> from stepcalc.frameworks.kit import Fix
        >>> Fix({"max_steps": 500, "num_train_epochs": None}, "or add data").for_python()
        'use max_steps=500 and leave out num_train_epochs, or add data.'
    """

    changes: Mapping[str, object] = FrozenMap()
    note: str = ""
    python: str = attrs.field(default="", kw_only=True)
    cli_note: str | None = attrs.field(default=None, kw_only=True)
    first_run: bool = attrs.field(default=False, kw_only=True)

    def for_python(self) -> str:
        """Return the fix as a sentence for someone who writes Python."""
        if self.python:
            return self._sentence(f"use {self.python}", self.note)
        given = [f"{name}={value!r}" for name, value in self.changes.items() if value is not None]
        removed = [name for name, value in self.changes.items() if value is None]
        actions = []
        if given:
            actions.append(f"use {', '.join(given)}")
        if removed:
            actions.append(f"leave out {', '.join(removed)}")
        return self._sentence(" and ".join(actions), self.note)

    def for_cli(self, action: str) -> str:
        """Write the fix for the command line.

        Args:
            action: What makes the changes there, such as "use --set max_steps=500".

        Returns:
            A sentence.
        """
        return self._sentence(action, self.note if self.cli_note is None else self.cli_note)

    def _sentence(self, action: str, note: str) -> str:
        parts = [action, note]
        if self.first_run:
            parts.insert(0, "in the first run")
        return ", ".join(part for part in parts if part) + "."


class _FixSentence(str):
    """A fix in Python's words that remembers its data, so that `Finding.fix` stays a str."""

    source: Fix


def _to_sentence(fix: str | Fix) -> str:
    if isinstance(fix, str):
        return fix
    sentence = _FixSentence(fix.for_python())
    sentence.source = fix
    return sentence


@attrs.frozen
class Finding:
    """A likely mistake in a configuration, as `sc.check` reports it.

    Attributes:
        code: A stable name for the kind of mistake, such as "no-final-checkpoint".
        severity: "warning" for a likely mistake, and "note" for what is only good to know.
        message: What will happen, with this run's numbers.
        fix: What to do about it, as a sentence.

    Examples:
        >>> import stepcalc as sc
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="5 samples")
        >>> [(finding.code, finding.severity) for finding in sc.check(sc.plan(run))]
        [('empty-run', 'warning')]
    """

    code: str
    severity: Severity
    message: str
    fix: str = attrs.field(converter=_to_sentence)

    @property
    def changes(self) -> Mapping[str, object]:
        """The fix as new values for your own arguments. Empty if it is not mechanical.

        For a plan, they are arguments of `sc.Run` or of the framework. For a resume, they are
        arguments of the call that resumes. Pass a None on too: it switches a setting off.

        Examples:
            >>> import stepcalc as sc
            >>> from stepcalc.frameworks import transformers
            >>> args = {"max_steps": 200, "warmup_steps": 1000, "logging_steps": 10}
            >>> (finding,) = sc.check(transformers.plan(args=args, dataset_size=4096))
            >>> finding.changes
            {'warmup_steps': 20}
            >>> sc.check(transformers.plan(args={**args, **finding.changes}, dataset_size=4096))
            No warnings
        """
        fix = fix_data(self)
        return FrozenMap() if fix.first_run else FrozenMap(fix.changes)

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}] {self.message} Fix: {self.fix}"


class Findings(Tabular, Tuple[Finding, ...]):
    """A tuple of findings that prints as a table, or as "No warnings" if it is empty.

    Examples:
        >>> import stepcalc as sc
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="5 samples")
        >>> sc.check(sc.plan(run))
        1 warning
          severity  code       message
          warning   empty-run  The run makes no update, in 0 batches.
                               Fix: ...
        >>> sound = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="5 updates"))
        >>> sc.check(sound)
        No warnings
        >>> sc.check(sound) == ()
        True
    """

    __slots__ = ()

    def _table(self) -> Table:
        warnings = [finding for finding in self if finding.severity == "warning"]
        heading = pluralize(len(warnings), "warning") if warnings else "No warnings"
        notes = len(self) - len(warnings)
        if notes:
            heading += f", {pluralize(notes, 'note')}"
        if not self:
            return Table(heading, rows=())

        rows: list[tuple[str, str, str]] = []
        for finding in self:
            rows.append((finding.severity, finding.code, finding.message))
            rows.append(("", "", f"Fix: {finding.fix}"))  # beside the message it would be too wide
        return Table(heading, rows, columns=("severity", "code", "message"))


class Checkable:
    """A base class for results from the layers above, such as a Timing, that `check` takes."""

    __slots__ = ()

    def _findings(self) -> tuple[Finding, ...]:
        raise NotImplementedError


def fix_data(finding: Finding) -> Fix:
    """The data behind a finding's fix. One that was given as text is all note."""
    if isinstance(finding.fix, _FixSentence):
        return finding.fix.source
    return Fix(note=finding.fix.rstrip("."))


def for_first_run(finding: Finding) -> Finding:
    """The finding, with any changes marked as ones to the run that saved the checkpoint."""
    fix = fix_data(finding)
    if not fix.changes:
        return finding
    return attrs.evolve(finding, fix=attrs.evolve(fix, first_run=True))


def build_finding(code: Code, message: str, fix: str | Fix, *, serious: bool = True) -> Finding:
    """Build a finding with one of stepcalc's own codes.

    Args:
        code: The kind of mistake.
        message: What will happen, with this run's numbers.
        fix: What to do about it.
        serious: Whether it is a warning. If not, it is a note.

    Returns:
        The finding.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> print(kit.build_finding("empty-run", "Nothing is trained.", kit.Fix({"epochs": 1})))
        warning [empty-run] Nothing is trained. Fix: use epochs=1.
    """
    return Finding(code, "warning" if serious else "note", message, fix)
