"""Plans of the usual `accelerator.accumulate` loop. This package does not import Accelerate."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from stepcalc.frameworks.accelerate._arguments import read_arguments
from stepcalc.frameworks.accelerate._loop import build_plan
from stepcalc.frameworks.accelerate._settings import Settings, validate
from stepcalc.frameworks.kit import Where, checks
from stepcalc.model.fields import check_bool, check_int
from stepcalc.planning.plan import Plan, with_findings

__all__ = ["plan"]


def plan(
    *,
    args: Mapping[str, object] | None = None,
    dataset_size: int,
    world_size: int = 1,
    sized: bool = True,
) -> Plan:
    """Plan a loop that calls its prepared optimizer and scheduler on every batch.

    Args:
        args: The settings of the DataLoader, the Accelerator and `get_scheduler`, in one mapping,
            or those of a Diffusers or `no_trainer` example script. The plan has learning rates
            if they include `learning_rate` and give the scheduler a length.
        dataset_size: The training samples, before any `max_train_samples`.
        world_size: The number of processes.
        sized: False for an IterableDataset.

    Returns:
        The main process's updates, scheduler steps, checkpoints and learning rates.

    Raises:
        ConfigError: Accelerate would refuse the settings, or a name is misspelt.
        NotModelled: The outcome depends on something that the settings do not say.

    Examples:
        On two processes the scheduler steps twice at each update, so this one ends halfway:

        >>> import stepcalc as sc
        >>> from stepcalc.frameworks import accelerate
        >>> args = {"batch_size": 2, "learning_rate": 1.0, "num_training_steps": 4}
        >>> plan = accelerate.plan(args=args, dataset_size=16, world_size=2)
        >>> plan.lrs().tolist()
        [1.0, 0.5, 0.0, 0.0]
        >>> [finding.code for finding in sc.check(plan)]
        ['scheduler-clock']
    """
    world_size = check_int(world_size, Where("plan", "world_size", world_size))
    dataset_size = check_int(dataset_size, Where("plan", "dataset_size", dataset_size), 0)
    sized = check_bool(sized, Where("plan", "sized", sized))
    arguments = read_arguments(args, dataset_size=dataset_size, world_size=world_size, sized=sized)
    settings = Settings(
        args=arguments, dataset_size=dataset_size, world_size=world_size, sized=sized
    )
    validate(settings)

    # explain() lists the ignored keys, but their values may be large, live or secret.
    plain = {**dict.fromkeys(arguments.ignored, False), **arguments.written()}
    recipe = functools.partial(
        plan, args=plain, dataset_size=dataset_size, world_size=world_size, sized=sized
    )
    return with_findings(build_plan(settings, recipe), checks.unread_settings(arguments.unread))
