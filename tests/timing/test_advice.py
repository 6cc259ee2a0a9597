"""A timing's table and findings, the best checkpoint interval, and `stepcalc time`."""

from datetime import timedelta

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import lightning, megatron, torchtitan, transformers
from tests.helpers.builders import stream_plan
from tests.helpers.command_line import json_answer, run
from tests.helpers.paths import FIXTURES
from tests.timing.test_laws import daly_seconds

SPEED = {"speed": "1 s/update"}
MEGATRON = {"micro_batch_size": 1, "train_iters": 10_000, "save": "out", "save_interval": 2500}


def saving(every, updates=10_000, **events):
    return stream_plan(updates, events={"checkpoint": sc.updates(every), **events})


def fit(**trainer):
    return lightning.plan(
        trainer={"max_epochs": 4, "devices": 1, **trainer},
        dataloader={"dataset_size": 2500},
        checkpoint={"every_n_train_steps": 700},
        optimizers=[{}],
    )


def two_trillion_tokens(**keywords):
    events = {"checkpoint": sc.Speed("4M tokens/s").amount_in("30 min")}
    batch = sc.Batch(2048, sequence_length=4096)
    plan = sc.plan(sc.Run(data=sc.Data(), batch=batch, length="2T tokens", events=events))
    return sc.timing(plan, speed="4M tokens/s", startup="5 min", job_limit="4 h", **keywords)


def best_interval(plan, **keywords):
    return sc.solve.checkpoint_interval(plan, **SPEED, **keywords)


def timed(plan, **keywords):
    return sc.timing(plan, **SPEED, **keywords)


def megatron_plan(**args):
    return megatron.plan(args={**MEGATRON, **args}, version="0.21.0")


SAVE = {"checkpoint": "1 min"}
REPORTS = {
    "killed": two_trillion_tokens,
    "saves on exit": lambda: two_trillion_tokens(save_on_exit=True, pauses=SAVE),
    "one job": lambda: timed(saving(5000, log="10 updates"), save_on_exit=True),
    "four jobs": lambda: timed(saving(100), job_limit="50 min", pauses={"checkpoint": "1 s"}),
    "speeds": lambda: sc.timing(saving(50), speed={"0%": "2 s/update", "50%": "1 s/update"}),
    "failures": lambda: timed(saving(3000), pauses=SAVE, startup="1 min", mtbf="1 h"),
    "saves too often": lambda: timed(saving(100), pauses=SAVE, job_limit="1 h"),
    "saves with no limit": lambda: timed(saving(100), pauses=SAVE),
    "no interval helps": lambda: timed(saving(400), pauses={"checkpoint": "5 min"}, mtbf="10 min"),
    "slow validation": lambda: timed(
        saving(5000, validation="100 updates"), pauses={"validation": "30 s"}
    ),
    "slow epoch ends": lambda: timed(fit(), pauses={"epoch_end": "10 min"}),
    "slow startup": lambda: timed(saving(10), startup="20 min", job_limit="1 h"),
    "megatron's timer": lambda: timed(megatron_plan(exit_duration_in_mins=50), job_limit="1 h"),
    "a late timer": lambda: timed(
        megatron_plan(exit_duration_in_mins=59), job_limit="1 h", pauses=SAVE
    ),
    "one launch": lambda: timed(megatron_plan(exit_interval=3000)),
    "a budget": lambda: timed(fit(max_time="00:02:00:00"), pauses=SAVE, job_limit="1 h"),
    "a budget to spare": lambda: timed(fit(max_time="01:00:00:00")),
    "a resumed budget": lambda: timed(
        lightning.resume(fit(max_time="00:02:00:00"), {"global_step": 1400}).plan, pauses=SAVE
    ),
    "restarts that repeat data": lambda: timed(fit(), job_limit="1 h"),
    "epochs longer than a job": lambda: timed(fit(), job_limit="25 min"),
    "best under a limit": lambda: best_interval(saving(9), pauses=SAVE, job_limit="1 h"),
    "best under failures": lambda: best_interval(saving(9), pauses=SAVE, mtbf="2 h"),
    "best under both": lambda: best_interval(
        saving(9, validation="300 updates"),
        pauses={**SAVE, "validation": "2 min"},
        job_limit="1 h",
        mtbf="3 h",
    ),
}
STORED = FIXTURES / "timings.txt"


def report(name):
    return f"## {name}\n{REPORTS[name]()}\n\n"


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_is_the_stored_one(name):
    """Run this module to store them again, and read the difference."""
    assert report(name) in STORED.read_text(encoding="utf-8")


def test_two_trillion_tokens_in_four_hour_jobs():
    killed = two_trillion_tokens()
    redone = sum(job.reached.tokens - job.saved.tokens for job in killed.jobs[:-1])
    assert (len(killed.jobs), round(redone / 10**9)) == (40, 234)
    assert len(two_trillion_tokens(save_on_exit=True).jobs) == 36
    assert "<table" in killed._repr_html_()


@pytest.mark.parametrize("name", ["killed", "saves too often", "slow validation"])
def test_a_fix_makes_the_run_quicker(name):
    timing = REPORTS[name]()
    (finding,) = sc.check(timing)
    replay, _ = timing.__reduce__()
    fixed = replay(sc.plan(attrs.evolve(timing.plan.run, **finding.changes)))
    assert fixed.total < 0.95 * timing.total
    assert not sc.check(fixed)


@pytest.mark.parametrize(
    ("plan", "keywords", "words"),
    [
        (saving(5000), {}, r"from update 0, the next one is saved after 1 h 23 min; use.*3528"),
        (stream_plan(10_000), {}, "the run ends, with no checkpoint before that, after 2 h 47 min"),
        (saving(10), {"pauses": {"checkpoint": "2 h"}}, "no interval would do"),
    ],
)
def test_a_run_that_never_finishes(plan, keywords, words):
    with pytest.raises(sc.ConfigError, match=words):
        timed(plan, job_limit="1 h", **keywords)


def total_with(every, updates, pause, limit):
    if every + pause + 2 > limit:  # asking would also search for a fix, which is slow
        return timedelta.max
    return timed(saving(every, updates), **cluster(pause, limit)).total


def cluster(pause, limit):
    return {"pauses": {"checkpoint": f"{pause} s"}, "job_limit": f"{limit} s", "startup": "2 s"}


@settings(max_examples=25)
@given(st.integers(20, 260), st.integers(0, 9), st.integers(15, 120))
def test_no_interval_is_much_better_than_the_best(updates, pause, limit):
    options = best_interval(stream_plan(updates), **cluster(pause, limit))
    totals = {every: total_with(every, updates, pause, limit) for every in range(1, updates + 1)}
    tolerance = 1 if updates <= 100 else 1.02  # a short run has every interval tried
    assert totals[int(options.best.value)] <= tolerance * min(totals.values())
    for every, total in options.totals.items():
        assert (total or timedelta.max) == totals[every]


def test_the_best_interval_under_failures_is_dalys():
    def expected(interval):
        return daly_seconds(10**6, interval, pause=120, startup=600, mtbf=21_600)

    keywords = {"pauses": {"checkpoint": "2 min"}, "startup": "10 min", "mtbf": "6 h"}
    best = int(best_interval(stream_plan(10**6), **keywords).best.value)
    assert expected(best) < 1.002 * min(map(expected, range(500, 5000)))


@pytest.mark.parametrize(
    ("plan", "changes"),
    [
        (transformers.plan(args={"max_steps": 10_000}, dataset_size=10**6), {"save_steps": 3540}),
        (
            transformers.plan(
                args={
                    "max_steps": 10_000,
                    "eval_strategy": "steps",
                    "load_best_model_at_end": True,
                },
                dataset_size=10**6,
            ),
            {"save_steps": 3500},
        ),
        (fit(), {"checkpoint.every_n_train_steps": 3540}),
        (megatron_plan(), {"save_interval": 3540}),
        (torchtitan.plan(args={}), {"checkpointer.interval": 3540, "checkpointer": True}),
    ],
    ids=["Trainer", "best model", "Lightning", "Megatron", "torchtitan"],
)
def test_the_best_interval_in_the_users_own_argument(plan, changes):
    assert changes.items() <= best_interval(plan, pauses=SAVE, job_limit="1 h").changes.items()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [({}, "no job ever stops"), ({"job_limit": "30 s"}, "no checkpoint interval")],
)
def test_no_best_interval(keywords, words):
    with pytest.raises(sc.ConfigError, match=words):
        best_interval(saving(10), pauses=SAVE, **keywords)


RUN = "time --batch-size 4 --length '10k updates' --speed '1 s/update'"


def test_the_command_gives_the_same_timing():
    flags = "--pause checkpoint=1min --startup 90s --job-limit 1:00:00"
    answer = json_answer(f"{RUN} --every 'checkpoint=100 updates' {flags}")
    timing = timed(saving(100), pauses=SAVE, startup="90 s", job_limit="1 h")
    assert answer["seconds"] == timing.total.total_seconds() == sum(answer["breakdown"].values())
    assert [job["saved"]["updates"] for job in answer["jobs"]] == [
        job.saved.updates for job in timing.jobs
    ]
    (finding,) = answer["findings"]
    assert "--every" in finding["flags"]
    rest = json_answer(f"{RUN} --every 'checkpoint=100 updates' --from 4000")
    assert rest["seconds"] == 6000


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--job-limit 1h", "use --every 'checkpoint=3528 updates'"),
        ("--job-limit 60", "--job-limit '60'"),
        ("--pause checkpoint=soon", "--pause checkpoint='soon'"),
    ],
)
def test_the_command_words_its_errors_in_flags(flags, words):
    status, _, err = run(f"{RUN} {flags}")
    assert status == 2
    assert words in err


if __name__ == "__main__":
    STORED.write_text("".join(map(report, REPORTS)), encoding="utf-8")
