"""The batches that Accelerate's prepared loader yields and the windows they fall into. The Trainer uses it too."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import attrs

from stepcalc.frameworks.arguments import resizing
from stepcalc.planning.checks import severity
from stepcalc.planning.origin import Finding
from stepcalc.points import NOTHING, Points, Stride, Tile, each_tick, only, splice
from stepcalc.tables import counted

_NEARBY = 64  # how far from the given accumulation a fix looks for one that divides the epoch


def ceil_div(top: int, bottom: int) -> int:
    return -(-top // bottom)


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
        return splice([(opening, each_tick(self.width, opening)), (closing - 1, only(closing, self.last))])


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
    full, closing = Stride(accumulation, opening + accumulation, batches // accumulation), opening + batches
    return splice([(opening, full), (closing - 1, only(closing))]) if flush and batches else full


def dividing(batches: int, accumulation: int, width: int) -> str:
    """A fix: the nearest accumulation that leaves no short window, in batches of `width` samples."""
    nearby = range(max(1, accumulation - _NEARBY), accumulation + _NEARBY)
    fitting = [1, batches, *(each for each in nearby if batches % each == 0)]
    nearest = min(fitting, key=lambda each: (abs(each - accumulation), each))
    return f"gradient_accumulation_steps={nearest}, {resizing(width, accumulation, nearest)}"


def short_window(loader: Loader, accumulation: int) -> Iterator[Finding]:
    """For epochs whose last batch forces an update."""
    batches = loader.batches
    if batches % accumulation:
        message = (
            f"An epoch has {counted(batches, 'batch', 'batches')}, "
            f"so its last update has {batches % accumulation:,} where {accumulation:,} are meant."
        )
        fix = f"use {dividing(batches, accumulation, loader.width)}."
        yield Finding("short-window", severity(batches < accumulation), message, fix)


def dropped_samples(loader: Loader, dropped: int, cause: str, change: str) -> Iterator[Finding]:
    if dropped:
        share = dropped / loader.size
        message = f"{cause} leaves {dropped:,} of {loader.size:,} samples ({share:.1%}) unread in each epoch."
        yield Finding("dropped-samples", severity(share > 0.05), message, f"use {change}.")


def quotient(top: int, bottom: int, result: int, noun: str, cause: str) -> str:
    """A division for `explain()`, with the cause of its rounding."""
    if result * bottom == top:
        return f"{top:,} / {bottom:,} = {result:,} {noun}"
    return f"{top:,} / {bottom:,}, rounded {'up' if result * bottom > top else 'down'} to {result:,} {noun} ({cause})"
