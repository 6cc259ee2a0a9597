"""The timing that the flags of `stepcalc time` describe."""

from __future__ import annotations

import argparse
from datetime import timedelta

import stepcalc as sc
from stepcalc.analysis.timing.checks import NeverFinishes
from stepcalc.cli.fixes import fix_for_cli
from stepcalc.cli.inputs import Source
from stepcalc.durations import duration, format_duration
from stepcalc.errors import ConfigError, error_context, short_repr
from stepcalc.planning.plan import with_assumptions


def read_timing(source: Source, resume: sc.Resume | None, flags: argparse.Namespace) -> sc.Timing:
    plan = resume.plan if resume else source.plan
    job_limit = _duration("--job-limit", flags.job_limit)
    if job_limit is None and source.time_limit is not None:
        job_limit = source.time_limit
        limit = format_duration(job_limit)
        plan = with_assumptions(plan, [f"each job has Slurm's --time, {limit} (--job-limit)"])
    with error_context("--speed"):
        speed = sc.Speed(flags.speed)
    pauses = {
        name: duration(text, f"--pause {name}={short_repr(text)}") for name, text in flags.pause
    }
    try:
        return sc.timing(
            plan,
            speed=speed,
            pauses=pauses,
            startup=_duration("--startup", flags.startup) or timedelta(0),
            job_limit=job_limit,
            save_on_exit=flags.save_on_exit,
            mtbf=_duration("--mtbf", flags.mtbf),
            seed=flags.seed,
        )
    except NeverFinishes as error:
        sentence, _ = fix_for_cli(error.fix, source, resume)
        raise ConfigError(f"{error.problem}; {sentence}") from None


def _duration(flag: str, text: str | None) -> timedelta | None:
    return None if text is None else duration(text, f"{flag} {short_repr(text)}")
