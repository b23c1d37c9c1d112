"""One run, from its settings to its stored form. This is what a child process does."""

import contextlib
import dataclasses
import json
import uuid
from collections.abc import Callable, Iterator

from gradwave.harness.kernel.building import build_network, build_program
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.kernel.tables import tables_of
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.helpers import forget_helpers
from gradwave.ns3_scripts.simulator.state import heartbeat
from gradwave.runs.allowance import Allowance
from gradwave.runs.pace import Pace
from gradwave.store.parts import RunFiles, encode_tables
from gradwave.store.versions import versions
from gradwave.training.execution.checkpoints import Checkpoints
from gradwave.training.execution.means import Means, StartAfresh, providing


@contextlib.contextmanager
def prepared(settings: RunSettings, repetition: int) -> Iterator[Runtime]:
    """A run that is ready to begin. Its network lasts until the block ends."""
    forget_helpers()
    seeds = Seeds(settings.seed, repetition)
    seeds.seed_globals("start")
    program = build_program(settings, seeds)
    with contextlib.closing(build_network(settings, seeds)) as network:
        yield Runtime(settings, seeds, network, program)


def simulate(
    settings: RunSettings,
    repetition: int,
    on_progress: Callable[[float], None] = lambda share: None,
    allowance: Allowance | None = None,
) -> RunFiles:
    allowance = allowance or Allowance()
    checkpoints = Checkpoints(allowance.checkpoints, allowance.family) if allowance.checkpoints else None
    means = Means(allowance.cores, checkpoints, allowance.family + _origin(settings, repetition) if checkpoints else "")
    try:
        with contextlib.suppress(StartAfresh), providing(means):
            return _simulate(settings, repetition, on_progress)
        with providing(dataclasses.replace(means, origin=uuid.uuid4().hex)):  # Under which nothing is stored yet.
            return _simulate(settings, repetition, on_progress)
    finally:
        if checkpoints:
            checkpoints.close()


def _origin(settings: RunSettings, repetition: int) -> str:
    stored = settings.stored()
    files = {key: ref.fingerprint for key, ref in settings.references().items() if key.startswith("task")}
    task = stored.get("task"), stored.get("tasks"), files, settings.measure.samples, settings.measure.batch_size
    return json.dumps([versions(), settings.seed, repetition, task], sort_keys=True)


def _simulate(settings: RunSettings, repetition: int, on_progress: Callable[[float], None]) -> RunFiles:
    with prepared(settings, repetition) as runtime:
        pace = Pace(runtime, on_progress)
        runtime.course.after_round.append(pace.after_round)
        if conduct := getattr(runtime.program, "conduct", None):
            tables = encode_tables(conduct(runtime))
        else:
            with heartbeat(pace.within_ns3):
                runtime.run()
            tables = encode_tables(tables_of(runtime))
    tracks = runtime.recorder.tracks.values()
    weights = [track.learner.export(track.model) if settings.measure.weights else None for track in tracks]
    return RunFiles(tables, weights, runtime.network.pcap, runtime.course.output)


def count_workers(settings: RunSettings) -> int:
    """How many workers the data's own division, or the user's partition function, has."""
    from gradwave.training.tasks.build import data_of, given_shares

    forget_helpers()
    seeds = Seeds(settings.seed, 0)
    return len(given_shares(settings.task, data_of(settings.task, seeds), settings.workers.count, seeds) or ())
