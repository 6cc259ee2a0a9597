"""Rows of text, shown as aligned columns in a terminal and as a table in a notebook."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

_NOTE = ";border-left:3px solid;max-width:48em"  # a bar in the text's colour, so that a warning is not just another row
_NO_MATHS = (
    "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset a name that has dollar signs
)
_PLURALS = {"batch": "batches", "process": "processes", "entry": "entries"}


@attrs.frozen
class Table:
    """A heading, rows of cells, and notes below. A row may be shorter than the others.

    A row's first cell is its label, and a row with no label names the columns after it.
    If the first column needs a name too, give the names as `columns`: then no cell is a label.
    """

    heading: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    columns: Sequence[str] = ()

    def text(self) -> str:
        rows = [self.columns, *self.rows] if self.columns else self.rows
        # A row's last cell may run on, so it does not widen its column.
        widths = [
            max((len(row[i]) for row in rows if i < len(row) - 1), default=0)
            for i in range(self._width)
        ]
        lines = [
            "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()
            for row in rows
        ]
        return "\n".join([self.heading, *lines, *self.notes])

    def html(self) -> str:
        """No colours are set, so the table follows a light or a dark theme."""
        from html import escape

        def line(row: Sequence[str], labels: int, style: str = "") -> str:
            cells = []
            for i, cell in enumerate(row):
                tag, spare = "th" if i < labels else "td", self._width - len(row)
                span = f' colspan="{spare + 1}"' if spare and i == len(row) - 1 else ""
                cells.append(f'<{tag}{span} style="text-align:left{style}">{escape(cell)}</{tag}>')
            return f"<tr>{''.join(cells)}</tr>"

        head = [line(row, len(row)) for row in ([self.heading], self.columns) if row]
        body = [line(row, 0 if self.columns else 1 if row[0] else len(row)) for row in self.rows]
        body += [line([note], 0, _NOTE) for note in self.notes]
        return f'<table class="{_NO_MATHS}"><thead>{"".join(head)}</thead><tbody>{"".join(body)}</tbody></table>'

    @property
    def _width(self) -> int:
        return max(1, len(self.columns), *map(len, self.rows))


class Tabular:
    """An answer that shows itself as one table, in a terminal and in a notebook."""

    __slots__ = ()

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def pluralize(n: int, noun: str) -> str:
    """A number with its noun.

    >>> pluralize(1, "batch"), pluralize(2, "batch"), pluralize(1221, "update")
    ('1 batch', '2 batches', '1,221 updates')
    """
    return f"{n:,} {noun if n == 1 else _PLURALS.get(noun, noun + 's')}"
