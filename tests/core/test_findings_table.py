"""What `check` returns is a tuple, and displays as a table."""

import pickle

import stepcalc as sc
from tests.helpers.builders import simple_plan, stream_plan


def test_no_findings_are_an_empty_tuple_that_says_so():
    findings = sc.check(stream_plan())
    assert findings == ()
    assert not findings
    assert hash(findings) == hash(())
    assert repr(findings) == str(findings) == "No warnings"
    assert ">No warnings<" in findings._repr_html_()


def test_notes_alone_are_no_warnings():
    findings = sc.check(simple_plan(10, sc.Batch(1, accumulation=4)))
    assert str(findings).splitlines()[0] == "No warnings, 1 note"


def test_the_table_has_every_part_of_every_finding():
    events = {"<b>": "1000 updates", "checkpoint": "2 updates"}
    findings = sc.check(simple_plan(10, sc.Batch(1, accumulation=4), events=events))
    assert str(findings).splitlines()[0] == "2 warnings, 1 note"
    for finding in findings:
        for part in (finding.severity, finding.code, finding.message, finding.fix):
            assert part in str(findings)
    assert "&lt;b&gt;" in findings._repr_html_()
    assert "<b>" not in findings._repr_html_()

    assert findings == tuple(findings)
    assert repr(pickle.loads(pickle.dumps(findings))) == repr(findings)
