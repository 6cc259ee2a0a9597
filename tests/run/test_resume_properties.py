"""Laws of resuming, with and without changes."""

import attrs
import pytest
from hypothesis import assume, given, reject
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers import simulator
from tests.helpers.builders import drawn_plan, row, run_of

fractions = st.fractions(0, 1)
keeps = st.sampled_from(["samples", "updates"])


def an_update(plan, fraction):
    return plan.at(
        sc.updates(plan.start.updates + int((plan.end.updates - plan.start.updates) * fraction))
    )


def story(plan):
    rates = {
        each.name: plan.lrs(each.name).round(9).tolist()
        for each in plan.run.optimizers
        if each.lr is not None
    }
    return plan.start, plan.end, list(plan.timeline()), rates


@st.composite
def changes(draw, plan):
    """Arguments of a resume that changes something, for a run of any kind."""
    longer = sc.updates(plan.end.updates + draw(st.integers(0, 9)))
    some = {
        "batch": testing.batches(),
        "length": st.sampled_from([longer, sc.updates(plan.end.updates // 2)]),
        "keep": keeps,
        "events": st.dictionaries(st.sampled_from(["log", "new"]), testing.cadences()),
    }
    return draw(st.fixed_dictionaries({}, optional=some))


def resumed(plan, checkpoint, **changes):
    try:
        return sc.resume(plan, checkpoint, **changes)
    except sc.ConfigError as error:
        assume("an epoch has no batch" not in str(error) and "already past" not in str(error))
        raise
    except sc.NotModelled:
        reject()


@given(testing.runs())
def test_an_unchanged_resume_is_the_rest_of_the_run_from_every_update(run):
    plan = drawn_plan(run)
    timeline = list(plan.timeline())
    for update in range(min(plan.end.updates, 25) + 1):
        position = plan.at(sc.updates(update))
        again = sc.resume(plan, position)
        assert (again.plan.start, again.plan.end, again.plan.run, again.changes) == (
            position,
            plan.end,
            run,
            {},
        )
        assert list(again.plan.timeline()) == [
            event for event in timeline if event.at > position.batches
        ]
        assert (again.repeated_samples, again.unseen_samples) == (0, 0)
        for name in (each.name for each in run.optimizers if each.lr is not None):
            assert again.plan.lrs(name).tolist() == plan.lrs(name)[position.steps[name] :].tolist()


@given(testing.runs(), fractions)
def test_a_resume_from_an_event_goes_on_with_the_next_one(run, fraction):
    plan = drawn_plan(run)
    timeline = list(plan.timeline())
    assume(timeline)
    k = int((len(timeline) - 1) * fraction)
    again = sc.resume(plan, timeline[k])
    assert list(again.plan.timeline()) == list(plan.timeline(timeline[k])) == timeline[k + 1 :]
    assert again.plan.start == plan.at(sc.updates(plan.at(timeline[k]).updates))
    assert again.repeated_samples == plan.at(timeline[k]).samples - again.plan.start.samples
    for name, events in again.plan.events.items():
        assert list(events[:]) == [event for event in timeline[k + 1 :] if event.name == name]


@given(testing.runs(), st.data())
def test_two_resumes_equal_one(run, data):
    plan = drawn_plan(run)
    first, change = an_update(plan, data.draw(fractions)), data.draw(changes(plan))
    rest = sc.resume(plan, first).plan
    second = an_update(rest, data.draw(fractions))
    assert story(resumed(rest, second, **change).plan) == story(
        resumed(plan, second, **change).plan
    )


@given(testing.runs(), st.data())
def test_a_change_to_what_already_holds_changes_nothing(run, data):
    plan = drawn_plan(run)
    position = an_update(plan, data.draw(fractions))
    assert story(resumed(plan, position, length=run.length).plan) == story(
        sc.resume(plan, position).plan
    )


@given(testing.runs(), st.data())
def test_any_chain_of_changes_keeps_the_past_and_can_be_rebuilt(run, data):
    plan = drawn_plan(run)
    happened, rebuilt = [], plan
    for _ in range(data.draw(st.integers(1, 3))):
        timeline = list(plan.timeline())
        saves = [
            event
            for event in timeline
            if plan.at(event).batches == plan.at(sc.updates(plan.at(event).updates)).batches
        ]
        if not saves:
            break
        checkpoint = saves[int((len(saves) - 1) * data.draw(fractions))]
        happened += timeline[: timeline.index(checkpoint) + 1]
        again = resumed(plan, checkpoint, **data.draw(changes(plan)))
        cut = again.plan.start.epoch > plan.at(checkpoint).epoch
        for each in run.optimizers:
            if each.lr is not None and not cut and not each.swa:
                assert again.plan.lr(again.plan.start, each.name) == pytest.approx(
                    plan.lr(checkpoint, each.name), abs=1e-7
                )
        assert str(again).startswith("Resume") and sc.check(again) is not None
        plan = again.plan
        rebuilt = sc.plan(sc.loads(sc.dumps(plan.run)))
        assert story(sc.resume(rebuilt, sc.loads(sc.dumps(checkpoint))).plan) == story(plan)
        assert sorted(map(row, rebuilt.timeline())) == sorted(
            map(row, [*happened, *plan.timeline()])
        )
    for name, events in rebuilt.events.items():
        if not name.startswith("optimizer/"):
            assert len({event.at for event in events}) == len(events)
    assert rebuilt.end.updates == len({event.at for event in rebuilt.events["optimizer/model"]})


@given(
    testing.datasets(),
    st.integers(48, 90),
    st.lists(st.tuples(testing.batches(), fractions), min_size=2, max_size=4),
)
def test_each_sample_is_read_once_an_epoch_across_any_chain_of_batches(rules, samples, chain):
    data, batch = attrs.evolve(rules, samples=samples, epoch=None), chain[0][0]
    plan, phases, read = sc.plan(run_of(data, batch, "3 epochs")), {sc.batches(0): batch}, {}
    epoch = first = 0
    for new, fraction in chain[1:]:
        position = an_update(plan, fraction)
        if position.batches in (plan.start.batches, plan.end.batches):
            continue
        read_from(
            data, batch, epoch, first, position.batches - plan.start.batches, read
        )  # told only where to start
        again = sc.resume(plan, position, batch=new)
        plan, batch, epoch, first = again.plan, new, again.epoch, again.first_sample
        phases[sc.batches(position.batches)] = batch
        assert first == len(read.get(epoch, []))
    read_from(data, batch, epoch, first, plan.end.batches - plan.start.batches, read)
    assert sorted(read) == [0, 1, 2] and plan.end.epoch == 3
    for order in read.values():
        assert order == list(range(len(order)))
        assert len(order) == samples or "drop" in (data.shards, data.last_batch, data.leftover)
    assert row(plan.end) == simulator.Simulation(run_of(data, phases, "3 epochs")).positions[-1]


def read_from(data, batch, epoch, first, count, read):
    while count:
        batches = simulator.deal(
            data, range(first, data.samples), batch.micro, batch.replicas, batch.accumulation
        )[:count]
        read.setdefault(epoch, []).extend(
            sample for each in batches for sample in each if sample is not None
        )
        epoch, first, count = epoch + 1, 0, count - len(batches)


@given(
    st.sampled_from([None, 60, 100]),
    testing.batches(),
    fractions,
    keeps,
    st.sampled_from(["down", "up"]),
)
def test_a_new_batch_keeps_the_total_that_was_chosen(samples, batch, fraction, keep, rounding):
    batch = attrs.evolve(batch, replicas=1)  # so that nothing is padded
    plan = sc.plan(run_of(samples, sc.Batch(5, accumulation=2), "24 updates", rounding=rounding))
    end = sc.resume(plan, an_update(plan, fraction), batch=batch, keep=keep).plan.end
    over = (end.samples - 240) * (1 if rounding == "up" else -1)
    assert end.updates == 24 if keep == "updates" else 0 <= over < batch.global_size


@st.composite
def upsetting_resumes(draw, plan):
    """A checkpoint anywhere, and changes that often end the run or an epoch right there."""
    checkpoint = draw(st.sampled_from([plan.start, *plan.timeline()]))
    checkpoint = draw(st.sampled_from([checkpoint, plan.at(checkpoint)]))
    now = plan.at(checkpoint).updates
    some = {
        "batch": testing.batches(),
        "length": st.sampled_from([sc.updates(now), sc.updates(now + 5)]),
    }
    return checkpoint, draw(st.fixed_dictionaries({}, optional=some))


@given(
    st.sampled_from(["flush", "carry", "drop"]),
    st.integers(48, 70),
    testing.batches(),
    st.lists(
        st.sampled_from(["1 epoch", "1 update", "3 batches", sc.times(3), sc.at("100%")]),
        min_size=2,
        max_size=4,
    ),
    st.data(),
)
def test_the_stored_run_and_any_later_event_go_on_with_the_next_one(
    leftover, samples, batch, cadences, data
):
    rules = sc.Data(samples, last_batch="drop", leftover=leftover)
    plan = sc.plan(run_of(rules, batch, "2 epochs", events=dict(zip("abcd", cadences))))
    for _ in range(3):
        checkpoint, change = data.draw(upsetting_resumes(plan))
        again = resumed(plan, checkpoint, **change)
        plan, timeline = again.plan, list(again.plan.timeline())
        rebuilt = sc.plan(sc.loads(sc.dumps(plan.run)))
        for k, event in enumerate(timeline[:8]):
            assert [list(sc.resume(each, event).plan.timeline()) for each in (plan, rebuilt)] == [
                timeline[k + 1 :]
            ] * 2
        if isinstance(checkpoint, sc.Event):
            twin = sc.resume(rebuilt, checkpoint)
            assert (twin.plan, twin.repeated_samples) == (plan, again.repeated_samples)


@given(
    st.integers(1, 6),
    st.integers(1, 12),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=5),
)
def test_times_spreads_what_is_left_of_it_whenever_the_end_moves(n, end, chain):
    plan = sc.plan(
        run_of(None, sc.Batch(1, accumulation=2), sc.updates(end), events={"save": sc.times(n)})
    )
    now, fires = 0, {-(-k * end // n) for k in range(1, n + 1)}
    for ahead, rest in chain:
        now = min(now + ahead, end)
        if now + rest != end:
            end, fires = now + rest, {update for update in fires if update <= now}
            left = n - len(fires)
            fires |= {now - (-k * rest // left) for k in range(1, left + 1)} - {0}
        plan = sc.resume(plan, sc.updates(now), length=sc.updates(end)).plan
        assert [event.step for event in sc.plan(plan.run).events["save"]] == sorted(fires)
