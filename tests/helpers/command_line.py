"""The command line, run in this process."""

import contextlib
import io
import json
import shlex

from stepcalc.cli import main


def run(line):
    """The exit status, the output and the errors of a command, given as text or as words."""
    out = io.StringIO()
    err = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(shlex.split(line) if isinstance(line, str) else line)
    return status, out.getvalue(), err.getvalue()


def json_answer(line, expected_status=0):
    status, out, err = run(f"{line} --json")
    assert (status, err) == (expected_status, "")
    return json.loads(out)
