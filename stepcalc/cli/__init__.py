"""The command line: `stepcalc plan`, `check`, `resume` and `compare`."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from stepcalc.cli.commands import COMMANDS
from stepcalc.cli.parser import in_flags, parser
from stepcalc.errors import StepcalcError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0, 1 for a warning or a difference, and 2 for bad input.

    >>> main(["check", "--samples", "1000", "--batch-size", "10", "--length", "2 epochs", "--devices", "1"])
    No warnings.
    0
    """
    try:
        text, failed = _answer(arguments)
    except StepcalcError as error:
        _write(sys.stderr, f"stepcalc: {' '.join(in_flags(str(error)).splitlines())}\n")
        return 2
    except KeyboardInterrupt:
        return 130
    return int(failed) if _write(sys.stdout, text) else 2


def _answer(arguments: Sequence[str] | None) -> tuple[str, bool]:
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            flags = parser().parse_args(arguments)
    except SystemExit:  # argparse has printed the help or the version
        return printed.getvalue(), False
    answer = COMMANDS[flags.command](flags)
    return (
        json.dumps(answer.fields, indent=2) if flags.json else in_flags(answer.text)
    ) + "\n", answer.failed


def _write(stream: TextIO | None, text: str) -> bool:
    """Write whatever the stream's encoding. A reader that has left, as `head` does, is no failure."""
    if stream is None:
        return True
    encoding = stream.encoding or "utf-8"
    if "…".encode(encoding, "ignore").decode(encoding) != "…":
        text = text.replace("…", "...")
    # Text from a file must not drive the terminal.
    text = "".join(
        each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text
    )
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), stream.fileno()
        )  # or Python flushes again on exit, and complains
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            _write(sys.stderr, f"stepcalc: the answer cannot be written ({error.strerror}).\n")
            return False
    return True
