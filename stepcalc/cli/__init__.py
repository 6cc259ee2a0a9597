"""The command line: `stepcalc plan`, `check`, `resume`, `time` and `compare`."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from stepcalc.cli.commands import COMMANDS
from stepcalc.cli.parser import parse_flags
from stepcalc.errors import StepcalcError
from stepcalc.tables import printable

__all__ = ["main"]

_OK = 0
_FAILED = 1
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        arguments: The words after `stepcalc`. By default, those of this process.

    Returns:
        The exit status: 0, 1 for a warning or a difference, and 2 for bad input.

    Examples:
        >>> from stepcalc.cli import main
        >>> main("check --samples 1000 --batch-size 10 --length 2epochs --devices 1".split())
        No warnings.
        0
    """
    try:
        text, status = _run(arguments)
    except StepcalcError as error:
        one_line = " ".join(str(error).splitlines())
        _write(sys.stderr, f"stepcalc: {one_line}\n")
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status if _write(sys.stdout, text) else _BAD_INPUT


def _run(arguments: Sequence[str] | None) -> tuple[str, int]:
    """What to print, and the exit status."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            flags = parse_flags(sys.argv[1:] if arguments is None else arguments)
    except SystemExit:  # argparse has printed the help or the version
        return printed.getvalue(), _OK
    answer = COMMANDS[flags.verb](flags)
    text = json.dumps(answer.fields, indent=2, default=dict) if flags.json else answer.text
    return text + "\n", _FAILED if answer.failed else _OK


def _write(stream: TextIO | None, text: str) -> bool:
    """Write text, and return whether that went well. A reader may leave early, as `head` does."""
    if stream is None:
        return True
    try:
        stream.write(printable(text, stream.encoding or "utf-8"))
        stream.flush()
    except OSError as error:
        # Otherwise Python flushes again on exit, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            _write(sys.stderr, f"stepcalc: the answer cannot be written ({error.strerror}).\n")
            return False
    return True
