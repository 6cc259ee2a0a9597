"""What the command line says of a Trainer file can be acted on there."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import transformers
from tests.helpers.command_line import run
from tests.helpers.paths import FIXTURES
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.helpers.transformers_cases import (
    BATCH,
    OLD_VERSIONS,
    SAFE_SCHEDULERS,
    finding_kind,
    spell_for,
    trainer_changes,
    versioned_configs,
)

PYTHON_NAMES = re.compile(r"dataset_size|world_size|version=|sized=|transformers\.[a-z]|sc\.")


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    return tmp_path_factory.mktemp("trainer") / "config.json"


def write_config(path, config):
    """Write the keywords of `transformers.plan` as a file, and return the words that check it."""
    path.write_text(json.dumps({**config["args"], "streaming": not config["sized"]}))
    launch = "--samples {dataset_size} --devices {world_size} --transformers {version}"
    return ["check", str(path), "--json", *launch.format(**config).split()]


def check(words):
    """The findings of a command. A refusal is raised again, so that it can be counted."""
    status, out, err = run(words)
    assert not PYTHON_NAMES.search(err)
    if status == 2:
        raise sc.ConfigError(err)
    findings = json.loads(out)["findings"]
    for finding in findings:
        assert not PYTHON_NAMES.search(finding["message"] + finding["fix"])
    return findings


def kind(finding):
    return finding_kind(finding["code"], finding["message"])


def assert_fixes_work(words):
    for finding in check(words):
        if finding["changes"]:
            with may_be_refused(sc.ConfigError):
                remaining = check([*words, *finding["flags"]])
                assert kind(finding) not in map(kind, remaining)


@max_refusals(0.2)
@settings(max_examples=settings().max_examples // 2)
@given(config=versioned_configs(), flags=st.sampled_from([[], ["--drop-last"]]))
def test_the_printed_flags_fix_a_plan(config_path, config, flags):
    with may_be_refused(sc.ConfigError):
        assert_fixes_work([*write_config(config_path, config), *flags])


@max_refusals(0.2)
@settings(max_examples=settings().max_examples // 2)
@given(
    config=versioned_configs(OLD_VERSIONS[1:], schedulers=SAFE_SCHEDULERS),
    changes=trainer_changes(SAFE_SCHEDULERS),
    flags=st.sampled_from(["", "--new-devices 2", "--new-batch-size 3", "--new-accumulation 2"]),
    percent=st.integers(0, 100),
)
def test_the_printed_flags_fix_a_resume(config_path, config, changes, flags, percent):
    state_path = config_path.with_name("trainer_state.json")
    words = [*write_config(config_path, config), "--from", str(state_path), *flags.split()]
    for key, value in spell_for(config["version"], changes).items():
        text = json.dumps(value) if isinstance(value, dict) else value
        words += ["--new", f"{key}={text}"]
    with may_be_refused(sc.ConfigError):
        step = transformers.plan(**config).end.global_step * percent // 100
        state_path.write_text(json.dumps({"global_step": step}))
        assert_fixes_work(words)


@pytest.mark.parametrize("resume_flags", ["", "--from 500"])
def test_the_fix_for_fp16_needs_no_bf16_in_the_file(config_path, resume_flags):
    config_path.write_text(json.dumps({BATCH: 8, "fp16": True}))
    launch = f"--json --samples 8000 --devices 1 {resume_flags}"
    words = ["check", str(config_path), *launch.split()]
    (finding,) = check(words)
    assert check([*words, *finding["flags"]]) == []


@pytest.mark.parametrize(
    "command",
    [
        "resume sft.yaml --samples 52002 --devices 8 --from trainer_state.json",
        "resume sft.yaml --samples 52002 --devices 8 --from 500 --new streaming=true",
        "plan sft.yaml --samples 52002 --devices 8 --transformers latest",
        "plan sft.yaml --samples 52002 --devices 8 --transformers 4.6.1",
    ],
)
def test_an_error_names_no_python_keyword(command, monkeypatch):
    monkeypatch.chdir(FIXTURES / "configs")
    status, _, err = run(command)
    assert status == 2
    assert not PYTHON_NAMES.search(err)


@pytest.mark.parametrize("key", ["num_processes", "tp_size"])
def test_an_error_in_a_file_names_the_files_own_key(config_path, key):
    config_path.write_text(json.dumps({BATCH: 8, "num_processes": 1, key: -2}))
    status, _, err = run(["plan", str(config_path), "--samples", "80"])
    assert status == 2
    assert f"{key}=-2" in err
    assert not PYTHON_NAMES.search(err)
