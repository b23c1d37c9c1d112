"""How much of a run is done, between its rounds too, and a warning if ns-3 will take hours over it."""

import math
from collections.abc import Callable

from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.nanoseconds import NS_PER_S
from gradwave.runs.engines import on_engine

HOUR_S = 3600
ESTIMATE_AFTER_S = 10


class Pace:
    """Reports the share of a run that is done. Within a round, that goes by the bytes delivered."""

    def __init__(self, runtime: Runtime, on_progress: Callable[[float], None]) -> None:
        self._runtime = runtime
        self._on_progress = on_progress
        self._first_round: dict[int, tuple[int, bool]] = {}
        self._counted_rounds = 0
        self._counted_bytes = 0.0
        self._share = 0.0
        self._warned = False

    def after_round(self) -> None:
        self._report(self._rounds(), self._runtime.clock.now_s)

    def within_ns3(self, now_ns: int, busy_s: float) -> None:
        """ns-3 calls this every so many events, with the run's time and the seconds that it has taken so far."""
        rounds, delivered_bytes = self._rounds(), self._runtime.network.message_bytes_delivered()
        if rounds != self._counted_rounds:
            self._counted_rounds, self._counted_bytes = rounds, delivered_bytes
        round_bytes = self._counted_bytes / rounds if rounds else self._first_round_bytes()
        part = min(1, (delivered_bytes - self._counted_bytes) / round_bytes) if round_bytes else 0
        self._report(rounds + part, now_ns / NS_PER_S)
        if not self._warned and busy_s >= ESTIMATE_AFTER_S and 0 < self._share < busy_s / HOUR_S:
            self._warned = True
            hours = busy_s / self._share / HOUR_S
            stop = self._runtime.settings.stop
            has_target = stop.loss is not None or stop.accuracy is not None or stop.rule != "none"
            unless = ", unless it reaches its target sooner" if has_target else ""
            print(f"At the pace of its start, this run takes about {hours:.1f} hours on ns-3{unless}. {self._advice()}")

    def _rounds(self) -> int:
        return min(track.rounds for track in self._runtime.recorder.tracks.values() if not track.stop_reason)

    def _first_round_bytes(self) -> int:
        """The messages seen so far. Until the updates are sent, each is taken to be as large as its model."""
        for transfer in self._runtime.exchange.transfers_under_way():
            self._first_round[transfer.id] = transfer.size_bytes * len(transfer.dsts), transfer.purpose == "model"
        model_bytes = sum(size_bytes for size_bytes, is_model in self._first_round.values() if is_model)
        return max(2 * model_bytes, sum(size_bytes for size_bytes, _ in self._first_round.values()))

    def _report(self, rounds: float, now_s: float) -> None:
        stop = self._runtime.settings.stop
        self._share = max(rounds / (stop.rounds or math.inf), now_s / (stop.time_s or math.inf))
        self._on_progress(self._share)

    def _advice(self) -> str:
        try:
            on_engine(self._runtime.settings, "fast")
        except InputError as error:
            return f"The fast engine does not cover it ({error})."
        return (
            'The fast engine covers it: set network.engine = "fast". '
            "`gradwave validate EXPERIMENT` measures its error on this cell."
        )
