"""Any file and any command line give an answer, or one line and status 2."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._config.tree import leaves
from stepcalc.frameworks import lightning, transformers
from tests.helpers import paths
from tests.helpers.builders import simple_run
from tests.helpers.command_line import run

CONFIGS = paths.FIXTURES / "configs"
TEXTS = {path.name: path.read_text() for path in sorted(CONFIGS.glob("*.[jy]*"))}
TEXTS["run.json"] = sc.dumps(
    simple_run(100, lr=sc.lr.cosine(0.1, warmup="3%"), events={"checkpoint": sc.times(3)})
)
CONFIG_NAMES = [name for name in TEXTS if name != "trainer_state.json"]

SETTABLE = [*transformers.FRAMEWORK.settable, *lightning.FRAMEWORK.settable]

# Values and keys that mean something to one reader or another.
WORDS = [
    "auto", "no", "epoch", "steps", "best", "cpu", "ddp", "1e-4", "0,1", "???", "${trainer}",
    "${..a}", "{}", "cosine_with_min_lr", "polynomial", "warmup_stable_decay", "ModelCheckpoint",
    "StochasticWeightAveraging", "GradientAccumulationScheduler", "2 epochs", "1e12 updates",
    "50%", "7 batches", "last",
]  # fmt: skip
KEYS = [
    *(key.rpartition(".")[2] for key in SETTABLE),
    "class_path", "init_args", "scheduling", "0", "trainer", "fit", "data", "batch_size",
    "every_n_epochs", "monitor", "save_last", "min_lr", "a.b", "stage", "optimizer",
    "lr_scheduler", "num_processes", "accelerator_config", "callbacks+", "num_decay_steps",
]  # fmt: skip

numbers = st.integers(-1, 12) | st.sampled_from(
    [0.3, 1.0, 500, 10**6, 10**12, 2**63 - 1, 2**63, 10**400]
)
scalars = (
    numbers | st.booleans() | st.none() | st.sampled_from(WORDS) | st.floats() | st.text(max_size=4)
)
keys = st.sampled_from(KEYS)
values = scalars | st.recursive(
    scalars, lambda x: st.lists(x, max_size=3) | st.dictionaries(keys, x, max_size=3)
)
COMMANDS = [
    "plan",
    "plan --explain",
    "check --json",
    "resume --from last --new-devices 3",
    "resume --from 10 --json",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_ends_well(arguments):
    status, out, err = run(arguments)
    if status == 2:
        assert (out, err.count("\n")) == ("", 1) and len(err) < 2000
    else:
        assert status in (0, 1) and out and not err
        assert "--json" not in arguments or isinstance(json.loads(out), dict)


def assert_reads_well(folder, name, contents, command):
    path = folder / name
    path.write_bytes(contents)
    if name in CONFIG_NAMES:
        assert_ends_well([*command.split(), str(path), "--samples", "1000", "--devices", "2"])
    else:
        config = [str(CONFIGS / "short.json"), "--samples", "80", "--devices", "1"]
        assert_ends_well(["compare", *config, str(path)])
        assert_ends_well(["resume", *config, "--from", str(path)])


def mappings(value):
    """Every mapping in a file's contents, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from mappings(item)


@pytest.mark.parametrize("name", TEXTS)
@given(data=st.data(), command=st.sampled_from(COMMANDS))
def test_any_values(folder, name, data, command):
    tree = yaml.safe_load(TEXTS[name])
    for _ in range(data.draw(st.integers(1, 3))):
        section = data.draw(st.sampled_from(list(mappings(tree))))
        key = data.draw(st.sampled_from(list(section) or KEYS) | keys)
        section[key] = data.draw(numbers | values)
    assert_reads_well(folder, name, json.dumps(tree).encode(), command)


SYNTAX = [
    "&a ", "*a", "<<: ", "!!int ", "!!map ", "!!seq ", "!!str ", "!x ", "? ", "---\n", "%YAML 9",
    "0x", "\\U",
]  # fmt: skip
splices = st.binary(max_size=3) | st.sampled_from([*SYNTAX, *"[]{}:,\"'\n\t-|>=_"]).map(str.encode)


@given(
    st.sampled_from(list(TEXTS)),
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), splices), max_size=4),
)
def test_any_bytes(folder, name, edits):
    contents = TEXTS[name].encode()
    for at, length, new in edits:
        at %= len(contents)
        contents = contents[:at] + new + contents[at + length :]
    assert_reads_well(folder, name, contents, "plan")


texts = numbers.map(str) | st.sampled_from(WORDS) | values.map(json.dumps) | st.text(max_size=6)
PATHS = [".".join(path) for path, _ in leaves(yaml.safe_load(TEXTS["gan.yaml"]))]
names = st.sampled_from(
    [*SETTABLE, *PATHS, "length", "lr", "keep", "checkpoint", "trainer.callbacks.1.x"]
)
FLAGS_WITH_A_VALUE = [
    "samples", "devices", "batch-size", "optimizers", "transformers", "framework",
    "framework-version", "length", "accumulation", "sequence-length", "lr", "warmup", "from",
    "new-devices", "new-batch-size", "new-accumulation",
]  # fmt: skip
flags = (
    st.builds("--{}={}".format, st.sampled_from(FLAGS_WITH_A_VALUE), texts)
    | st.builds(
        "--{}={}={}".format, st.sampled_from(["set", "new", "every", "times"]), names, texts
    )
    | st.sampled_from(["--json", "--drop-last", "--no-drop-last"])
)


@pytest.mark.parametrize("source", ["sft.yaml", "gan.yaml", None])
@given(st.sampled_from(COMMANDS), st.lists(flags, max_size=3))
def test_any_flags(source, command, more):
    if source:
        subject = [str(CONFIGS / source)]
    else:
        subject = ["--batch-size=4", "--length=9epochs", "--times=checkpoint=3", "--lr=1"]
    assert_ends_well([*command.split(), *subject, "--samples=1000", "--devices=2", *more])
