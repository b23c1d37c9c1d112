"""The fading channel without ns-3: a link on a band of its own draws its attempts directly."""

import bisect
import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradwave.harness.networks.fading.channel import Band, FadingNetwork, Report, bands_of, patience
from gradwave.harness.settings.networks.fading import FadingSettings
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.seeds import Seeds

_BLOCKS_DRAWN_AT_ONCE = 16_384


@dataclass(slots=True)
class _Work:
    """A link's message.

    Attributes:
        attempts: Up to `since_ns`, like `done`.
        successes: The attempts from `since_ns` on that will get through, counted from 1.
        failures: In a row.
    """

    blocks: int
    block_ns: int
    attempts: int = 0
    done: int = 0
    halted: bool = False
    since_ns: int = 0
    successes: Sequence[int] = ()
    failures: int = 0


class _Lone:
    """A band with one sender. Each block takes a geometric number of attempts."""

    def __init__(self, link: int, band: Band, nakagami_m: float, generator: np.random.Generator) -> None:
        self.ends_ns: int | None = None
        self._link = link
        self._band = band
        self._nakagami_m = nakagami_m
        self._generator = generator
        self._receivers: tuple[int, ...] = ()
        self._among = 1
        self._chance: float | None = None
        self._work = _Work(0, 0)

    def start(self, link: int, work: _Work, receivers: tuple[int, ...]) -> None:
        self._work = work
        if receivers != self._receivers:
            self._receivers, self._chance = receivers, None

    def begin(self, now_ns: int, taking_part: Sequence[int]) -> None:
        work = self._work
        if self._chance is None or self._among != len(taking_part):
            [sender], self._among = self._band.senders, len(taking_part)
            band = self._band.among(self._among)
            self._chance = math.exp(band.log_success(sender, self._receivers, self._nakagami_m))
        blocks = min(work.blocks - work.done, _BLOCKS_DRAWN_AT_ONCE)
        if blocks == 1:
            work.successes = (self._generator.geometric(self._chance),)
        elif blocks:
            work.successes = self._generator.geometric(self._chance, blocks).cumsum().tolist()
        else:
            return
        work.since_ns = now_ns
        self.ends_ns = now_ns + work.successes[-1] * work.block_ns

    def halt(self, link: int, now_ns: int, reports: list[Report]) -> None:
        self._work.halted = True
        if self.ends_ns is None:
            self._report(reports)
        else:
            self.cut_short(now_ns)

    def cut_short(self, now_ns: int) -> int:
        """Forget the draws beyond the attempt that is on the air. Returns when that one ends."""
        self.ends_ns = now_ns + (self._work.since_ns - now_ns) % self._work.block_ns
        return self.ends_ns

    def progress(self, link: int, now_ns: int) -> int:
        work = self._work
        return work.done + bisect.bisect(work.successes, (now_ns - work.since_ns) // work.block_ns)

    def end(self, now_ns: int, reports: list[Report]) -> bool:
        """Returns whether work is left."""
        work = self._work
        work.done = self.progress(self._link, now_ns)
        work.attempts += (now_ns - work.since_ns) // work.block_ns
        work.successes, self.ends_ns = (), None
        if work.done < work.blocks and not work.halted:
            return True
        self._report(reports)
        return False

    def _report(self, reports: list[Report]) -> None:
        reports.append((self._link, self._work.attempts, self._work.done))
        self._work.blocks = self._work.done


class _Shared:
    """The NOMA uplink. Who is decoded depends on everyone's fade, so it goes slot by slot."""

    def __init__(self, first_link: int, band: Band, settings: FadingSettings, generator: np.random.Generator) -> None:
        self.ends_ns: int | None = None
        self._settings = settings
        self._generator = generator
        self._needed_snr = band.needed_snr
        self._snrs = dict(enumerate(band.senders.values(), first_link))
        self._work: dict[int, _Work] = {}
        self._on_air: set[int] = set()
        self._first_link = first_link
        self._taking_part: Sequence[int] = ()

    def start(self, link: int, work: _Work, receivers: tuple[int, ...]) -> None:
        self._work[link] = work

    def begin(self, now_ns: int, taking_part: Sequence[int]) -> None:
        if self._work:
            self._on_air, self._taking_part = set(self._work), taking_part
            self.ends_ns = now_ns + next(iter(self._work.values())).block_ns

    def halt(self, link: int, now_ns: int, reports: list[Report]) -> None:
        self._work[link].halted = True
        if link not in self._on_air:
            self._report(link, reports)

    def progress(self, link: int, now_ns: int) -> int:
        return self._work[link].done

    def end(self, now_ns: int, reports: list[Report]) -> bool:
        senders = sorted(self._on_air)
        others = () if self._settings.noma_silence else (self._first_link + k - 1 for k in self._taking_part)
        decoded = self._decode(sorted(self._on_air.union(others)))
        most_failures = patience(self._settings)
        for link in senders:
            work = self._work[link]
            work.attempts += 1
            work.done += link in decoded
            work.failures = 0 if link in decoded else work.failures + 1
            if work.done == work.blocks or work.halted or work.failures >= most_failures:
                self._report(link, reports)
        self._on_air, self.ends_ns = set(), None
        return bool(self._work)

    def _decode(self, senders: list[int]) -> set[int]:
        """Successive interference cancellation (eq. 50, 51)."""
        shape = self._settings.nakagami_m
        fades = self._generator.gamma(shape, 1 / shape, len(senders)).tolist()
        snrs = {link: self._snrs[link] * fade for link, fade in zip(senders, fades, strict=True)}
        rank = snrs if self._settings.noma_order == "instant" else self._snrs
        order = sorted(senders, key=rank.__getitem__, reverse=True)
        # Summed from the weak end, since subtracting the strong ones would leave their rounding behind.
        floors = list(itertools.accumulate((snrs[link] for link in order[:0:-1]), initial=1.0))
        decoded = set()
        for link, floor in zip(order, reversed(floors), strict=True):
            if snrs[link] >= self._needed_snr * floor:
                decoded.add(link)
            elif self._settings.noma_cancellation == "decoded":
                break
        return decoded

    def _report(self, link: int, reports: list[Report]) -> None:
        work = self._work.pop(link)
        reports.append((link, work.attempts, work.done))


class FastRadio:
    def __init__(self, settings: FadingSettings, bands: list[Band], seeds: Seeds) -> None:
        self._now_ns = 0
        self._bands: list[_Lone | _Shared] = []
        for band in bands:
            link, generator = len(self._bands), seeds.generator(band.phase, min(band.senders), min(band.receivers))
            if len(band.senders) == 1:
                self._bands.append(_Lone(link, band, settings.nakagami_m, generator))
            else:
                self._bands += [_Shared(link, band, settings, generator)] * len(band.senders)
        self._divided = {link for link, band in enumerate(bands) if band.is_divided}
        self._taking_part: Sequence[int] = ()
        self._due: list[int] = []
        self._ends: list[tuple[int, int]] = []
        self._reports: list[Report] = []

    def start(self, link: int, blocks: int, block_ns: int, receivers: tuple[int, ...]) -> None:
        self._bands[link].start(link, _Work(blocks, block_ns), receivers)
        self._due.append(link)

    def admit(self, workers: Sequence[int]) -> None:
        for ends_ns, link in list(self._ends) if len(workers) != len(self._taking_part) else ():
            band = self._bands[link]
            is_on_air = link in self._divided and band.ends_ns == ends_ns
            if is_on_air and isinstance(band, _Lone) and (cut_ns := band.cut_short(self._now_ns)) < ends_ns:
                heapq.heappush(self._ends, (cut_ns, link))
        self._taking_part = workers

    def halt(self, link: int) -> None:
        band = self._bands[link]
        band.halt(link, self._now_ns, self._reports)
        if band.ends_ns is not None:
            heapq.heappush(self._ends, (band.ends_ns, link))

    def progress(self, link: int) -> int:
        for reported, _, done in self._reports:
            if reported == link:
                return done
        return self._bands[link].progress(link, self._now_ns)

    def advance(self, until_ns: int) -> tuple[int, Sequence[Report]]:
        bands, ends, reports = self._bands, self._ends, self._reports
        while True:
            while ends and ends[0][0] == self._now_ns:
                _, link = heapq.heappop(ends)
                # A halt leaves the end that it replaced in the heap.
                if bands[link].ends_ns == self._now_ns and bands[link].end(self._now_ns, reports):
                    self._due.append(link)
            if reports or self._now_ns == until_ns:
                self._reports = []
                return self._now_ns, reports
            for link in self._due:
                band = bands[link]
                if band.ends_ns is None:
                    band.begin(self._now_ns, self._taking_part)
                    if band.ends_ns is not None:
                        heapq.heappush(ends, (band.ends_ns, link))
            self._due.clear()
            self._now_ns = min(until_ns, ends[0][0]) if ends else until_ns

    def close(self) -> None:
        """There is nothing to release."""


def build(fading: FadingSettings, settings: RunSettings, seeds: Seeds) -> FadingNetwork:
    bands = bands_of(fading, settings.workers.count)
    return FadingNetwork(fading, bands, FastRadio(fading, bands, seeds))
