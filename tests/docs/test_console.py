"""The shell examples of the README and the docs print what they show."""

import doctest
import shlex

import pytest

from stepcalc.cli import main
from tests.docs.pages import PAGES, code_blocks
from tests.helpers import paths

PROMPT = "$ stepcalc "
EXAMPLES = [block for page in PAGES for block in code_blocks(page, "console")]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda block: block.location)
def test_a_command_prints_what_the_page_shows(example, capsys, monkeypatch):
    command, _, shown = example.text.replace("\\\n", "").partition("\n")
    assert command.startswith(PROMPT)
    if ".sh" in command:
        pytest.importorskip("tree_sitter_bash")
    monkeypatch.chdir(paths.FIXTURES / "configs")

    main(shlex.split(command[len(PROMPT) :]))

    printed = "".join(capsys.readouterr())
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
