"""Comparing a framework's plans with records of its real launches, and following its fixes."""

import json
import pickle

import pytest

import stepcalc as sc
from tests.helpers.paths import CASES


def recorded_cases(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]


def differences(framework, config, observed, version):
    """Where the predictions of a framework's module differ from the record of a configuration."""
    keywords = {key: value for key, value in config.items() if key != "resume"}
    try:
        plan = framework.plan(**keywords, version=version)
    except sc.ConfigError as error:
        yield from _refusal_differences(error, observed)
        return
    yield from _launch_differences(plan, observed)
    if "resumed" in observed:
        for difference in _resume_differences(framework, plan, config, observed["resumed"]):
            yield f"resumed: {difference}"


def resume_plan(framework, plan, restart):
    step = restart["checkpoint"]
    checkpoint = next(event for event in plan.events["checkpoint"] if event.step == step)
    world_size = restart.get("world_size")
    return framework.resume(plan, checkpoint, args=restart["args"], world_size=world_size)


def _resume_differences(framework, plan, config, observed):
    try:
        resume = resume_plan(framework, plan, config["resume"])
    except sc.ConfigError as error:
        yield from _refusal_differences(error, observed)
        return
    yield from _launch_differences(resume.plan, observed)
    if observed.get("first_sample") not in (None, resume.first_sample):
        yield f"first sample: predicted {resume.first_sample}, recorded {observed['first_sample']}"


def _refusal_differences(error, observed):
    if "error" not in observed:
        yield f"refused with {error}"


def _launch_differences(plan, observed):
    if "error" in observed:
        yield f"planned, in spite of a {observed['error']}"
        return
    start = plan.start
    letters = ("u" if event.name == "optimizer/0" else event.name[0] for event in plan.timeline())
    predictions = {
        "batches": lambda: plan.end.batches - start.batches,
        "samples": lambda: plan.end.samples - start.samples,
        "global_step": lambda: plan.end.global_step,
        "trace": lambda: "".join(letters),
        "lr": lambda: pytest.approx(plan.lrs().tolist(), rel=1e-9, abs=1e-15),
        "kept_checkpoints": lambda: sorted({save.step for save in sc.on_disk(plan)}),
    }
    # Each framework's recorder can see some of these.
    pairs = {
        key: (predict(), observed[key]) for key, predict in predictions.items() if key in observed
    }
    for name, recorded in observed["events"].items():
        events = plan.events.get(name.replace("update", "optimizer"), ())
        pairs[name] = ([[event.at - start.batches, event.step] for event in events], recorded)
    for name, (predicted, real) in pairs.items():
        if predicted != real:
            yield f"{name}: predicted {predicted}, recorded {real}"


def assert_is_whole(plan):
    """Every view of the plan works, and a pickle gives it back."""
    restored = pickle.loads(pickle.dumps(plan))
    assert list(restored.timeline()) == list(plan.timeline())
    assert str(restored) == str(plan)
    assert sc.check(restored) == sc.check(plan)
    assert plan.explain()


def assert_fixes_work(subject, apply):
    """Each mechanical fix, given to `apply`, makes a plan or a resume without that finding."""
    findings = subject.defects if isinstance(subject, sc.Resume) else sc.check(subject)
    for finding in findings:
        if finding.changes:
            remaining = sc.check(apply(finding.changes))
            assert finding.message not in [each.message for each in remaining], finding
