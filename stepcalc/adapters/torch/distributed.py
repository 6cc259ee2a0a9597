"""What the adapter needs of torch.distributed. Without a process group, there is one rank."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

import torch
from torch.nn.parallel import DistributedDataParallel

from stepcalc.adapters._rank_batches import replica_counts
from stepcalc.errors import ConfigError
from stepcalc.planning.plan import Plan

T = TypeVar("T")

_WEIGHTS_COMPARED = 64  # of each parameter


def _has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def get_rank() -> int:
    return torch.distributed.get_rank() if _has_process_group() else 0


def get_world_size() -> int:
    return torch.distributed.get_world_size() if _has_process_group() else 1


def validate_world_size(plan: Plan) -> None:
    """There must be one process for each of the plan's replicas."""
    world_size = get_world_size()
    for replicas in replica_counts(plan):
        if replicas != world_size:
            raise ConfigError(
                f"Batch(replicas={replicas}): the world size is {world_size}; start {replicas} "
                "with torchrun and call torch.distributed.init_process_group, "
                f"or plan or resume with a batch of replicas={world_size}."
            )


def all_gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value for _ in range(get_world_size())]
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def data_parallel_modules(module: torch.nn.Module) -> Iterator[DistributedDataParallel]:
    """The outermost modules that average their gradients over the replicas, as DDP does."""
    if hasattr(module, "no_sync"):
        yield cast("DistributedDataParallel", module)
        return
    for child in module.children():
        yield from data_parallel_modules(child)


def no_sync_modules(model: torch.nn.Module) -> list[DistributedDataParallel]:
    """The modules that can put off their sync until an update's last batch.

    With `static_graph=True`, DDP fails inside `no_sync`. Syncing each batch gives the same mean.
    """
    modules = data_parallel_modules(model)
    return [module for module in modules if not getattr(module, "static_graph", False)]


class SyncCheck:
    """Warns once if the replicas' weights differ, looking after updates 1, 2, 4, 8 and so on.

    It compares weights rather than look for a wrapper. A user may sync by hand, and a loss may
    call the module inside the wrapper.
    """

    def __init__(
        self, model: torch.nn.Module, parameters: Callable[[], Sequence[torch.Tensor]]
    ) -> None:
        self._model = model
        self._parameters = parameters
        self._updates = 0
        self._next_check = 1
        self._is_active = get_world_size() > 1

    def record_update(self) -> None:
        self._updates += 1
        if not self._is_active or self._updates < self._next_check:
            return
        self._next_check *= 2
        replicated = _replicated_parameters(self._model, self._parameters())
        if replicated and _differ_between_ranks(replicated):
            self._is_active = False
            warnings.warn(
                f"Loop: the {get_world_size()} replicas have different weights, so each is "
                "training a model of its own; wrap the model in DistributedDataParallel and call "
                "that wrapper in the loss, or start from the same weights and average the "
                "gradients in before_step.",
                stacklevel=4,
            )


def _replicated_parameters(
    model: torch.nn.Module, parameters: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """The parameters that FSDP does not shard, which every rank should have the same."""
    sharded = {id(parameter) for parameter in parameters if hasattr(parameter, "device_mesh")}
    for module in data_parallel_modules(model):
        if not isinstance(module, DistributedDataParallel):
            sharded.update(map(id, module.parameters()))
    return [parameter for parameter in parameters if id(parameter) not in sharded]


def _differ_between_ranks(parameters: Sequence[torch.Tensor]) -> bool:
    device = parameters[0].device
    if device.type == "cpu" and torch.distributed.get_backend() == "nccl":
        device = torch.device("cuda")
    weights = [_some_weights(parameter) for parameter in parameters]
    checksum = torch.tensor([zlib.crc32(repr(weights).encode())], device=device)
    checksums = [torch.empty_like(checksum) for _ in range(get_world_size())]
    torch.distributed.all_gather(checksums, checksum)
    return any(other != checksum for other in checksums)


def _some_weights(parameter: torch.Tensor) -> list[float]:
    weights = parameter.detach().flatten()
    stride = max(1, len(weights) // _WEIGHTS_COMPARED)
    return weights[::stride].tolist()
