"""`plan` and `resume`: TRL's trainers in the Trainer's loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks._hf.raw_data import RawData
from stepcalc.frameworks.kit import Where
from stepcalc.frameworks.transformers._arguments import STREAMING_SWITCHES
from stepcalc.frameworks.transformers._ignored import DATASET_KEYS
from stepcalc.frameworks.transformers._inputs import read_arguments, resolve_world_size
from stepcalc.frameworks.transformers._live import live_version
from stepcalc.frameworks.transformers._online import given_keys
from stepcalc.frameworks.transformers._plan import plan_wrapped, trainer_origin
from stepcalc.frameworks.transformers._resume import resume_wrapped
from stepcalc.frameworks.transformers._versions import parse_release
from stepcalc.frameworks.trl._arguments import (
    DATASET_OPTIONS,
    ONLINE_TRAINERS,
    SPECS,
    TrainerName,
)
from stepcalc.frameworks.trl._dataset import prepare_data
from stepcalc.frameworks.trl._inputs import live_trl_version, read_trl_inputs, resolve_trainer
from stepcalc.frameworks.trl._offline import OfflineLaunch
from stepcalc.frameworks.trl._online import OnlineLaunch
from stepcalc.frameworks.trl._versions import parse_trl_release
from stepcalc.model.fields import check_bool, check_int
from stepcalc.planning.moments import Event
from stepcalc.planning.plan import Plan, as_plan
from stepcalc.planning.results import Resume

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_OTHER_DATASET_KEYS = [key for key in DATASET_KEYS if key not in DATASET_OPTIONS]


def plan(
    *,
    trainer: TrainerName | None = None,
    args: object = None,
    dataset_size: int | None = None,
    world_size: int | None = None,
    lengths: Sequence[int] | NDArray[np.integer] | None = None,
    version: str | None = None,
    samples: int | None = None,
    sized: bool = True,
    transformers: str | None = None,
) -> Plan:
    """Plan what one of TRL's trainers does with its config.

    Args:
        trainer: Which one. A live config gives it.
        args: A live config, such as a GRPOConfig, or its arguments as a mapping.
        dataset_size: The dataset's rows or prompts, before filtering, splitting and packing.
        world_size: The number of processes. By default what `args` shows, or else 1.
        lengths: The tokens in each of those rows, for packing and `max_length`. For Reward, those
            of each pair's longer text.
        version: The release of TRL. By default that of a live config, or else the newest that is
            tested.
        samples: The rows that are left after filtering and packing, in place of `dataset_size`.
        sized: False for a stream with no length. One with no size outlasts the run.
        transformers: The release of transformers, with the same defaults as `version`.

    Returns:
        The run's steps, logs, evaluations, checkpoints and learning rates. GRPO and RLOO also
        have "generation" events, and their samples are completions.

    Raises:
        ConfigError: TRL would refuse the arguments, or packing needs `lengths` or `samples`.
        NotModelled: The trainer or the release is not one of those that are tested.

    Examples:
        GRPO's batch counts completions, eight for each prompt:

        >>> from stepcalc.frameworks import trl
        >>> args = {"gradient_accumulation_steps": 4, "num_train_epochs": 1}
        >>> trl.plan(trainer="grpo", args=args, dataset_size=5498, world_size=7).end.global_step
        196

        Packing makes fewer rows:

        >>> args = {"packing": True, "max_length": 100, "num_train_epochs": 1}
        >>> trl.plan(trainer="sft", args=args, lengths=[60, 40] * 400).end.samples
        400
    """
    trainer = resolve_trainer(trainer, args)
    trl_release = parse_trl_release(live_trl_version(args) if version is None else version, trainer)
    release = parse_release(live_version(args) if transformers is None else transformers)
    inputs = read_trl_inputs(trainer, args)
    world_size = resolve_world_size(inputs, world_size, "plan")
    arguments = read_arguments(inputs, 1 if world_size is None else None, SPECS[trainer])

    is_stream = any(arguments[switch] for switch in STREAMING_SWITCHES)
    sized = check_bool(sized, Where("plan", "sized", sized)) and not is_stream
    given_data = _read_data(dataset_size, lengths, samples, sized=sized)
    if given_data.rows is not None:
        _validate_countable(inputs.all_settings, has_lengths=lengths is not None)

    launch_class = OnlineLaunch if trainer in ONLINE_TRAINERS else OfflineLaunch
    launch = launch_class(
        trainer=trainer,
        trl_release=trl_release,
        release=release,
        world_size=world_size,
        arguments=arguments,
        given_data=given_data,
        sized=sized,
        data=prepare_data(given_data, trainer, arguments, trl_release, sized=sized),
        inputs=inputs,
    )
    return plan_wrapped(launch)


def _read_data(dataset_size: object, lengths: object, samples: object, *, sized: bool) -> RawData:
    raw = RawData.from_keywords(dataset_size, lengths)
    if samples is None:
        if sized and raw.rows is None:
            raise ConfigError("dataset_size=None: give the dataset's rows or prompts.")
        return raw
    where = Where("plan", "samples", samples)
    if raw.rows is not None:
        raise ConfigError(
            f"{where}: that is the count that dataset_size or lengths leads to; give only one."
        )
    return RawData(samples=check_int(samples, where))


def _validate_countable(settings: Mapping[str, object], *, has_lengths: bool) -> None:
    """Refuse to count from raw rows where a key selects among them by rules of its own."""
    given = given_keys(settings)
    keys = [key for key in _OTHER_DATASET_KEYS if given.get(key)]
    datasets = given.get("datasets")
    entries = datasets if isinstance(datasets, (list, tuple)) else ()
    if any(isinstance(entry, Mapping) and entry.get("fraction") for entry in entries):
        keys.append("datasets")
    if has_lengths and "max_seq_length" in given and "max_length" not in given:
        raise NotModelled(
            "max_seq_length: the releases of TRL that have it cut and pack in other ways; "
            "give max_length for today's, or the final count of samples."
        )
    if keys:
        raise NotModelled(
            f"{keys[0]}: which rows it takes is not modelled; give the final count of samples, "
            "or leave it out and give the rows that it takes."
        )


def resume(
    plan: Plan,
    checkpoint: Event | Mapping[str, object],
    *,
    args: object = None,
    world_size: int | None = None,
) -> Resume:
    """Plan what `train(resume_from_checkpoint=...)` does, defects included.

    Args:
        plan: The plan of the run that saved the checkpoint.
        checkpoint: One of `plan.events["checkpoint"]`, `{"global_step": n}`, or the contents of
            the checkpoint's trainer_state.json.
        args: The arguments that change. None for a key brings back its default. A live config
            replaces them all.
        world_size: The new number of processes. By default that of a live `args`, or as before.

    Returns:
        The rest of the run, and where the loader restarts. `sc.check` names what goes wrong.

    Raises:
        ConfigError: The checkpoint is not of this plan, or TRL would refuse the changes.

    Examples:
        A checkpoint holds no completions, so a resume inside a round generates once more:

        >>> from stepcalc.frameworks import trl
        >>> args = {"num_iterations": 4, "max_steps": 16, "save_steps": 6}
        >>> plan = trl.plan(trainer="grpo", args=args, dataset_size=100)
        >>> resume = trl.resume(plan, {"global_step": 6})
        >>> [event.step for event in resume.plan.events["generation"]]
        [6, 8, 12]
    """
    as_plan(plan, "resume", "trl.plan(...)")
    launch = trainer_origin(plan, "resume").wrapper
    return resume_wrapped(plan, checkpoint, launch.resumed(args, world_size))
