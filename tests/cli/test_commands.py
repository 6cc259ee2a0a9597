"""The command line gives the library's answers, and ends well on any input and terminal."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import stepcalc as sc
from stepcalc.files.configs import read_config
from stepcalc.frameworks import lightning, transformers
from tests.helpers import paths
from tests.helpers.command_line import json_answer, run

CONFIGS = paths.FIXTURES / "configs"
SFT = "sft.yaml --samples 52,002 --devices 8"
GAN = "gan.yaml --samples 52002 --optimizers 2"
SHORT = "short.json --samples 80 --devices 1"
FLAGS = (
    "--samples 52002 --batch-size 4 --devices 8 --accumulation 4 "
    "--length '3 epochs' --times checkpoint=10"
)
RUN = sc.Run(
    data=sc.Data(52_002),
    batch=sc.Batch(4, replicas=8, accumulation=4),
    length="3 epochs",
    events={"checkpoint": sc.times(10)},
)


@pytest.fixture(autouse=True)
def _among_the_configs(monkeypatch):
    monkeypatch.chdir(CONFIGS)


def assert_same_resume(answer, resume):
    assert sc.Position(**answer["start"]) == resume.plan.start
    assert sc.Position(**answer["end"]) == resume.plan.end
    assert answer["first_sample"] == resume.first_sample
    assert answer["repeated_samples"] == resume.repeated_samples
    printed = [(finding["code"], finding["message"]) for finding in answer["findings"]]
    assert printed == [(finding.code, finding.message) for finding in sc.check(resume)]


def test_plan_as_json():
    plan = read_config("sft.yaml", samples=52_002, devices=8).plan
    answer = json_answer(f"plan {SFT}")
    assert sc.Position(**answer["start"]) == plan.start
    assert sc.Position(**answer["end"]) == plan.end
    assert answer["events"]["checkpoint"]["count"] == 3
    assert answer["events"]["checkpoint"]["last"]["step"] == 1221
    assert answer["events"]["validation"] == {"count": 0, "first": None, "last": None}


def test_plan_as_text():
    assert "1,221 updates" in run("plan --samples 52002 --devices 8 sft.yaml")[1]
    assert "rounded up" in run(f"plan {SFT} --explain")[1]


@pytest.mark.parametrize("command", ["plan", "plan --explain", "check", "resume --from 500"])
def test_every_command_shows_each_assumption_once(command):
    assumptions = read_config("sft.yaml", samples=52_002, devices=8).plan.assumptions
    text = run(f"{command} {SFT}")[1]
    assert [text.count(sentence) for sentence in assumptions] == [1] * len(assumptions)
    assert set(json_answer(f"{command} {SFT}")["assumptions"]) >= set(assumptions) != set()


def test_a_users_own_key_is_printed_as_it_is(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("num_train_epochs: 1\ndataset_size: 5\n")
    text = run(["plan", str(path), "--samples", "9", "--devices", "1", "--explain"])[1]
    assert "dataset_size" in text


def test_plan_from_flags_alone():
    assert sc.Position(**json_answer(f"plan {FLAGS}")["end"]) == sc.plan(RUN).end
    answer = json_answer(
        "plan --batch-size 512 --sequence-length 1024 --length '300B tokens' --optimizers 2"
    )
    assert (answer["end"]["updates"], answer["end"]["global_step"]) == (572_204, 2 * 572_204)
    assert len(answer["assumptions"]) == 2


def test_two_cadences_of_one_event_are_joined():
    answer = json_answer(
        "plan --batch-size 1 --length 10updates --every log=4updates --times log=1"
    )
    assert answer["events"]["log"]["count"] == 3


def test_check_fails_only_on_a_warning():
    findings = json_answer(f"check {GAN}", expected_status=1)["findings"]
    assert "global-step-stride" in [finding["code"] for finding in findings]
    assert run(f"plan {GAN}")[0] == 0
    status, out, _ = run(f"check {FLAGS}")
    assert status == 0 and out.startswith("No warnings.")
    assert "warmup-exceeds-run" in run(f"check {FLAGS} --lr 1e-4 --warmup '2k updates'")[1]


def test_check_of_a_resume():
    assert run(f"check {SFT} --from 1000 --new-devices 8")[0] == run(f"check {SFT} --from 1000")[0]
    status, out, _ = run(f"check {SFT} --from 500 --new-devices 6")
    assert status == 1 and "resume-data" in out


@pytest.mark.parametrize(
    "checkpoint", ["10", "'10 updates'", "'1 epoch'", "50%", "trainer_state.json", "."]
)
def test_ways_to_name_a_checkpoint(checkpoint):
    plan = read_config("short.json", samples=80, devices=1).plan
    args = {"per_device_train_batch_size": 2, "num_train_epochs": 3}
    resume = transformers.resume(plan, plan.events["checkpoint"][0], args=args, world_size=3)
    changes = "--new-devices 3 --new-batch-size 2 --new num_train_epochs=3"
    assert_same_resume(json_answer(f"resume {SHORT} --from {checkpoint} {changes}"), resume)


def test_resume_in_lightning():
    plan = read_config("gan.yaml", samples=52_002, optimizers=2).plan
    trainer = {"devices": 3, "num_nodes": 1, "max_steps": 30_000}
    resume = lightning.resume(
        plan, plan.events["checkpoint"][1], trainer=trainer, dataloader={"batch_size": 8}
    )
    changes = "--new-devices 3 --new-batch-size 8 --new trainer.max_steps=3e4"
    assert_same_resume(json_answer(f"resume {GAN} --from 10k {changes}"), resume)


def test_a_run_resumes_from_anywhere():
    plan = sc.plan(RUN)
    batch = sc.Batch(4, replicas=6, accumulation=5)
    changes = "--new-devices 6 --new-accumulation 5 --new keep=updates"
    resume = sc.resume(plan, "700 updates", batch=batch, keep="updates")
    assert_same_resume(json_answer(f"resume {FLAGS} --from 700 {changes}"), resume)
    resume = sc.resume(plan, plan.events["checkpoint"][-1], length="4 epochs")
    assert_same_resume(json_answer(f"resume {FLAGS} --from last --new length=4epochs"), resume)


def test_compare_fails_on_a_difference():
    assert json_answer(f"compare {SHORT} trainer_state.json")["matches"]
    answer = json_answer(f"compare {SHORT} . --set logging_steps=2", expected_status=1)
    assert (answer["matches"], answer["difference_step"]) == (False, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("plan", "--batch-size and --length"),
        ("plan missing.yaml", "missing.yaml: it cannot be read"),
        ("plan sft.yaml", "--samples"),
        ("plan sft.yaml --samples 1.5", "--samples: '1.5' is not a whole number"),
        ("plan sft.yaml --samples 1,5", "not a whole number"),
        ("plan sft.yaml --sample 5", "unrecognized"),
        (f"plan {SFT} --optimizers 2", "one optimizer"),
        (f"plan {SFT} --length 1epoch", "--length: that is for a run with no file"),
        (f"plan {SFT} --set x", "NAME=VALUE"),
        (f"plan {SFT} --set tensor_parallel_size=2", "--set"),
        (f"plan {SFT} --framework jax", "not a known framework"),
        (f"plan {FLAGS} --transformers 4.45.2", "does not apply"),
        (f"plan {GAN} --optimizers 1e9", "at most 100"),
        (f"plan {FLAGS} --warmup 3%", "--lr"),
        (f"plan {FLAGS} --times log=often", "--times"),
        (f"plan {FLAGS} --length 3", "no unit"),
        (f"check {SFT} --new-devices 2", "--from"),
        (f"resume {SFT}", "--from"),
        (f"resume {SFT} --from 700", "nearest is at step 500 or 1,000"),
        (f"resume {SFT} --from 9999", "outside the plan"),
        (f"resume {SFT} --from soon", "not a checkpoint"),
        (f"resume {SFT} --from trainer_state.json", "of the run that saved it"),
        (f"resume {SFT} --from 500 --new devices=2", "--new"),
        (f"resume {GAN} --from 5000 --new batch_size=2", "--new"),
        (f"resume {FLAGS} --from 5 --new lenght=4epochs", "did you mean 'length'"),
        (f"compare {GAN} trainer_state.json", "cannot read the log"),
        (f"compare {SHORT} short.json", "no global_step"),
        (f"compare {SHORT} sft.yaml", "not valid JSON"),
    ],
)
def test_bad_input_gets_one_line(line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    "line", ["--version", "-h", "plan -h", "check -h", "resume -h", "compare -h"]
)
def test_help_and_version(line):
    status, out, err = run(line)
    assert (status, err) == (0, "") and "stepcalc" in out


def test_text_from_a_file_cannot_drive_the_terminal(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"num_train_epochs": 1, "my_steps\x1b[2J\ud800": 1}))
    text = run(["plan", str(path), "--samples", "9", "--devices", "1"])[1]
    assert "my_steps\\x1b[2J\\ud800" in text


def process(line, *, encoding="utf-8", **streams):
    environment = {
        **os.environ,
        "PYTHONIOENCODING": encoding,
        "PYTHONPATH": str(Path(sc.__file__).parents[1]),
    }
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run(
        [sys.executable, "-m", "stepcalc", *shlex.split(line)], env=environment, **streams
    )


def test_a_terminal_that_is_not_utf8():
    done = process(f"plan {FLAGS} --times \u8a55\u4fa1=2", encoding="ascii")
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"123, 245 ... 1221 (10)" in done.stdout and b"\\u8a55" in done.stdout


@pytest.mark.parametrize(("line", "status"), [(f"check {GAN}", 1), ("--help", 0)])
def test_a_closed_pipe_keeps_the_status(line, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = process(line, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, b"")
