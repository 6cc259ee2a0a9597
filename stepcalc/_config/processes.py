"""How many processes a command's launchers start."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

import attrs

from stepcalc._config.launchers import Command, Launcher
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.tree import Tree, leaves
from stepcalc._config.unknown import Unknown
from stepcalc.errors import ConfigError, short_repr

_COUNT = re.compile(r"[0-9]{1,9}")
_MODEL_PARALLEL = re.compile(r"(^|_)(tp|pp|cp|sp)_(size|degree)$")
_EVERY_GPU = ("auto", "gpu")  # as torchrun's --nproc_per_node


@attrs.frozen(kw_only=True)
class Processes:
    """What a command says of its processes.

    Attributes:
        count: On all nodes, if a launcher settles it.
        visible: The GPUs that the command may use. They count only where nothing else tells.
        visible_source: What tells those.
        why_unknown: What keeps the launcher's count from being known.
        defaults: Arguments that the launcher passes on to the program.
        assumptions: What was taken on trust.
    """

    count: int | None = None
    visible: int | None = None
    visible_source: str = ""
    why_unknown: str = ""
    defaults: Tree = attrs.field(factory=dict)
    assumptions: tuple[str, ...] = ()


class _NotKnown(Exception):
    """Only the machine or the script could tell. The text says why."""


def count_processes(command: Command, files: NamedFiles) -> Processes:
    context = _Context(command, files)
    try:
        found = context.count()
    except _NotKnown as reason:
        found = Processes(why_unknown=str(reason))
    return attrs.evolve(found, defaults=context.defaults, assumptions=tuple(context.assumptions))


def slurm_variables(options: Mapping[str, str]) -> dict[str, str]:
    """The variables that Slurm sets in a job with these options."""
    job = _SlurmJob(options)
    counts: dict[str, Callable[[], int | None]] = {
        "SLURM_NNODES SLURM_JOB_NUM_NODES": job.nodes,
        "SLURM_NTASKS SLURM_NPROCS": job.tasks,
        "SLURM_NTASKS_PER_NODE": lambda: _option_count(options, "ntasks_per_node"),
        "SLURM_GPUS_ON_NODE": job.gpus_per_node,
        "SLURM_GPUS_PER_NODE": lambda: _option_count(options, "gpus_per_node"),
        "SLURM_GPUS": lambda: _option_count(options, "gpus", "G"),
    }
    variables = {}
    for names, find_count in counts.items():
        try:
            count = find_count()
        except (_NotKnown, ConfigError):  # the script is asked about it only if it is used
            continue
        if count:
            variables.update(dict.fromkeys(names.split(), str(count)))
    return variables


@attrs.frozen
class _SlurmJob:
    options: Mapping[str, str]

    def nodes(self) -> int | None:
        nodes = _option_count(self.options, "nodes", "N")
        asks_in_total = {"ntasks", "n", "gpus", "G"}.intersection(self.options)
        if nodes is None and self.options and not asks_in_total:
            return 1
        return nodes

    def tasks(self) -> int | None:
        tasks = _option_count(self.options, "ntasks", "n")
        if tasks:
            return tasks
        nodes = self.nodes()
        per_node = _option_count(self.options, "ntasks_per_node", "tasks_per_node")
        return nodes and nodes * (per_node or 1)

    def gpus_per_node(self) -> int | None:
        request = self.options.get("gpus_per_node") or self.options.get("gres", "")
        match = re.fullmatch(r"(?:gpu:)?(?:[\w.-]+:)?([0-9]{1,9})", request)
        if match and (request.startswith("gpu:") or "gpus_per_node" in self.options):
            return int(match[1])
        return _option_count(self.options, "gpus", "G") if self.nodes() == 1 else None


class _Context:
    """A command's environment, and what is noted while its launchers are read."""

    def __init__(self, command: Command, files: NamedFiles) -> None:
        self.command = command
        self.files = files
        self.defaults: Tree = {}
        self.assumptions: list[str] = []
        slurm_options: dict[str, str] = {}
        for launcher in command.launchers:
            if launcher.name in ("sbatch", "srun"):
                slurm_options.update(launcher.options)
        self.job = _SlurmJob(slurm_options)

    def count(self) -> Processes:
        """The innermost launcher decides: those around it only start it on each node."""
        launchers = [item for item in self.command.launchers if item.name != "sbatch"]
        if not launchers:
            return self._visible()
        launcher = launchers[-1]
        if isinstance(launcher.name, Unknown):
            raise _not_known("the launcher", launcher.name)
        if "" in launcher.options:
            raise _not_known(f"an option of {launcher.name}", launcher.options[""])
        readers = {
            "torchrun": self._torchrun,
            "accelerate": self._accelerate,
            "deepspeed": self._deepspeed,
            "srun": self._srun,
            "mpirun": self._mpirun,
        }
        count = readers[launcher.name](launcher)
        return Processes(count=count) if count else self._visible()

    def _torchrun(self, launcher: Launcher) -> int:
        options = launcher.options
        nodes = 1 if "standalone" in options else _option_count(options, "nnodes") or 1
        per_node = options.get("nproc_per_node", options.get("nproc"))
        if per_node in _EVERY_GPU:
            return nodes * self._every_gpu(f"--nproc_per_node {per_node}")
        return nodes * (_option_count(options, "nproc_per_node", "nproc") or 1)

    def _accelerate(self, launcher: Launcher) -> int | None:
        config, path = self._accelerate_config(launcher.options.get("config_file"))
        settings = {keys[-1]: str(value) for keys, value in leaves(config) if keys}
        settings.update(launcher.options)
        if settings.get("deepspeed_config_file"):
            self.defaults["deepspeed"] = settings["deepspeed_config_file"]
        accumulation = settings.get("gradient_accumulation_steps", "auto")
        if accumulation not in ("auto", "1"):
            self.assumptions.append(
                f"the launcher's gradient_accumulation_steps, {accumulation[:20]}, "
                "does not replace the program's own"
            )
        for key, size in settings.items():
            if _MODEL_PARALLEL.search(key) and size not in ("0", "1", "None"):
                raise _NotKnown(f"with {key} {size[:20]}, some processes share their batches")

        count = _option_count(settings, "num_processes")
        if count or path is None or config:
            return count
        if isinstance(path, Unknown):
            raise _not_known("--config_file", path)
        raise _NotKnown(f"accelerate's config {short_repr(path)} is not here")

    def _accelerate_config(self, path: str | None) -> tuple[Tree, str | None]:
        if path is None:
            return {}, None
        config = self.files.read(path)
        if config is None:
            self.assumptions.append(
                f"accelerate's config {short_repr(path)}, which is not here, changes no count"
            )
        return config or {}, path

    def _deepspeed(self, launcher: Launcher) -> int:
        options = launcher.options
        included = options.get("include", options.get("i"))
        if included is not None:
            return _count_included(included)
        if "exclude" in options or "e" in options:
            raise _NotKnown("--exclude leaves whatever the machines have")

        nodes = _option_count(options, "num_nodes")
        per_node = _option_count(options, "num_gpus", "num_accelerators")
        hostfile = options.get("hostfile", options.get("H"))
        if hostfile is None or (nodes and per_node):
            return (nodes or 1) * (per_node or self._every_gpu("deepspeed with no --num_gpus"))
        slots = re.findall(r"(?m)^[^#\n]\S* +slots=([0-9]{1,9})", self.files.text(hostfile) or "")
        if not slots:
            raise _NotKnown(f"the hostfile {short_repr(hostfile)} is not here")
        return sum(per_node or int(count) for count in slots[:nodes])

    def _srun(self, launcher: Launcher) -> int | None:
        """With one task on each node, the program starts the other processes itself."""
        tasks = self.job.tasks()
        is_one_per_node = tasks == self.job.nodes() or tasks == 1
        if is_one_per_node and self.job.gpus_per_node() != 1:
            return None
        return tasks

    def _mpirun(self, launcher: Launcher) -> int:
        count = _option_count(launcher.options, "np", "n", "num_proc")
        if count is None:
            raise _NotKnown("mpirun has no -np")
        return count

    def _every_gpu(self, subject: str) -> int:
        for _, count in self._gpus_per_node():
            return count
        raise _NotKnown(f"{subject} uses every GPU of the machine")

    def _gpus_per_node(self) -> Iterator[tuple[str, int]]:
        listed = self.command.variables.get("CUDA_VISIBLE_DEVICES")
        if isinstance(listed, Unknown):
            raise _not_known("CUDA_VISIBLE_DEVICES", listed)
        if listed is not None:
            yield "CUDA_VISIBLE_DEVICES", len(re.findall(r"[^,\s]+", listed)) or 1  # or the CPU
        from_slurm = self.job.gpus_per_node()
        if from_slurm:
            yield "the Slurm job", from_slurm

    def _visible(self) -> Processes:
        """Programs that start their own processes take NPROC_PER_NODE and NNODES, or every GPU."""
        variables = self.command.variables
        nodes = _option_count(variables, "NNODES")
        if nodes is None and any(item.name == "srun" for item in self.command.launchers):
            nodes = self.job.nodes()
        per_node = _option_count(variables, "NPROC_PER_NODE")
        sources = [("NPROC_PER_NODE", per_node)] if per_node else self._gpus_per_node()
        for source, count in sources:
            return Processes(visible=(nodes or 1) * count, visible_source=source)
        return Processes()


def _option_count(options: Mapping[str, str], *names: str) -> int | None:
    """The count that an option gives, under any of its names. None if it is absent or -1."""
    for name in names:
        text = options.get(name)
        if text is None or text == "-1":
            continue
        if isinstance(text, Unknown):
            raise _not_known(name, text)
        bounds = re.split("[:-]", text.strip())
        if not all(_COUNT.fullmatch(bound) and int(bound) for bound in bounds):
            raise _NotKnown(f"{name} is {short_repr(text)}, which is not a count")
        if len(set(bounds)) > 1:
            raise _NotKnown(f"{name} is the range {text[:20]}")
        return int(bounds[0])
    return None


def _count_included(included: str) -> int:
    """The GPUs in `host:0,1@other:2,3`."""
    if isinstance(included, Unknown):
        raise _not_known("--include", included)
    hosts = [host.partition(":")[2] for host in included.split("@")]
    if not all(hosts):
        raise _NotKnown(f"--include {short_repr(included)} uses every GPU of a machine")
    return sum(len(set(slots.split(","))) for slots in hosts)


def _not_known(subject: str, value: str) -> _NotKnown:
    assert isinstance(value, Unknown)
    return _NotKnown(
        f"{subject} is {value[:80]}, which only running the script could tell ({value.advice()})"
    )
