"""One launch of the real Trainer with a Preflight, in this process or as one of several ranks."""

import contextlib
import copy
import io

import torch
import transformers

import stepcalc as sc
from stepcalc.adapters.transformers import Preflight
from tests.live import transformers_recorder as recorder
from tests.live.preflight_common import (
    SCHEDULERS,
    CollectiveCalls,
    of_every_rank,
    random_states,
    report,
    seed_everything,
)


class Model(recorder.Model):
    def forward(self, x, labels):
        return super().forward(torch.nn.functional.dropout(x, 0.2, self.training), labels)


def build_trainer(
    folder, *callbacks, data=None, scheduler=None, trainer_class=transformers.Trainer, **arguments
):
    """`scheduler` makes one from an optimizer. Without it, the Trainer builds both."""
    model = Model()
    optimizers = (None, None)
    if scheduler:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
        optimizers = (optimizer, scheduler(optimizer))
    observer = recorder.Observer(model, crash=None, copy_to=None)
    args = transformers.TrainingArguments(str(folder), **{**recorder.FIXED_ARGUMENTS, **arguments})
    observer.trainer = trainer_class(
        model,
        args,
        train_dataset=recorder.Texts(100) if data is None else data,
        eval_dataset=recorder.Texts(2),
        optimizers=optimizers,
        callbacks=[*callbacks, observer],
    )
    return observer.trainer


def launch(config, *, folder, preflight=True, strict=False, resume_from=None):
    """`config` has the keywords of `transformers.plan`, and may name a scheduler and its steps."""
    seed_everything()
    callback = Preflight(strict=strict)
    name, steps = config.get("scheduler") or (None, None)
    dataset_class = recorder.Texts if config["sized"] else recorder.Stream
    trainer = build_trainer(
        folder,
        *([callback] if preflight else []),
        data=dataset_class(config["dataset_size"]),
        scheduler=name and (lambda optimizer: SCHEDULERS[name](optimizer, steps)),
        **copy.deepcopy(config["args"]),
    )
    was_stopped = False
    with CollectiveCalls() as calls, contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            trainer.train(resume_from_checkpoint=resume_from and str(resume_from))
        except sc.ConfigError:
            was_stopped = True
    observed = trainer.model.observed
    rank = {
        "report": report(callback),
        "output": output.getvalue(),
        "was_stopped": was_stopped,
        "run": {
            "batches": sum(observed["batches_per_epoch"]),
            "global_step": trainer.state.global_step,
            "lrs": observed["lr"],
        },
        "passes": len(observed["batches_per_epoch"]),
        "effects": [trainer.model.weight.item(), observed["ids"], random_states(), calls.count],
    }
    return {"ranks": of_every_rank(rank)}
