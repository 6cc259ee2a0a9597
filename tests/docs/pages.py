"""The pages of the manual, and the code blocks in them."""

from __future__ import annotations

import re
from pathlib import Path

import attrs

from tests.helpers.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_FENCED_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@attrs.frozen(kw_only=True)
class CodeBlock:
    page: Path
    line: int  # of the opening fence, from 1
    language: str
    text: str

    @property
    def location(self) -> str:
        return f"{page_name(self.page)}:{self.line}"


def page_name(page: Path) -> str:
    return page.relative_to(ROOT).as_posix()


def code_blocks(page: Path, *languages: str) -> list[CodeBlock]:
    """The page's fenced blocks in these languages, in order."""
    text = page.read_text(encoding="utf-8")
    blocks = []
    for match in _FENCED_BLOCK.finditer(text):
        if match[1] in languages:
            line = text.count("\n", 0, match.start()) + 1
            blocks.append(CodeBlock(page=page, line=line, language=match[1], text=match[2]))
    return blocks


def python_blocks(page: Path) -> list[CodeBlock]:
    """Plain Python, and interactive sessions with their output."""
    return code_blocks(page, "python", "pycon")
