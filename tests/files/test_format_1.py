"""Runs with batch phases that the first release stored, and what it answered about them.

Never rewrite phased-runs.jsonl.gz: only that release can make it.
"""

import gzip
import json
import pickle

import attrs
import pytest

import stepcalc as sc
from stepcalc.adapters._program import build_program
from tests.helpers import paths
from tests.helpers.builders import simple_run
from tests.released import snapshot

QUARTERS = {"0%": sc.Batch(1), "25%": sc.Batch(2), "50%": sc.Batch(5), "75%": sc.Batch(10)}
IN_UPDATES = {"0 updates": sc.Batch(1), "20 updates": sc.Batch(4)}


def stored_cases():
    compressed = (paths.FIXTURES / "format-1" / "phased-runs.jsonl.gz").read_bytes()
    return [json.loads(line) for line in gzip.decompress(compressed).splitlines()]


def in_format_1(value):
    """The text differs from format 2's only in its version."""
    return sc.dumps(value).replace('"version": 2', '"version": 1')


def test_each_stored_run_goes_on_as_it_would_have_even_after_being_stored_again():
    for number, case in enumerate(stored_cases()):
        run = sc.loads(sc.dumps(sc.loads(case["run"])))
        now = snapshot.answers(run, sc.loads(case["checkpoint"]))
        then = case["answers"]
        lrs_now = now.pop("rates")
        for name, lrs in then.pop("rates").items():
            assert lrs_now[name] == pytest.approx(lrs, rel=1e-9, abs=1e-15), f"run {number}"
        assert now == then, f"run {number}"


@pytest.mark.parametrize(
    "run",
    [
        simple_run(100, sc.Batch(2), "1.5 epochs", events={"log": "0.1 epochs"}),
        simple_run(100, IN_UPDATES, "3 epochs", lr=sc.lr.cosine(0.1), events={"log": "1 epoch"}),
        simple_run(100, {"0 epochs": sc.Batch(1), "1 epoch": sc.Batch(4)}, "1.5 epochs"),
        simple_run(100, sc.ramp(sc.Batch(1, accumulation=4), start=1, step=1, over="50%")),
    ],
)
def test_a_run_that_both_rules_plan_alike_loads_as_it_was_written(run):
    assert sc.loads(in_format_1(run)) == run


def test_a_run_whose_phases_would_move_keeps_them_and_says_so():
    run = simple_run(1000, QUARTERS)
    stored = sc.loads(in_format_1(run))
    assert stored != run
    assert (sc.plan(run).end.updates, sc.plan(stored).end.updates) == (450, 384)
    assert (len(sc.plan(run).assumptions), len(sc.plan(stored).assumptions)) == (0, 1)

    assert json.loads(sc.dumps(stored))["version"] == 2
    assert pickle.loads(pickle.dumps(stored)) == stored
    assert sc.loads(sc.dumps(run)) == run


def test_later_resumes_leave_the_past_of_such_a_run_alone():
    plan = sc.plan(sc.loads(in_format_1(simple_run(1000, QUARTERS))))
    rest = sc.resume(plan, "350 updates", batch=sc.Batch(3), length="2 epochs").plan
    rebuilt = sc.plan(sc.loads(sc.dumps(rest.run)))
    assert rebuilt.at("350 updates") == plan.at("350 updates")
    assert rebuilt.end == rest.end


def test_a_loop_of_the_users_own_run_goes_on_at_the_stored_sample():
    torch = pytest.importorskip("torch")
    from stepcalc.adapters.torch import Loop

    def build_loop(run):
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        return Loop(sc.plan(run), model, optimizer, lambda batch: model(batch)[:, 0])

    state = build_loop(simple_run()).state_dict()
    loaded = 0
    for case in stored_cases():
        stored = sc.loads(case["run"])
        users_run = sc.Run(**{**attrs.asdict(stored, recurse=False), "changes": ()})
        is_plain = len(stored.optimizers) == 1 and not stored.optimizers[0].swa
        if not is_plain or '"replicas": 2' in case["run"]:
            continue
        old_state = {**state, "run": case["run"], "done": case["checkpoint"]}
        resume = build_loop(users_run).load_state_dict(old_state)
        assert [resume.epoch, resume.first_sample] == case["answers"]["data"][:2]
        assert resume.plan.end.batches == case["answers"]["end"][0]
        loaded += 1
    assert loaded > 20


def program_for(plan):
    return build_program(sc.device_calls(plan, most=1), process=0, processes=1)


def test_device_calls_go_on_from_an_old_state_only_at_the_same_sample():
    run = simple_run(100, IN_UPDATES, "2 epochs", events={"checkpoint": "0.5 epochs"})
    stored = sc.loads(in_format_1(run))
    inside_epoch, at_epoch_end, *_ = sc.plan(stored).events["checkpoint"]
    program = program_for(sc.resume(sc.plan(run), "20 updates").plan)
    resume = program.resume(at_epoch_end, run=stored, updates_per_call=1)
    assert (resume.epoch, resume.first_sample) == (1, 0)
    with pytest.raises(sc.ConfigError, match="earlier release"):
        program.resume(inside_epoch, run=stored, updates_per_call=1)

    program = program_for(sc.resume(sc.plan(stored), "20 updates").plan)
    assert program.resume(inside_epoch, run=stored, updates_per_call=1).first_sample == 20


def test_device_calls_of_a_longer_context_take_the_state_of_the_same_code():
    plan = sc.plan(simple_run(None, sc.Batch(2, sequence_length=4), "800 tokens"))
    longer = sc.Batch(1, sequence_length=16)
    rest = sc.resume(plan, "50 updates", batch=longer).plan
    (change,) = rest.run.changes
    stored = attrs.evolve(rest.run, changes=[attrs.evolve(change, length=None)])
    checkpoint = sc.plan(stored).at("60 updates")
    resume = program_for(rest).resume(checkpoint, run=stored, updates_per_call=1)
    assert (resume.first_sample, resume.plan.end.tokens) == (110, 800)
