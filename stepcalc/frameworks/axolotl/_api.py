"""`plan` and `resume`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks.axolotl._launch import AxolotlLaunch, plan_launch
from stepcalc.frameworks.transformers._plan import TrainerOrigin
from stepcalc.frameworks.transformers._resume import resume_wrapped
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, as_plan, internals
from stepcalc.planning.results import Resume

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def plan(
    *,
    args: Mapping[str, object],
    dataset_size: int | None = None,
    world_size: int | None = None,
    lengths: Sequence[int] | NDArray[np.integer] | None = None,
    version: str | None = None,
) -> Plan:
    """Plan what `axolotl train` does with a config.

    Args:
        args: The config's keys.
        dataset_size: The rows of all datasets, before axolotl filters, splits and packs them.
            `lengths` gives it too, and a stream does not need it.
        world_size: The number of processes, context- and tensor-parallel ones too. By default 1.
        lengths: The tokens in each row. `sample_packing` needs them. Without them, every row is
            taken to fit `sequence_len`.
        version: The release of axolotl.

    Returns:
        The run's steps, logs, evaluations, checkpoints and learning rates.

    Raises:
        ConfigError: axolotl would refuse the config or crash, or a key is misspelt.
        NotModelled: The config asks for something that is not modelled, such as ReLoRA.

    Examples:
        axolotl stops at its own estimate of the steps, here one short of three epochs:

        >>> from stepcalc.frameworks import axolotl
        >>> args = {
        ...     "learning_rate": 2e-4,
        ...     "num_epochs": 3,
        ...     "micro_batch_size": 2,
        ...     "gradient_accumulation_steps": 4,
        ... }
        >>> plan = axolotl.plan(args=args, dataset_size=20)
        >>> [event.step for event in plan.events["checkpoint"]]
        [3, 6, 8]
    """
    raw = RawData.from_keywords(dataset_size, lengths)
    return plan_launch(args, raw, world_size=world_size, version=version)


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    args: Mapping[str, object] | None = None,
    world_size: int | None = None,
) -> Resume:
    """Plan what axolotl does with `resume_from_checkpoint`, defects included.

    Args:
        plan: The plan of the run that saved the checkpoint.
        checkpoint: One of `plan.events["checkpoint"]`, `{"global_step": n}`, or the contents of
            the checkpoint's trainer_state.json.
        args: The keys that change. None for a key brings back its default.
        world_size: The new number of processes. By default, as before.

    Returns:
        The rest of the run, and where the loader restarts. `sc.check` names what goes wrong.

    Raises:
        ConfigError: The checkpoint is not of this plan, or axolotl would refuse or crash.
        NotModelled: The resume changes `lr_scheduler` from or to "rex" or "one_cycle".

    Examples:
        REX keeps the length that it was saved with, so an added epoch trains at a rate of 0:

        >>> from stepcalc.frameworks import axolotl
        >>> plan = axolotl.plan(args={"learning_rate": 0.1, "lr_scheduler": "rex"}, dataset_size=4)
        >>> resume = axolotl.resume(plan, {"global_step": 4}, args={"num_epochs": 2})
        >>> resume.plan.lrs().tolist()
        [0.0, 0.0, 0.0, 0.0]
    """
    origin = internals(as_plan(plan, "resume", "axolotl.plan(...)")).origin
    if not (isinstance(origin, TrainerOrigin) and isinstance(origin.wrapper, AxolotlLaunch)):
        raise ConfigError(f"resume: {origin.title!r} is not axolotl's; pass axolotl.plan(...).")
    return resume_wrapped(plan, checkpoint, origin.wrapper.resumed(args, world_size))
