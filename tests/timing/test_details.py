"""Small timings whose every figure can be worked out by hand."""

from datetime import timedelta

import pytest

import stepcalc as sc
from stepcalc.frameworks import lightning, transformers
from tests.helpers.builders import stream_plan
from tests.timing.test_advice import best_interval, fit, megatron_plan, saving, timed


def seconds(number):
    return timedelta(seconds=number)


def warnings_of(timing):
    return {finding.code: finding for finding in sc.check(timing)}


def test_the_table_of_intervals():
    options = best_interval(stream_plan(20), pauses={"checkpoint": "2 s"}, job_limit="10 s")
    heading, _, *lines = str(options).splitlines()
    assert heading == "The best checkpoint interval is 8 updates"
    assert lines[:7] == [
        "  2        48 s   +100.0%  5     16.7%  41.7%",
        "  4        46 s   +91.7%   5     34.8%  21.7%",
        "  6        30 s   +25.0%   3     13.3%  20.0%",
        "  8        24 s   best     3     0.0%   16.7%",
        "  10       does not finish",
        "  16       does not finish",
        "  20       does not finish",
    ]
    assert "For that, use events={'checkpoint': sc.every('8 updates')}." in lines
    assert "Every 7 updates allows for a run that is 2% slower" in str(options)
    assert lines[-1].startswith("Assumed: each job starts as the one before ends")


@pytest.mark.parametrize(
    "keywords",
    [{"job_limit": "10.5 s"}, {"job_limit": "10 s", "save_on_exit": True}],
    ids=["time to spare", "saves on exit"],
)
def test_the_best_interval_needs_no_safer_one(keywords):
    options = best_interval(stream_plan(20), pauses={"checkpoint": "2 s"}, **keywords)
    assert "just before it is killed" not in str(options)


def test_each_of_the_plans_assumptions_stands_unless_the_timing_applies_it():
    plan = megatron_plan(exit_duration_in_mins=50)
    applied = [text for text in plan.assumptions if "exit_duration_in_mins" in text]
    assert len(applied) == 1
    assert not set(applied) & set(timed(plan).assumptions)

    plan = transformers.plan(args={"max_steps": 10}, dataset_size=100)
    assert plan.assumptions
    assert set(plan.assumptions) <= set(timed(plan).assumptions)


def test_a_save_on_exit_with_no_pause_is_assumed_once():
    keywords = {"job_limit": "8 s", "save_on_exit": True}
    assert "no pause for checkpoint" in timed(stream_plan(20), **keywords).assumptions
    assert "no pause for checkpoint" in timed(saving(5, 20), **keywords).assumptions
    assert timed(stream_plan(20)).assumptions == ()


def test_a_job_that_cannot_reach_its_save_counts_its_startup():
    with pytest.raises(sc.ConfigError, match="from update 0, the next one is saved after 23 s"):
        timed(saving(20, 40), startup="3 s", job_limit="10 s")


def test_the_longest_of_several_pauses_is_named():
    plan = stream_plan(1000, events={"validation": "10 updates", "sample": "100 updates"})
    pauses = {"validation": "2 s", "sample": "3 s"}
    finding = warnings_of(timed(plan, pauses=pauses))["long-pauses"]
    assert "The most goes on 'validation': 100 x 2 s" in finding.message
    # A fiftieth of 1,000 s has room for ten validations.
    assert finding.changes == {"events": {**plan.run.events, "validation": sc.every("100 updates")}}


def test_a_resumed_run_spreads_its_pauses_over_what_is_left():
    plan = stream_plan(1500, events={"validation": "10 updates"})
    rest = sc.resume(plan, "500 updates").plan
    finding = warnings_of(timed(rest, pauses={"validation": "2 s"}))["long-pauses"]
    assert "100 updates" in finding.fix


@pytest.mark.parametrize(
    ("name", "pause", "fix"),
    [
        ("validation", "30 s", "make 'validation' quicker"),
        ("optimizer/model", "1 s", "make 'optimizer/model' quicker"),
    ],
)
def test_a_pause_that_no_interval_can_thin_out(name, pause, fix):
    plan = stream_plan(100, events={"validation": "10 updates"})
    assert fix in warnings_of(timed(plan, pauses={name: pause}))["long-pauses"].fix


def test_a_framework_with_no_argument_for_an_event_gets_the_interval_in_words():
    plan = megatron_plan(log_interval=10)
    finding = warnings_of(timed(plan, pauses={"log": "2 s"}))["long-pauses"]
    assert finding.fix == "run 'log' every 100 updates, or make it quicker."


def test_a_tenth_of_the_time_is_not_yet_much():
    plan = stream_plan(90, events={"validation": "9 updates"})
    assert not warnings_of(timed(plan, pauses={"validation": "1 s"}))
    assert warnings_of(timed(plan, pauses={"validation": "1.01 s"}))


def test_speeds_may_be_given_in_any_order():
    speeds = {"60 updates": "3 s/update", "0 updates": "1 s/update", "30 updates": "2 s/update"}
    assert sc.timing(stream_plan(100), speed=speeds).total == seconds(30 + 60 + 120)


def test_a_speed_cannot_start_at_a_unit_that_the_plan_lacks():
    speeds = {"0 updates": "1 s/update", "5 tokens": "2 s/update"}
    with pytest.raises(sc.ConfigError, match=r"speed.*tokens"):
        sc.timing(stream_plan(100), speed=speeds)


def test_a_bad_speed_names_its_argument():
    with pytest.raises(sc.ConfigError, match=r"timing\(speed="):
        sc.timing(stream_plan(100), speed="fast")


def test_times_round_to_the_nearest_microsecond_and_come_back():
    timing = sc.timing(saving(2, 12), speed="7 updates/s", job_limit="0.7 s")
    assert timing.elapsed("1 updates") == timedelta(microseconds=142_857)
    assert timing.elapsed("4 updates") == timedelta(microseconds=571_429)
    for updates in range(13):
        assert timing.at(timing.elapsed(sc.updates(updates))).updates == updates


def test_a_window_that_is_under_way_is_not_counted_yet():
    run = sc.Run(data=sc.Data(), batch=sc.Batch(1, accumulation=4), length="5 updates")
    by_update = timed(sc.plan(run))
    assert [by_update.at(seconds(time)).batches for time in (0.5, 1.5, 2.5)] == [0, 4, 8]
    by_batch = sc.timing(sc.plan(run), speed="1 s/batch")
    assert [by_batch.at(seconds(time)).batches for time in (0.5, 1.5, 2.5)] == [0, 1, 2]


def test_a_job_runs_the_batches_of_an_open_window_again():
    batch = sc.Batch(1, accumulation=4)
    events = {"checkpoint": "7 batches"}
    plan = sc.plan(sc.Run(data=sc.Data(), batch=batch, length="3 updates", events=events))
    timing = sc.timing(plan, speed="1 s/batch", startup="2 s", job_limit="10 s")
    # The second job starts at 10 s, and trains from batch 4 at 12 s.
    moments = [timing.at(seconds(time + 0.5)).batches for time in range(10, 17)]
    assert moments == [4, 4, 4, 5, 6, 7, 8]


def test_events_with_no_short_period_are_listed_once():
    periods = (100_003, 100_019, 100_043)
    cadence = sc.every(sc.updates(periods[0]))
    for period in periods[1:]:
        cadence |= sc.every(sc.updates(period))
    plan = stream_plan(10**8, events={"validation": cadence})
    count = sum(10**8 // period for period in periods)
    assert timed(plan, pauses={"validation": "1 s"}).total == seconds(10**8 + count)


def test_a_budget_that_was_spent_before_the_resume_leaves_nothing():
    rest = lightning.resume(fit(max_time="00:00:10:00"), {"global_step": 700}).plan
    assert timed(rest).total == seconds(0)


def test_the_mean_startup_under_failures_is_that_of_a_few_jobs():
    keywords = {"pauses": {"checkpoint": "1 s"}, "job_limit": "12 s", "save_on_exit": True}
    timing = timed(stream_plan(20), startup="1 s", mtbf="1000 h", **keywords)
    mean = {part: round(time.total_seconds()) for part, time in timing.breakdown.items()}
    assert mean == {"training": 20, "pauses": 1, "startup": 2, "lost": 0}


@pytest.mark.parametrize(
    ("length", "tokens"), [(10, "1,000"), (10**4, "1M"), (10**7, "1B"), (10**10, "1T")]
)
def test_the_table_gives_the_tokens_that_are_left_to_train(length, tokens):
    batch = sc.Batch(1, sequence_length=100)
    plan = sc.plan(sc.Run(data=sc.Data(), batch=batch, length=sc.updates(length + 5)))
    rest = sc.resume(plan, "5 updates").plan
    assert f"{length:,} updates ({tokens} tokens)" in str(timed(rest))


def test_a_restart_from_a_save_on_exit_has_the_frameworks_faults_too():
    timing = timed(fit(), job_limit="1 h", save_on_exit=True)
    message = warnings_of(timing)["resume-data"].message
    assert message.startswith("Each restart will repeat or skip data, as from step 3,600.")


def test_a_fix_that_changes_an_argument_is_one_that_clears_the_restarts():
    args = {"max_steps": 100, "save_steps": 10, "ignore_data_skip": True}
    plan = transformers.plan(args=args, dataset_size=10**4)
    finding = warnings_of(timed(plan, job_limit="41 s"))["resume-data"]
    assert finding.changes == {"ignore_data_skip": False}


def test_a_failure_that_the_median_trial_escapes_is_still_a_restart():
    args = {"max_steps": 30, "save_steps": 10, "ignore_data_skip": True}
    timing = timed(transformers.plan(args=args, dataset_size=10**4), mtbf="1000 h")
    assert len(timing.jobs) == 1
    assert "as from step 10." in warnings_of(timing)["resume-data"].message
