"""The stored format. Users have files like those in fixtures/format-1, so never rewrite them."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from tests.helpers import paths
from tests.helpers.refusals import max_refusals, may_be_refused

FILES = paths.FIXTURES / "format-1"
RUN_TEXT = (FILES / "run.json").read_text()


def load(name):
    return sc.loads((FILES / f"{name}.json").read_bytes())


def run_with_everything():
    """A run with every type of value and every kind of curve in it."""
    until = "20 updates"
    chain = sc.lr.chain(
        sc.lr.constant(0.1, warmup="1/3 epoch", until=until),
        sc.lr.linear(0.1, floor=0.01, until=until),
        sc.lr.polynomial(0.1, power=2, until=until),
        sc.lr.inverse_sqrt(0.1, timescale="5 updates", until=until),
        sc.lr.warmup_stable_decay(0.1, decay="5 updates", shape="sqrt", until=until),
        sc.lr.step_decay(0.1, every="5 updates", until=until),
        sc.lr.one_cycle(0.1, rise=1 / 3, until=until),
        sc.lr.cosine(0.1, cycles=2, on="updates"),
    )
    sawtooth = sc.lr.cyclic(0.05, period="4 updates", rise=0)
    swa = sc.SWA("90%", sawtooth, every="4 updates", batch_norm=True)
    final_batch = sc.Batch(2, replicas=2, accumulation=3, sequence_length=16)
    return sc.Run(
        data=sc.Data(1001, shards="drop", last_batch="fill", leftover="carry"),
        batch=sc.ramp(final_batch, start=4, step=4, over="10%"),
        length="3 epochs",
        optimizers=[
            sc.Optimizer("critic", lr=sc.Scheduler(chain, every="2 updates"), repeats=2, swa=swa),
            sc.Optimizer("generator", lr=1e-4, every="3 critic steps"),
        ],
        events={
            "type": sc.times(3, per="epoch"),  # the key under which the format names a class
            "checkpoint": (
                sc.at("0%", "10% of tokens")
                | sc.doubling(until="8 updates")
                | sc.every("0.5 epochs", start="1 epoch")
            ),
        },
        global_step=["generator"],
        rounding="up",
    )


def stored_plan():
    """The plan that the files were written from: that run, resumed twice with changes."""
    plan = sc.plan(run_with_everything())
    phases = {"0 updates": sc.Batch(3), "2 epochs": sc.Batch(5, accumulation=2)}
    plan = sc.resume(plan, "100 updates", batch=phases, keep="updates").plan
    return sc.resume(
        plan,
        "200 updates",
        length="4 epochs",
        lr={"generator": sc.lr.linear(1e-4)},
        events={"log": "9 steps"},
    ).plan


def test_format_1_files_still_load_and_rebuild_their_plan():
    plan = stored_plan()
    run = load("run")
    position = load("position")
    event = load("event")
    assert run == plan.run
    assert position == plan.start
    assert event == plan.events["checkpoint"][0]

    assert sc.resume(sc.plan(run), position).plan == plan
    after_event = sc.resume(sc.plan(run), event).plan
    assert list(after_event.timeline()) == list(plan.timeline(event))


def test_a_stored_change_says_which_events_were_done():
    """The run was ended after its log at update 3, which made the save before that log due."""
    plan = sc.plan(load("run-with-done"))
    log = sc.Event("log", at=3, step=3, index=0)
    save = sc.Event("save", at=3, step=3, index=0)
    assert list(sc.resume(plan, log).plan.timeline()) == [save]
    assert list(sc.resume(plan, save).plan.timeline()) == []


ENCODINGS = {
    "byte order mark": "\ufeff" + RUN_TEXT,
    "Windows line ends": RUN_TEXT.replace("\n", "\r\n"),
    "utf-16": RUN_TEXT.encode("utf-16"),
    "utf-8-sig": RUN_TEXT.encode("utf-8-sig"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_another_encoding_is_the_same_run(encoding):
    assert sc.loads(ENCODINGS[encoding]) == sc.loads(RUN_TEXT)


# A part of the message -> the input that must raise it.
BROKEN = {
    "was the file cut short": RUN_TEXT[:-40],
    "not whole JSON": "[" * 10**5,
    'no "format"': '{"global_step": 3}',
    "is 3, and this release reads 1 to 2; upg": RUN_TEXT.replace('"version": 1', '"version": 3'),
    "version is 0": RUN_TEXT.replace('"version": 1', '"version": 0'),
    "version is True": RUN_TEXT.replace('"version": 1', '"version": true'),
    "'rounding' appears twice": RUN_TEXT.replace('"rounding"', '"rounding": "down", "rounding"'),
    "lacks 'rounding' and has an unknown 'round'": RUN_TEXT.replace('"rounding"', '"round"'),
    "'os.system' is unknown": RUN_TEXT.replace('"Data"', '"os.system"'),
    "is not a fraction": RUN_TEXT.replace('"denominator": 3', '"denominator": 0'),
    r"Data\(samples=-1\)": RUN_TEXT.replace("1001", "-1"),
    "not a Run, a Position or an Event": '{"format": "stepcalc", "version": 1, "value": 3}',
    r"Event\(at='3'\)": sc.dumps(sc.Event("log", at="3", step=1, index=0)),
    "pass the file's contents": FILES,
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_says_what_is_wrong(message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.loads(BROKEN[message])


def test_a_plan_is_stored_as_its_run():
    with pytest.raises(sc.ConfigError, match=r"try plan\.run"):
        sc.dumps(stored_plan())


def slots(data):
    """Every (container, key) in some JSON data, at any depth."""
    if isinstance(data, dict):
        keys = list(data)
    elif isinstance(data, list):
        keys = range(len(data))
    else:
        return
    for key in keys:
        yield data, key
        yield from slots(data[key])


json_values = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
    st.sampled_from([[], {}, [[]]]),
)


@st.composite
def damaged_files(draw):
    """A stored file with one value replaced: by any value, or by another of the file's own."""
    name = draw(st.sampled_from(["run", "run", "run", "position", "event"]))
    document = json.loads((FILES / f"{name}.json").read_text())
    all_slots = list(slots(document))
    values_in_file = st.sampled_from([container[key] for container, key in all_slots])
    container, key = draw(st.sampled_from(all_slots))
    container[key] = copy.deepcopy(draw(json_values | values_in_file))
    return json.dumps(document)


@max_refusals(0.98)  # most damage should be refused, but not all of it
@given(damaged_files())
def test_a_damaged_file_gives_a_sound_value_or_a_short_error(text):
    with may_be_refused(sc.ConfigError):
        try:
            value = sc.loads(text)
            if isinstance(value, sc.Run):
                assert str(sc.plan(value)).startswith("Plan")
        except sc.StepcalcError as error:
            assert len(str(error)) < 2000
            raise
        assert sc.loads(sc.dumps(value)) == value
