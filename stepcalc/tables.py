"""Rows of text, shown as aligned columns in a terminal and as a table in a notebook."""

from __future__ import annotations

from collections.abc import Sequence

import attrs


@attrs.frozen
class Table:
    """A heading, rows of cells, and notes below. A row may be shorter than the others."""

    heading: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        columns = max(map(len, self.rows), default=0)
        # A row's last cell may run on, so it does not widen its column.
        widths = [max((len(row[i]) for row in self.rows if i < len(row) - 1), default=0) for i in range(columns)]
        lines = ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in self.rows]
        return "\n".join([self.heading, *lines, *self.notes])

    def html(self) -> str:
        """No colours are set, so the table follows a light or a dark theme."""
        from html import escape

        columns = max(map(len, self.rows), default=1)

        def line(row: Sequence[str], tag: str) -> str:
            spans = [1] * (len(row) - 1) + [columns - len(row) + 1]
            tags = [tag] + ["td"] * (len(row) - 1)
            cells = (
                f'<{tag} colspan="{span}" style="text-align:left">{escape(cell)}</{tag}>'
                for cell, span, tag in zip(row, spans, tags)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = [line(row, "th") for row in self.rows] + [line([note], "td") for note in self.notes]
        return f"<table><thead>{line([self.heading], 'th')}</thead><tbody>{''.join(body)}</tbody></table>"


class Tabular:
    """An answer that shows itself as one table, in a terminal and in a notebook."""

    __slots__ = ()

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def counted(n: int, noun: str, plural: str = "") -> str:
    """
    >>> counted(1, "batch", "batches"), counted(1221, "update")
    ('1 batch', '1,221 updates')
    """
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"
