"""What a user knows of the data that a tool filters, splits and packs before it trains."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from stepcalc._config.launch import MEANINGS, DevicesNeeded
from stepcalc._config.lengths import check_lengths
from stepcalc.errors import ConfigError
from stepcalc.frameworks._hf.rows import held_out_rows
from stepcalc.frameworks.kit import Launch, Where, ask_for
from stepcalc.model.fields import check_int
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@attrs.frozen(kw_only=True, repr=False)
class RawData:
    """Either the raw rows, with or without their lengths, or the final count. None is unknown.

    Attributes:
        rows: The rows before any cap, filter, split and packing.
        lengths: The tokens in each of them.
        samples: The rows that are left to train on, or the packed ones.
    """

    rows: int | None = None
    lengths: NDArray[np.int64] | None = attrs.field(default=None, eq=False)
    samples: int | None = None

    @classmethod
    def from_keywords(cls, dataset_size: object, lengths: object) -> RawData:
        rows = None
        if dataset_size is not None:
            rows = check_int(dataset_size, Where("plan", "dataset_size", dataset_size))
        if lengths is None:
            return cls(rows=rows)
        array = check_lengths(lengths, "lengths")
        if rows not in (None, len(array)):
            raise ConfigError(
                f"dataset_size={rows}: lengths has {pluralize(len(array), 'row')}; "
                "leave dataset_size out."
            )
        return cls(rows=len(array), lengths=array)

    @classmethod
    def from_launch(cls, launch: Launch) -> RawData:
        raw = cls.from_keywords(launch.rows, launch.lengths)
        if launch.samples is None:
            return raw
        if raw.rows is not None:
            raise ConfigError(
                f"--samples {launch.samples}: that is the count that --rows or --lengths leads to; "
                "give only one of them."
            )
        return cls(samples=launch.samples)

    def require(self, *, packs: bool, devices: object) -> None:
        """Ask, in one error, for the flags that the plan of a file still needs."""
        if self.samples is not None or self.lengths is not None or (self.rows and not packs):
            ask_for(devices=devices)
            return
        wanted = f"--rows ({MEANINGS['rows']}) or --samples ({MEANINGS['samples']})"
        if packs:
            wanted = f"--lengths ({MEANINGS['lengths']}) or --samples (the rows after packing)"
        if devices is None:
            raise DevicesNeeded(
                f"the file does not say enough; give {wanted}, "
                f"and --devices ({MEANINGS['devices']})."
            )
        raise ConfigError(f"the file does not say enough; give {wanted}.")


def count_held_out(rows: int, where: Where, size: float) -> int:
    """The rows that a validation split of this size takes, unless `datasets` refuses it."""
    if size == 1:
        raise ConfigError(f"{where}: that would be all the rows; give a share below 1, or 2 rows.")
    held_out = held_out_rows(rows, size)
    if held_out >= rows:
        raise ConfigError(
            f"{where}: that leaves none of {pluralize(rows, 'row')} to train on; "
            "give a smaller split."
        )
    return held_out
