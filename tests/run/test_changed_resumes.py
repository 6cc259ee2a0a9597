"""Resumes with changes against a naive model: the end, the counters, the data and the optimizers."""

import attrs
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import row
from tests.helpers.resume_model import batches, fewer, plain_runs, resumes, units_of


def assert_same_counters(model, plan):
    assert row(plan.end) == model.position(model.end)
    span = range(model.now, model.end + 1)
    assert [row(plan.at(sc.batches(t))) for t in span] == [model.position(t) for t in span]


@fewer
@given(plain_runs(), st.data())
def test_the_end_and_every_counter_follow_a_new_batch_or_length(run, data):
    for _, after, _, again in resumes(data, run):
        assert_same_counters(after, again.plan)


@fewer
@given(plain_runs(), st.data())
def test_phases_to_come_stay_until_a_new_batch_replaces_them(run, data):
    def phases(unit):
        later = st.dictionaries(
            testing.amounts([unit], zero=False), batches, min_size=1, max_size=3
        )
        in_order = later.map(
            lambda each: dict(sorted(each.items(), key=lambda item: item[0].value))
        )
        return st.builds(lambda first, rest: {sc.batches(0): first, **rest}, batches, in_order)

    phased = st.sampled_from(["updates", "batches", "samples", "tokens"]).flatmap(phases)
    for _, after, _, again in resumes(
        data, attrs.evolve(run, batch=data.draw(phased)), batch=batches | phased
    ):
        assert_same_counters(after, again.plan)


@fewer
@given(plain_runs(), st.data())
def test_where_the_loader_picks_up_and_what_it_never_reads(run, data):
    def reached(model, epoch):
        """How far into the data this epoch gets."""
        return model.far.rows[model.far.reach("epoch", epoch + 1)]["reached"]

    for before, after, _, again in resumes(data, run):
        here, batch = after.rows[after.now], after.run.batch
        first = here["read"] if run.data.samples else here["samples"]
        skip, odd = divmod(first, batch.micro * batch.replicas)
        assert (again.epoch, again.first_sample, again.skip_batches) == (
            here["epoch"],
            first,
            None if odd else skip,
        )
        was, unseen = before.rows[after.now], 0
        if run.data.samples and was["read"]:
            unseen = max(0, reached(before, was["epoch"]) - reached(after, was["epoch"]))
        assert (again.repeated_samples, again.unseen_samples) == (0, unseen)


@fewer
@given(plain_runs(), st.data())
def test_optimizers_keep_their_rhythms_and_global_step_counts_them(run, data):
    rhythms = testing.cadences(units_of(run.data)) | testing.cadences(["a steps"])
    repeats = st.integers(1, 3)
    optimizers = [
        sc.Optimizer("a", every=sc.updates(data.draw(repeats)), repeats=data.draw(repeats)),
        sc.Optimizer("b", every=data.draw(rhythms), repeats=data.draw(repeats)),
    ]
    run = attrs.evolve(
        run,
        optimizers=optimizers,
        global_step=data.draw(st.sampled_from(["all", "updates", ["a"]])),
    )
    for before, after, _, again in resumes(data, run):
        if after.now in after.near.stepping["b"] - before.near.stepping["b"]:
            return  # it steps at the next update instead, which this model cannot say
        assert_same_counters(after, again.plan)
        steps = [event for event in after.events() if event[1] > after.now]
        assert [row(event) for event in again.plan.timeline() if event.name != "epoch_end"] == steps
