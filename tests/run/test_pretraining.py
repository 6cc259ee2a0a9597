"""Runs in tokens, ramps as phases and moves to other replicas, against the naive models."""

import pickle

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.model.batching import all_batches
from tests.helpers.builders import row
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.resume_cases import changed_resumes, fewer_examples, within_simulated_rows
from tests.helpers.simulator import Simulation
from tests.run.test_changed_resumes import assert_same_counters, assert_same_place_in_the_data

MAIN = sc.Batch(1, replicas=128, accumulation=16, sequence_length=4096)
LONG = sc.Batch(1, replicas=128, accumulation=2, sequence_length=32768)
RAMP = sc.ramp(MAIN, start="2Mi tokens", step="2Mi tokens", over="30B tokens")
STAGED = sc.Run(data=sc.Data(), batch={"0 tokens": RAMP, "1.9T tokens": LONG}, length="2T tokens")

runs = testing.runs(pretraining=True)


@st.composite
def movable_runs(draw):
    """Runs that drop no sample, so that an epoch has a batch on any number of replicas."""
    run = draw(runs)
    leftover = draw(st.sampled_from(["flush", "carry"]))
    data = attrs.evolve(run.data, shards="pad", last_batch="keep", leftover=leftover)
    length = draw(st.sampled_from(["30 updates", "200 samples", "700 tokens", "60 batches"]))
    return sc.Run(data=data, batch=run.batch, length=length, rounding=run.rounding)


def sizes(batch, updates):
    plan = sc.plan(sc.Run(data=sc.Data(), batch=batch, length=sc.updates(updates)))
    return [plan.batch_at(sc.updates(done)).global_size for done in range(updates)]


@max_refusals(0.05)  # joined cadences can be too irregular to drive an optimizer
@given(runs)
def test_every_counter_and_event_is_the_simulators(run):
    with may_be_refused(), within_simulated_rows():
        naive = Simulation(run)
        plan = sc.plan(run)
        assert [row(plan.at(sc.batches(tick))) for tick in range(naive.end + 1)] == naive.positions
        assert plan.end.batches == naive.end
        assert [row(event) for event in plan.timeline()] == naive.timeline


@max_refusals(0)
@fewer_examples
@given(movable_runs(), st.data())
def test_resumes_follow_the_model(run, data):
    other_batches = st.just(run.batch) | st.sampled_from(list(all_batches(run.batch)))
    for case in changed_resumes(data.draw, run, batch=other_batches, replicas=st.integers(1, 4)):
        assert_same_counters(case)
        assert_same_place_in_the_data(case)
        for tick in case.after.updates(after=case.after.now, until=case.after.end - 1):
            assert case.plan.batch_at(sc.batches(tick)) == case.after.rows[tick]["batch"]

        stored = sc.loads(sc.dumps(case.plan.run))
        assert stored == case.plan.run == pickle.loads(pickle.dumps(stored))
        assert sc.plan(stored).end == case.plan.end
        assert str(case.answer) and str(case.plan) and case.plan.explain()


class TestSizesInTokens:
    def test_a_dataset_holds_the_whole_sequences_that_fit(self):
        run = sc.Run(
            data=sc.Data("1099 tokens"), batch=sc.Batch(1, sequence_length=100), length="3 epochs"
        )
        assert sc.plan(run).end.samples == 30

    def test_longer_sequences_read_the_same_tokens_in_an_epoch(self):
        plan = sc.plan(attrs.evolve(STAGED, data=sc.Data("1.95T tokens")))
        (epoch_end,) = plan.events["epoch_end"]
        assert plan.at(epoch_end).tokens == pytest.approx(1.95e12, abs=LONG.replicas * 32768)

    def test_an_amount_in_samples_is_a_number(self):
        assert sc.Data("52k samples") == sc.Data(52_000)
        assert sc.ramp(MAIN, start="512 samples", step=512, over="30B tokens") == RAMP

    @pytest.mark.parametrize(("rounding", "accumulation"), [("down", 2), ("nearest", 2), ("up", 3)])
    def test_a_global_batch_is_rounded_once(self, rounding, accumulation):
        fit = sc.Batch.from_global("801 tokens", micro=4, sequence_length=100, rounding=rounding)
        assert (fit.batch.accumulation, fit.wanted) == (accumulation, 8)
        assert str(fit).endswith(" from 801")

    @pytest.mark.parametrize(
        ("build", "message"),
        [
            (lambda: sc.Data("3 epochs"), "samples or tokens"),
            (lambda: sc.Data("10%"), "samples or tokens"),
            (lambda: sc.Data("0 tokens"), "at least 1"),
            (lambda: sc.Data("1B tokens", epoch="5 updates"), "1B tokens already make an epoch"),
            (lambda: sc.Batch.from_global("8Mi tokens", micro=1), "sequence_length"),
            (lambda: sc.ramp(MAIN, start="2M tokens", step=512, over="5%"), "'2Mi tokens'"),
            (lambda: sc.ramp(sc.Batch(2), start="2 tokens", step=2, over="5%"), "sequence_length"),
        ],
    )
    def test_a_bad_size_is_explained(self, build, message):
        with pytest.raises(sc.ConfigError, match=message):
            build()

    @pytest.mark.parametrize(
        ("batch", "message"),
        [(sc.Batch(1), "give the batch a sequence_length"), (LONG, "less than one sequence")],
    )
    def test_a_dataset_must_hold_a_sequence(self, batch, message):
        with pytest.raises(sc.ConfigError, match=message):
            sc.plan(sc.Run(data=sc.Data("9000 tokens"), batch=batch, length="1 epoch"))


class TestRampAsAPhase:
    @pytest.mark.parametrize("start", ["2 updates", "10 samples", "2 batches", "25%"])
    @pytest.mark.parametrize("over", ["4 updates", "50%", "4 steps"])
    def test_it_counts_from_its_phases_start(self, start, over):
        ramp = sc.ramp(sc.Batch(1, accumulation=3), start=1, step=1, over=over)
        assert sizes({"0 updates": sc.Batch(5), start: ramp}, 8) == [5, 5, 1, 1, 2, 2, 3, 3]

    def test_the_next_phase_cuts_it_short(self):
        ramp = sc.ramp(sc.Batch(1, accumulation=3), start=1, step=1, over="4 updates")
        assert sizes({"0 updates": ramp, "3 updates": sc.Batch(7)}, 6) == [1, 1, 2, 7, 7, 7]

    def test_its_sizes_count_towards_the_limit_on_phases(self):
        ramp = sc.ramp(sc.Batch(1, accumulation=6000), start=1, step=1, over="10%")
        with pytest.raises(sc.ConfigError, match="10,000 phases"):
            attrs.evolve(STAGED, batch={"0 updates": ramp, "50%": ramp})

    def test_a_later_one_cannot_count_an_optimizers_steps(self):
        ramp = sc.ramp(sc.Batch(1, accumulation=3), start=1, step=1, over="4 model steps")
        with pytest.raises(sc.NotModelled, match="in updates"):
            sizes({"0 updates": sc.Batch(5), "2 updates": ramp}, 8)


class TestOtherReplicas:
    def test_half_the_replicas_change_only_the_batches(self):
        plan = sc.plan(STAGED)
        resume = sc.resume(plan, "10B tokens", replicas=64)
        assert set(resume.changes) == {"batches"}
        assert sc.check(resume) == ()

    def test_a_batch_that_cannot_be_kept_is_reported_with_a_fix(self):
        plan = sc.plan(STAGED)
        resume = sc.resume(plan, "1T tokens", replicas=96)
        (finding,) = [found for found in sc.check(resume) if found.severity == "warning"]
        assert finding.code == "resume-batch"
        assert "2,048 to 2,016" in finding.message
        assert sc.check(sc.resume(plan, "1T tokens", **finding.changes)) == ()

    def test_moving_back_restores_the_batches(self):
        moved = sc.resume(sc.plan(STAGED), "1T tokens", replicas=96).plan
        back = sc.resume(moved, "1.5T tokens", replicas=128).plan
        assert [back.batch_at(when) for when in ("1.6T tokens", "2T tokens")] == [MAIN, LONG]

    def test_the_same_replicas_change_nothing(self):
        assert sc.resume(sc.plan(STAGED), "1T tokens", replicas=128).plan.run == STAGED

    def test_a_batch_on_other_replicas_is_pointed_to_it(self):
        plan = sc.plan(STAGED)
        changes = {"batch": attrs.evolve(MAIN, replicas=64, accumulation=32)}
        (finding,) = sc.check(sc.resume(plan, "1T tokens", **changes))
        assert sc.check(sc.resume(plan, "1T tokens", **{**changes, **finding.changes})) == ()

    def test_it_does_not_go_with_a_batch(self):
        with pytest.raises(sc.ConfigError, match="give batch or replicas"):
            sc.resume(sc.plan(STAGED), "1T tokens", batch=MAIN, replicas=64)


class TestTable:
    def phase_lines(self, subject):
        lines = [line.split() for line in str(subject).splitlines()]
        return [" ".join(words) for words in lines if {"ramp", "phase", "phases"} & set(words[:2])]

    def test_a_ramp_is_one_row(self):
        ramp, main, long = self.phase_lines(sc.plan(STAGED))
        assert "512 to 2,048 4,096 2,097,152 to 8,388,608" in ramp
        assert "93.5% 2,048 4,096 8,388,608 1 x 128 x 16" in main
        assert "5.0% 256 32,768 8,388,608 1 x 128 x 2" in long

    def test_a_resumed_plan_shows_only_what_is_to_come(self):
        plan = sc.plan(STAGED)
        assert len(self.phase_lines(sc.resume(plan, "1T tokens").plan)) == 2
        last_stage = str(sc.resume(plan, "1.95T tokens").plan)
        assert "= 256 samples, 8,388,608 tokens" in last_stage
        assert "2,048" not in last_stage

    def test_a_warm_up_that_is_over_is_left_out(self):
        optimizer = sc.Optimizer("model", lr=sc.lr.linear(1.0, warmup="100 updates"))
        plan = sc.plan(attrs.evolve(STAGED, optimizers=[optimizer]))
        assert "40 more updates" in str(sc.resume(plan, "60 updates").plan)
        assert "warm-up" not in str(sc.resume(plan, "100 updates").plan)

    def test_many_phases_never_hide_the_longest(self):
        starts = [*range(50), *range(10_000, 10_050)]
        phases = {sc.updates(start): sc.Batch(1000 + index) for index, start in enumerate(starts)}
        plan = sc.plan(sc.Run(data=sc.Data(), batch=phases, length="10050 updates"))
        lines = self.phase_lines(plan)
        assert len(lines) <= 15
        assert any(line.startswith("phase 50 to 10,000 99.0% 1,049") for line in lines)
        assert "1,049 samples" in plan.explain()
