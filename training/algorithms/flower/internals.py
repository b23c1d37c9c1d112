"""Everything that gradwave uses of Flower beyond its public interface. Another release of flwr starts here."""

import concurrent.futures
import contextlib
import functools
import json
import sys
import traceback
import types
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import flwr.app.message.message
import flwr.server.server
import flwr.serverapp.strategy.strategy_utils
import flwr.supercore.date
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.common import serde_utils
from flwr.common.constant import (
    FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE,
    HEARTBEAT_DEFAULT_INTERVAL,
    HEARTBEAT_PATIENCE,
    SUPERLINK_NODE_ID,
    ErrorCode,
    SType,
)
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.proto import message_pb2 as proto
from flwr.server import History, Server, SimpleClientManager
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp.strategy import Result
from flwr.supercore.object_ref import load_app
from flwr.supercore.run import Run as Run
from flwr.supercore.run import RunNotRunningException as RunNotRunningException
from flwr.supercore.task_identity import TaskIdentity

from gradwave.harness.support.errors import InputError
from gradwave.harness.support.replacing import replaced

RUN_ID = 1
SERVER_NODE_ID = SUPERLINK_NODE_ID
_REGISTERING_S = 5
"""How often the older style looks for new nodes."""
SILENCE_S = HEARTBEAT_PATIENCE * HEARTBEAT_DEFAULT_INTERVAL
"""How long a node can be unreachable before Flower reports it as unavailable."""
NUMPY = SType.NUMPY

Model = dict[str, tuple[str, bytes]]
"""Arrays by name, each as its kind of serialization and its bytes."""
Objects = dict[int, int]
"""The size of each of a message's objects, by a hash of its content."""

_ID_BYTES = 64


def load_component(name: str, folder: Path) -> Any:
    class MissingError(Exception):
        pass

    try:
        return load_app(name, MissingError, folder)
    except MissingError:
        return None


def set_message_id(message: Message, number: int) -> str:
    """As long as Flower's own, which is a SHA-256 digest."""
    id = message.metadata.__dict__["_message_id"] = f"{number:064x}"
    return id


def copy_of(message: Message) -> Message:
    """What its receiver gets. The arrays' bytes cannot change, so they are shared."""
    copy: Message = _shallow(message)
    copy.__dict__["_metadata"] = _shallow(message.metadata)
    if message.has_content():
        copy.__dict__["_content"] = _copy_of_value(message.content)
    return copy


def _copy_of_value(value: Any) -> Any:
    kind = type(value)
    if kind in (int, float, str, bool, bytes):
        return value
    if isinstance(value, list):
        return value.copy()
    if "_data" in getattr(value, "__dict__", ()):  # A record of any kind.
        copy = _shallow(value)
        copy.__dict__["_data"] = {key: _copy_of_value(item) for key, item in value.items()}
        return copy
    return _shallow(value) if isinstance(value, Array) else value


def _shallow(value: Any) -> Any:
    """Flower's constructors check their arguments, which takes ten times as long."""
    copy = object.__new__(type(value))
    copy.__dict__.update(value.__dict__)
    return copy


def copy_of_state(state: RecordDict) -> RecordDict:
    copy: RecordDict = _copy_of_value(state)
    return copy


def size_bytes(message: Message) -> int:
    """What a SuperNode pulls for the message."""
    return sum(objects_of(message).values())


def objects_of(message: Message) -> Objects:
    """The objects into which Flower splits a message. Its own code would copy each array, and take SHA-256 of it."""
    body = proto.Message(metadata=serde_utils.metadata_to_proto(message.metadata))
    body.metadata.message_id = ""
    objects: Objects = {}
    if message.has_error():
        body.error.CopyFrom(serde_utils.error_to_proto(message.error))
    else:
        _add_table(objects, "RecordDict", {key: _add_record(objects, one) for key, one in message.content.items()})
    _add(objects, "Message", message.metadata.message_id, body.ByteSize(), children=int(message.has_content()))
    return objects


def _add_record(objects: Objects, record: ArrayRecord | MetricRecord | ConfigRecord) -> int:
    if isinstance(record, ArrayRecord):
        return _add_table(objects, "ArrayRecord", {key: _add_array(objects, array) for key, array in record.items()})
    content = record.deflate()
    objects[hash(content)] = len(content)
    return hash(content)


def _add_table(objects: Objects, kind: str, ids: dict[str, int]) -> int:
    return _add(objects, kind, tuple(ids.items()), _table_body_bytes(tuple(ids)), children=len(set(ids.values())))


@functools.lru_cache(256)
def _table_body_bytes(names: tuple[str, ...]) -> int:
    return len(json.dumps(dict.fromkeys(names, ""))) + _ID_BYTES * len(names)


def _add_array(objects: Objects, array: Array) -> int:
    data, most = array.data, FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE
    if 0 < len(data) <= most:  # Unlike a view, bytes remember their hash, and a model is sent to many.
        ids = [_add(objects, "ArrayChunk", data, len(data))]
    else:
        chunks = (memoryview(data)[at : at + most] for at in range(0, len(data), most))
        ids = [_add(objects, "ArrayChunk", chunk, len(chunk)) for chunk in chunks]
    distinct = list(dict.fromkeys(ids))
    form = array.dtype, tuple(array.shape), array.stype, tuple(map(distinct.index, ids))
    return _add(objects, "Array", (form, *ids), _array_body_bytes(form), children=len(distinct))


@functools.lru_cache(4096)
def _array_body_bytes(form: tuple[Any, ...]) -> int:
    return len(json.dumps(dict(zip(("dtype", "shape", "stype", "arraychunk_ids"), form, strict=True))))


def _add(objects: Objects, kind: str, content: Hashable, length: int, children: int = 0) -> int:
    """An object's head holds its kind, its children's ids with commas between them, and the length of its body."""
    id = hash((kind, content))
    objects[id] = len(f"{kind}  {length}\0") + max(0, (_ID_BYTES + 1) * children - 1) + length
    return id


def is_key_exchange(instruction: Message) -> bool:
    """Whether it is one of the three steps of secure aggregation that carry no model."""
    config = instruction.content.get(RECORD_KEY_CONFIGS) if instruction.has_content() else None
    return config is not None and config.get(Key.STAGE) != Stage.COLLECT_MASKED_VECTORS


def is_choosing_trainers() -> bool:
    """Whether the caller was reached from a strategy that is about to send the training messages of a round."""
    return any(frame.f_code.co_name in ("configure_train", "configure_fit") for frame, _ in traceback.walk_stack(None))


def changed_config_reply(instruction: Message) -> Message:
    """What Flower's simulation answers for a client that has changed its `run_config`."""
    error = ValueError(f"The `run_config` field of the `Context` object cannot be modified (run_id: {RUN_ID}).")
    return raised_reply(instruction, error, ErrorCode.UNKNOWN)


def raised_reply(instruction: Message, error: Exception, code: int = ErrorCode.CLIENT_APP_RAISED_EXCEPTION) -> Message:
    reason = f"{type(error)}:<'{error}'>"
    return Message(Error(code, reason), reply_to=instruction)


def expired_reply(message_id: str) -> Message:
    """What the SuperLink answers for a message whose TTL has passed, or that it does not know."""
    return _link_state().create_message_error_unavailable_ins_message(message_id, RUN_ID)  # type: ignore[no-any-return]


def unavailable_reply(instruction: Message, of_node: bool) -> Message:
    """What it answers when the node cannot be reached, or else when the reply's own TTL has passed."""
    create = _link_state().create_message_error_unavailable_res_message
    return create(instruction.metadata, "node_unavail" if of_node else "msg_unavail")  # type: ignore[no-any-return]


def _link_state() -> Any:
    from flwr.server.superlink.linkstate import utils  # On first use, since it loads a database library.

    return utils


def model_of(arrays: ArrayRecord) -> Model:
    return {name: (array.stype, array.data) for name, array in arrays.items()}


class Findings:
    """What the app's strategy has aggregated so far, read from the objects in which Flower keeps that."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._made: dict[type, list[Any]] = {Result: [], History: [], Server: []}
        """The last two of each. An app may start another strategy before the last round of one has been read."""
        self.shows_every_step = False
        """Whether Flower's own loop runs the strategy, so that a model which is not seen has not been made."""

    @property
    def has_strategy(self) -> bool:
        return any(self._made.values())

    @property
    def groups_by_round(self) -> bool:
        """The older style and its workflows put the round in `group_id`, and some take several exchanges for one."""
        return bool(self._made[History])

    def model(self) -> Model | None:
        for result in reversed(self._made[Result]):
            if result.arrays:
                return model_of(result.arrays)
        for server in self._made[Server][-1:]:
            return {str(at): (server.parameters.tensor_type, data) for at, data in enumerate(server.parameters.tensors)}
        arrays = self._context.state.get(MAIN_PARAMS_RECORD)
        return model_of(arrays) if self.groups_by_round and isinstance(arrays, ArrayRecord) else None

    def latest_metrics(self) -> Iterator[tuple[str, tuple[Any, int], dict[str, Any]]]:
        """The last entry of each series: its stage, what tells it from the earlier ones, and its values."""
        for result in self._made[Result]:
            records = (
                result.train_metrics_clientapp,
                result.evaluate_metrics_clientapp,
                result.evaluate_metrics_serverapp,
            )
            for stage, by_round in zip(("train", "evaluate", "server"), records, strict=True):
                if by_round:
                    last = next(reversed(by_round))
                    yield stage, (by_round, last), dict(by_round[last])
        for history in self._made[History]:
            for stage, series in (
                ("train", history.metrics_distributed_fit),
                ("evaluate", history.metrics_distributed | {"loss": history.losses_distributed}),
                ("server", history.metrics_centralized | {"loss": history.losses_centralized}),
            ):
                yield from ((stage, (pairs, len(pairs)), {key: pairs[-1][1]}) for key, pairs in series.items() if pairs)

    def watch(self, kind: Any) -> contextlib.AbstractContextManager[None]:
        """Within the block, each new instance of the class is read."""
        construct = kind.__init__

        def construct_and_keep(instance: Any, *arguments: Any, **options: Any) -> None:
            construct(instance, *arguments, **options)
            self.shows_every_step = kind is Result and sys._getframe(1).f_globals["__name__"].startswith("flwr.")
            self._made[kind] = [*self._made[kind][-1:], instance]

        return replaced(kind, "__init__", construct_and_keep)


@contextlib.contextmanager
def simulating(
    findings: Findings,
    timestamp: Callable[[], float],
    datetime: types.ModuleType,
    call_together: Callable[[list[Callable[[], None]]], None],
    wait_for_clients: Callable[[float], None],
) -> Iterator[None]:
    """Take the wall clock and the threads out of Flower.

    Args:
        timestamp: The time that a new message is to carry.
        datetime: What `flwr.common.now` is to read the time from.
        call_together: Stands in for the pool of threads from which the older style sends its messages.
        wait_for_clients: Stands in for the sleep of a strategy that has found too few clients.
    """

    class Pool(concurrent.futures.Executor):
        def __init__(self, max_workers: int | None = None) -> None:
            """Flower's limit follows the host's cores, so it is ignored."""

        def submit(self, function: Any, /, *arguments: Any, **options: Any) -> concurrent.futures.Future[Any]:
            calls.append(_Call(lambda: function(*arguments, **options)))
            return calls[-1]

    def wait(fs: object, timeout: None) -> tuple[list[_Call], list[_Call]]:
        submitted, calls[:] = list(calls), []
        call_together([call.make for call in submitted])
        return submitted, []

    def wait_for(manager: SimpleClientManager, num_clients: int, timeout: int = 0) -> bool:
        while manager.num_available() < num_clients:
            wait_for_clients(_REGISTERING_S)
        return True

    calls: list[_Call] = []
    futures = types.SimpleNamespace(futures=types.SimpleNamespace(ThreadPoolExecutor=Pool, wait=wait))
    now = types.SimpleNamespace(timestamp=timestamp)
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, RUN_ID, SERVER_NODE_ID
    with (
        replaced(flwr.app.message.message, "now", lambda: now),
        replaced(flwr.supercore.date, "datetime", datetime),
        replaced(flwr.server.server, "concurrent", futures),
        replaced(flwr.serverapp.strategy.strategy_utils, "sleep", wait_for_clients),
        replaced(SimpleClientManager, "wait_for", wait_for),
        findings.watch(Result),
        findings.watch(History),
        findings.watch(Server),
    ):
        yield


class _Call(concurrent.futures.Future[Any]):
    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__()
        self._function = function

    def make(self) -> None:
        try:
            self.set_result(self._function())
        except InputError:
            raise
        except Exception as error:
            self.set_exception(error)
