"""The fixes that the command line prints for a Run can be applied there, and they work."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers.builders import simple_run
from tests.helpers.command_line import run

CADENCE_FLAGS = ("--every", "--times", "--new-every", "--new-times")


def findings(words):
    status, out, err = run(["check", *words, "--json"])
    assert status in (0, 1), err
    return json.loads(out)["findings"]


def as_words(flags):
    words = []
    for flag, values in flags.items():
        if values == []:
            words.append(flag)
        for value in values or []:
            words += [flag, value]
    return words


def with_changes(flags, changes):
    """The flags after a fix. A new cadence takes the place of all of that event's old ones."""
    changed = {**flags, **changes}
    prefix = "--new-" if any(flag.startswith("--new-") for flag in changes) else "--"
    events = {value.partition("=")[0] for flag in CADENCE_FLAGS for value in changes.get(flag, [])}
    for flag in (f"{prefix}every", f"{prefix}times"):
        kept = [value for value in flags.get(flag) or [] if value.partition("=")[0] not in events]
        changed[flag] = kept + changes.get(flag, []) or None
    if "--no-drop-last" in changes:
        del changed["--drop-last"]
    return changed


def one_of(*values):
    return st.sampled_from(values).map(lambda value: [value])


cadences = st.builds(
    "{}={}".format,
    st.sampled_from(["checkpoint", "validation", "log"]),
    st.sampled_from(["3 updates", "7 batches", "1 epoch", "500 updates", "4 steps"]),
)
run_flags = st.fixed_dictionaries(
    {
        "--samples": one_of("30", "100"),
        "--batch-size": one_of("4", "7"),
        "--accumulation": one_of("1", "3"),
        "--length": one_of("3 epochs", "20 updates", "40 steps", "3 samples"),
        "--lr": one_of("0.1"),
    },
    optional={
        "--drop-last": st.just([]),
        "--optimizers": one_of("2"),
        "--warmup": one_of("2 updates", "900 updates"),
        "--every": st.lists(cadences, min_size=1, max_size=3),
    },
)


def assert_fixes_work(flags):
    for finding in findings(as_words(flags)):
        assert "sc." not in finding["fix"]
        if finding["changes"]:
            after = findings(as_words(with_changes(flags, finding["changes"])))
            assert finding["message"] not in [other["message"] for other in after]


@given(run_flags)
def test_the_fixes_of_a_run_from_flags(flags):
    assert_fixes_work(flags)


@given(
    st.lists(cadences, min_size=1, max_size=2),
    st.fixed_dictionaries(
        {},
        optional={"--new-devices": one_of("3"), "--new": one_of("length=5 epochs", "lr=0.5")},
    ),
)
def test_the_fixes_of_a_resume(every, changes):
    flags = {"--samples": ["100"], "--batch-size": ["4"], "--accumulation": ["3"], "--lr": ["0.1"]}
    flags.update({"--length": ["3 epochs"], "--drop-last": [], "--every": every, "--from": ["5"]})
    assert_fixes_work({**flags, **changes})


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--length 3samples", "use --length '1 update', or a longer one."),
        ("--length 1epoch --accumulation 3", "use --leftover carry."),
        ("--length 50samples --every checkpoint=25samples", "use --rounding up, so that"),
        ("--length 50samples --every checkpoint=25samples --from 7", "--new 'length=13 updates'"),
        (
            "--length 25updates --every checkpoint=10updates",
            "use --every 'checkpoint=10 updates' --times checkpoint=1 as the cadence of",
        ),
        ("--length 25updates --every checkpoint=10updates --from 10", "--new-times checkpoint=1"),
    ],
)
def test_a_fix_reads_as_flags(flags, fix):
    assert fix in run(f"check --samples 100 --batch-size 4 {flags}")[1]


def test_rounding_up_brings_back_a_last_checkpoint():
    command = "check --batch-size 4 --length 50samples --every checkpoint=25samples"
    assert run(command)[0] == 1
    assert run(f"{command} --rounding up")[0] == 0


def set_dotted(tree, dotted, value):
    *parents, last = (int(key) if key.isdigit() else key for key in dotted.split("."))
    for key in parents:
        tree = tree[key]
    tree[last] = value


@pytest.mark.parametrize(
    "stored",
    [
        simple_run(100, sc.Batch(4, accumulation=3), "2 epochs"),
        simple_run(100, sc.Batch(4), "2 epochs", events={"checkpoint": "7 updates"}),
        simple_run(100, sc.Batch(4), "2 epochs", lr=sc.lr.cosine(0.1, warmup="900 updates")),
    ],
)
def test_the_fix_of_a_stored_run_is_an_edit_to_the_file(tmp_path, stored):
    path = tmp_path / "run.json"
    path.write_text(sc.dumps(stored))
    (finding,) = findings([str(path)])
    assert finding["fix"].startswith("in the file, set value.")

    tree = json.loads(path.read_text())
    for dotted, value in finding["changes"].items():
        set_dotted(tree, dotted, value)
    path.write_text(json.dumps(tree))
    assert findings([str(path)]) == []
