"""A Run that `sc.dumps` wrote, read as a config."""

from __future__ import annotations

import attrs

from stepcalc._config.launch import Launch, validate_launch
from stepcalc._config.tree import Tree
from stepcalc._run.planner import plan
from stepcalc.errors import ConfigError
from stepcalc.files._source import RUN_LAUNCH_FIELDS
from stepcalc.files.store import loads
from stepcalc.model.data import Batch
from stepcalc.model.run import Run
from stepcalc.planning.plan import Plan


def plan_stored_run(text: str, launch: Launch, overrides: Tree) -> Plan:
    return plan(_read_run(text, launch, overrides))


def _read_run(text: str, launch: Launch, overrides: Tree) -> Run:
    """The stored Run, with the changes that the flags ask for."""
    run = loads(text)
    if not isinstance(run, Run):
        raise ConfigError(
            f"it holds a stored {type(run).__name__}; give a Run, as sc.dumps(plan.run) writes it."
        )
    validate_launch(launch, RUN_LAUNCH_FIELDS, "a stored Run")
    if overrides or launch.optimizers not in (None, len(run.optimizers)):
        raise ConfigError("--set and --optimizers do not apply to a stored Run; edit the file.")

    data = run.data
    if launch.samples:
        data = attrs.evolve(data, samples=launch.samples)
    if launch.drop_last is not None:
        data = attrs.evolve(data, last_batch="drop" if launch.drop_last else "keep")
    if not (launch.devices or launch.batch_size):
        return attrs.evolve(run, data=data)

    if not isinstance(run.batch, Batch) or run.changes:
        raise ConfigError(
            "--devices and --batch-size cannot change a Run that has phases or resumes; "
            "edit the file."
        )
    batch = attrs.evolve(
        run.batch,
        micro=launch.batch_size or run.batch.micro,
        replicas=launch.devices or run.batch.replicas,
    )
    return attrs.evolve(run, data=data, batch=batch)
