"""The stored form. The files in fixtures/format-1 are what users have on disk: never rewrite them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers import paths

FILES = paths.FIXTURES / "format-1"
RUN = (FILES / "run.json").read_text()


def resumed_twice():
    """A run with every type of value and every kind of curve in it."""
    lr, short = sc.lr, {"until": "20 updates"}
    tour = lr.chain(
        lr.constant(0.1, warmup="1/3 epoch", **short),
        lr.linear(0.1, floor=0.01, **short),
        lr.polynomial(0.1, power=2, **short),
        lr.inverse_sqrt(0.1, timescale="5 updates", **short),
        lr.warmup_stable_decay(0.1, decay="5 updates", shape="sqrt", **short),
        lr.step_decay(0.1, every="5 updates", **short),
        lr.one_cycle(0.1, rise=1 / 3, **short),
        lr.cosine(0.1, cycles=2, on="updates"),
    )
    swa = sc.SWA(
        "90%", lr.cyclic(0.05, period="4 updates", rise=0), every="4 updates", batch_norm=True
    )
    run = sc.Run(
        data=sc.Data(1001, shards="drop", last_batch="fill", leftover="carry"),
        batch=sc.ramp(
            sc.Batch(2, replicas=2, accumulation=3, sequence_length=16), start=4, step=4, over="10%"
        ),
        length="3 epochs",
        optimizers=[
            sc.Optimizer("critic", lr=sc.Scheduler(tour, every="2 updates"), repeats=2, swa=swa),
            sc.Optimizer("generator", lr=1e-4, every="3 critic steps"),
        ],
        events={
            "type": sc.times(3, per="epoch"),
            "checkpoint": sc.at("0%", "10% of tokens")
            | sc.doubling(until="8 updates")
            | sc.every("0.5 epochs", start="1 epoch"),
        },
        global_step=["generator"],
        rounding="up",
    )
    phases = {"0 updates": sc.Batch(3), "2 epochs": sc.Batch(5, accumulation=2)}
    once = sc.resume(sc.plan(run), "100 updates", batch=phases, keep="updates").plan
    return sc.resume(
        once,
        "200 updates",
        length="4 epochs",
        lr={"generator": lr.linear(1e-4)},
        events={"log": "9 steps"},
    ).plan


def test_format_1_files_still_open_whole_and_rebuild_their_plan():
    run, position, event = (
        sc.loads((FILES / f"{kind}.json").read_bytes()) for kind in ("run", "position", "event")
    )
    plan = resumed_twice()
    assert (run, position, event) == (plan.run, plan.start, plan.events["checkpoint"][0])
    assert sc.resume(sc.plan(run), position).plan == plan
    assert list(sc.resume(sc.plan(run), event).plan.timeline()) == list(plan.timeline(event))


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + RUN, RUN.replace("\n", "\r\n"), RUN.encode("utf-16"), RUN.encode("utf-8-sig")],
    ids=type,
)
def test_another_encoding_is_the_same_run(text):
    assert sc.loads(text) == sc.loads(RUN)


BROKEN = {
    "was the file cut short": RUN[:-40],
    "not whole JSON": "[" * 10**5,
    'no "format"': '{"global_step": 3}',
    "version is 2, and this release reads 1; upgrade": RUN.replace('"version": 1', '"version": 2'),
    "version is True": RUN.replace('"version": 1', '"version": true'),
    "'rounding' appears twice": RUN.replace('"rounding"', '"rounding": "down", "rounding"'),
    "lacks 'rounding' and has an unknown 'round'": RUN.replace('"rounding"', '"round"'),
    "'os.system' is unknown": RUN.replace('"Data"', '"os.system"'),
    "is not a fraction": RUN.replace('"denominator": 3', '"denominator": 0'),
    r"Data\(samples=-1\)": RUN.replace("1001", "-1"),
    "not a Run, a Position or an Event": '{"format": "stepcalc", "version": 1, "value": 3}',
    r"Event\(at='3'\)": sc.dumps(sc.Event("log", "3", 1, 0)),
    "pass the file's contents": FILES,
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_says_what_differs(words):
    with pytest.raises(sc.ConfigError, match=words):
        sc.loads(BROKEN[words])


def test_only_three_things_are_stored():
    with pytest.raises(sc.ConfigError, match=r"try plan\.run"):
        sc.dumps(resumed_twice())


def places(value):
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places(value[key])


@given(st.data(), st.sampled_from(["run", "run", "run", "position", "event"]))
def test_any_damage_gives_a_value_or_a_stepcalc_error(data, kind):
    document = json.loads((FILES / f"{kind}.json").read_text())
    spots = list(places(document))
    atoms = (
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats()
        | st.text(max_size=5)
        | st.sampled_from([[], {}, [[]]])
    )
    holder, key = data.draw(st.sampled_from(spots))
    holder[key] = data.draw(
        atoms | st.sampled_from(spots).map(lambda spot: json.loads(json.dumps(spot[0][spot[1]])))
    )
    try:
        value = sc.loads(json.dumps(document))
        assert sc.loads(sc.dumps(value)) == value
        assert not isinstance(value, sc.Run) or str(sc.plan(value)).startswith("Plan")
    except sc.StepcalcError as error:
        assert len(str(error)) < 2000


def test_a_stored_change_says_what_was_done_before_it():
    """The run was ended after its log at update 3, which made the save before that log due."""
    plan = sc.plan(sc.loads((FILES / "run-with-done.json").read_text()))
    log, save = sc.Event("log", 3, 3, 0), sc.Event("save", 3, 3, 0)
    assert [list(sc.resume(plan, event).plan.timeline()) for event in (log, save)] == [[save], []]
