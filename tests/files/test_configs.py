"""Config files: each format's traps, and what is refused."""

import copy
import json
import pickle

import pytest
import yaml

import stepcalc as sc
from stepcalc.files.configs import read_config, read_trainer_state
from stepcalc.frameworks import lightning, transformers
from tests.helpers import paths
from tests.helpers.builders import simple_run, steps

CONFIGS = paths.FIXTURES / "configs"
SFT = (CONFIGS / "sft.yaml").read_text()
GAN = (CONFIGS / "gan.yaml").read_text()
SMALL = "seed_everything: 0\ndata: {batch_size: 10}\n"


@pytest.fixture
def read(tmp_path):
    def read(contents, **launch):
        path = tmp_path / "config"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_config(path, **{"samples": 1000, "devices": 1, **launch})

    return read


def assumes(config, text):
    return any(text in sentence for sentence in config.assumptions)


def test_training_arguments_plan_as_the_same_mapping_does():
    args = {
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 4,
        "learning_rate": 2e-5,
        "lr_scheduler_type": "cosine",
        "warmup_ratio": 0.03,
        "logging_steps": 10,
    }
    direct = transformers.plan(args=args, dataset_size=52_002, world_size=8)
    config = read_config(CONFIGS / "sft.yaml", samples=52_002, devices=8)
    assert (config.format, config.plan.end.global_step) == ("TrainingArguments", 1221)
    assert list(config.plan.timeline()) == list(direct.timeline())
    assert config.plan.lrs().tolist() == direct.lrs().tolist()
    assert assumes(config, "after packing")


def test_a_lightning_config_plans_as_the_same_mappings_do():
    direct = lightning.plan(
        trainer={
            "devices": 4,
            "max_steps": 20_000,
            "val_check_interval": 0.5,
            "log_every_n_steps": 100,
        },
        dataloader={"dataset_size": 5000, "batch_size": 16, "drop_last": True},
        val_dataloader={},
        checkpoint={"every_n_train_steps": 5000, "save_top_k": -1},
        module={"automatic_optimization": False},
        optimizers=[{}, {}],
    )
    config = read_config(CONFIGS / "gan.yaml", samples=5000, optimizers=2)
    assert (config.plan.end.batches, config.plan.end.global_step) == (10_000, 20_000)
    assert list(config.plan.timeline()) == list(direct.timeline())


def test_a_config_is_a_value_that_shows_its_assumptions():
    config = read_config(CONFIGS / "gan.yaml", samples=5000)
    assert pickle.loads(pickle.dumps(config)) == copy.deepcopy(config) == config
    assert "--optimizers" in str(config) and "--optimizers" in config._repr_html_()


def quoted(text):
    return json.dumps(json.loads(json.dumps(yaml.safe_load(text)), parse_int=str, parse_float=str))


SAVED_AS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: f"# d\xe9j\xe0 vu\n{text}".encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "no-break spaces in cp1252": lambda text: text.replace(" ", "\xa0").encode("cp1252"),
    "document marks": lambda text: f"---\n{text}\n---\n",
    "json": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    "json with a comment": lambda text: "# mine\n" + json.dumps(yaml.safe_load(text))[:-1] + ",}",
    "quoted numbers": quoted,
    "quoted switches": lambda text: text.replace("true", '"True"').replace("null", '"null"'),
}


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("text", [SFT, GAN], ids=["sft", "gan"])
def test_how_a_file_was_saved_does_not_matter(read, text, way):
    assert read(SAVED_AS[way](text)) == read(text)


def test_a_quoted_number_stays_a_count_or_a_share(read):
    def batches(limit):
        trainer = f"trainer: {{max_epochs: 1, limit_train_batches: '{limit}'}}"
        return read(SMALL + trainer).plan.end.batches

    assert (batches("1"), batches("1.0"), batches("2e1")) == (1, 100, 20)


@pytest.mark.parametrize(
    "text",
    [
        "trainer: {max_epochs: 3}",
        "trainer.max_epochs: 3",
        "fit: {trainer: {max_epochs: 3}}\ntest: {trainer: {max_epochs: 9}}",
        "trainer: {class_path: lightning.Trainer, init_args: {max_epochs: 3}}",
        "trainer: {class_path: lightning.Trainer, init_args: {devices: 1}, max_epochs: 3}",
        "n: 3\nm: ${n}\ntrainer:\n  max_epochs: ${m}",
        "trainer:\n  min_epochs: 3\n  max_epochs: ${.min_epochs}",
        "a: &a {max_epochs: 9}\ntrainer: {<<: *a, max_epochs: 3}",
        "a: &a {trainer: {max_epochs: 9}}\nb: &b {<<: *a, trainer: {max_epochs: 3}}\n<<: *b",
        "trainer: {max_epochs: 3, max_epochs: '3', precision: 16, precision: 32}",
        "trainer: {max_epochs: 3, default_root_dir: 2024-13-45}",
    ],
)
def test_ways_to_say_three_epochs(read, text):
    assert read(SMALL + text).plan.end.batches == 300


@pytest.mark.parametrize(
    ("trainer", "devices"),
    [
        ("devices: [3]", 1),
        ("devices: '0,1'", 2),
        ("devices: 4, num_nodes: 5", 20),
        ("gpus: 4, devices: null, num_processes: 1", 4),
        ("accelerator: cpu", 1),
    ],
)
def test_devices_come_from_the_file_unless_given(read, trainer, devices):
    text = f"{SMALL}trainer: {{max_steps: 1, {trainer}}}"
    assert read(text, devices=None).plan.end.samples == 10 * devices
    assert read(text, devices=7).plan.end.samples == 70


@pytest.mark.parametrize(
    "trainer", ["", "devices: auto", "devices: -1", "gpus: null", "devices: '${oc.env:N,2}'"]
)
def test_devices_that_the_machine_decides_are_asked_for(read, trainer):
    with pytest.raises(sc.ConfigError, match="give --devices"):
        read(f"{SMALL}trainer: {{max_steps: 1, {trainer}}}", devices=None)


@pytest.mark.parametrize(
    ("sections", "size"),
    [
        ("data: {batch_size: 4, train_batch_size: 5, val_batch_size: 6}", 5),
        (
            "data: {init_args: {batch_size: 4, val_params: {batch_size: 6}}}\n"
            "model: {batch_size: 7}",
            4,
        ),
        ("model: {batch_size: 7}", 7),
        ("data: {a: {batch_size: 4}, b: {batch_size: 6}}", None),
        ("data: {global_batch_size: 64, test: {batch_size: 6}}", None),
        ("data: {batch_size: '???'}", None),
    ],
)
def test_the_batch_size_is_found_or_asked_for(read, sections, size):
    text = f"trainer: {{max_steps: 1}}\n{sections}"
    assert read(text, batch_size=3).plan.end.samples == 3
    if size:
        assert read(text).plan.end.samples == size and assumes(read(text), "--batch-size")
    else:
        with pytest.raises(sc.ConfigError, match="give --batch-size"):
            read(text)


EVERY_30 = "{every_n_train_steps: 30}"


@pytest.mark.parametrize(
    "setting",
    [
        f"callbacks: {{class_path: ModelCheckpoint, init_args: {EVERY_30}}}",
        "callbacks+: [{class_path: ModelCheckpoint, init_args.every_n_train_steps: 30}]",
        f"callbacks: [{{class_path: my.StepCheckpoint, init_args: {EVERY_30}}}]",
        f"callbacks: [RichProgressBar]\nsaver: {EVERY_30}",
        "callbacks: [{class_path: ModelCheckpoint, init_args: {monitor: loss}},"
        f" {{class_path: ModelCheckpoint, dict_kwargs: {EVERY_30}}}]",
    ],
)
def test_ways_to_configure_checkpoints(read, setting):
    config = read(f"{SMALL}trainer:\n  max_steps: 90\n  {setting}")
    assert steps(config.plan.events["checkpoint"]) == [30, 60, 90]


def test_the_scheduler_of_a_lightning_config_steps_once_an_epoch(read):
    optimizer = "optimizer: {class_path: Adam}\nlr_scheduler: {class_path: StepLR}"
    config = read(SMALL + "trainer: {max_epochs: 3}\n" + optimizer)
    assert [event.at for event in config.plan.events["scheduler/0"]] == [100, 200, 300]


def test_a_named_checkpoint_and_the_default_length_are_listed(read):
    config = read(SMALL + "trainer: {resume_from_checkpoint: last.ckpt, devices: 1, colour: blue}")
    assert config.plan.end.epoch == 1000
    assert all(assumes(config, text) for text in ("1,000 epochs", "starts afresh", "on colour"))


def test_what_is_missing_is_asked_for_at_once(read):
    with pytest.raises(sc.ConfigError, match=r"--samples .* and --devices"):
        read(SFT, samples=None, devices=None)


def test_defaults_and_keys_passed_over_are_listed(read):
    config = read(
        "per-device-train-batch-size: 100\ntotal_batch_size: 400\nper_device_eval_batch_size: 1"
    )
    assert config.plan.end.global_step == 30
    assert assumes(config, "num_train_epochs=3")
    assert "total_batch_size" in sc.check(config.plan)[-1].message


def test_a_stream_needs_no_samples(read):
    config = read("per_device_train_batch_size: 2\nstreaming: true\nmax_steps: 70", samples=None)
    assert config.plan.end.global_step == 70 and assumes(config, "outlasts")


def test_keywords_and_overrides_win_over_the_file(read):
    changes = {"num_train_epochs": 1, "eval_strategy": "epoch"}
    plan = read(SFT, batch_size=30, drop_last=True, overrides=changes).plan
    assert (plan.end.batches, steps(plan.events["validation"])) == (33, [9])
    assert read(SFT, samples=52_002, devices=8, transformers="4.45.2").plan.end.global_step == 1218
    plan = read(
        GAN,
        overrides={
            "trainer.max_steps": "8",
            "trainer.callbacks.1.init_args.every_n_train_steps": 4,
        },
    ).plan
    assert steps(plan.events["checkpoint"]) == [4, 8]


@pytest.mark.parametrize(
    ("text", "key", "meant"),
    [(GAN, "max_epochs", "trainer.max_epochs"), (SFT, "num_epoch", "num_train_epochs")],
)
def test_an_override_that_would_do_nothing_is_refused(read, text, key, meant):
    with pytest.raises(sc.ConfigError, match=f"did you mean '{meant}'"):
        read(text, overrides={key: 1})


def test_a_stored_run(read):
    run = simple_run(100, sc.Batch(5, accumulation=2), "2 epochs")
    assert read(sc.dumps(run).encode("utf-16"), samples=None, devices=None).plan == sc.plan(run)
    assert read(sc.dumps(run), samples=400, devices=2, batch_size=10).plan.end.updates == 20
    with pytest.raises(sc.ConfigError, match="stored Position"):
        read(sc.dumps(sc.plan(run).end))


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("NeoX", '{"train-iters": 1000, # a comment\n "zero_optimization": {}}'),
        ("litgpt", "out_dir: out\ntrain: {micro_batch_size: 4, max_steps: 10}"),
        ("torchtune", "model: {_component_: a.b}\ngradient_accumulation_steps: 8\nepochs: 1"),
        ("NeMo", "trainer: {max_steps: 10}\nexp_manager: {}"),
        ("Hydra", "trainer: {_target_: my.Trainer, max_epochs: 1}"),
        ("--cfg job", "defaults: [_self_]\ntrainer: {_target_: lightning.Trainer, max_epochs: 1}"),
        ("ms-swift", "tuner_type: lora\nper_device_train_batch_size: 1"),
        ("loop of its own", "per_device_train_batch_size: 1\ncheckpointing_steps: 100"),
        ("online trainer", "per_device_train_batch_size: 1\ntotal_episodes: 1000"),
        ("another tool", "training: {per_device_train_batch_size: 1}"),
    ],
)
def test_another_tools_file_is_refused_by_name(read, tool, text):
    with pytest.raises(sc.NotModelled, match=tool):
        read(text)


def bomb(template):
    """Twenty levels of aliases, each of which holds nine copies of the level before."""
    lines = ["a0: &a0 {k: 1}"]
    for level in range(1, 21):
        copies = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} {template % copies}")
    return "\n".join(lines)


BAD = {
    "larger than the limit of 1 MB": SFT + "#" * 10**6,
    "nesting is deeper than the limit of 50": "a: " + "[" * 400_000,
    "deeper than the limit": "[" * 400_000,
    "nesting is deeper": "a0: &a0 []\n"
    + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(60)),
    "aliases stand for more": bomb("[%s]"),
    "more than 100,000 values": bomb("{<<: [%s]}"),
    "YAML aliases": f"a: &a {'x' * 500_000}\nb: [{'*a,' * 90_000}]",
    "inside its own anchor": "a: &a [*a]",
    "never run": "a: !!python/object/apply:os.getcwd []",
    "not valid YAML": "a: !!bool maybe",
    "line 2 is not valid YAML": "a:\n\tb: 1",
    "2 YAML documents": f"{SFT}---\n{SFT}",
    "given twice": SFT + "save_steps: 100",
    "empty": " \n",
    "not text": b"PK\x03\x04\x00\x00\x80",
    "not keys with values": "[1, 2]",
    "none of its keys tells": "learning_rate: 0.1\nlayers: 3",
    "not a config": (CONFIGS / "trainer_state.json").read_text(),
    "did you mean 'max_epochs'": SMALL + "trainer: {max_epoch: 3}",
    "has 'total_iters'": SMALL + "trainer: {max_epochs: 3, devices: 1, total_iters: 9}",
    "give --set trainer.max_epochs=": SMALL + "trainer: {max_epochs: '${trainer.max_epochs}'}",
    "give --set max_steps=": SFT + "max_steps: ${oc.env:STEPS}",
    "must be a whole number": SFT + "max_steps: " + "1:" * 300_000 + "1",
    "does not train": "finetuning_type: lora\ndo_predict: true\nnum_train_epochs: 1",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(read, message):
    with pytest.raises(sc.ConfigError, match=f"config: .*{message}"):
        read(BAD[message])


@pytest.mark.parametrize(
    "start", ['{"num_train_epochs": 1, "a": %s}', "num_train_epochs: 1\na: %s"]
)
def test_nesting_of_fifty_is_the_most(read, start):
    assert read(start % ("[" * 49 + "]" * 49)).plan.end.updates == 125
    with pytest.raises(sc.ConfigError, match="deeper"):
        read(start % ("[" * 50 + "]" * 50))


def test_a_log_may_be_larger_than_a_config_but_has_a_limit(tmp_path):
    path = tmp_path / "trainer_state.json"
    path.write_text('{"global_step": 1}' + " " * 2 * 10**6)
    assert read_trainer_state(tmp_path) == {"global_step": 1}
    with path.open("ab") as file:
        file.truncate(256 * 10**6 + 1)
    with pytest.raises(sc.ConfigError, match="256 MB"):
        read_trainer_state(path)


@pytest.mark.parametrize("path", ["no-such-file", "a\0b", CONFIGS, 3, None])
def test_what_is_no_file_is_refused(path):
    with pytest.raises(sc.ConfigError, match="path"):
        read_config(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_train_epochs: 2\nmax_steps:7\nseed: 1\n", "line 2 .*colon and a space"),
        ("max_steps:7\n\nnum_train_epochs: 2\n", "line 1 .*colon and a space"),
        ("num_train_epochs: 2\nmax_steps = 7\nseed: 1\n", "line 2 .*colon and a space"),
        ("trainer:\n  max_steps:7\n  devices: 1\n", "line 2 .*colon and a space"),
        ("num_train_epochs: 2\nrun_name: 'a\nseed: 1\nbf16: true\n", "line 2 .*quotes"),
        ("num_train_epochs: 2\ntags: [a, b\nseed: 1\nbf16: true\n", "line 2 .*brackets"),
        ('{\n"num_train_epochs": 2,\n"a": [1]\n"seed": 1\n}', "line 4"),
        ("{num_train_epochs: 2, max_steps:7}", "'max_steps:7' is read as a key"),
    ],
)
def test_a_syntax_error_names_the_line_to_mend(read, text, message):
    with pytest.raises(sc.ConfigError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"global_step": 10,\n}\n', "remove the comma"),
        ('{"global_step": 10, "log_history": [1,]}', "remove the comma"),
        ('{"global_step": 10\n"max_steps": 10\n}', "check its commas"),
        ('{"global_step": 10, "log_hist', "cut short"),
        ('{"global_step": 10, "log_history": [{"step": 1}', "cut short"),
    ],
)
def test_only_a_log_that_stops_early_is_called_cut_short(tmp_path, text, message):
    (tmp_path / "trainer_state.json").write_text(text)
    with pytest.raises(sc.ConfigError, match=message):
        read_trainer_state(tmp_path)
