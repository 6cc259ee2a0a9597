"""The Python examples of the README and the docs pass mypy, as they would in a user's project."""

import doctest
import subprocess
import sys

from tests.docs.pages import PAGES, page_name, python_blocks
from tests.helpers.paths import ROOT

# A user's ordinary settings: examples need no annotations, but their bodies are checked.
MYPY_CONFIG = f"""
[mypy]
mypy_path = {ROOT}
cache_dir = {ROOT / ".mypy_cache" / "docs"}
check_untyped_defs = True
follow_imports = silent

[mypy-pandas.*,poptorch.*]
ignore_missing_imports = True
"""


def as_program(page):
    """A page's examples as one program, with each line where it is on the page."""
    lines = ["" for _ in page.read_text(encoding="utf-8").splitlines()]
    for block in python_blocks(page):
        if block.language == "python":
            statements = [(0, block.text)]
        else:
            examples = doctest.DocTestParser().get_examples(block.text)
            statements = [(example.lineno, example.source) for example in examples]
        for offset, statement in statements:
            for index, line in enumerate(statement.splitlines(), start=block.line + offset):
                lines[index] = line
    return "\n".join(lines)


def test_the_examples_pass_mypy(tmp_path):
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG, encoding="utf-8")
    programs = []
    for page in PAGES:
        if python_blocks(page):
            module_name = page_name(page).translate(str.maketrans("/-.", "___"))
            program = tmp_path / f"{module_name}.py"
            program.write_text(as_program(page), encoding="utf-8")
            programs.append(program.name)

    mypy = subprocess.run(
        [sys.executable, "-m", "mypy", *programs], cwd=tmp_path, capture_output=True, text=True
    )

    assert mypy.returncode == 0, mypy.stdout + mypy.stderr
