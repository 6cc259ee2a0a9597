"""How many processes a command's launchers start."""

from __future__ import annotations

import re
from collections.abc import Iterator

import attrs

from stepcalc._config.launchers import Command, Launcher, NotKnown, option_count
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.slurm import SlurmJob
from stepcalc._config.tree import Tree, leaves
from stepcalc._config.unknown import Unknown
from stepcalc.errors import short_repr

LAUNCH_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NPROC_PER_NODE", "NNODES")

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


def count_processes(command: Command, files: NamedFiles) -> Processes:
    context = _Context(command, files)
    try:
        found = context.count()
    except NotKnown as reason:
        found = Processes(why_unknown=str(reason))
    return attrs.evolve(found, defaults=context.defaults, assumptions=tuple(context.assumptions))


class _Context:
    """A command's environment, and what is noted while its launchers are read."""

    def __init__(self, command: Command, files: NamedFiles) -> None:
        self.command = command
        self.files = files
        self.defaults: Tree = {}
        self.assumptions: list[str] = []
        self.job = SlurmJob.of(command.launchers)

    def count(self) -> Processes:
        """The innermost launcher decides: those around it only start it on each node."""
        launchers = [item for item in self.command.launchers if item.name != "sbatch"]
        if not launchers:
            return self._visible()
        launcher = launchers[-1]
        if isinstance(launcher.name, Unknown):
            raise NotKnown.of("the launcher", launcher.name)
        if "" in launcher.options:
            raise NotKnown.of(f"an option of {launcher.name}", launcher.options[""])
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
        nodes = 1 if "standalone" in options else option_count(options, "nnodes") or 1
        per_node = options.get("nproc_per_node", options.get("nproc"))
        if per_node in _EVERY_GPU:
            return nodes * self._every_gpu(f"--nproc_per_node {per_node}")
        return nodes * (option_count(options, "nproc_per_node", "nproc") or 1)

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
                raise NotKnown(f"with {key} {size[:20]}, some processes share their batches")

        count = option_count(settings, "num_processes")
        if count or path is None or config:
            return count
        if isinstance(path, Unknown):
            raise NotKnown.of("--config_file", path)
        raise NotKnown(f"accelerate's config {short_repr(path)} is not here")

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
            raise NotKnown("--exclude leaves whatever the machines have")

        nodes = option_count(options, "num_nodes")
        per_node = option_count(options, "num_gpus", "num_accelerators")
        hostfile = options.get("hostfile", options.get("H"))
        if hostfile is None or (nodes and per_node):
            return (nodes or 1) * (per_node or self._every_gpu("deepspeed with no --num_gpus"))
        slots = re.findall(r"(?m)^[^#\n]\S* +slots=([0-9]{1,9})", self.files.text(hostfile) or "")
        if not slots:
            raise NotKnown(f"the hostfile {short_repr(hostfile)} is not here")
        return sum(per_node or int(count) for count in slots[:nodes])

    def _srun(self, launcher: Launcher) -> int | None:
        """With one task for several GPUs, the program starts the other processes itself."""
        tasks = self.job.tasks()
        gpus = self.job.gpus_per_node()
        if gpus is None:
            return tasks if self.job.names_tasks() else None
        return None if gpus > 1 and tasks == self.job.nodes() else tasks

    def _mpirun(self, launcher: Launcher) -> int:
        count = option_count(launcher.options, "np", "n", "num_proc")
        if count is None:
            raise NotKnown("mpirun has no -np")
        return count

    def _every_gpu(self, subject: str) -> int:
        for _, count in self._gpus_per_node():
            return count
        raise NotKnown(f"{subject} uses every GPU of the machine")

    def _gpus_per_node(self) -> Iterator[tuple[str, int]]:
        listed = self.command.variables.get("CUDA_VISIBLE_DEVICES")
        if isinstance(listed, Unknown):
            raise NotKnown.of("CUDA_VISIBLE_DEVICES", listed)
        if listed is not None:
            yield "CUDA_VISIBLE_DEVICES", len(re.findall(r"[^,\s]+", listed)) or 1  # or the CPU
        from_slurm = self.job.gpus_per_node()
        if from_slurm:
            yield "the Slurm job", from_slurm

    def _visible(self) -> Processes:
        """Programs that start their own processes take NPROC_PER_NODE and NNODES, or every GPU."""
        variables = self.command.variables
        nodes = option_count(variables, "NNODES")
        if nodes is None and any(item.name == "srun" for item in self.command.launchers):
            nodes = self.job.nodes()
        per_node = option_count(variables, "NPROC_PER_NODE")
        sources = [("NPROC_PER_NODE", per_node)] if per_node else self._gpus_per_node()
        for source, count in sources:
            return Processes(visible=(nodes or 1) * count, visible_source=source)
        return Processes()


def _count_included(included: str) -> int:
    """The GPUs in `host:0,1@other:2,3`."""
    if isinstance(included, Unknown):
        raise NotKnown.of("--include", included)
    hosts = [host.partition(":")[2] for host in included.split("@")]
    if not all(hosts):
        raise NotKnown(f"--include {short_repr(included)} uses every GPU of a machine")
    return sum(len(set(slots.split(","))) for slots in hosts)
