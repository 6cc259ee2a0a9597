"""Speeds and durations as people write them, and what is refused."""

from datetime import timedelta
from fractions import Fraction

import pytest

import stepcalc as sc
from stepcalc.durations import duration, format_duration
from tests.helpers.builders import stream_plan

PLAN = stream_plan(100, events={"checkpoint": "10 updates"})


@pytest.mark.parametrize(
    ("text", "unit", "per_second"),
    [
        ("4M tokens/s", "tokens", 4_000_000),
        ("1.25 s/update", "updates", Fraction(4, 5)),
        ("1800 updates per hour", "updates", Fraction(1, 2)),
        ("250ms / batch", "batches", 4),
        ("3 min/100 samples", "samples", Fraction(5, 9)),
        ("1/3 updates/s", "updates", Fraction(1, 3)),
    ],
)
def test_a_speed(text, unit, per_second):
    speed = sc.Speed(text)
    assert (speed.unit, speed.per_second, str(speed)) == (unit, per_second, text)
    assert repr(speed) == f"Speed({text!r})"
    assert speed.amount_in("1 min") == sc.Amount(60 * per_second, unit)
    assert sc.timing(PLAN, speed=sc.Speed("2 s/update")).total == timedelta(seconds=200)


@pytest.mark.parametrize(
    ("speed", "words"),
    [
        ("3.5 it/s", "progress bar"),
        ("2 steps/s", "Keras"),
        ("3000 tokens/s/GPU", "all devices together"),
        ("1 epoch/h", "cannot count"),
        ("5% updates/h", "speed"),
        ("0 updates/s", "a 0 in it"),
        ("0 s/update", "a 0 in it"),
        ("4M tokens", "not a speed"),
        ("4 tokens/update", "not a speed"),
        (3.5, "not a speed"),
        ("1" * 300 + " updates/s", "not a speed"),
        ("4 tokens/s", "sequence length"),
        ({"5 updates": "1 s/update"}, "start at 0"),
        ({"0 updates": "1 s/update", "1 epoch": "2 s/update"}, "epoch"),
        ("1e20 s/update", "days"),
    ],
)
def test_a_bad_speed(speed, words):
    with pytest.raises(sc.ConfigError, match=words):
        sc.timing(PLAN, speed=speed)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90 s", 90),
        ("1h30m", 5400),
        ("1 Day, 2 hours", 93_600),
        ("2 weeks", 1_209_600),
        ("1,500ms", 1.5),
        ("250 us", 0.00025),
        ("4:00:00", 14_400),
        ("30:15", 1815),
        ("2-00:00:01", 172_801),
        ("1-12", 129_600),
    ],
)
def test_a_duration(text, seconds):
    assert duration(text, "startup") == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.25, "0.25 s"),
        (59, "59 s"),
        (60, "1 min"),
        (3599, "59 min 59 s"),
        (3629, "1 h"),
        (3631, "1 h 1 min"),
        (570_500, "6 d 14 h 28 min"),
    ],
)
def test_a_duration_in_a_table(seconds, text):
    assert format_duration(timedelta(seconds=seconds)) == text


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"startup": 60}, "startup.*with a unit"),
        ({"startup": "60"}, "with a unit"),
        ({"startup": "5 parsecs"}, "with a unit"),
        ({"startup": "1 s" * 50}, "with a unit"),
        ({"startup": timedelta(seconds=-1)}, "negative"),
        ({"startup": "1e20 s"}, "shorter"),
        ({"startup": "1 h", "job_limit": "1 h"}, "uses up the job limit"),
        ({"job_limit": "0 s"}, "more than 0"),
        ({"pauses": {"chekpoint": "1 s"}}, "did you mean 'checkpoint'"),
        ({"save_on_exit": "yes"}, "save_on_exit"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_bad_argument(keywords, words):
    with pytest.raises(sc.ConfigError, match=words):
        sc.timing(PLAN, speed="1 s/update", **keywords)


def test_questions_outside_the_run():
    rest = sc.resume(PLAN, "50 updates").plan
    timing = sc.timing(rest, speed="1 s/update", startup=timedelta(0))
    assert [timing.elapsed(f"{n} updates").seconds for n in (50, 100)] == [0, 50]
    with pytest.raises(sc.ConfigError, match="from update 50 to 100"):
        timing.elapsed("10 updates")
    for q in (90, -0.1, True, "0.5"):
        with pytest.raises(sc.ConfigError, match="share from 0 to 1"):
            timing.quantile(q)


@pytest.mark.parametrize("interval", ["30 min", timedelta(minutes=30)])
def test_a_timed_interval_points_to_amount_in(interval):
    with pytest.raises(sc.ConfigError, match="amount_in"):
        sc.every(interval)


@pytest.mark.parametrize(
    ("updates", "keywords", "words"),
    [
        (10**12, {"job_limit": "1 h"}, "longer job limit"),
        (10**12, {"mtbf": "1 h"}, "mtbf"),
        (10**4, {"mtbf": "1 s"}, "mtbf"),
    ],
)
def test_too_many_jobs(updates, keywords, words):
    plan = stream_plan(updates, events={"checkpoint": "100 updates"})
    with pytest.raises(sc.ConfigError, match=f"100,000 jobs.*{words}"):
        sc.timing(plan, speed="1 s/update", **keywords)
