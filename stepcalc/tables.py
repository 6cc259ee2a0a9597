"""Tables of text, shown as aligned columns in a terminal and as HTML in a notebook."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

_CELL_STYLE = "text-align:left"
# A bar in the text's own colour sets a note apart from the rows.
_NOTE_STYLE = f"{_CELL_STYLE};border-left:3px solid;max-width:48em"
# Without these classes a notebook would typeset a name that has dollar signs.
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"

_IRREGULAR_PLURALS = {"batch": "batches", "process": "processes", "entry": "entries"}

_MAX_NAMES_SHOWN = 8


@attrs.frozen(repr=False)
class Table:
    """A heading, rows of cells, and notes below them.

    Attributes:
        heading: The line above the table.
        rows: The cells of each row. The first is the row's label, and a row with an empty label
            names the columns. A row may be short: its last cell then spans the other columns.
        notes: Lines below the table, such as warnings.
        columns: Names for all columns, the first included. With them no cell is a label.
    """

    heading: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    columns: Sequence[str] = ()

    def text(self) -> str:
        """The table as aligned columns."""
        rows = list(self.rows)
        if self.columns:
            rows.insert(0, self.columns)

        widths = [0 for _ in range(self._column_count)]
        for row in rows:
            # The last cell has nothing to its right, so it does not widen its column.
            for column, cell in enumerate(row[:-1]):
                widths[column] = max(widths[column], len(cell))

        lines = [self.heading]
        for row in rows:
            cells = [cell.ljust(width) for cell, width in zip(row, widths)]
            lines.append("  " + "  ".join(cells).rstrip())
        lines.extend(self.notes)
        return "\n".join(lines)

    def html(self) -> str:
        """The table as HTML. It sets no colours, so it suits a light or a dark theme."""
        head = self._html_row([self.heading], header_cells=1)
        if self.columns:
            head += self._html_row(self.columns, header_cells=len(self.columns))
        body = ""
        for row in self.rows:
            body += self._html_row(row, header_cells=self._count_header_cells(row))
        for note in self.notes:
            body += self._html_row([note], header_cells=0, style=_NOTE_STYLE)
        return f'<table class="{_NO_MATHJAX}"><thead>{head}</thead><tbody>{body}</tbody></table>'

    @property
    def _column_count(self) -> int:
        return max(1, len(self.columns), *map(len, self.rows))

    def _count_header_cells(self, row: Sequence[str]) -> int:
        if self.columns:
            return 0
        label = row[0]
        if label:
            return 1
        return len(row)

    def _html_row(self, row: Sequence[str], *, header_cells: int, style: str = _CELL_STYLE) -> str:
        from html import escape  # only notebooks pay for this import

        missing_cells = self._column_count - len(row)
        cells = ""
        for column, cell in enumerate(row):
            tag = "th" if column < header_cells else "td"
            span = ""
            if missing_cells and column == len(row) - 1:
                span = f' colspan="{missing_cells + 1}"'
            cells += f'<{tag}{span} style="{style}">{escape(cell)}</{tag}>'
        return f"<tr>{cells}</tr>"


class Tabular:
    """A base class for results that print as a table, in a terminal and in a notebook."""

    __slots__ = ()

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def pluralize(n: int, noun: str) -> str:
    """A number with its noun.

    Examples:
        >>> pluralize(1, "batch"), pluralize(2, "batch"), pluralize(1221, "update")
        ('1 batch', '2 batches', '1,221 updates')
    """
    if n != 1:
        noun = _IRREGULAR_PLURALS.get(noun, f"{noun}s")
    return f"{n:,} {noun}"


def join_truncated(names: Sequence[str]) -> str:
    """A user's keys, kept short whatever they are."""
    shown = ", ".join(name[:100] for name in names[:_MAX_NAMES_SHOWN])
    if len(names) > _MAX_NAMES_SHOWN:
        return f"{shown} and {len(names) - _MAX_NAMES_SHOWN:,} more"
    return shown


def printable(text: str, encoding: str) -> str:
    """Escape what the encoding lacks, and control characters: a file must not drive a terminal."""
    if "…".encode(encoding, "ignore").decode(encoding) != "…":
        text = text.replace("…", "...")
    text = "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )
    return text.encode(encoding, "backslashreplace").decode(encoding)
