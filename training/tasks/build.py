"""From settings to a `Task`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import cachetools
import numpy as np
import torch
from torch import nn

from gradwave.harness.settings.measure import MeasureSettings
from gradwave.harness.settings.task import READING_KEYS, TaskSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.references import Reference
from gradwave.training.data import Data, load_data
from gradwave.training.data.owners import shares_from
from gradwave.training.data.partitions import partition
from gradwave.training.tasks import losses, trial
from gradwave.training.tasks.linear import LinearTask
from gradwave.training.tasks.measuring import ClassTargets, Measurer
from gradwave.training.tasks.models import build_model
from gradwave.training.tasks.objective import Objective
from gradwave.training.tasks.task import CHUNK_SAMPLES, Task

_MEASURED_AT_ONCE = 256
"""Few enough that a small network's activations stay in the processor's cache."""
_MEASURED_BYTES = 2**24
"""Of a batch's inputs and outputs. The activations between them may be many times as large."""

_kept: cachetools.LRUCache[Any, tuple[Data, object]] = cachetools.LRUCache(3)


def build_task(settings: TaskSettings, workers: int, seeds: Seeds, measure: MeasureSettings | None = None) -> Task:
    torch.set_num_threads(settings.threads)
    measure = measure or MeasureSettings()
    data = data_of(settings, seeds)
    shares = shares_of(settings, data, workers, seeds)
    seeds.seed_globals("model")
    objective = _objective(settings, data, seeds)
    linear = settings.model in ("logistic", "linear") and settings.loss is None
    notes, batch_size = [], measure.batch_size or CHUNK_SAMPLES
    if settings.train:
        notes = trial.try_out(objective, data, settings.loss == "model", settings.label)
        if not linear and not measure.batch_size:
            batch_size = max(2, min(_MEASURED_AT_ONCE, _MEASURED_BYTES // objective.example_bytes))
        trial.calibrate(objective, data.train, batch_size)
    classes = ClassTargets.of(data, may_be_floats=settings.loss is not None and not settings.regression)
    metrics = trial.fit_metrics(objective, data, _metrics(settings.metrics or {}, data))
    measurer = Measurer(objective, batch_size, classes, metrics)
    kind = LinearTask if linear else Task
    return kind(measurer, data, shares, seeds, settings.train, measure.samples, [*data.notes, *notes])


def data_of(settings: TaskSettings, seeds: Seeds) -> Data:
    """The same for every repetition. Tensors are loaded once; a Dataset, which may hold state, for each run."""
    is_code = isinstance(settings.dataset, Reference) and settings.dataset.is_code
    options = settings.model_dump(include=set(READING_KEYS))
    options["natural"] = settings.natural if settings.gives_partition else None
    seed = seeds.seed if is_code else 0
    key = (settings.dataset, settings.collate, seed, repr(options))
    data, writes = _kept.get(key, (None, None))
    if data is None or _writes(data) != writes:  # An earlier run's algorithm may have changed the examples.
        data = _load(settings.dataset, settings.collate, seed, options)
    if all(isinstance(split.inputs, torch.Tensor) for split in (data.train, data.test) if split):
        _kept[key] = data, _writes(data)
    return data


def _writes(data: Data) -> list[tuple[int, ...]]:
    return [split.writes for split in (data.train, data.test) if split]


def _load(dataset: str | Reference, collate: Reference | None, seed: int, options: dict[str, Any]) -> Data:
    Seeds(seed, 0).seed_globals("data")
    source = dataset.load("task.dataset") if isinstance(dataset, Reference) else dataset
    source = source() if callable(source) else source
    return load_data(source, collate=collate.load_function("task.collate") if collate else None, **options)


def shares_of(settings: TaskSettings, data: Data, workers: int, seeds: Seeds) -> list[np.ndarray[Any, Any]]:
    """Each worker's example numbers."""
    if shares := given_shares(settings, data, workers, seeds):
        if len(shares) != workers:
            holders = data.division or "lists that its function returns"
            raise InputError(
                f"workers.count: it is {workers}, but task.partition makes a worker of each of the {len(shares)} "
                f'{holders}; remove the count or set it to {len(shares)}, or pool them with task.partition = "iid"'
            )
        return shares
    if not settings.train and workers > len(data.train) and not settings.changed("dataset", "samples", "partition"):
        # A run that only times messages is not refused over the size of a data set that nobody chose.
        return [np.array([worker % len(data.train)]) for worker in range(workers)]
    options: dict[str, Any] = {"kind": settings.partition}
    if isinstance(settings.partition, dict):
        [(kind, value)] = settings.partition.items()
        options = {"kind": kind, {"dirichlet": "alpha", "shards": "shards_per_worker", "sizes": "sizes"}[kind]: value}
    return partition(data.train.targets.numpy(), workers, seeds.generator("partition"), **options)


def given_shares(settings: TaskSettings, data: Data, workers: int, seeds: Seeds) -> list[np.ndarray[Any, Any]] | None:
    """Those of a natural partition or of the user's function, which may be for another number of workers."""
    if not isinstance(settings.partition, Reference):
        return data.shares
    seeds.seed_globals("partition")
    function = settings.partition.load_function("task.partition")
    targets = data.train.targets.numpy().copy()
    return shares_from(function(targets, workers, seeds.generator("partition")), len(targets))


def device_of(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f'task.device: torch {torch.__version__} finds no GPU {name!r} here; use "cpu" or "auto"')
    return device


def _make_repeatable(device: torch.device, seeds: Seeds) -> None:
    """An operation that has no deterministic form on a GPU still runs, and torch warns of it."""
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Without it, cuBLAS is not deterministic.
        torch.cuda.init()
        torch.cuda.manual_seed_all(seeds.integer("model"))
        torch.backends.cudnn.benchmark = False
        torch.use_deterministic_algorithms(True, warn_only=True)
    elif torch.is_deterministic_algorithms_warn_only_enabled():  # An earlier run of this process was on a GPU.
        torch.use_deterministic_algorithms(False)


def _module(model: str | Reference, bias: bool, data: Data) -> nn.Module:
    if isinstance(model, Reference):
        module = model.load("task.model")
        if not isinstance(module, nn.Module) and callable(module):
            module = model.call("task.model", module)
        if not isinstance(module, nn.Module):
            raise InputError(f"task.model: {model.label} gives a {type(module).__name__}, not a torch.nn.Module")
        return module
    example = data.train.batch(slice(1))[0]
    if not isinstance(example, torch.Tensor) or not example.is_floating_point():
        raise InputError(f"task.model: {model} needs one tensor of floats for each example; give your own model")
    if model == "logistic" and data.class_names is None:
        raise InputError('task.model: the labels are quantities, not classes; use "linear", or task.regression = false')
    outputs = data.train.targets[0].numel() if data.class_names is None else len(data.class_names)
    module = build_model(model, data.train.input_shape, outputs, bias)
    return module.double() if example.dtype == torch.float64 else module


def _objective(settings: TaskSettings, data: Data, seeds: Seeds) -> Objective:
    device = device_of(settings.device)
    _make_repeatable(device, seeds)
    splits = [split for split in (data.train, data.test) if split]
    padded = any(not isinstance(split.inputs, torch.Tensor) or bool((split.targets < 0).any()) for split in splits)
    for_classes = functools.partial(losses.classification_loss, padded=padded)
    objective = Objective(
        _module(settings.model, settings.bias, data).to(device).eval(),
        device,
        losses.regression_loss if data.class_names is None else for_classes,
        _own_loss(settings.loss, device) if isinstance(settings.loss, Reference) else None,
        data.given_targets,
        is_own=any(isinstance(value, Reference) and value.is_code for _, value in settings) or bool(settings.metrics),
    )
    module = objective.module
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        with torch.no_grad():  # Lazy layers get their shapes from the first example that they see.
            objective.forward(data.train, slice(2))
    return objective


def _own_loss(reference: Reference, device: torch.device) -> Any:
    loss = reference.load("task.loss")
    if isinstance(loss, type):
        loss = reference.call("task.loss", loss)
    if not callable(loss):
        raise InputError(f"task.loss: {reference.label} cannot be called as loss(outputs, targets)")
    return loss.to(device) if isinstance(loss, nn.Module) else loss


def _metrics(metrics: Mapping[str, Reference], data: Data) -> dict[str, Any]:
    if metrics and not data.test:
        raise InputError("task.metrics: they are taken on the test set, and there is none; set task.test_fraction")
    return {name: metric.load_function(f"task.metrics.{name}") for name, metric in metrics.items()}
