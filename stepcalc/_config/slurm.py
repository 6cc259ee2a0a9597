"""What the options of sbatch and srun say of a job."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta

import attrs

from stepcalc._config.launchers import Launcher, NotKnown, option_count
from stepcalc._config.unknown import Unknown

_GPUS = re.compile(r"(?:[\w.-]+:)?([0-9]{1,9})")  # with or without their type
_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}(?::[0-9]{1,6}){0,2})")


@attrs.frozen
class SlurmJob:
    """A count is None where the options leave it to the cluster."""

    options: Mapping[str, str]

    @classmethod
    def of(cls, launchers: Iterable[Launcher]) -> SlurmJob:
        options: dict[str, str] = {}
        for launcher in launchers:
            if launcher.name not in ("sbatch", "srun"):
                continue
            if launcher.name == "srun" and "ntasks_per_node" in launcher.options:
                options.pop("ntasks", None)
            options.update(launcher.options)
        return cls(options)

    def nodes(self) -> int | None:
        nodes = option_count(self.options, "nodes")
        asks_in_total = "gpus" in self.options or self.options.get("ntasks", "1") != "1"
        if nodes is None and not asks_in_total:
            return 1
        return nodes

    def tasks(self) -> int | None:
        tasks = option_count(self.options, "ntasks")
        nodes = None if tasks else self.nodes()
        if nodes is None:
            return tasks
        return nodes * (option_count(self.options, "ntasks_per_node") or 1)

    def names_tasks(self) -> bool:
        return "ntasks" in self.options or "ntasks_per_node" in self.options

    def gpus_per_node(self) -> int | None:
        per_node = self._gpus("gpus_per_node") or self._gpus("gres", prefix="gpu:")
        if per_node:
            return per_node
        total = self._gpus("gpus") or (self._gpus("gpus_per_task") or 0) * (self.tasks() or 0)
        nodes = self.nodes()
        if total and nodes and total % nodes == 0:
            return total // nodes
        return None

    def _gpus(self, option: str, prefix: str = "") -> int | None:
        request = self.options.get(option, "")
        if isinstance(request, Unknown):
            raise NotKnown.of(option, request)
        for resource in request.split(","):
            match = resource.startswith(prefix) and _GPUS.fullmatch(resource[len(prefix) :])
            if match:
                return int(match[1])
        return None

    def variables(self) -> dict[str, str]:
        """Those that Slurm sets in the job."""
        counts: dict[str, Callable[[], int | None]] = {
            "SLURM_NNODES SLURM_JOB_NUM_NODES": self.nodes,
            "SLURM_NTASKS SLURM_NPROCS": lambda: self.tasks() if self.names_tasks() else None,
            "SLURM_NTASKS_PER_NODE": lambda: option_count(self.options, "ntasks_per_node"),
            "SLURM_GPUS_ON_NODE": self.gpus_per_node,
            "SLURM_GPUS_PER_NODE": lambda: option_count(self.options, "gpus_per_node"),
            "SLURM_GPUS": lambda: option_count(self.options, "gpus"),
        }
        variables = {}
        for names, find_count in counts.items():
            try:
                count = find_count()
            except NotKnown:  # the user is asked for it only if the plan needs it
                continue
            if count:
                variables.update(dict.fromkeys(names.split(), str(count)))
        return variables

    def time_limit(self) -> timedelta | None:
        """From `--time`: minutes, m:s, h:m:s, or days-h with optional :m and :s."""
        match = _TIME.fullmatch(self.options.get("time", ""))
        if match is None:
            return None
        numbers = list(map(int, match[2].split(":")))
        if match[1] is None and len(numbers) < 3:
            numbers.insert(0, 0)
        hours, minutes, seconds, *_ = [*numbers, 0, 0]
        limit = timedelta(days=int(match[1] or 0), hours=hours, minutes=minutes, seconds=seconds)
        return limit or None  # 0 is no limit
