"""What is learned: the data, the model, and who holds which samples."""

import re
import reprlib
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from gradwave.harness.settings.base import AS_LABEL, Count, Section, check_length, is_number, own
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

DATASETS = ("digits", "mnist", "fashion-mnist", "spambase")
MODELS = ("logistic", "linear", "mlp", "mnist_ffn", "mnist_cnn", "fashion_cnn")
READING_KEYS = ("classes", "label", "drop", "categorical", "missing", "samples", "test_fraction", "scale", "regression")
"""The settings that turn a data set into examples."""
_TAKEN_COLUMNS = (
    *("point", "case", "repetition", "seed", "task", "round", "rounds", "updated", "updates", "time_s", "loss"),
    *("initial_loss", "accuracy", "stop_reason", "notes", "energy_j", "worker", "samples", "compute_s"),
)


def _is_count(value: Any) -> bool:
    return is_number(value) and value >= 1 and value == int(value)


def _partition(value: Any, info: ValidationInfo) -> str | dict[str, Any] | Reference:
    if callable(value) or isinstance(value, Reference) or (isinstance(value, str) and ".py" in value):
        return own().func(value, info)  # type: ignore[call-arg, no-any-return]
    match value:
        case "iid" | "shards" | "natural":
            return str(value)
        case {"column": column, **rest} if not rest:
            return {"column": _column(column)}
        case {"indices": [*lists], **rest} if not rest:
            if not lists or not all(isinstance(rows, list) and {*map(type, rows)} == {int} for rows in lists):
                raise ValueError("indices needs a list of whole numbers for each worker, as in [[0, 1], [2, 3]]")
            return {"indices": lists}
        case {"dirichlet": alpha, **rest} if not rest and is_number(alpha) and alpha > 0:
            return {"dirichlet": float(alpha)}
        case {"shards": count, **rest} if not rest and _is_count(count):
            return {"shards": int(count)}
        case {"sizes": [*sizes], **rest} if not rest and all(map(_is_count, sizes)):
            return {"sizes": [int(size) for size in sizes]}
    raise ValueError(
        f'{reprlib.repr(value)} is not a partition; give "iid", "shards", {{shards = 2}}, {{dirichlet = 0.1}} or '
        '{sizes = [...]}, with numbers above 0; or "natural", {column = "site"}, {indices = [...]} or "file.py:name"'
    )


def _is_label(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)


def _classes(value: Any) -> list[int | str]:
    if not isinstance(value, list) or not all(map(_is_label, value)) or not 2 <= len(set(value)) == len(value):
        raise ValueError(f"{value!r} is not a list of two or more different labels, such as [0, 1]")
    return value


def _column(value: Any) -> str | int:
    if not _is_label(value):
        raise ValueError(f"{value!r} is not a column's name or number")
    return value  # type: ignore[no-any-return]


def _columns(value: Any) -> list[str | int]:
    return list(map(_column, value if isinstance(value, list) else [value]))


def _metrics(metrics: dict[str, Reference]) -> dict[str, Reference]:
    for name in metrics:
        if not re.fullmatch(r"\w[\w@-]*", name):
            raise ValueError(f"{name!r} cannot name a column; use letters, digits and underscores")
        if name in _TAKEN_COLUMNS:
            raise ValueError(f"the results have a column {name!r} already; give the metric another name")
    return metrics


class TaskSettings(Section):
    dataset: Annotated[str | Reference, own(*DATASETS, files=True), AS_LABEL] = "digits"
    """`digits`, `mnist`, `fashion-mnist`, `spambase`, a data file, a folder or pattern of them, or your own."""
    classes: Annotated[list[int | str], PlainValidator(_classes)] | None = None
    """Keep only these labels. They are numbered from 0 in this order."""
    label: Annotated[str | int, PlainValidator(_column)] | None = None
    """A table's label column. By default the one named `label`, or else the last."""
    drop: Annotated[list[str | int], PlainValidator(_columns)] = []
    """A table's columns to leave out, by name or by position from 0."""
    categorical: Annotated[list[str | int], PlainValidator(_columns)] = []
    """A table's columns to encode one-hot, with a feature for each of their values."""
    missing: Literal["refuse", "drop", "mean"] = "refuse"
    """Whether a missing value in a table is refused, drops its row, or is filled with the training examples' mean."""
    samples: Count | None = None
    """Train on this many samples, a fixed random subset. By default all."""
    test_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share held out for testing, where the data has no test set of its own."""
    scale: Literal["none", "standard", "max"] | None = None
    """How each feature is scaled. By default `standard` for tables and `none` for the rest."""
    regression: bool | None = None
    """Whether the task is regression. By default it is if any label is not a whole number."""
    model: Annotated[str | Reference, own(*MODELS), AS_LABEL] = "logistic"
    """`logistic`, `linear`, `mlp`, `mnist_ffn`, `mnist_cnn`, `fashion_cnn`, or your own module."""
    bias: bool = True
    """Whether `logistic` and `linear` have an intercept."""
    loss: Annotated[str | Reference, own("model"), AS_LABEL] | None = None
    """Your own `loss(outputs, targets)`, a mean over the batch; or `model`, for a model that is given the labels
    and returns its loss. By default cross-entropy or squared error."""
    collate: Annotated[Reference, own(), AS_LABEL] | None = None
    """Your own function that turns a list of the data set's items into a batch, as a DataLoader's `collate_fn` does."""
    metrics: Annotated[dict[str, Annotated[Reference, own(), AS_LABEL]], AfterValidator(_metrics)] | None = None
    """Your own `f(outputs, targets)` over the whole test set, by the name of its column: `{f1 = "mine.py:f1"}`."""
    partition: Annotated[str | dict[str, Any] | Reference, PlainValidator(_partition), AS_LABEL] = "iid"
    """How the examples are divided among the workers. At random: `"iid"`, `"shards"`, `{shards = 2}`, `{dirichlet =
    0.1}` or `{sizes = [...]}`. By their source, which also sets `workers.count`: `"natural"` (the default for several
    files and for LEAF's JSON), `{column = "site"}`, `{indices = [[...], ...]}` or your own function."""
    train: bool = True
    """`false` times the messages without training."""
    device: Annotated[str, Field(pattern=r"^(cpu|auto|cuda(:\d+)?)$")] = "cpu"
    """Where torch computes: `cpu`, `cuda`, `cuda:1`, or `auto` for a GPU if there is one."""
    threads: Annotated[Count, Field(le=1024)] = 1
    """Torch threads for each run. The count changes the rounding, so it does not follow `--jobs`."""

    @model_validator(mode="after")
    def _follow_the_files(self) -> Self:
        path = self.dataset.path if isinstance(self.dataset, Reference) and not self.dataset.is_code else None
        if path and not self.gives_partition and (not path.is_file() or ".json" in map(str.lower, path.suffixes)):
            self.partition = "natural"
        return self

    @property
    def gives_partition(self) -> bool:
        return "partition" in self.model_fields_set

    @property
    def natural(self) -> dict[str, Any] | bool:
        """The partition, where it is fixed with the data and draws nothing at random."""
        if isinstance(self.partition, dict) and self.partition.keys() & {"column", "indices"}:
            return self.partition
        return self.partition == "natural"

    def check(self, workers: int) -> None:
        if self.loss == "model" and not isinstance(self.model, Reference):
            raise InputError(f'task.loss: the model {self.model} has no loss of its own; remove "model", or give yours')
        if self.metrics and not self.train:
            raise InputError("task.metrics: task.train = false leaves nothing to measure; remove one of the two")
        if isinstance(self.partition, dict):
            check_length("task.partition.sizes", self.partition.get("sizes"), workers)
        if self.samples is not None and self.samples < workers:
            raise InputError(f"task.samples: {self.samples} is too few for {workers} workers")
