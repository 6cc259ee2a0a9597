"""Frameworks as plug-ins: entry points, detection, ties and lazy loading."""

import subprocess
import sys
from pathlib import Path

import pytest

import stepcalc as sc
from stepcalc.files.configs import read_config
from stepcalc.frameworks import transformers
from stepcalc.frameworks._registry import candidates
from stepcalc.frameworks.kit import Match
from tests.helpers import paths
from tests.helpers.command_line import json_answer, run

PLUG_IN = """
import attrs
import stepcalc as sc
from stepcalc.frameworks import kit


@attrs.frozen
class Toy(kit.Origin):
    title = "Plan for Toy"

    def assumptions(self):
        return ["a toy"]

    def findings(self, plan):
        return kit.checks.no_final_checkpoint(plan, kit.Fix({"toy_steps": 100}))


def from_config(tree, launch, overrides):
    args = kit.apply_overrides(tree, overrides, ["toy_steps"])
    batch = sc.Batch(4, replicas=launch.devices or 1)
    length = sc.updates(args["toy_steps"])
    run = sc.Run(data=sc.Data(), batch=batch, length=length, events={"checkpoint": "10 updates"})
    return kit.from_run(Toy(), run)


FRAMEWORK = kit.Framework(
    format="Toy",
    detect=lambda tree: kit.Match.LIKELY if "toy_steps" in tree else kit.Match.NO,
    from_config=from_config,
    launch_fields=["devices"],
)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package with one entry point on the path, as pip would."""

    def install(target="toy_plug_in:FRAMEWORK"):
        (tmp_path / "toy_plug_in.py").write_text(PLUG_IN)
        metadata = tmp_path / "toy_plug_in-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-plug-in\nVersion: 1.0")
        (metadata / "entry_points.txt").write_text(f"[stepcalc.frameworks]\ntoy = {target}\n")
        monkeypatch.syspath_prepend(tmp_path)

    monkeypatch.chdir(tmp_path)
    Path("toy.yaml").write_text("toy_steps: 95\n")
    yield install
    sys.modules.pop("toy_plug_in", None)


def test_an_entry_point_adds_a_framework(install):
    with pytest.raises(sc.ConfigError, match="none of its keys"):
        read_config("toy.yaml")
    install()
    config = read_config("toy.yaml", devices=2)
    assert (config.format, config.plan.end.samples) == ("Toy", 760)
    assert config.assumptions == ("a toy",)


def test_a_plug_ins_fix_is_printed_as_flags(install):
    install()
    (finding,) = json_answer("check toy.yaml", expected_status=1)["findings"]
    assert finding["changes"] == {"toy_steps": 100}
    assert finding["fix"] == "use --set toy_steps=100."
    assert run("check toy.yaml --set toy_steps=100")[0] == 0


def test_a_framework_that_translates_to_a_run_resumes(install):
    install()
    answer = json_answer("resume toy.yaml --from 15 --new-devices 2")
    assert (answer["format"], answer["assumptions"]) == ("Toy", ["a toy"])
    assert (answer["start"]["updates"], answer["end"]["updates"]) == (15, 55)


def test_a_flag_that_the_framework_does_not_read_is_refused(install):
    install()
    with pytest.raises(sc.ConfigError, match="--samples: that does not apply to a Toy config"):
        read_config("toy.yaml", samples=10)


def test_a_tie_names_both_frameworks_and_the_flag_settles_it(install):
    install()
    Path("both.yaml").write_text("toy_steps: 95\nnum_train_epochs: 1\n")
    with pytest.raises(sc.ConfigError, match="TrainingArguments and Toy"):
        read_config("both.yaml")
    assert read_config("both.yaml", framework="toy").format == "Toy"


@pytest.mark.parametrize(
    ("target", "message"),
    [("no_such_module", "cannot be loaded"), ("toy_plug_in:Toy", "must name a")],
)
def test_a_broken_plug_in_is_named_and_can_be_passed_by(install, target, message):
    install(target)
    Path("sft.yaml").write_text("num_train_epochs: 1\n")
    with pytest.raises(sc.ConfigError, match=f"'toy' .*{message}"):
        read_config("sft.yaml", samples=8, devices=1)
    assert read_config("sft.yaml", samples=8, devices=1, framework="transformers").plan.end.updates


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("plan --batch-size 1 --length 9updates", []),
        ("plan sft.yaml --samples 100 --devices 1", ["transformers"]),
        ("plan gan.yaml --samples 100", ["lightning"]),
    ],
)
def test_only_the_framework_that_is_needed_is_loaded(arguments, expected):
    program = f"""
import sys
from stepcalc.cli import main
assert main({arguments.split()!r}) == 0
names = ["keras", "lightning", "transformers", "accelerate", "graphcore"]
print([name for name in names if "stepcalc.frameworks." + name in sys.modules])
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=paths.FIXTURES / "configs",
        env={"PYTHONPATH": str(paths.ROOT)},
        text=True,
    )
    assert output.splitlines()[-1] == str(expected)


@pytest.mark.parametrize("key", transformers.FRAMEWORK.settable)
def test_the_trainer_is_loaded_for_every_key_that_it_detects(key):
    detected = transformers.FRAMEWORK.detect({key: 1}) > Match.NO
    assert not detected or "transformers" in dict(candidates([key], fallbacks=True))
