"""What the searches look at, and how much simulating they ask for."""

import math

import pytest

import stepcalc as sc
from stepcalc.analysis.timing import intervals, trials
from stepcalc.analysis.timing.inputs import read_setup
from stepcalc.analysis.timing.intervals import IntervalSearch, with_margin
from stepcalc.analysis.timing.jobs import Cluster
from stepcalc.analysis.timing.search import last_within_near
from stepcalc.frameworks import transformers
from tests.helpers.builders import stream_plan
from tests.timing.test_advice import saving

DEFAULTS = {
    "speed": "1 s/update",
    "pauses": None,
    "startup": "0 s",
    "job_limit": None,
    "save_on_exit": False,
    "mtbf": None,
    "seed": 0,
}


def setup_of(plan, **keywords):
    return read_setup("timing", plan, **{**DEFAULTS, **keywords})


def looks_for(answer, *, guess, low=0, high=10**6):
    """The numbers whose time a search asks for, where each number is its own time."""
    looks = []

    def time_at(number):
        looks.append(number)
        return number

    found = last_within_near(time_at, answer, low, high, guess=guess)
    assert found == min(max(answer, low), high)
    return looks


def test_a_search_from_any_guess_is_right_and_stays_in_range():
    for answer in range(12):
        for guess in range(12):
            looks = looks_for(answer, guess=guess, low=2, high=9)
            assert len(set(looks)) == len(looks)
            assert all(2 < look <= 9 for look in looks)


@pytest.mark.parametrize(
    ("answer", "guess", "looks"),
    [
        (500, 500, [500, 501]),
        (500, 501, [501, 500]),
        (500, 496, [496, 497, 499, 503, 501, 500]),
        (500, 504, [504, 503, 501, 497, 499, 500]),
        (0, -5, [1]),
        (10**7, 10**7, [10**6]),
    ],
)
def test_a_search_walks_from_its_guess_in_doubling_strides(answer, guess, looks):
    assert looks_for(answer, guess=guess) == looks


def test_the_last_save_is_found_in_a_few_looks_however_many_there_are():
    stopwatch = Cluster(setup_of(saving(10, updates=10**9))).stopwatch
    save = stopwatch.last_save(stopwatch.total // 3, since=stopwatch.checkpoint(0))
    assert save.tick == 333_333_330
    assert stopwatch.checkpoint.cache_info().currsize <= 4


def first_guesses(plan, **keywords):
    search = IntervalSearch(setup_of(plan, **keywords))
    return [search.allowed(guess) for guess in search._first_guesses()]


LADDER = [10_000, 5000, 2500, 1250, 625, 312, 156, 78, 39, 19, 9, 4, 2, 1]
TWO_A_SECOND = {"speed": "2 updates/s", "pauses": {"checkpoint": "50 s"}, "startup": "200 s"}


def test_a_short_run_has_every_interval_tried():
    assert first_guesses(stream_plan(100), job_limit="1 min") == list(range(100, 0, -1))
    args = {"max_steps": 700, "eval_strategy": "steps", "eval_steps": 7, "save_steps": 7}
    tied = transformers.plan(args={**args, "load_best_model_at_end": True}, dataset_size=10**6)
    assert first_guesses(tied, job_limit="1 min") == list(range(700, 0, -7))


def test_under_failures_the_search_starts_from_youngs_interval():
    young = 2 * math.sqrt(2 * 50 * 900)
    assert first_guesses(stream_plan(10_000), **TWO_A_SECOND, mtbf="900 s") == [young, *LADDER]

    resumed = sc.resume(stream_plan(10_000), "4000 updates").plan
    assert first_guesses(resumed, **TWO_A_SECOND, mtbf="900 s")[0] == young


def test_under_a_limit_the_search_starts_from_the_intervals_that_fill_a_job():
    # A job has 1,200 s after its startup, and a save takes 50 s of them.
    guesses = first_guesses(stream_plan(10_000), **TWO_A_SECOND, job_limit="1400 s")
    assert guesses == [2300, 2300, 1100, *range(2400, 0, -100), *LADDER]


def test_under_both_the_search_fills_a_job_with_intervals_near_youngs():
    # Young's 300 s and a save fit three times, so 4, 3 and 5 saves are tried.
    guesses = first_guesses(stream_plan(10_000), **TWO_A_SECOND, job_limit="1400 s", mtbf="900 s")
    assert guesses == [600, 500, 700, 380, *LADDER]


def test_a_save_that_takes_no_time_fills_a_job_alone():
    guesses = first_guesses(stream_plan(10_000), job_limit="1200 s", mtbf="900 s")
    assert guesses[:4] == [1, 1200, 1200, 600]


@pytest.fixture
def tried(monkeypatch):
    """The intervals that are timed. Each costs its distance from 1,037, and 100 jobs."""
    intervals_tried = []

    class Outcome:
        jobs_simulated = 100

        def __init__(self, setup, updates, roughly):
            intervals_tried.append(updates)
            self.total = abs(updates - 1037)

    monkeypatch.setattr(intervals, "try_interval", Outcome)
    return intervals_tried


def test_the_search_closes_in_on_the_best_and_times_nothing_twice(tried):
    totals = IntervalSearch(setup_of(stream_plan(10_000), job_limit="1 h")).run()
    assert min(totals, key=totals.get) == 1037
    assert len(set(tried)) == len(tried)


def test_under_failures_the_search_stops_at_steps_of_three_percent(tried):
    setup = setup_of(stream_plan(10_000), pauses={"checkpoint": "50 s"}, mtbf="10000 s")
    IntervalSearch(setup).run()
    assert tried == [1000, *LADDER, 750, 875, 1125, 937, 1063, 1031, 1095]


def test_the_search_settles_when_it_has_simulated_too_many_jobs(tried, monkeypatch):
    monkeypatch.setattr(intervals, "_MAX_JOBS_SIMULATED", 300)
    IntervalSearch(setup_of(stream_plan(100), job_limit="1 h")).run()
    assert tried == [100, 99, 98, 97]


@pytest.mark.parametrize(("period", "around"), [(300, [900, 1200]), (4500, [4500]), (6000, [])])
def test_the_search_ends_with_the_intervals_in_step_with_a_slow_event(tried, period, around):
    events = {"checkpoint": "70 updates", "validation": sc.updates(period)}
    plan = stream_plan(10_000, events=events)
    IntervalSearch(setup_of(plan, mtbf="1 h")).run()
    without = list(tried)
    tried.clear()

    pauses = {"checkpoint": "0 s", "validation": "1 s"}
    IntervalSearch(setup_of(plan, pauses=pauses, mtbf="1 h")).run()
    assert tried == without + around


def test_only_a_job_that_is_killed_needs_a_margin():
    keywords = {"startup": "100 s", "job_limit": "1100 s"}
    assert with_margin(setup_of(saving(10), **keywords)).limit.total_seconds() == 1080
    exits = setup_of(saving(10), **keywords, save_on_exit=True)
    assert with_margin(exits) == exits


def expected_failures(plan, **keywords):
    setup = setup_of(plan, **keywords)
    cluster = Cluster(setup)
    mtbf = cluster.stopwatch.time(setup.mtbf)
    return trials._expected_failures(cluster, mtbf, saves_on_exit=setup.saves_on_exit)


def test_the_expected_failures_are_dalys():
    events = {"checkpoint": sc.at("32 updates", "96 updates")}
    plan = stream_plan(128, events=events)
    keywords = {"mtbf": "100 s", "startup": "10 s", "job_limit": "50 s"}
    tries = math.exp(0.1)

    killed = tries - 1 + tries * (2 * math.expm1(0.32) + math.expm1(0.64))
    assert expected_failures(plan, **keywords) == pytest.approx(killed)
    # A save on exit cuts the long gap to the length of a job.
    exits = tries - 1 + tries * (2 * math.expm1(0.32) + 64 / 50 * math.expm1(0.5))
    assert expected_failures(plan, **keywords, save_on_exit=True) == pytest.approx(exits)


@pytest.mark.parametrize(("mtbf", "count"), [("100 s", 109), ("50 s", 139), ("10 s", 9)])
def test_there_are_more_trials_where_failures_slow_the_run_more(mtbf, count, monkeypatch):
    monkeypatch.setattr(trials, "_JOBS_TO_SIMULATE", 100)
    monkeypatch.setattr(trials, "_run_with_failures", lambda *_, seed: None)
    assert len(trials.simulate(setup_of(stream_plan(100), mtbf=mtbf)).trials) == count


def test_trials_that_outlast_their_estimate_are_stopped(monkeypatch):
    monkeypatch.setattr(trials, "MAX_JOBS", 5)
    monkeypatch.setattr(trials, "_expected_failures", lambda *_, saves_on_exit: 0)
    with pytest.raises(sc.ConfigError, match="more often than jobs fail"):
        trials.simulate(setup_of(stream_plan(100), mtbf="20 s"))


@pytest.mark.parametrize("keywords", [{}, {"save_on_exit": True, "pauses": {"checkpoint": "2 s"}}])
def test_the_most_jobs_allowed_are_run_and_one_more_is_refused(keywords, monkeypatch):
    monkeypatch.setattr(trials, "MAX_JOBS", 5)
    limit = "15 s" if keywords else "13 s"  # ten updates, after the startup and any save

    def jobs(updates):
        plan = stream_plan(updates) if keywords else saving(10, updates)
        return trials.simulate(setup_of(plan, startup="3 s", job_limit=limit, **keywords)).jobs

    assert len(jobs(50)) == 5
    with pytest.raises(sc.ConfigError, match="more than 5 jobs; check the speed and its unit"):
        jobs(53)


def test_too_many_jobs_are_refused_after_the_first(monkeypatch):
    monkeypatch.setattr(trials, "MAX_JOBS", 5)
    keywords = {"startup": "3 s", "job_limit": "15 s", "pauses": {"checkpoint": "2 s"}}
    cluster = Cluster(setup_of(stream_plan(53), **keywords, save_on_exit=True))
    with pytest.raises(trials.TooManyJobs):
        trials._run_without_failures(cluster)
    assert cluster._without_failure.cache_info().misses == 1
