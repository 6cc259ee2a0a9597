"""`device_calls` against a search over every size, on lists of every event."""

import copy
import functools
import math
import pickle

import attrs
import numpy as np
import pytest
from hypothesis import assume, example, given, reject
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.adapters._program import Program
from stepcalc.analysis.call_boundaries import Boundaries, spacing, updates_within
from stepcalc.frameworks import lightning
from stepcalc.planning.plan import internals
from stepcalc.points import Listed
from tests.helpers.builders import drawn_plan, plan_of, steps


def host_names(plan):
    return [name for name in plan.events if name in plan.run.events or name == "swa_average"]


def places(plan, name):
    """Each event's update, counted from the plan's start."""
    return [plan.at(event).updates - plan.start.updates for event in plan.events[name]]


def inside_a_window(plan, name):
    closes = {plan.start.batches, *(event.at for event in plan.events["optimizer/model"])}
    return [event.at for event in plan.events[name] if event.at not in closes]


def least_gap(places):
    return min((b - a for a, b in zip(places, places[1:])), default=math.inf)


def maybe_resumed(draw, plan):
    if draw(st.booleans()):
        return plan
    moments = [plan.start, *plan.timeline()]
    changes = draw(st.fixed_dictionaries({}, optional={"batch": testing.batches()}))
    try:
        return sc.resume(plan, draw(st.sampled_from(moments)), **changes).plan
    except sc.StepcalcError:
        reject()


@st.composite
def plans(draw):
    """Any small run, or a longer one with sparse events, which leaves room for large calls."""
    if draw(st.booleans()):
        run = draw(testing.runs())
    else:
        grain = draw(st.sampled_from([1, 2, 6]))
        moment = st.integers(0, 20).map(lambda n: sc.updates(n * grain))
        single = st.one_of(
            st.builds(
                sc.every,
                st.integers(2, 12).map(lambda n: sc.updates(n * grain)),
                start=st.none() | moment,
            ),
            st.builds(sc.times, st.integers(1, 6), per=st.sampled_from(["run", "epoch"])),
            st.builds(sc.at, moment, moment),
        )
        cadence = single | st.builds(
            lambda rule, edge: rule | sc.at(edge), single, st.sampled_from(["0%", "100%"])
        )
        run = sc.Run(
            data=sc.Data(
                draw(st.integers(48, 300)),
                leftover=draw(st.sampled_from(["flush", "drop", "carry"])),
            ),
            batch=draw(testing.batches()),
            length=sc.updates(draw(st.integers(0, 120))),
            events=draw(
                st.dictionaries(st.sampled_from(["log", "checkpoint"]), cadence, min_size=1)
            ),
        )
    return maybe_resumed(draw, drawn_plan(run))


@st.composite
def callable_plans(draw):
    plan = draw(plans())
    assume(not any(inside_a_window(plan, name) for name in host_names(plan)))
    return plan


options = st.fixed_dictionaries(
    {
        "most": st.none() | st.integers(1, 30),
        "short_last": st.booleans(),
        "cross_epochs": st.booleans(),
    }
)


def sizes_allowed(plan, most, short_last, cross_epochs):
    length = plan.end.updates - plan.start.updates
    stops = [] if cross_epochs or "epoch_end" not in plan.events else places(plan, "epoch_end")
    stops = [stop for stop in stops if stop < length] + [length] * (not short_last)
    return [
        size
        for size in range(1, min(max(1, length), most or length + 1) + 1)
        if not any(s % size for s in stops)
    ]


def assert_sound(plan, calls, slack):
    """Each event is on the nearest boundary, within its tolerance; none is lost or merged; nothing else moves."""
    length, size, moved = plan.end.updates - plan.start.updates, calls.updates_per_call, calls.plan
    boundaries = [*range(0, length, size), length]
    assert (moved.run, moved.start, moved.end, calls.count) == (
        plan.run,
        plan.start,
        plan.end,
        len(boundaries) - 1,
    )
    furthest = {}
    for name, events in plan.events.items():
        if name not in slack:
            assert list(moved.events[name]) == list(events)
            continue
        wanted, got = places(plan, name), places(moved, name)
        assert got == [
            min(boundaries, key=lambda stop: (abs(stop - place), -stop)) for place in wanted
        ]
        assert len(set(got)) == len(got) and not inside_a_window(moved, name)
        assert [event.index for event in moved.events[name]] == [event.index for event in events]
        assert all(event.step == moved.at(event).global_step for event in moved.events[name])
        assert list(moved.events[name][:]) == [
            event for event in moved.timeline() if event.name == name
        ]
        furthest[name] = max((abs(a - b) for a, b in zip(wanted, got)), default=0)
        assert furthest[name] <= slack[name]
    assert calls.moved == {name: distance for name, distance in furthest.items() if distance}
    rest = f", then 1 of {length % size:,}" if length % size else ""
    assert f"  {length // size:,} of {size:,} update{'s' * (size > 1)}{rest}\n" in repr(calls)
    working = moved.explain()
    assert f"{plan.end.global_step:,}: " in working and working.count("each moves") == len(
        calls.moved
    )


@given(plans(), options)
def test_with_no_tolerance_the_call_is_the_largest_that_lands_on_everything(plan, options):
    names, length = host_names(plan), plan.end.updates - plan.start.updates
    binding = names + ["epoch_end"] * ("epoch_end" in plan.events and not options["cross_epochs"])
    if any(inside_a_window(plan, name) for name in binding):
        name = next(name for name in binding if inside_a_window(plan, name))
        first = inside_a_window(plan, name)[0]
        fix = "leftover='flush'" if name == "epoch_end" else "cadence in updates"
        with pytest.raises(
            sc.ConfigError, match=f"inside an accumulation window, after batch {first:,},.*{fix}"
        ):
            sc.device_calls(plan, **options)
        return
    calls = sc.device_calls(plan, **options)
    stops = [place for name in names for place in places(plan, name) if place < length]
    assert calls.updates_per_call == max(
        n for n in sizes_allowed(plan, **options) if not any(s % n for s in stops)
    )
    assert list(calls.plan.timeline()) == list(plan.timeline())
    assert_sound(plan, calls, dict.fromkeys(names, 0))


@given(callable_plans(), st.integers(0, 40), st.none() | st.integers(1, 30))
@example(
    plan_of(100, sc.Batch(1), events={"log": sc.at("1 update", "50 updates", "99 updates")}),
    30,
    None,
)
@example(
    plan_of(100, sc.Batch(1), events={"log": sc.at("0%", "33 updates", "93 updates", "100%")}),
    30,
    None,
)
def test_a_tolerance_gives_at_least_the_promised_size(plan, slack, most):
    calls, names = sc.device_calls(plan, tolerance=sc.updates(slack), most=most), host_names(plan)
    length, gaps = (
        plan.end.updates - plan.start.updates,
        [least_gap(places(plan, name)) for name in names],
    )
    assert (
        min(2 * slack + 1, *gaps, most or length, length)
        <= calls.updates_per_call
        <= (most or max(1, length))
    )
    assert calls.updates_per_call >= sc.device_calls(plan, most=most).updates_per_call
    assert_sound(plan, calls, dict.fromkeys(names, slack))


@given(callable_plans(), options, st.data())
def test_each_name_has_its_own_tolerance(plan, options, data):
    assume(
        options["cross_epochs"]
        or "epoch_end" not in plan.events
        or not inside_a_window(plan, "epoch_end")
    )
    slack, length = (
        {name: data.draw(st.integers(0, 12)) for name in host_names(plan)},
        plan.end.updates,
    )
    calls = sc.device_calls(
        plan, tolerance={name: sc.updates(n) for name, n in slack.items() if n}, **options
    )

    def suits(size, name):
        own = places(plan, name)
        exact = all(place % size == 0 or place == length - plan.start.updates for place in own)
        return exact or size <= min(2 * slack[name] + 1, least_gap(own))

    allowed = [
        size for size in sizes_allowed(plan, **options) if all(suits(size, name) for name in slack)
    ]
    assert calls.updates_per_call == max(allowed)
    assert_sound(plan, calls, slack)


@given(callable_plans(), st.data())
def test_a_tolerance_in_any_unit_holds_in_that_unit(plan, data):
    units = [
        "batches",
        "samples",
        "steps",
        f"{[*plan.end.steps][-1]} steps",
        *["epochs"] * ("epoch_end" in plan.events),
    ]
    tolerance = data.draw(testing.amounts(units, part=2))
    calls, clock = sc.device_calls(plan, tolerance=tolerance), internals(plan).clock
    read = functools.partial(clock.value_at, tolerance.unit)
    for name in host_names(plan):
        for wanted, got in zip(plan.events[name], calls.plan.events[name]):
            assert abs(read(wanted.at) - read(got.at)) <= tolerance.value
    closes = sorted({plan.start.batches, *(event.at for event in plan.events["optimizer/model"])})
    largest = max((read(b) - read(a) for a, b in zip(closes, closes[1:])), default=0)
    if largest:
        alike = sc.device_calls(plan, tolerance=sc.updates(tolerance.value // largest))
        assert calls.updates_per_call == alike.updates_per_call


@pytest.mark.parametrize(
    "tolerance", ["5.9 updates", "10 batches", "47 samples", "120 tokens", "0.05 epochs", "1%"]
)
def test_a_tolerance_rounds_down_to_whole_updates(tolerance):
    batch = sc.Batch(4, accumulation=2, sequence_length=3)
    plan = plan_of(800, batch, "5 epochs", events={"log": sc.times(7)})
    assert sc.device_calls(plan, tolerance=tolerance).updates_per_call == 11


@given(callable_plans(), st.integers(0, 10), st.data())
def test_a_resume_carries_the_moved_events_on(plan, slack, data):
    calls = sc.device_calls(plan, tolerance=sc.updates(slack))
    timeline = list(calls.plan.timeline())
    saves = [i for i, event in enumerate(timeline) if event.name in host_names(plan)]
    assume(saves)
    done = data.draw(st.sampled_from(saves))
    rest = sc.resume(calls.plan, timeline[done]).plan
    assert list(rest.timeline()) == timeline[done + 1 :]
    again = sc.device_calls(rest, most=calls.updates_per_call)
    assert again.updates_per_call == min(
        calls.updates_per_call, max(1, rest.end.updates - rest.start.updates)
    )
    assert repr(again.plan).count("in calls of") == 1


@given(
    testing.curves(),
    st.none() | testing.cadences(),
    testing.batches(),
    st.integers(0, 30),
    st.integers(1, 12),
)
def test_staleness_is_the_worst_difference_inside_a_call(curve, every, batch, done, most):
    plan = sc.resume(
        plan_of(None, batch, "30 updates", lr=sc.Scheduler(curve, every=every)), sc.updates(done)
    ).plan
    calls, rates = sc.device_calls(plan, most=most), plan.lrs()
    held = [rates[i - i % calls.updates_per_call] for i in range(len(rates))]
    assert calls.staleness() == pytest.approx(np.abs(rates - held).max(initial=0))
    assert "Device calls" in repr(calls) and "device calls" in calls.plan.explain()


def test_staleness_finds_a_short_warm_up_in_a_long_run():
    lr = sc.lr.chain(
        sc.lr.constant(0.0, until="123456789 updates"), sc.lr.constant(1.0, warmup="2 updates")
    )
    assert sc.device_calls(plan_of(None, length="1e12 updates", lr=lr), most=100).staleness() == 1.0


def test_every_epoch_length_keeps_ten_events_an_epoch():
    for epoch in range(100, 5001):
        plan, slack = (
            plan_of(epoch, sc.Batch(1), "2 epochs", events={"log": sc.times(10, per="epoch")}),
            epoch // 20,
        )
        calls = sc.device_calls(plan, tolerance=sc.updates(slack))
        got = calls.plan.events["log"].to_numpy()
        assert calls.updates_per_call >= epoch // 10
        assert (
            len(set(got)) == 20
            and not (got[:-1] % calls.updates_per_call).any()
            and got[-1] == 2 * epoch
        )
        assert np.abs(got - plan.events["log"].to_numpy()).max() <= slack


@given(
    st.integers(3000, 9000), st.integers(2, 4), st.integers(1, 3), st.integers(0, 2), st.booleans()
)
def test_patterns_too_long_to_list_give_the_same_answer(
    samples, interval, accumulation, slack, phased
):
    batch = sc.Batch(1, accumulation=accumulation)
    batch = {"0 epochs": sc.Batch(2), "2 epochs": batch} if phased else batch
    plan = plan_of(
        samples, batch, "9 epochs", events={"log": sc.every(sc.updates(interval), per="epoch")}
    )
    wanted = plan.events["log"].to_numpy("updates")
    exact = int(np.gcd.reduce(wanted[wanted < plan.end.updates]))
    calls = sc.device_calls(plan, tolerance=sc.updates(slack))
    assert calls.updates_per_call == max(exact, min(2 * slack + 1, np.diff(wanted).min()))
    assert (
        calls.moved.get("log", 0)
        == np.abs(calls.plan.events["log"].to_numpy("updates") - wanted).max()
    )


@given(
    testing.datasets(),
    testing.batches(),
    testing.batches(),
    st.integers(1, 300),
    st.integers(0, 9),
    st.data(),
)
def test_a_gap_that_shrinks_late_in_the_run_still_counts(data, early, late, interval, slack, draw):
    assume((data.samples or 48) >= 48 and not data.epoch)
    cadence = draw.draw(
        st.sampled_from(
            [sc.every(sc.samples(interval)), sc.every("9 updates") | sc.at("700 updates")]
        )
    )
    plan = plan_of(
        data, {"0 updates": early, "600 updates": late}, "800 updates", events={"log": cadence}
    )
    wanted = plan.events["log"].to_numpy("updates").tolist()
    exact = functools.reduce(math.gcd, [update for update in wanted if update < 800], 0)
    size = sc.device_calls(plan, tolerance=sc.updates(slack)).updates_per_call
    assert size == max(exact, min(2 * slack + 1, least_gap(wanted)))


@pytest.mark.parametrize(
    ("events", "options", "size"),
    [
        (
            {"log": sc.times(7, per="epoch"), "checkpoint": "1 epoch"},
            {"tolerance": "0.01 epochs"},
            201,
        ),
        ({"log": sc.times(10**7)}, {"tolerance": "1e6 samples"}, 25_000),
        (
            {"log": sc.every("600 updates") | sc.at("0%", "100%"), "checkpoint": "1000 updates"},
            {"most": 150},
            100,
        ),
        ({"log": "1e5 samples"}, {"tolerance": "100 updates"}, 201),
        ({"log": "100003 samples"}, {"tolerance": "1 epoch"}, 3125),
        ({}, {"most": 10**6, "short_last": False}, 247),  # times the prime 1,012,145,749
        ({}, {"cross_epochs": False}, 10_000),
    ],
)
def test_a_trillion_batches_are_not_listed(events, options, size):
    plan = plan_of(
        319_999,
        sc.Batch(8, accumulation=4),
        "250000000003 updates",
        events=events,
        lr=sc.lr.cosine(1.0),
    )
    calls = sc.device_calls(plan, **options)
    assert calls.updates_per_call == size
    for name in events:
        wanted, got = plan.events[name], calls.plan.events[name]
        assert len(got) == len(wanted)
        far = [each[-1001:-1].to_numpy("updates") for each in (wanted, got)]
        assert not (far[1] % size).any() and np.abs(far[0] - far[1]).max() <= size // 2
    assert f"{size:,} updates" in repr(calls)


def test_events_with_no_short_period_are_settled_by_their_cadence():
    plan = plan_of(
        1_281_167, sc.Batch(8, accumulation=4), "1e12 batches", events={"log": "100000 samples"}
    )
    calls = sc.device_calls(plan, tolerance="5 updates")
    assert (sc.device_calls(plan).updates_per_call, calls.updates_per_call, calls.moved) == (
        1,
        11,
        {"log": 5},
    )


def test_a_framework_keeps_its_labels_and_its_findings():
    plan = lightning.plan(
        trainer={"max_epochs": 2, "log_every_n_steps": 50}, dataloader={"dataset_size": 101}
    )
    calls = sc.device_calls(plan, tolerance={"checkpoint": "25 updates"})
    assert calls.updates_per_call == 50 and calls.plan.run is None
    assert list(calls.plan.events["log"]) == list(plan.events["log"])
    assert [event.at for event in calls.plan.events["checkpoint"]] == [100, 202]
    assert sc.check(calls.plan) == sc.check(plan)


def test_the_answer_is_a_value():
    plan = plan_of(101, sc.Batch(1), events={"log": sc.times(4)})
    calls = sc.device_calls(plan, tolerance="5 updates")
    for twin in (
        pickle.loads(pickle.dumps(calls)),
        copy.deepcopy(calls),
        sc.device_calls(plan, tolerance="5 updates"),
    ):
        assert (twin, hash(twin), steps(twin.plan.events["log"])) == (
            calls,
            hash(calls),
            [22, 55, 77, 101],
        )
    assert calls.plan not in (plan, sc.device_calls(plan, tolerance="4 updates").plan)
    assert "<table" in calls._repr_html_()
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        calls.updates_per_call = 1
    with pytest.raises(sc.NotModelled, match="device calls"):
        sc.resume(calls.plan, "22 updates", length="2 epochs")


def test_check_judges_the_moved_events_but_not_the_moves():
    events = {"log": sc.every("20 updates", per="epoch"), "checkpoint": "99 updates"}
    plan = plan_of(100, sc.Batch(1), "2 epochs", events=events)
    assert [finding.code for finding in sc.check(plan)] == ["no-final-checkpoint"]
    calls = sc.device_calls(plan, tolerance="6 updates")
    assert steps(calls.plan.events["checkpoint"]) == [104, 200]
    assert sc.check(calls.plan) == ()


@pytest.mark.parametrize(
    ("options", "limited_by", "reason"),
    [
        ({}, ("log",), "'log' falls on multiples of 14"),
        ({"tolerance": "99 updates"}, ("log",), "'log' falls on multiples of 14"),
        ({"most": 10}, ("log", "most"), "most=10"),
        ({"short_last": False}, ("log", "short_last"), "there are 100 updates"),
        (
            {"cross_epochs": False, "tolerance": "9 updates"},
            ("log", "cross_epochs"),
            "epochs end on multiples of 50",
        ),
    ],
)
def test_it_says_what_limited_the_size(options, limited_by, reason):
    calls = sc.device_calls(
        plan_of(100, length="2 epochs", events={"log": "14 updates"}), **options
    )
    assert calls.limited_by == limited_by and reason in repr(calls)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 5}, "has no unit"),
        ({"tolerance": {"logs": "1 update"}}, "did you mean 'log'"),
        ({"tolerance": {"epoch_end": "1 update"}}, "that can move"),
        ({"tolerance": "9 tokens"}, "sequence_length"),
        ({"most": 0}, "most=0"),
        ({"short_last": "no"}, "short_last"),
        ({"cross_epochs": None}, "cross_epochs"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.device_calls(plan_of(events={"log": "2 updates"}), **options)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 9))
def test_calls_end_at_each_multiple_from_the_start_and_at_the_end(first, length, size):
    ends = Boundaries(first, first + length, size).ends
    assert [ends.nth(k + 1) for k in range(ends.size)] == [
        min(first + length, n + size) for n in range(first, first + length, size)
    ]


def test_staleness_is_sampled_from_the_first_call_to_the_last():
    """This curve is steepest at its very end, and each call is too long to look at in full."""
    total, size = 2000 * 100, 100
    plan = plan_of(
        None,
        sc.Batch(1),
        sc.updates(total),
        lr=sc.lr.polynomial(1.0, power=0.5, until=sc.updates(2 * total)),
    )
    rates = plan.lrs().reshape(-1, size)
    assert sc.device_calls(plan, most=size).staleness() == abs(rates - rates[:, :1]).max()


def test_errors_about_device_calls_name_the_argument_and_the_way_out():
    plan = plan_of(101, sc.Batch(1), events={"log": sc.times(4)})
    with pytest.raises(
        sc.ConfigError, match=r"device_calls\(tolerance=\{'logs': ...\}\).*did you mean 'log'"
    ):
        sc.device_calls(plan, tolerance={"logs": "1 update"})
    calls = sc.device_calls(
        lightning.plan(trainer={"max_epochs": 1}, dataloader={"dataset_size": 100})
    )
    with pytest.raises(
        sc.ConfigError, match="resume on the plan that the device calls were made from"
    ):
        sc.resume(calls.plan, "50 updates")


@given(
    testing.batches(),
    testing.batches(),
    st.integers(5, 30),
    st.integers(0, 9),
    st.integers(1, 40),
    st.booleans(),
)
def test_a_tolerance_in_epochs_counts_the_update_that_covers_most_of_one(
    early, late, samples, done, share, carry
):
    data = sc.Data(samples, leftover="carry" if carry else "flush")
    whole = plan_of(data, {"0 updates": early, "4 updates": late}, "9 updates")
    plan, tolerance = sc.resume(whole, sc.updates(done)).plan, sc.epochs(share / 8)
    closes = [
        internals(plan).clock.value_at("epochs", plan.at(sc.updates(n)).batches)
        for n in range(done, 10)
    ]
    largest = max((b - a for a, b in zip(closes, closes[1:])), default=None)
    assert updates_within(tolerance, plan) == (tolerance.value // largest if largest else 0)


def test_a_tolerance_in_steps_that_no_longer_rise_allows_any_move():
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every=sc.at("1 update"))]
    rest = sc.resume(plan_of(None, length="30 updates", optimizers=optimizers), "10 updates").plan
    assert [updates_within(sc.steps(n, "b"), rest) for n in (0, 1)] == [0, 20]


def test_the_rest_of_a_run_is_measured_from_its_own_start():
    rest = sc.resume(
        plan_of(None, length="30 updates", events={"log": sc.at("30 updates")}), "10 updates"
    ).plan
    assert sc.device_calls(rest, most=25).limited_by == ()
    assert "there are 20 updates" in repr(sc.device_calls(rest, most=7, short_last=False))
    assert spacing(Listed([30]), 10, 30) == (0, 20) and spacing(Listed([29]), 10, 30) == (19, 20)
    assert spacing(Listed([10, 15]), 10, 30) == (5, 5)


def test_a_gap_after_the_first_events_counts_once_a_resume_has_changed_the_cadence():
    plan = plan_of(None, length="900 updates", events={"log": sc.every("20 updates")})
    late = sc.every("20 updates", start="21 updates") | sc.at("804 updates")
    rest = sc.resume(plan, plan.start, events={"log": late}).plan
    assert [sc.device_calls(rest, tolerance=sc.updates(t)).updates_per_call for t in (1, 2, 9)] == [
        3,
        3,
        3,
    ]


def test_the_moved_plan_keeps_the_findings_and_the_retention_of_its_origin():
    events = {"log": sc.every("40 updates", per="epoch"), "checkpoint": "60 updates"}
    plan = plan_of(100, sc.Batch(1), "2 epochs", events=events)
    assert {each.code for each in sc.check(sc.device_calls(plan).plan)} == {
        "uneven-cadence",
        "no-final-checkpoint",
    }
    fit = lightning.plan(trainer={"max_epochs": 3}, dataloader={"dataset_size": 100})
    assert steps(sc.on_disk(sc.device_calls(fit).plan)) == [300]


@pytest.mark.parametrize("done", [0, 10**9])
@pytest.mark.parametrize("offset", [10**6 - 2, 10**6 - 1, 10**6 + 50])
def test_staleness_sees_a_step_in_the_curve_wherever_it_falls_in_a_call(done, offset):
    lr = sc.lr.chain(sc.lr.constant(0.0, until=sc.updates(done + offset)), sc.lr.constant(1.0))
    rest = sc.resume(plan_of(None, length="1e12 updates", lr=lr), sc.updates(done)).plan
    assert sc.device_calls(rest, most=100).staleness() == 1.0


def test_a_compiled_program_counts_its_calls_from_its_own_start():
    plan = plan_of(None, {"0 updates": sc.Batch(2), "13 updates": sc.Batch(3)}, "13 updates")
    program = Program.of(sc.device_calls(sc.resume(plan, "1 update").plan, most=4), 0, 1)
    assert program.samples_after(plan.at("5 updates")) == 16
    assert program.resume(plan.run, 4, plan.at("5 updates")).plan.start.updates == 5
    with pytest.raises(sc.ConfigError, match="from other calls"):
        program.resume(plan.run, 4, plan.at("3 updates"))
    with pytest.raises(sc.ConfigError, match="the last call has 1 update of 4"):
        Program.of(sc.device_calls(plan, most=4), 0, 1)
