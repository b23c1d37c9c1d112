"""Runs on a Dask cluster. The user's files travel to the workers and the results back, with no shared file system."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import operator
import pickle
import sys
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import cloudpickle

from gradwave.harness.settings.study import Point
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.harness.usercode.fingerprint import is_users_module
from gradwave.harness.usercode.references import Reference
from gradwave.jobs import remote
from gradwave.jobs.pool import Job
from gradwave.jobs.process import Ending, Failure
from gradwave.store import files, sources
from gradwave.store.versions import difference, versions

MAX_PAYLOAD_BYTES = 1_000_000_000
_MAY_DIFFER = ("network", "controller", "workers", "stop", "measure")
_CONNECT_S = 10
_QUEUED = 500
"""Runs that wait at the scheduler beyond those under way. An adaptive cluster grows to meet them."""


class Cluster:
    def __init__(self, address: str, checkpoints: Path) -> None:
        if not isinstance(address, str) or not address.strip():
            raise InputError(f"--cluster: {address!r} is not a scheduler's address, such as tcp://head:8786")
        try:
            import distributed
        except ImportError:
            raise GradwaveError(
                "--cluster: Dask is not installed; in gradwave's folder, pip install '.[cluster]'"
            ) from None
        self._dask: Any = distributed
        self._address, self._checkpoints = address, checkpoints

    def run(
        self, jobs: Iterable[Job], on_progress: Callable[[float], None]
    ) -> Generator[tuple[Job, Ending], None, None]:
        """Yield each job as it ends. Workers report no progress within a run."""
        with self._connect() as client:
            study = _Study(client)
            try:
                self._check_software(client)
                yield from self._gather(client, study, self._in_families(jobs))
            except ImportError as error:
                raise InputError(f"--cluster: a worker lacks {error.name}; install the same software on both") from None
            except (OSError, CancelledError) as error:
                raise GradwaveError(
                    f"--cluster: lost touch with {self._address} ({' '.join(str(error).split())}). "
                    "Finished runs are kept, and the same command makes the rest."
                ) from None
            finally:
                study.end()

    def _in_families(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, str, int]]:
        """Each job, the name of those that may train alike, and how many of those are still to come."""
        for _, alike in itertools.groupby(jobs, lambda job: job[1]):
            families = [(job, self._family(*job)) for job in alike]
            left = collections.Counter(family for _, family in families)
            for job, family in families:
                left[family] -= 1
                yield job, family, left[family]

    def _family(self, point: Point, repetition: int) -> str:
        settings = point.settings
        if not (settings.trains and settings.algorithm.stores_training(settings)):
            return ""
        alike = {key: value for key, value in point.record["settings"].items() if key not in _MAY_DIFFER}
        return hashlib.sha256(json.dumps([self._token, alike, settings.workers.count, repetition]).encode()).hexdigest()

    @functools.cached_property
    def _token(self) -> str:
        """Stands for the results folder in the workers' checkpoints, so that no other study meets its entries."""
        path = self._checkpoints / "cluster"
        if not path.is_file():
            files.write(path, uuid.uuid4().bytes)
        return path.read_bytes().hex()

    def _gather(
        self, client: Any, study: "_Study", waiting: Iterator[tuple[Job, str, int]]
    ) -> Iterator[tuple[Job, Ending]]:
        ended = self._dask.as_completed(loop=client.loop)
        for count in itertools.count():
            if count % 100 == 0:
                wanted = _QUEUED + sum(client.nthreads().values())
            for job in itertools.islice(waiting, max(0, wanted - len(study.under_way))):
                ended.add(study.submit(*job))
            if not study.under_way:
                return
            future = next(ended)
            ending: Ending
            try:
                ending, printed, *_ = future.result()
            except self._dask.KilledWorker as error:
                if family := study.followers.pop(future, None):  # It may have been its leader that they died of.
                    ended.add(study.submit(study.under_way.pop(future), family, 0, is_alone=True))
                    continue
                ending, printed = Failure("every worker that took this run died", str(error)), ""
            sys.stderr.write(printed)
            future.release()
            study.followers.pop(future, None)
            yield study.under_way.pop(future), ending

    @contextlib.contextmanager
    def _connect(self) -> Iterator[Any]:
        """What Dask would log and warn of is either of no concern here, or becomes an error of ours."""
        with contextlib.ExitStack() as stack:
            for logger in map(logging.getLogger, ("distributed", "distributed.client")):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Sending large graph")
            warnings.simplefilter("ignore", self._dask.versions.VersionMismatchWarning)
            try:
                client = self._dask.Client(self._address, timeout=_CONNECT_S, set_as_default=False, name="gradwave")
            except (OSError, RuntimeError, ValueError, TypeError) as error:
                raise InputError(
                    f"--cluster: no Dask scheduler answers at {self._address} ({error}); "
                    "give its address, as in tcp://head:8786"
                ) from None
            stack.callback(client.close)
            yield client

    def _check_software(self, client: Any) -> None:
        found = client.get_versions()
        here = _essentials(found["client"])
        for name, other in {"the scheduler": found["scheduler"], **found["workers"]}.items():
            if mismatch := difference(here, _essentials(other), "here is", f"on {name} is"):
                raise InputError(f"--cluster: {mismatch}; install the same software on both")
        try:
            client.run_on_scheduler(remote.end_study, "")
        except ImportError as error:
            raise InputError(f"--cluster: the scheduler lacks {error.name}; install gradwave there too") from None
        client.run(remote.refuse_other_software, versions())
        if not found["workers"]:
            print(f"Waiting for a worker to join {self._address}.", file=sys.stderr)


class _Study:
    """One study's tasks at the scheduler."""

    def __init__(self, client: Any) -> None:
        self.under_way: dict[Any, Job] = {}
        self.followers: dict[Any, str] = {}
        self._leaders: dict[str, Any] = {}
        self._client = client
        self._name = uuid.uuid4().hex
        self._payloads: dict[str, Any] = {}

    def submit(self, job: Job, family: str, to_come: int, is_alone: bool = False) -> Any:
        """The first run of a family is made before the others, and hands them what it stored."""
        point, repetition = job
        payloads = {ref.fingerprint: self._ship(key, ref) for key, ref in point.settings.references().items()}
        light = sources.with_references(point.settings, lambda ref: dataclasses.replace(ref, pickled=None))
        arguments = self._name, versions(), pickle.dumps(light), repetition, payloads
        key = f"{self._name}-{point.id}-{repetition}{'-alone' * is_alone}"
        leader = None if is_alone else self._leaders.get(family) if to_come else self._leaders.pop(family, None)
        # Asynchronous runs take their updates in the network's order, so waiting for another would be in vain.
        leads = bool(family and to_come and not leader and point.settings.algorithm.has_instant_reference)
        future = self._client.submit(remote.make, *arguments, family, leads, leader, key=f"run-{key}")
        if leads:
            self._leaders[family] = future
            future = self._client.submit(operator.itemgetter(0, 1), future, key=f"ending-{key}", priority=1)
        elif leader:
            self.followers[future] = family
        self.under_way[future] = job
        return future

    def _ship(self, key: str, reference: Reference) -> Any:
        """As a task, not as scattered data, which would be lost with the worker that holds it."""
        if reference.fingerprint not in self._payloads:
            size_bytes = len(reference.pickled or b"") + sum(p.stat().st_size for p in reference.sources())
            if size_bytes > MAX_PAYLOAD_BYTES:
                raise InputError(
                    f"{key}: {size_bytes:,} bytes are above the limit of {MAX_PAYLOAD_BYTES:,} that travel to a "
                    'cluster; put the data where the workers can read it, and load it in a "file.py:name"'
                )
            payload = _whole_pickle(reference.pickled) if reference.pickled else sources.read_copies(reference)
            task = f"payload-{self._name}-{reference.fingerprint}"
            self._payloads[reference.fingerprint] = self._client.submit(pickle.loads, pickle.dumps(payload), key=task)
        return self._payloads[reference.fingerprint]

    def end(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(Exception):  # The error that ended the study is the one to show.
                self._client.cancel([*self.under_way, *self._leaders.values()])
                self._client.run(remote.end_study, self._name, on_error="ignore")


def _essentials(report: dict[str, Any]) -> dict[str, str]:
    packages = report["packages"]
    return {"python": ".".join(packages["python"].split(".")[:2]), "distributed": packages["distributed"]}


def _whole_pickle(pickled: bytes) -> bytes:
    """A live object with the user's modules inside, since a worker cannot import those."""
    value = pickle.loads(pickled)
    registered = cloudpickle.list_registry_pickle_by_value() | {"__main__"}
    with contextlib.ExitStack() as undo:
        for name, module in list(sys.modules.items()):
            if (
                name not in registered
                and name == getattr(module, "__dict__", {}).get("__name__")
                and is_users_module(name)
            ):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(value))
