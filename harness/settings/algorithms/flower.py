"""Settings of a run whose algorithm is a Flower app."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo

from gradwave.harness.settings.algorithms.base import AlgorithmSettings
from gradwave.harness.settings.base import AS_LABEL, MAX_TIME_S, Options, check_length
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.settings.workers import MAX_WORKERS
from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.usercode.flower_app import PROJECT_FILE, FlowerApp, flat_config
from gradwave.harness.usercode.references import Reference

STAGES = ("server", "evaluate", "train", "query")
"""How the names of the metrics' columns begin, in the order in which a loss or an accuracy is looked for."""


def _column(name: str) -> str:
    if not name.startswith(tuple(f"{stage}." for stage in STAGES)):
        raise ValueError(f'say who measures it too, as in "server.{name}", "evaluate.{name}" or "train.{name}"')
    return name


MetricColumn = Annotated[str, AfterValidator(_column)]


def _app(value: Any, info: ValidationInfo) -> Reference:
    """The reference is to the app's `pyproject.toml`, and its fingerprint covers the app's code."""
    if not isinstance(value, str):
        raise ValueError(f"give the path of the folder that holds the app's {PROJECT_FILE}")
    context = info.context or {}
    loaded: dict[str, Reference] = context.get("references", {})
    if value not in loaded:
        path = context.get("folder", Path.cwd()) / os.path.expanduser(value)  # noqa: PTH111 - Path's may raise
        path = path if path.name == PROJECT_FILE else path / PROJECT_FILE
        if not os.path.isfile(path):  # noqa: PTH113 - unlike Path's, it takes any text
            raise ValueError(
                f"{path.parent} is not a Flower app, since there is no {PROJECT_FILE} in it; "
                "give the folder that you would give to `flwr run`"
            )
        loaded[value] = Reference.to_file(str(path), path.parent)
    return loaded[value]


class FlowerSettings(AlgorithmSettings):
    """A Flower app, as it is. It brings its own model, data and strategy."""

    builder = "gradwave.training.algorithms.flower:build"
    uses_task = False
    has_instant_reference = False  # An app may write outside its working folder, or report to a service.

    kind: Literal["flower"] = "flower"
    app: Annotated[Reference, PlainValidator(_app), AS_LABEL]
    """The folder with the app's `pyproject.toml`."""
    run_config: Annotated[Options, AfterValidator(flat_config)] = {}
    """Overrides of the app's `[tool.flwr.app.config]`."""
    node_config: Options = {}
    """Entries of each client's node config, besides `partition-id` and `num-partitions`. A list gives each its own."""
    loss_metric: MetricColumn | None = None
    """The metric that fills the `loss` column, such as `"evaluate.mse"`. By default one whose name ends in `loss`."""
    accuracy_metric: MetricColumn | None = None
    """The metric that fills the `accuracy` column. By default one whose name ends in `accuracy` or `acc`."""
    examples_metric: Annotated[str, Field(min_length=1)] | None = None
    """The key under which a client reports the examples that it processed. With `workers.sample_time_s`, those are
    charged in place of the counted ones. A client without torch is charged for `num-examples` by default."""
    poll_s: Annotated[float, Field(ge=0, le=MAX_TIME_S)] = 0.0
    """How often an idle client asks for a message, and the server for replies. Deployed Flower has 3; 0 is no delay."""

    def read_app(self) -> FlowerApp:
        assert self.app.path is not None
        return FlowerApp.read(self.app.path)

    def needs(self) -> Iterable[Need]:
        return [Need("whole messages", 'algorithm.kind: "flower"')]

    def default_workers(self) -> int | None:
        count = self.read_app().supernodes
        if count is not None and not 1 <= count <= MAX_WORKERS:
            raise InputError(f"workers.count: the app's num-supernodes is {count}; give from 1 to {MAX_WORKERS:,} here")
        return count

    def default_rounds(self, stop: StopSettings) -> None:
        """The app decides how many rounds there are."""

    def settle(self, run: CommonSettings) -> None:
        for key in run.task.changed(*(key for key in type(run.task).model_fields if key != "threads")):
            raise InputError(f"task.{key}: a Flower app brings its own task; remove this, and use algorithm.run_config")
        for key in run.messages.changed(*type(run.messages).model_fields):
            raise InputError(f"messages.{key}: a Flower app's messages are sent as it makes them; remove this")
        app = self.read_app()
        for key in (key for key in self.run_config if key not in app.config):
            hint = suggest(key, app.config) if app.config else "that table is empty"
            raise InputError(f"algorithm.run_config.{key}: is not in the app's [tool.flwr.app.config]; {hint}")
        for key, value in self.node_config.items():
            check_length(f"algorithm.node_config.{key}", value, run.workers.count)
            if any(isinstance(item, list | dict) for item in (value if isinstance(value, list) else [value])):
                raise InputError(f"algorithm.node_config.{key}: give a number, text or a boolean, or a list of those")
