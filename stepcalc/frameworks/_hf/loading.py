"""The batches that Accelerate's prepared loader yields and the windows they fall into. The Trainer uses it too."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs

from stepcalc.frameworks.arguments import global_batch_note
from stepcalc.planning import checks
from stepcalc.planning.origin import Finding
from stepcalc.points import NOTHING, Points, Stride, Tile, ceil_div, each_tick, only, splice

_NEARBY = 64  # how far from the given accumulation a fix looks for one that divides the epoch


@attrs.frozen
class Loader:
    """One pass over `size` samples: `batches` of `width` samples over all processes, but `last` in the last one."""

    size: int
    width: int
    batches: int
    last: int

    def read(self, batches: int) -> int:
        """How many of the dataset's samples the first batches hold, padding left out."""
        return min(self.size, batches * self.width)

    @property
    def dropped(self) -> int:
        return self.size - self.read(self.batches)

    @property
    def padded(self) -> int:
        return (self.batches - 1) * self.width + self.last - self.read(self.batches)

    def samples(self, opening: int) -> Points:
        """The sample counter of a pass whose first batch follows tick `opening`."""
        closing = opening + self.batches
        return splice(
            [(opening, each_tick(self.width, opening)), (closing - 1, only(closing, self.last))]
        )


def loader_of(size: int, width: int, *, drop_last: bool, pad_to: int) -> Loader:
    """A short last batch is dropped, or else padded to a multiple of `pad_to` samples."""
    batches, rest = divmod(size, width)
    if drop_last or not rest:
        return Loader(size, width, batches, width)
    return Loader(size, width, batches + 1, ceil_div(rest, pad_to) * pad_to)


def repeated(one_pass: Callable[[int], Points], opening: int, batches: int) -> Points:
    """Pass after pass from tick `opening` on, given the points of a pass that follows some tick."""
    return Tile(one_pass(opening), opening, batches) if batches else NOTHING


def windows(opening: int, batches: int, accumulation: int, *, flush: bool) -> Points:
    """The updates in some batches after tick `opening`. With `flush`, a short last window gets one too."""
    full, closing = (
        Stride(accumulation, opening + accumulation, batches // accumulation),
        opening + batches,
    )
    return splice([(opening, full), (closing - 1, only(closing))]) if flush and batches else full


def dividing(batches: int, accumulation: int, width: int) -> str:
    """A fix: the nearest accumulation that leaves no short window, in batches of `width` samples."""
    nearby = range(max(1, accumulation - _NEARBY), accumulation + _NEARBY)
    fitting = [1, batches, *(each for each in nearby if batches % each == 0)]
    nearest = min(fitting, key=lambda each: (abs(each - accumulation), each))
    return (
        f"gradient_accumulation_steps={nearest}, {global_batch_note(width, accumulation, nearest)}"
    )


def short_window(loader: Loader, accumulation: int) -> Iterator[Finding]:
    fix = f"use {dividing(loader.batches, accumulation, loader.width)}."
    return checks.short_window(loader.batches, accumulation, fix)


def dropped_samples(loader: Loader, dropped: int, cause: str, change: str) -> Iterator[Finding]:
    if dropped:
        share = dropped / loader.size
        message = f"{cause} leaves {dropped:,} of {loader.size:,} samples ({share:.1%}) unread in each epoch."
        yield Finding("dropped-samples", checks.severity(share > 0.05), message, f"use {change}.")
