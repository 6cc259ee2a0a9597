"""Compare plans with real TRL runs on a CPU: `make live-trl`.

The configs, data preparation, packing, samplers, loop, schedulers and checkpoints are the real
ones. Generation and the losses are stubs, and several processes are emulated as rank 0. To test
another release, install it in .venv-trl first.
"""

import copy
import dataclasses
import os
import sys
import tempfile
from pathlib import Path

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    TOKENIZERS_PARALLELISM="false",
)

import datasets
import torch
import transformers
import trl

import stepcalc as sc
from stepcalc.frameworks import trl as stepcalc_trl
from stepcalc.frameworks.transformers._inputs import is_known
from stepcalc.frameworks.transformers._order import continues_an_epoch, is_reshuffled
from stepcalc.frameworks.transformers._plan import trainer_origin
from stepcalc.frameworks.trl._arguments import SPECS, TRAINER_TITLES
from stepcalc.frameworks.trl._versions import parse_trl_release
from tests.differential import runner, wrapped_trainer
from tests.helpers import trl_cases, wrapped_cases
from tests.helpers.trl_cases import ONLINE

FIXED = {
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
    "disable_tqdm": True,
    "optim": "sgd",
    "gradient_checkpointing": False,
}
REFUSALS = (
    "must be divisible by",
    "can not be both configured",
    "at least 2 generations",
    "must be set to a positive value",
    "`max_length` can't be `None`",
    "batch size must be > 1",
    "Invalid packing strategy",
    "Iterable datasets are not yet supported",
    "unexpected keyword argument 'num_generations_eval'",
    "unexpected keyword argument 'shuffle_dataset'",
)
RELEASES = {"version": trl.__version__, "transformers": transformers.__version__}


def is_modelled(trainer):
    try:
        parse_trl_release(trl.__version__, trainer)
    except sc.NotModelled:
        return False
    return True


TRAINERS = [trainer for trainer in trl_cases.TRAINERS if is_modelled(trainer)]


def trl_class(trainer, kind):
    return getattr(trl, TRAINER_TITLES[trainer] + kind)


def make_row(trainer, index, length):
    """A row whose longest text has this many tokens, the end token included."""
    if trainer in ONLINE:
        return {"prompt": "a b", "index": index}
    if trainer == "sft":
        return {"input_ids": [2] * length}
    answer = " a" * (length - 2) + " <eos>"
    if trainer == "kto":
        return {"prompt": "a", "completion": answer, "label": index % 2 == 0}
    return {"prompt": "a", "chosen": answer, "rejected": " <eos>"}


def make_dataset(trainer, lengths):
    rows = [make_row(trainer, index, length) for index, length in enumerate(lengths)]
    return datasets.Dataset.from_list(rows)


def reward(completions, **kwargs):
    return [0.0] * len(completions)


class Launcher:
    """Launches one configuration, and keeps what the comparison needs beside the record."""

    def __init__(self, config, model_folder):
        self.config = config
        self.model_folder = model_folder
        self.live_plans = []
        self.batches_read = []

    def __call__(self, args, world_size, output_dir, observer):
        name = self.config["trainer"]
        fixed = {**FIXED, "beta": 0.0} if name in ONLINE else FIXED  # then no reference is loaded
        with wrapped_trainer.emulated_processes(world_size):
            live = trl_class(name, "Config")(str(output_dir), **fixed, **copy.deepcopy(args))
            assert live.world_size == world_size
            if not self.live_plans:
                self.live_plans.append(self.plan_live(live))
            trainer = self.build_trainer(name, live)
            self.observe(name, trainer, observer)
            trainer.train(resume_from_checkpoint=live.resume_from_checkpoint)

    def plan_live(self, live):
        data = {key: self.config[key] for key in ("lengths", "sized") if key in self.config}
        try:
            return stepcalc_trl.plan(args=live, dataset_size=self.config["dataset_size"], **data)
        except sc.ConfigError:  # the real run then has to fail too
            return None

    def build_trainer(self, name, live):
        lengths = self.config.get("lengths") or [3] * self.config["dataset_size"]
        data = make_dataset(name, lengths)
        model_class = transformers.AutoModelForCausalLM
        if name == "reward":
            model_class = transformers.AutoModelForSequenceClassification
        extras = {"reward_funcs": reward} if name in ONLINE else {}
        if name in ("dpo", "kto"):
            extras["ref_model"] = model_class.from_pretrained(self.model_folder)
        return trl_class(name, "Trainer")(
            model=model_class.from_pretrained(self.model_folder, num_labels=1),
            args=live,
            train_dataset=data if self.config.get("sized", True) else data.to_iterable_dataset(),
            eval_dataset=None if live.eval_strategy == "no" else make_dataset(name, [3, 3]),
            processing_class=transformers.AutoTokenizer.from_pretrained(self.model_folder),
            **extras,
        )

    def observe(self, name, trainer, observer):
        def generate(inputs):
            observer.note("g", trainer.state.global_step)
            ones = torch.ones(len(inputs), 2, dtype=torch.long)
            return dict.fromkeys(
                ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), ones
            )

        if name in ONLINE:
            trainer._generate_and_score_completions = generate
            observer.attach(trainer, lambda inputs: len(inputs["prompt_ids"]))
            self.watch_order(trainer)
            return
        collate = trainer.data_collator  # it may join the rows of a batch, so count them before
        trainer.data_collator = lambda rows: {**collate(rows), "rows": len(rows)}
        observer.attach(trainer, lambda inputs: inputs["rows"])

    def watch_order(self, trainer):
        """Write down the prompts of each batch that the loader gives."""
        prompts = []
        self.batches_read.append(prompts)
        training_step = trainer.training_step

        def watched_step(model, inputs, *args):
            prompts.append([row["index"] for row in inputs])
            return training_step(model, inputs, *args)

        trainer.training_step = watched_step


def order_differences(config, plan, batches):
    """An unchanged resume reads the prompts that the first run went on to, unless it says so."""
    restart = config["resume"]
    if set(restart["args"]) - {"seed"} or "world_size" in restart or "sized" in config:
        return
    resume = wrapped_cases.resume_plan(plan, restart)
    old = trainer_origin(plan, "resume").call
    new = trainer_origin(resume.plan, "resume").call
    if not continues_an_epoch(old, new) or config["dataset_size"] < 12:
        return  # a few prompts may come in the same order by chance
    count = min(old.end, new.layout.first_epoch_end) - new.start
    first_run, resumed = batches
    went_on_to = first_run[new.start : new.start + count]
    prompts = {prompt for batch in went_on_to for prompt in batch}
    is_same = resumed[:count] == went_on_to
    if is_same == is_reshuffled(old, new) and (len(prompts) > 2 or not is_same):
        yield f"resumed: the order of the prompts {'stays' if is_same else 'changes'}"


def record(config):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wrapped_trainer.write_model(folder / "model")
        launcher = Launcher(config, folder / "model")
        return wrapped_trainer.record_run(launcher, config, folder, REFUSALS), launcher


def differences(config):
    config = {**config, **RELEASES}
    observed, launcher = record(config)
    yield from wrapped_cases.differences(trl_cases.build_plan, config, observed)
    if "error" in observed:
        return
    first_launch = {key: value for key, value in observed.items() if key != "resumed"}
    (live_plan,) = launcher.live_plans
    if live_plan is None:
        yield "the live config was refused"
        return
    for difference in wrapped_cases.differences(lambda _: live_plan, config, first_launch):
        yield f"from the live config: {difference}"
    if config["trainer"] in ONLINE and "timeline" in observed.get("resumed", ()):
        yield from order_differences(config, trl_cases.build_plan(config), launcher.batches_read)


def field_differences():
    """Each real field must be modelled with its real default, known to move nothing, or refused."""
    for trainer in dict.fromkeys(TRAINERS):
        spec = SPECS[trainer]
        for cls in (trl_class(trainer, "Config"), *script_classes()):
            for field in dataclasses.fields(cls):
                if field.init and not is_known(field.name, spec):
                    yield f"{cls.__name__}.{field.name} is in no list"
        with tempfile.TemporaryDirectory() as folder:
            live = trl_class(trainer, "Config")(folder, **FIXED)
        from_live = stepcalc_trl.plan(args=live, dataset_size=64)
        from_defaults = stepcalc_trl.plan(trainer=trainer, dataset_size=64, **RELEASES)
        given = set(trainer_origin(from_live, "plan").call.config.args.given) - set(FIXED)
        if not getattr(live, "warmup_ratio", None):  # transformers 4 has 0 where 5 has None
            given.discard("warmup_ratio")
        if given or sc.check(from_live) != sc.check(from_defaults):
            yield f"{type(live).__name__} has other defaults: {given}, {sc.check(from_live)}"


def script_classes():
    from trl.scripts import utils

    return trl.ModelConfig, utils.ScriptArguments, utils.DatasetMixtureConfig


if __name__ == "__main__":
    wrapped_trainer.quieten()
    unaccounted = list(field_differences())
    if unaccounted:
        sys.exit("\n".join(unaccounted))
    runner.run(lambda rng: trl_cases.draw(rng, TRAINERS), differences)
