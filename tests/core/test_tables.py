"""Tables, as text and as a notebook's HTML."""

from xml.etree import ElementTree

from stepcalc.tables import Table


def html_cells(table):
    """Each row's cells, as (tag, text, columns spanned)."""
    rows = []
    for row in ElementTree.fromstring(table.html()).iter("tr"):
        rows.append([(cell.tag, cell.text or "", int(cell.get("colspan", 1))) for cell in row])
    return rows


def test_labels_and_column_names_are_headers_and_a_short_row_spans_the_rest():
    rows = [("", "old", "new"), ("lr", "1", "22"), ("data", "a long remark")]
    table = Table("Heading", rows, notes=["A note."])
    assert table.text().splitlines() == [
        "Heading",
        "        old  new",
        "  lr    1    22",
        "  data  a long remark",
        "A note.",
    ]
    assert html_cells(table) == [
        [("th", "Heading", 3)],
        [("th", "", 1), ("th", "old", 1), ("th", "new", 1)],
        [("th", "lr", 1), ("td", "1", 1), ("td", "22", 1)],
        [("th", "data", 1), ("td", "a long remark", 2)],
        [("td", "A note.", 3)],
    ]


def test_with_named_columns_no_cell_is_a_label():
    table = Table("Heading", [("4", "120")], columns=("micro", "size"))
    assert table.text().splitlines() == ["Heading", "  micro  size", "  4      120"]
    assert html_cells(table) == [
        [("th", "Heading", 2)],
        [("th", "micro", 1), ("th", "size", 1)],
        [("td", "4", 1), ("td", "120", 1)],
    ]


def test_html_escapes_names_and_sets_no_colour():
    markup = "<b>a & b</b>"
    table = Table(markup, [(markup, markup)], notes=[markup])
    texts = {text for row in html_cells(table) for _, text, _ in row}
    assert texts == {markup}
    assert "color" not in table.html()
