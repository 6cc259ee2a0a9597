"""Batch phases: where a part of an epoch falls, and what a resume does with them."""

import pytest

import stepcalc as sc
from stepcalc import Batch
from tests.helpers.builders import simple_plan, ticks

QUARTERS = {"0%": Batch(10), "25%": Batch(20), "50%": Batch(50), "75%": Batch(100)}
RAMP = sc.ramp(Batch(4, accumulation=4), start=8, step=4, over="4 updates")
SHORT = Batch(2048, sequence_length=4096)
LONG = Batch(100, sequence_length=32768)
BUDGET = 2 * 10**12


def warnings(subject):
    return {finding.code for finding in sc.check(subject) if finding.severity == "warning"}


def test_a_part_of_an_epoch_means_the_same_everywhere():
    optimizer = sc.Optimizer("model", lr=sc.lr.linear(1.0, on="epochs"))
    events = {"log": "0.25 epochs"}
    plan = simple_plan(100_000, QUARTERS, "1 epoch", events=events, optimizers=[optimizer])
    quarters = [2500, 3750, 4250, 4500]
    assert ticks(plan.events["log"]) == quarters
    assert plan.events["log"].to_numpy("samples").tolist() == [25_000, 50_000, 75_000, 100_000]
    assert plan.at("0.75 epochs").batches == 4250
    assert [plan.lr(sc.batches(tick)) for tick in quarters] == pytest.approx([0.75, 0.5, 0.25, 0])


def test_a_length_in_a_part_of_an_epoch_reaches_its_phases():
    plan = simple_plan(100_000, {"0%": Batch(10), "50%": Batch(100)}, "0.5 epochs")
    assert (plan.end.samples, plan.end.updates) == (50_000, 2750)


def test_a_phase_that_ends_an_epoch_fires_a_cadence_once():
    phases = {"0 updates": Batch(1), "15 updates": Batch(8)}
    data = sc.Data(22, last_batch="drop")
    plan = simple_plan(data, phases, "18 updates", events={"log": "1/8 epochs"})
    assert ticks(plan.events["log"]) == [3, 6, 9, 11, 14, 15, 16, 17, 18]


def test_many_phases_in_one_epoch_keep_their_place():
    phases = {sc.samples(100_000 * index): Batch(7 + index) for index in range(50)}
    swa = sc.SWA("4.5M samples", 0.1, every="0.1 epochs")
    optimizers = [sc.Optimizer("model", lr=1.0, swa=swa)]
    plan = simple_plan(10**7 + 19, phases, "1 epoch", optimizers=optimizers)
    assert plan.at("0.4 epochs").samples == pytest.approx(4 * 10**6, abs=200)
    assert len(plan.events["swa_average"]) == 5


def test_a_new_phase_may_end_the_epoch_that_starts_the_next_phase():
    plan = simple_plan(sc.Data(22, last_batch="drop"), Batch(1), "2 epochs")
    resume = sc.resume(plan, "18 updates", batch={"0 updates": Batch(8), "1 epoch": Batch(2)})
    assert (resume.epoch, resume.first_sample, resume.unseen_samples) == (1, 0, 4)
    assert resume.plan.end.updates == 18 + 11


def test_of_new_phases_that_have_passed_the_latest_applies():
    plan = simple_plan(10, {"0 updates": Batch(1), "15 updates": Batch(5)}, "4 epochs")
    phases = {"0 updates": Batch(1), "5 updates": Batch(3), "1 epoch": Batch(2)}
    rest = sc.resume(plan, "16 updates", batch=phases).plan
    assert rest.at("17 updates").samples - rest.start.samples == 2


@pytest.mark.parametrize("checkpoint", ["1 update", "3 updates", "10 updates"])
@pytest.mark.parametrize("keep", ["samples", "updates"])
@pytest.mark.parametrize(
    "batch",
    [
        RAMP,
        dict(RAMP.phases()),
        {
            "0%": Batch(4, accumulation=2),
            "16 samples": Batch(4, accumulation=3),
            "10 batches": Batch(4, accumulation=4),
        },
    ],
)
def test_the_ramp_in_force_changes_nothing_however_it_is_spelled(batch, keep, checkpoint):
    plan = simple_plan(None, RAMP, "1001 batches")
    resume = sc.resume(plan, checkpoint, batch=batch, keep=keep)
    assert (resume.plan.end, resume.plan.run, resume.changes) == (plan.end, plan.run, {})


def test_the_phases_in_force_do_not_undo_a_share_that_has_passed():
    phases = {"0%": Batch(1), "50%": Batch(2)}
    plan = simple_plan(None, phases, "100 updates")
    longer = sc.resume(plan, "60 updates", batch=phases, length="200 updates").plan
    again = sc.resume(longer, "70 updates", batch=phases).plan
    assert longer.end.samples == again.end.samples == 50 + 2 * 150


def test_the_batch_that_was_in_force_replaces_a_later_one():
    plan = simple_plan(None, Batch(2), "100 updates")
    changed = sc.plan(sc.resume(plan, "60 updates", batch=Batch(4)).plan.run)
    assert sc.resume(changed, "50 updates", batch=Batch(2)).plan.end == plan.end


@pytest.mark.parametrize(
    "batches",
    [
        [LONG],
        [{"0 tokens": SHORT, "1.95T tokens": LONG}],
        [Batch(1000), LONG],
        [LONG, Batch(7), SHORT],
    ],
)
def test_a_length_in_tokens_is_kept(batches):
    plan = simple_plan(None, SHORT, sc.tokens(BUDGET))
    for index, batch in enumerate(batches):
        plan = sc.resume(plan, sc.tokens(19 * 10**11 + index * 10**9), batch=batch).plan
    last_update = plan.end.tokens - plan.at(sc.updates(plan.end.updates - 1)).tokens
    assert 0 <= BUDGET - plan.end.tokens < last_update
    assert sc.plan(sc.loads(sc.dumps(plan.run))).end == plan.end


def test_kept_updates_win_over_a_length_in_tokens():
    plan = simple_plan(None, SHORT, sc.tokens(BUDGET))
    rest = sc.resume(plan, "1T tokens", batch=LONG, keep="updates").plan
    assert rest.end.updates == plan.end.updates


def with_a_longer_context(length="100k tokens"):
    """The global size stays 8, and the context grows at 90k tokens."""
    phases = {"0 tokens": Batch(8, sequence_length=16), "90k tokens": Batch(8, sequence_length=64)}
    return simple_plan(None, phases, length)


@pytest.mark.parametrize(
    "batch", [Batch(4, replicas=2), Batch(8), {"0 tokens": Batch(4), "1k tokens": Batch(2)}]
)
def test_dropping_a_phase_to_come_is_a_warning(batch):
    resume = sc.resume(with_a_longer_context(), "100 updates", batch=batch)
    assert "resume-ignored" in warnings(resume)
    assert 99_800 < resume.plan.end.tokens <= 100_000


def test_new_phases_to_come_draw_no_warning():
    phases = {"0 tokens": Batch(4, sequence_length=16), "90k tokens": Batch(4, sequence_length=64)}
    assert not warnings(sc.resume(with_a_longer_context(), "100 updates", batch=phases))


def test_only_a_phase_that_would_be_reached_counts_as_dropped():
    plan = with_a_longer_context("50k tokens")
    assert not warnings(sc.resume(plan, "100 updates", batch=Batch(4)))
    longer = sc.resume(plan, "100 updates", batch=Batch(4), length="100k tokens")
    assert warnings(longer) == {"resume-ignored"}
