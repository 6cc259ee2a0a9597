"""The fixes for a LightningCLI file, typed as `stepcalc check` prints them."""

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings

import stepcalc as sc
from stepcalc.cli import main
from stepcalc.files.configs import read_config
from tests.frameworks.lightning.builders import steps
from tests.helpers.lightning_cases import RANDOMS, chance, draw_some, finding_kind


def check(*arguments):
    """The findings that `stepcalc check` prints."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        status = main(["check", *arguments, "--json"])
    assert status in (0, 1), arguments
    return json.loads(printed.getvalue())["findings"]


def draw_file(random):
    """A file that Lightning accepts, and the flags that it needs. An epoch has 10 to 40 batches."""
    manual = chance(random, 0.25)
    trainer = draw_some(
        random,
        max_epochs=(0.8, range(2, 7)),
        max_steps=(0.4, range(30, 150)),
        min_epochs=(0.1, [5]),
        accumulate_grad_batches=(0 if manual else 0.5, [2, 3, 4]),
        limit_train_batches=(0.2, [10, 11, 13]),
        val_check_interval=(0.5, [3, 4, 7, 0.3, 0.5]),
        check_val_every_n_epoch=(0.2, [2, 7]),
        log_every_n_steps=(0.7, [1, 500]),
    )
    data = {"batch_size": 8, **draw_some(random, drop_last=(0.3, [True]))}
    contents = {"trainer": trainer, "data": data}

    interval = random.choice([{"every_n_train_steps": 5}, {"every_n_train_steps": 9}, {}])
    saves = {"save_top_k": -1, **(interval or {"every_n_epochs": random.choice([1, 2, 9])})}
    callbacks = []
    place = random.choice(["callback", "second callback", "checkpoint", "saver", "nowhere"])
    if place == "second callback":
        callbacks.append({"class_path": "ModelCheckpoint", "init_args": {"monitor": "val_loss"}})
    if place in ("callback", "second callback"):
        callbacks.append({"class_path": "ModelCheckpoint", "init_args": saves})
    elif place != "nowhere":
        contents[place] = saves
    if not manual and "max_epochs" in trainer and chance(random, 0.2):
        start = {"swa_epoch_start": random.choice([2, 9])}
        callbacks.append({"class_path": "StochasticWeightAveraging", "init_args": start})
    trainer["callbacks"] = callbacks
    if chance(random, 0.4):
        contents.update(optimizer={"class_path": "Adam"}, lr_scheduler={"class_path": "StepLR"})

    flags = f"--samples {random.randint(80, 320)} --devices 1 --optimizers {2 if manual else 1}"
    return contents, flags.split()


def first_save(path, flags):
    """The flags that resume from the first checkpoint. There are none if nothing is saved."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        main(["plan", path, *flags, "--json"])
    saves = json.loads(printed.getvalue())["events"]["checkpoint"]
    return ["--from", str(saves["first"]["step"])] if saves["count"] else []


@pytest.mark.parametrize("resumes", [False, True], ids=["plan", "resume"])
@settings(max_examples=settings().max_examples // 5)  # each example runs several commands
@given(RANDOMS)
def test_the_printed_flags_remove_their_finding(resumes, random):
    contents, launch = draw_file(random)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "config.json"))
        Path(path).write_text(json.dumps(contents))
        start = first_save(path, launch) if resumes else []

        for finding in check(path, *launch, *start):
            assert not re.search(r"\w\(", finding["fix"]), "a fix for a file has no Python call"
            if not finding["flags"]:
                assert not finding["changes"]
                continue
            flags = [*launch, *finding["flags"]]
            fixed_start = start
            if start and not finding["changes"]:  # they change the first run, and its saves
                fixed_start = first_save(path, flags)
            left = check(path, *flags, *fixed_start)
            kinds = {finding_kind(other["code"], other["message"]) for other in left}
            assert finding_kind(finding["code"], finding["message"]) not in kinds


@pytest.fixture
def read(tmp_path):
    def read(text, overrides=None, **launch):
        path = tmp_path / "config.yaml"
        path.write_text(f"data: {{batch_size: 10}}\n{text}")
        return read_config(path, samples=105, devices=1, overrides=overrides, **launch).plan

    return read


def test_changes_are_overrides_that_win_over_a_keyword(read):
    text = "trainer: {max_epochs: 2, log_every_n_steps: 1}"
    (finding,) = sc.check(read(text, drop_last=True))
    assert finding.changes == {"dataloader.drop_last": False}
    assert not sc.check(read(text, finding.changes, drop_last=True))


def test_an_override_also_reaches_a_section_of_the_same_name(read):
    text = (
        "checkpoint: {every_n_train_steps: 4}\n"
        "trainer: {max_steps: '${checkpoint.every_n_train_steps}'}"
    )
    plan = read(text, {"checkpoint.every_n_train_steps": 7})
    assert plan.end.global_step == 7
    assert steps(plan, "checkpoint") == [7]


@pytest.mark.parametrize("key", ["checkpoint.every_n_train_step", "module.batch_norm", "swa"])
def test_an_override_that_nothing_reads_is_refused(read, key):
    with pytest.raises(sc.ConfigError, match="does not depend on that key"):
        read("trainer: {max_epochs: 2}", {key: 1})
