"""The settings of one point of a study: everything that decides a run but its repetition."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from gradwave.harness.settings.algorithms.base import AlgorithmSettings
from gradwave.harness.settings.base import Section, UnknownKeyError
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.kinds import KINDS, default_kind, schema_of
from gradwave.harness.settings.networks.base import NetworkSettings
from gradwave.harness.settings.task import TaskSettings
from gradwave.harness.settings.tasks import SharedTaskSettings
from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.usercode.references import Reference

_SHARED_TASK_KEYS = SharedTaskSettings.model_fields.keys() - TaskSettings.model_fields.keys()

STUDY_KEYS = ("repetitions", "first_repetition", "sweep", "cases")


_SEVERAL_TASKS = [
    kind
    for kind, schema in KINDS["algorithm"].items()
    if issubclass(schema, AlgorithmSettings) and schema.takes_several_tasks
]
_SUMMING = tuple(kind for kind, schema in KINDS["algorithm"].items() if getattr(schema, "sums_need", None))


class RunSettings(CommonSettings):
    algorithm: SerializeAsAny[AlgorithmSettings] = Field(default={}, validate_default=True)
    network: SerializeAsAny[NetworkSettings] = Field(default={}, validate_default=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A child has never validated these kinds, and before 2.14 pydantic cannot dump one that it has not built."""
        super().__setstate__(state)
        for section in (self.algorithm, self.network):
            if isinstance(section, BaseModel):  # Settings for counting workers have neither.
                section.model_rebuild()

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        known = {name: name for name in (*cls.model_fields, *STUDY_KEYS)}
        for section, field in cls.model_fields.items():
            for schema in KINDS[section].values() if section in KINDS else [field.annotation]:
                if key in getattr(schema, "model_fields", ()):
                    return f"unknown key; it belongs under [{section}], as {section}.{key}"
        return f"unknown key; {suggest(key, known)}"

    @model_validator(mode="before")
    @classmethod
    def _share_task_keys(cls, table: Any) -> Any:
        """With several tasks, `[task]` gives the defaults of `[[tasks]]`, so that one override reaches them all."""
        match table:
            case {"algorithm": {"kind": str(kind)}, "task": dict(common)} if kind in _SEVERAL_TASKS:
                tasks = table.get("tasks", [{}])
                if not isinstance(tasks, list) or not all(isinstance(task, dict) for task in tasks):
                    return table
                for key, value in common.items():
                    _check_reaches_a_task(key, value, tasks)
                plain = {key: value for key, value in common.items() if key not in _SHARED_TASK_KEYS}
                return {**table, "task": plain, "tasks": [common | task for task in tasks]}
        return table

    @field_validator("algorithm", "network", mode="before")
    @classmethod
    def _choose_kind(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        section = str(info.field_name)
        kinds, schema = KINDS[section], schema_of(section, table)
        if schema is None:
            raise UnknownKeyError("kind", f"{table['kind']!r} is not known; {suggest(str(table['kind']), kinds)}")
        for key in table.keys() - schema.model_fields.keys():
            if owners := [f'"{kind}"' for kind, other in kinds.items() if key in other.model_fields]:
                kind = table.get("kind", default_kind(section))
                raise UnknownKeyError(
                    key, f'not available with {section}.kind = "{kind}"; remove it, or use {" or ".join(owners)}'
                )
        return schema.model_validate(table, context=info.context)

    @model_validator(mode="after")
    def _settle_sections(self) -> Self:
        if self.tasks is not None and not self.algorithm.takes_several_tasks:
            kinds = " or ".join(f'"{kind}"' for kind in _SEVERAL_TASKS)
            raise InputError(f"tasks: only algorithm.kind = {kinds} takes several tasks; set that, or use [task]")
        if "count" not in self.workers.model_fields_set and (count := self.algorithm.default_workers()):
            self.workers.count = count
        self.task.check(self.workers.count)
        self.workers.check()
        self.algorithm.settle(self)
        self.messages.check()
        for _, section in self:
            for need in section.needs() if isinstance(section, Section) else ():
                self.network.require(need)
        self.network.settle(self)
        if self.network.can("sums"):
            self._check_sums()
        self.controller.check()
        self._settle_stop()
        return self

    def _check_sums(self) -> None:
        chosen: list[tuple[str, object, tuple[str, ...]]] = [("algorithm.kind", self.algorithm.kind, _SUMMING)]
        for key, needed in (self.algorithm.sums_need or {}).items():
            chosen.append((f"algorithm.{key}", getattr(self.algorithm, key), (needed,)))
        for key, value, allowed in [*chosen, ("messages.codec", self.messages.codec, ("none",))]:
            if value not in allowed:
                named = f'"{value}"' if isinstance(value, str) else "your own"
                choices = " or ".join(f'"{choice}"' for choice in allowed)
                raise InputError(
                    f'{key}: {named} is not available with network.access = "over_the_air", where the server receives '
                    f"only the analog sum of a round's updates; use {choices}"
                )

    def _settle_stop(self) -> None:
        stop, rules = self.stop, ("none", *self.algorithm.rules)
        if stop.rule not in rules:
            raise InputError(f"stop.rule: {stop.rule!r} is not a rule of this algorithm; {suggest(stop.rule, rules)}")
        for key in stop.changed("loss", "accuracy"):
            if not (self.trains or self.algorithm.is_real):
                raise InputError(f"stop.{key}: nothing is trained in this run; stop by rounds or time_s")
            if self.measure.every == 0:
                raise InputError(f"stop.{key}: measure.every = 0 turns off what it needs; set that to 1")
        if stop.rounds is None and stop.time_s is None:
            stop.rounds = self.algorithm.default_rounds(stop)

    @property
    def trains(self) -> bool:
        return (self.tasks[0] if self.tasks else self.task).train and self.algorithm.learns

    def stored(self) -> dict[str, Any]:
        """The resolved settings as plain data, which read back as the same settings."""
        return self.model_dump(exclude_none=True)

    def references(self) -> dict[str, Reference]:
        """The user's files and live objects, by key."""
        return dict(_references("", self))


def _check_reaches_a_task(key: str, value: object, tasks: list[dict[str, Any]]) -> None:
    def differs(other: object) -> bool:
        return isinstance(value, str | int | float) and isinstance(other, str | int | float) and value != other

    # Stored settings spell out the defaults.
    default = getattr(TaskSettings.model_fields.get(key), "default", None)
    if tasks and (default is None or differs(default)) and all(differs(task.get(key)) for task in tasks):
        raise InputError(f"task.{key}: each of [[tasks]] has its own; change those, as in tasks.NAME.{key}")


def _references(key: str, value: object) -> Iterator[tuple[str, Reference]]:
    if isinstance(value, Reference):
        yield key, value
    elif isinstance(value, BaseModel | list | dict):
        for name, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from _references(f"{key}.{name}".lstrip("."), item)
