"""A strict stand-in for PopTorch 3.4, which trains on the CPU and rejects what PopTorch rejects.

The device is a private copy of the model and optimizer, so the host's are stale until they are
copied. It is stricter than PopTorch in one way: reading the host's weights does not copy them.
Loading weights does, as in PopTorch, and leaves the device's as they were.
"""

import copy
import enum
import itertools
import logging
import os
import types

import torch
from torch.utils.data import IterableDataset, Subset

logger = logging.getLogger("poptorch")


class Error(Exception):
    pass


class ReductionType(enum.Enum):
    Mean = "mean"
    Sum = "sum"


class _OptionGroup:
    """Options that only their setters change, and only until they are used."""

    def __init__(self, **values):
        vars(self).update(values, frozen=False)

    def __setattr__(self, name, value):
        raise AttributeError(f"{name} is read-only")

    def _set(self, **values):
        if self.frozen:
            raise AttributeError("Can't modify frozen Options")
        for name, value in values.items():
            assert type(value) is type(getattr(self, name)), f"{name}={value!r} has the wrong type"
        vars(self).update(values)
        return self


class _Training(_OptionGroup):
    def gradientAccumulation(self, n):
        return self._set(gradient_accumulation=n)

    def accumulationAndReplicationReductionType(self, reduction):
        return self._set(reduction=reduction)


class _Distributed(_OptionGroup):
    def configureProcessId(self, process_id, num_processes):
        return self._set(processId=process_id, numProcesses=num_processes)


class Options(_OptionGroup):
    def __init__(self):
        process_id = int(os.getenv("OMPI_COMM_WORLD_RANK", "0"))
        num_processes = int(os.getenv("OMPI_COMM_WORLD_SIZE", "1"))
        super().__init__(
            device_iterations=1,
            replication_factor=1,
            input_group_size=1,
            random_seed=0,
            Training=_Training(gradient_accumulation=1, reduction=ReductionType.Mean),
            Distributed=_Distributed(processId=process_id, numProcesses=num_processes),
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
        return copy.deepcopy(self)._freeze(frozen=False)

    def _freeze(self, frozen=True):
        for group in (self, self.Training, self.Distributed):
            vars(group)["frozen"] = frozen
        return self

    @property
    def _micro_batches_per_update(self):
        return self.Training.gradient_accumulation * self.replication_factor

    @property
    def _micro_batches_per_call(self):
        return self.device_iterations * self._micro_batches_per_update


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
        options._freeze()
        self.combinedBatchSize = batch_size * options._micro_batches_per_call
        has_workers = kwargs.get("num_workers", 0) > 1
        if isinstance(dataset, IterableDataset) and has_workers and "worker_init_fn" not in kwargs:
            logger.warning("IterableDataset used with workers but no worker_init_fn")
        if options.Distributed.numProcesses > 1 and auto_distributed_partitioning:
            dataset = self._shard(dataset, options.Distributed, drop_last)
        super().__init__(dataset, batch_size=self.combinedBatchSize, drop_last=drop_last, **kwargs)

    def terminate(self):
        """PopTorch stops its asynchronous reader here, and the stand-in has none."""

    def _shard(self, dataset, distributed, drop_last):
        """This process's consecutive samples. The first processes get one extra each, if any."""
        process = distributed.processId
        size, extra = divmod(len(dataset), distributed.numProcesses)
        if drop_last:
            size -= size % self.combinedBatchSize
            extra = 0
        start = process * size + min(process, extra)
        if process < extra:
            size += 1
        return Subset(dataset, range(start, start + size))


class _VariableAttributes:
    """The settings that may change once the model is compiled."""

    def __init__(self, names):
        self._names = set(names)

    def isConstant(self, name):
        return name not in self._names

    def markAsVariable(self, name):
        self._names.add(name)

    def markAsConstant(self, name):
        self._names.discard(name)


class _KeepsDeviceState:
    """Only these optimizers bring the device's state back, and they refuse any other state."""

    _device_optimizer = None  # set when a model is compiled
    _loaded_state = None  # until the device takes it

    def __init__(self, params, lr=None, **settings):
        if lr is not None:
            settings["lr"] = lr
        super().__init__(params, **settings)
        self.variable_attrs = _VariableAttributes(settings)

    def state_dict(self):
        state = self._loaded_state
        if self._device_optimizer and state is None:
            state = self._device_optimizer.state_dict()["state"]
        return {**super().state_dict(), "ipu_state": copy.deepcopy(state)}

    def load_state_dict(self, state):
        if "ipu_state" not in state:
            raise RuntimeError("Only IPU optimizer states can be loaded onto the IPU.")
        super().load_state_dict(state)
        self._loaded_state = copy.deepcopy(state["ipu_state"])


class _SGD(_KeepsDeviceState, torch.optim.SGD):
    pass


class _AdamW(_KeepsDeviceState, torch.optim.AdamW):
    pass


optim = types.SimpleNamespace(SGD=_SGD, AdamW=_AdamW)


def identity_loss(x, reduction):
    return getattr(x, reduction)()


def trainingModel(model, options, optimizer):
    return PoplarExecutor(model, options, optimizer)


class PoplarExecutor:
    """Trains a model that returns its loss, alone or last in a tuple.

    A call returns the outputs of its last micro-batch.
    """

    def __init__(self, model, options, optimizer):
        self.model = model
        self.options = options._freeze().clone()._freeze()
        self._device_model = None
        self._compiled_shapes = None
        self._compiled_constants = None
        self._is_host_stale = False
        self._known_settings = set(optimizer.param_groups[0])
        self.setOptimizer(optimizer)
        # Not a bound method, which a copy of the model would copy this executor with.
        model._register_load_state_dict_pre_hook(lambda *_: self.copyWeightsToHostIfNeeded())

    def isAttachedToDevice(self):
        self._require_compiled()
        return True

    def isCompiled(self):
        return self._device_model is not None

    def compile(self, *args, **kwargs):
        inputs = [*args, *kwargs.values()]
        assert len(inputs[0]) % self.options._micro_batches_per_call == 0, "Invalid batch dimension"
        self._compiled_shapes = [tensor.shape for tensor in inputs]
        self._compiled_constants = self._constants
        self._device_model = copy.deepcopy(self.model)
        self._device_optimizer = self._build_device_optimizer()
        self._rng_state = torch.Generator().manual_seed(self.options.random_seed).get_state()

    def _build_device_optimizer(self):
        """A plain torch optimizer of the same kind, for the device's copy of the model."""
        host = self._host_optimizer
        on_device = dict(zip(self.model.parameters(), self._device_model.parameters()))
        groups = []
        for group in host.param_groups:
            groups.append({"params": [on_device[parameter] for parameter in group["params"]]})
        bases = type(host).__mro__
        torch_class = next(base for base in bases if base.__module__.startswith("torch.optim"))
        optimizer = torch_class(groups, lr=1.0)

        if isinstance(host, _KeepsDeviceState):
            host._device_optimizer = optimizer
        return optimizer

    def setOptimizer(self, optimizer):
        settings = [_without(group, {"params"}) for group in optimizer.param_groups]
        constants = [_constants(optimizer, group) for group in settings]
        if self.isCompiled() and constants != self._compiled_constants:
            raise Error("An optimizer attribute that was compiled in as a constant has changed")
        if "initial_lr" in set(settings[0]) - self._known_settings:
            logger.warning("Ignoring unexpected group 0 attribute: ['initial_lr']")
        self._host_optimizer = optimizer
        self._group_settings = settings
        self._constants = constants

    def _write_loaded_optimizer_state(self):
        loaded = getattr(self._host_optimizer, "_loaded_state", None)
        if loaded is not None:
            self._device_optimizer.load_state_dict(
                {**self._device_optimizer.state_dict(), "state": loaded}
            )
            self._host_optimizer._loaded_state = None

    def __call__(self, *args, **kwargs):
        if not self.isCompiled():
            self.compile(*args, **kwargs)
        inputs = [*args, *kwargs.values()]
        if [tensor.shape for tensor in inputs] != self._compiled_shapes:
            raise Error("Shape mismatch: the model was compiled for other inputs")
        self._write_loaded_optimizer_state()
        for group, settings in zip(self._device_optimizer.param_groups, self._group_settings):
            group.update(settings)

        micro_batches = _split(args, kwargs, self.options._micro_batches_per_call)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._rng_state)
            for _ in range(self.options.device_iterations):
                output = self._update(micro_batches)
            self._rng_state = torch.get_rng_state()
        self._is_host_stale = True

        if isinstance(output, tuple):
            return tuple(tensor.detach() for tensor in output)
        return output.detach()

    def _update(self, micro_batches):
        """Take one step on the next micro-batches, and return the output of the last."""
        count = self.options._micro_batches_per_update
        self._device_optimizer.zero_grad()
        for args, kwargs in itertools.islice(micro_batches, count):
            output = self._device_model(*args, **kwargs)
            loss = output[-1] if isinstance(output, tuple) else output
            if self.options.Training.reduction is ReductionType.Mean:
                loss = loss / count
            loss.backward()
        self._device_optimizer.step()
        return output

    def copyWeightsToHost(self):
        self._require_compiled()
        self._is_host_stale = False
        self.model.load_state_dict(self._device_model.state_dict())

    def copyWeightsToDevice(self):
        self._require_compiled()
        self._is_host_stale = False
        self._device_model.load_state_dict(self.model.state_dict())

    def copyWeightsToHostIfNeeded(self):
        if self._is_host_stale:
            self.copyWeightsToHost()

    @property
    def rng_state(self):
        self._require_compiled()
        return self._rng_state.tolist()

    @rng_state.setter
    def rng_state(self, state):
        self._require_compiled()
        self._rng_state = torch.tensor(state, dtype=torch.uint8)

    def _require_compiled(self):
        if not self.isCompiled():
            raise Error("Model has not been compiled or has been destroyed.")


def _split(args, kwargs, count):
    """Yield the positional and keyword arguments of each micro-batch in a call's input."""
    for index in range(count):
        micro_args = [tensor.chunk(count)[index] for tensor in args]
        micro_kwargs = {name: tensor.chunk(count)[index] for name, tensor in kwargs.items()}
        yield micro_args, micro_kwargs


def _constants(optimizer, settings):
    """A group's settings that cannot change once the model is compiled."""
    variables = {"lr"}
    if hasattr(optimizer, "variable_attrs"):
        variables = {name for name in settings if not optimizer.variable_attrs.isConstant(name)}
    return _without(settings, {"initial_lr", *variables})


def _without(mapping, keys):
    return {key: value for key, value in mapping.items() if key not in keys}
