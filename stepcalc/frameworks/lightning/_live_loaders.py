"""Live data loaders as plain arguments, and the loaders of a datamodule or a module."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sized
from typing import Any

from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.frameworks.lightning._live import module_hooks
from stepcalc.frameworks.lightning._objects import class_names, is_live, package_of

# The samplers that Lightning or a resume treats in a way of their own. A subclass comes first.
_KNOWN_SAMPLERS = (
    "StatefulDistributedSampler",
    "DistributedSampler",
    "RandomSampler",
    "SequentialSampler",
)
_GIVE_BATCHES = "give {'dataset_size': <batches an epoch>} instead"


def find_loaders(
    *, dataloader: object, val_dataloader: object, datamodule: Any, module: Any, trainer: object
) -> tuple[object, object]:
    """The training and validation loaders, from wherever `fit` would take them."""
    if "LightningDataModule" in class_names(dataloader):  # fit() takes one in that place too
        datamodule = dataloader
        dataloader = None
    if datamodule is not None:
        if "LightningDataModule" not in class_names(datamodule):
            raise ConfigError(
                f"datamodule={short_repr(datamodule)}: give a LightningDataModule, "
                "or the loader's arguments as dataloader=."
            )
        if dataloader is not None or val_dataloader is not None:
            raise ConfigError("datamodule: Lightning refuses loaders beside it; keep one or other.")
        return _ask_for_loaders(datamodule, "datamodule", trainer)

    hooks = module_hooks(module)
    own_val_loader: object = {} if "val_dataloader" in hooks else None
    if dataloader is None:
        if "train_dataloader" not in hooks:
            raise ConfigError(
                "dataloader is missing; give it, a datamodule, or a module with train_dataloader()."
            )
        dataloader, own_val_loader = _ask_for_loaders(module, "module", trainer)
    return dataloader, own_val_loader if val_dataloader is None else val_dataloader


def _ask_for_loaders(source: Any, group: str, trainer: object) -> tuple[object, object]:
    """Call the hooks that `fit` calls, on a shallow copy, so that `fit` finds the source unused."""
    hooks = module_hooks(source)
    if "train_dataloader" not in hooks:
        raise ConfigError(f"{group}: it has no train_dataloader(); give dataloader= instead.")
    try:
        source = copy.copy(source)
        if "Trainer" in class_names(trainer):
            source.trainer = trainer
        source.setup(stage="fit")
        val_loader = source.val_dataloader() if "val_dataloader" in hooks else None
        return source.train_dataloader(), val_loader
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(
            f"{group}: setup('fit') or a loader's hook raised {short_repr(error)}; "
            "call prepare_data() first, or give dataloader= and val_dataloader= instead."
        ) from error


def split_loaders(loaders: Any) -> list[object]:
    """The single loaders in a list, a mapping of loaders or a CombinedLoader, at any depth."""
    if "CombinedLoader" in class_names(loaders):
        return list(loaders.flattened)
    if isinstance(loaders, Mapping) and any(map(_holds_loader, loaders.values())):
        loaders = list(loaders.values())
    if _holds_loader(loaders) and isinstance(loaders, (list, tuple)):
        return [single for item in loaders for single in split_loaders(item)]
    return [loaders]


def _holds_loader(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return bool(value) and (isinstance(value[0], Mapping) or _holds_loader(value[0]))
    return "DataLoader" in class_names(value)


def loader_arguments(given: object) -> Mapping[str, object]:
    """The arguments of the training loader. A mapping passes through, but for live parts."""
    loaders: list[Any] = split_loaders(given)
    if len(loaders) > 1:
        raise NotModelled(
            f"dataloader: {len(loaders)} loaders make each batch together; {_GIVE_BATCHES}."
        )
    (loader,) = loaders
    if not is_live(loader, "dataloader", "DataLoader"):
        return _with_live_parts_read(dict(loader or {}))

    arguments = {
        **_batch_arguments(loader),
        **_dataset_arguments(loader.dataset),
        "stateful": hasattr(loader, "load_state_dict"),
        "num_workers": loader.num_workers or None,
        "in_order": None if getattr(loader, "in_order", True) else False,
        "snapshot_every_n_steps": getattr(loader, "snapshot_every_n_steps", None),
    }
    if not arguments["iterable"]:
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler.sampler
        arguments.update(_sampler_arguments(sampler, arguments["dataset_size"]))
    _validate_length(loader)
    return arguments


def _with_live_parts_read(arguments: dict[str, Any]) -> dict[str, object]:
    """A mapping may be a DataLoader's own keywords, with the dataset and the sampler in it."""
    dataset = arguments.get("dataset")
    if dataset is not None and not isinstance(dataset, str):
        arguments = {**_dataset_arguments(arguments.pop("dataset")), **arguments}
    sampler = arguments.get("sampler")
    if sampler is not None and not isinstance(sampler, str):
        arguments.update(_sampler_arguments(sampler, arguments.get("dataset_size")))
    return arguments


def _batch_arguments(loader: Any) -> dict[str, object]:
    batch_sampler = loader.batch_sampler
    if batch_sampler is None:  # the dataset's items are whole batches
        return {"batch_size": 1, "drop_last": False}
    if type(batch_sampler).__name__ != "BatchSampler":
        raise NotModelled(
            f"dataloader: the batches of a {type(batch_sampler).__name__} are not known; "
            f"{_GIVE_BATCHES}."
        )
    return {"batch_size": batch_sampler.batch_size, "drop_last": batch_sampler.drop_last}


def _dataset_arguments(dataset: object) -> dict[str, object]:
    size = _length(dataset)
    if "IterableDataset" in class_names(dataset):
        return {"dataset_size": size, "sized": size is not None, "iterable": True}
    return {"dataset_size": size, "sized": True, "iterable": None}


def _sampler_arguments(sampler: Any, dataset_size: object) -> dict[str, object]:
    samples = _length(sampler)
    if samples is None:
        raise NotModelled(
            f"dataloader: its {type(sampler).__name__} has no length; give "
            "{'dataset_size': <samples a process>, 'batch_size': ..., 'sized': False} instead."
        )
    kind = sampler_kind(sampler)
    arguments: dict[str, object] = {"sampler": kind, "num_replicas": None, "shuffle": None}
    if kind.endswith("DistributedSampler"):  # whose length is one process's share
        samples *= sampler.num_replicas
        arguments.update(num_replicas=sampler.num_replicas, shuffle=sampler.shuffle)
    if dataset_size is None:
        dataset_size = samples
    arguments["dataset_size"] = dataset_size
    arguments["num_samples"] = None if samples == dataset_size else samples
    return arguments


def sampler_kind(sampler: object) -> str:
    """The known class that a sampler is treated as, or else "Sampler"."""
    for base in type(sampler).__mro__:
        if package_of(base) == "torchdata" and base.__name__ == "RandomSampler":
            return "StatefulRandomSampler"  # what StatefulDataLoader(shuffle=True) makes
        if package_of(base) in ("torch", "torchdata") and base.__name__ in _KNOWN_SAMPLERS:
            return base.__name__
    return "Sampler"


def _length(value: object) -> int | None:
    """As Lightning asks for it: a `__len__` may be there only to say that there is no length."""
    if not isinstance(value, Sized):
        return None
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


def _validate_length(loader: Any) -> None:
    """Lightning goes by `len(loader)`, which a subclass may work out in its own way."""
    batches = loader.batch_sampler if loader.batch_sampler is not None else loader.sampler
    if "IterableDataset" in class_names(loader.dataset):
        is_usual = (_length(loader) is None) == (_length(loader.dataset) is None)
    else:
        is_usual = _length(loader) == _length(batches)
    if not is_usual:
        raise NotModelled(
            f"dataloader: a {type(loader).__name__} has a length of its own; {_GIVE_BATCHES}."
        )


def val_loader_arguments(given: object) -> Mapping[str, object]:
    """All that matters is whether there is a batch to validate on.

    Of several loaders, the shortest that has one stands for all.
    """
    loaders = split_loaders(given)
    shortest = min(loaders, key=lambda loader: (_length(loader) == 0, _length(loader) or 0))
    if not is_live(shortest, "val_dataloader", "DataLoader"):
        return loader_arguments(shortest)
    batches = _length(shortest)
    if batches is None:
        return {"sized": False}
    try:
        return loader_arguments(shortest)
    except NotModelled:  # its batches are irregular, but their number is known
        return {"dataset_size": batches}
