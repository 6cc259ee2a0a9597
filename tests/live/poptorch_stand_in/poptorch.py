"""A strict stand-in for PopTorch 3.4, which trains on the CPU and rejects what PopTorch rejects.

The device is a private copy of the model and optimizer, so the host's are stale until they are copied.
It is stricter than PopTorch in one way: reading the host's weights does not copy them implicitly.
"""

import copy
import enum
import os
import types

import torch
from torch.utils.data import Subset


class Error(Exception):
    pass


class ReductionType(enum.Enum):
    Mean, Sum = "mean", "sum"


class _Group:
    """Options that only their setters change, and only until they are used."""

    def __init__(self, **values):
        vars(self).update(values, frozen=False)

    def __setattr__(self, name, value):
        raise AttributeError(f"{name} is read-only")

    def _set(self, **values):
        if self.frozen:
            raise AttributeError("Can't modify frozen Options")
        assert all(type(value) is type(vars(self)[name]) for name, value in values.items()), values
        vars(self).update(values)
        return self


class _Training(_Group):
    def gradientAccumulation(self, n):
        return self._set(gradient_accumulation=n)

    def accumulationAndReplicationReductionType(self, reduction):
        return self._set(reduction=reduction)


class _Distributed(_Group):
    def configureProcessId(self, process_id, num_processes):
        return self._set(processId=process_id, numProcesses=num_processes)


class Options(_Group):
    def __init__(self):
        rank, size = os.getenv("OMPI_COMM_WORLD_RANK", "0"), os.getenv("OMPI_COMM_WORLD_SIZE", "1")
        super().__init__(
            device_iterations=1,
            replication_factor=1,
            input_group_size=1,
            random_seed=0,
            Training=_Training(gradient_accumulation=1, reduction=ReductionType.Mean),
            Distributed=_Distributed(processId=int(rank), numProcesses=int(size)),
        )

    def deviceIterations(self, n):
        return self._set(device_iterations=n)

    def replicationFactor(self, n):
        return self._set(replication_factor=n)

    def inputReplicaGrouping(self, size, _kind):
        return self._set(input_group_size=size)

    def randomSeed(self, seed):
        return self._set(random_seed=seed)

    def clone(self):
        return copy.deepcopy(self)._freeze(False)

    def _freeze(self, frozen=True):
        for group in (self, self.Training, self.Distributed):
            vars(group)["frozen"] = frozen
        return self

    @property
    def _passes(self):
        return (
            self.device_iterations * self.Training.gradient_accumulation * self.replication_factor
        )


class DataLoader(torch.utils.data.DataLoader):
    def __init__(
        self,
        options,
        dataset,
        batch_size=1,
        drop_last=True,
        auto_distributed_partitioning=True,
        **kwargs,
    ):
        assert isinstance(options, Options)
        self.combinedBatchSize = size = batch_size * options._freeze()._passes
        process, processes = options.Distributed.processId, options.Distributed.numProcesses
        if processes > 1 and auto_distributed_partitioning:
            share, extra = divmod(len(dataset), processes)
            share, extra = (share - share % size, 0) if drop_last else (share, extra)
            first = process * share + min(process, extra)
            dataset = Subset(dataset, range(first, first + share + (process < extra)))
        super().__init__(dataset, batch_size=size, drop_last=drop_last, **kwargs)


class _KeepsDeviceState:
    """Only these optimizers bring the device's state back, and they refuse any other state."""

    _read = _loaded = None

    def state_dict(self):
        state = self._read() if self._read else self._loaded
        return {**super().state_dict(), "ipu_state": copy.deepcopy(state)}

    def load_state_dict(self, state):
        if "ipu_state" not in state:
            raise RuntimeError("Only IPU optimizer states can be loaded onto the IPU.")
        super().load_state_dict(state)
        self._loaded = state["ipu_state"]


class _SGD(_KeepsDeviceState, torch.optim.SGD):
    pass


class _AdamW(_KeepsDeviceState, torch.optim.AdamW):
    pass


optim = types.SimpleNamespace(SGD=_SGD, AdamW=_AdamW)


def identity_loss(x, reduction):
    return getattr(x, reduction)()


class trainingModel:
    """The model returns its loss, alone or last in a tuple. A call returns the outputs of its last micro-batch."""

    def __init__(self, model, options, optimizer):
        self.model, self.options = model, options._freeze().clone()._freeze()
        self._device = self._shapes = self._compiled_in = None
        self._dirty = False
        self.setOptimizer(optimizer)

    def isCompiled(self):
        return self._device is not None

    def compile(self, *args, **kwargs):
        inputs = [*args, *kwargs.values()]
        assert len(inputs[0]) % self.options._passes == 0, "Invalid batch dimension"
        self._shapes, self._device = [each.shape for each in inputs], copy.deepcopy(self.model)
        twins = dict(zip(self.model.parameters(), self._device.parameters()))
        groups = [
            {"params": [twins[each] for each in group["params"]]}
            for group in self._optimizer.param_groups
        ]
        kind = next(
            kind
            for kind in type(self._optimizer).__mro__
            if kind.__module__.startswith("torch.optim")
        )
        self._stepper = kind(groups, lr=1.0)
        self._compiled_in = [_constants(group) for group in self._groups]
        self._random = torch.Generator().manual_seed(self.options.random_seed).get_state()
        if isinstance(self._optimizer, _KeepsDeviceState):
            self._stepper.load_state_dict(
                {**self._stepper.state_dict(), "state": self._optimizer._loaded or {}}
            )
            self._optimizer._read = lambda: self._stepper.state_dict()["state"]

    def setOptimizer(self, optimizer):
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            for group in optimizer.param_groups
        ]
        if self._compiled_in not in (None, [_constants(group) for group in groups]):
            raise Error("An optimizer attribute that was compiled in as a constant has changed")
        self._optimizer, self._groups = optimizer, groups

    def __call__(self, *args, **kwargs):
        if not self.isCompiled():
            self.compile(*args, **kwargs)
        inputs = [*args, *kwargs.values()]
        if [each.shape for each in inputs] != self._shapes:
            raise Error(
                "Shape mismatch: the inputs differ from those that the model was compiled for"
            )
        for group, uploaded in zip(self._stepper.param_groups, self._groups):
            group.update(uploaded)
        options = self.options
        passes = zip(*(each.chunk(options._passes) for each in inputs))
        window = options._passes // options.device_iterations
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._random)
            for _ in range(options.device_iterations):
                self._stepper.zero_grad()
                for _, part in zip(range(window), passes):
                    output = self._device(
                        *part[: len(args)], **dict(zip(kwargs, part[len(args) :]))
                    )
                    loss = output[-1] if isinstance(output, tuple) else output
                    (
                        loss / window if options.Training.reduction is ReductionType.Mean else loss
                    ).backward()
                self._stepper.step()
            self._random = torch.get_rng_state()
        self._dirty = True
        return (
            tuple(each.detach() for each in output)
            if isinstance(output, tuple)
            else output.detach()
        )

    def copyWeightsToHost(self):
        self._need_executable()
        self.model.load_state_dict(self._device.state_dict())
        self._dirty = False

    def copyWeightsToHostIfNeeded(self):
        if self._dirty:
            self.copyWeightsToHost()

    @property
    def rng_state(self):
        self._need_executable()
        return self._random.tolist()

    @rng_state.setter
    def rng_state(self, state):
        self._need_executable()
        self._random = torch.tensor(state, dtype=torch.uint8)

    def _need_executable(self):
        if not self.isCompiled():
            raise Error("Model has not been compiled or has been destroyed.")


def _constants(group):
    return {key: value for key, value in group.items() if key not in ("lr", "initial_lr")}
