"""Every name and rule of torchtitan that depends on the release, in one table."""

from __future__ import annotations

import attrs

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks._version_numbers import parse_numbers


@attrs.frozen(kw_only=True)
class Release:
    """One series of releases. The fields up to `validation` are its dotted keys for a setting.

    Attributes:
        series: Such as "0.4".
        micro_batch: One replica's batch.
        global_batch: One update's batch.
        sequence_length: The tokens in a sequence.
        lr: The peak learning rate.
        saves: The switch for checkpoints.
        validates: The switch for validation.
        scheduler: The section of the scheduler.
        checkpoint: The section of the checkpoints.
        validation: The section of the validation.
        counts_tokens: Whether batches are given in tokens, and not in sequences.
        holds_last_lr: Whether the rate stays put after total_steps. If not, its formula runs on.
        takes_new_lr: Whether a resume takes the peak rate from its config.
        purges_at_last_save: Whether the save after the last step deletes old ones too.
    """

    series: str

    micro_batch: str
    global_batch: str
    sequence_length: str
    lr: str
    saves: str
    validates: str
    scheduler: str
    checkpoint: str
    validation: str

    counts_tokens: bool
    holds_last_lr: bool
    takes_new_lr: bool
    purges_at_last_save: bool

    def __str__(self) -> str:
        return f"torchtitan {self.series}"


TOML_RELEASE = Release(
    series="0.2",
    micro_batch="training.local_batch_size",
    global_batch="training.global_batch_size",
    sequence_length="training.seq_len",
    lr="optimizer.lr",
    saves="checkpoint.enable",
    validates="validation.enable",
    scheduler="lr_scheduler",
    checkpoint="checkpoint",
    validation="validation",
    counts_tokens=False,
    holds_last_lr=False,
    takes_new_lr=False,
    purges_at_last_save=False,
)
NEWEST = Release(
    series="0.4",
    micro_batch="training.num_tokens_per_microbatch_per_dp_rank",
    global_batch="training.num_tokens_per_train_step",
    sequence_length="training.max_context_length",
    lr="optim.optimizer.optimizers.0.lr",
    saves="checkpointer",  # it is on if the section is there
    validates="validator",
    scheduler="optim.lr_scheduler",
    checkpoint="checkpointer",
    validation="validator",
    counts_tokens=True,
    holds_last_lr=True,
    takes_new_lr=True,
    purges_at_last_save=True,
)
RELEASES = (TOML_RELEASE, NEWEST)


def parse_release(version: object) -> Release:
    series = ".".join(map(str, parse_numbers(version)[:2]))
    if not series:
        raise ConfigError(
            f"the release {short_repr(version)} is not a version of torchtitan; "
            "give text such as '0.4.0'."
        )
    for release in RELEASES:
        if release.series == series:
            return release
    raise NotModelled(
        f"torchtitan {series}: only 0.2 and 0.4 were compared with real runs; "
        "write the settings as one of those has them, and name that release."
    )
