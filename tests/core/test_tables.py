"""Tables, as text and as a notebook's HTML."""

from xml.etree import ElementTree

from stepcalc.tables import Table


def cells(table):
    rows = ElementTree.fromstring(table.html()).iter("tr")
    return [
        [(cell.tag, cell.text or "", int(cell.get("colspan", 1))) for cell in row] for row in rows
    ]


def test_labels_and_column_names_are_headers_and_short_rows_run_on():
    table = Table(
        "Heading", [("", "old", "new"), ("rate", "1", "22"), ("data", "a long remark")], ["A note."]
    )
    assert table.text().splitlines() == [
        "Heading",
        "        old  new",
        "  rate  1    22",
        "  data  a long remark",
        "A note.",
    ]
    assert cells(table) == [
        [("th", "Heading", 3)],
        [("th", "", 1), ("th", "old", 1), ("th", "new", 1)],
        [("th", "rate", 1), ("td", "1", 1), ("td", "22", 1)],
        [("th", "data", 1), ("td", "a long remark", 2)],
        [("td", "A note.", 3)],
    ]


def test_with_named_columns_no_cell_is_a_label():
    table = Table("Heading", [("4", "120")], columns=("micro", "size"))
    assert table.text().splitlines()[1:] == ["  micro  size", "  4      120"]
    assert [[tag for tag, _, _ in row] for row in cells(table)] == [
        ["th"],
        ["th", "th"],
        ["td", "td"],
    ]


def test_html_shows_names_as_they_are_and_sets_no_colour():
    odd = "<b>a & b</b>"
    table = Table(odd, [(odd, odd)], [odd])
    assert {text for row in cells(table) for _, text, _ in row} == {odd}
    assert "color" not in table.html()
