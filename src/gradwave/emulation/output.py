"""What a program prints: kept for the results, and read for the lines that report a round."""

import itertools
import json
import os
import re
from typing import Any

from gradwave.harness.support.errors import InputError

MARK = "GRADWAVE_ROUND"

_REPORT = re.compile(rb"(?:^|[\s:])" + MARK.encode() + rb"\b[ \t]*(.*?)\r?$", re.MULTILINE)
_KEPT_BYTES = 1 << 22
"""Of the start of a stream, and again of its end."""
_READ_BYTES = 1 << 16
_LAST_READS = 64
_TAIL_LINES, _TAIL_BYTES = 15, 3000
_OURS = re.compile(
    r"point|repetition|case|rounds?|time_s|queue_packets|persistence|node|self|model|updated|updates|task|notes"
    r"|stop_reason|initial_loss|energy_j|exit_status|traffic_bps|late_share|lag_(p99_)?s|background_(offered_)?bps"
    r"|server_packets_.*|(algorithm|controller|measure|network|stop|workers)\..*|seed"
)
"""The names that `rounds`, `runs` and `Node.record` have for themselves."""


class Output:
    """One stream of one node."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._start, self._end = bytearray(), bytearray()
        self._total_bytes = 0
        self._unfinished = b""

    def read(self) -> list[bytes] | None:
        """Take some of what waits, and return the reports in it. None if nothing waits."""
        try:
            chunk = os.read(self.descriptor, _READ_BYTES)
        except OSError:  # Nothing waits, or the terminal has been closed.
            return None
        self._total_bytes += len(chunk)
        (self._start if len(self._start) < _KEPT_BYTES else self._end).extend(chunk)
        del self._end[:-_KEPT_BYTES]
        lines, _, rest = (self._unfinished + chunk).rpartition(b"\n")
        self._unfinished = rest[-_READ_BYTES:]
        return _reports(lines) if chunk else None

    def rest(self) -> list[bytes]:
        """`read` what a program has left at its end. There is a limit, since a child of it may go on printing."""
        reads = itertools.takewhile(lambda reports: reports is not None, (self.read() for _ in range(_LAST_READS)))
        found = [report for reports in reads for report in reports or ()]
        unfinished, self._unfinished = self._unfinished, b""
        return found + _reports(unfinished)

    def content(self) -> bytes:
        left_out = self._total_bytes - len(self._start) - len(self._end)
        gap = f"\n[{left_out:,} bytes are left out here]\n" if left_out else ""
        return b"".join([self._start, gap.encode(), self._end])

    def tail(self) -> list[str]:
        """Its last lines, without the codes that would drive a terminal."""
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.content()[-_TAIL_BYTES:].decode(errors="replace"))
        lines = ("".join(filter(str.isprintable, line.expandtabs())) for line in text.splitlines())
        return [line for line in lines if line.strip()][-_TAIL_LINES:]


def _reports(lines: bytes) -> list[bytes]:
    return _REPORT.findall(lines) if MARK.encode() in lines else []


def parse_report(report: bytes, key: str) -> dict[str, Any]:
    """The columns of a round. A name that the table has for itself gets a prefix.

    >>> parse_report(b'{"loss": 0.5, "round": 3}', "algorithm.server")
    {'loss': 0.5, 'reported_round': 3}
    """
    try:
        columns = json.loads(report or b"{}")
        if not isinstance(columns, dict):
            raise ValueError("it is not an object")
        for name, value in columns.items():
            kinds = {"loss": (int, float), "accuracy": (int, float), "received": (int,)}.get(name)
            if value is not None and type(value) not in (kinds or (int, float, str, bool)):
                raise ValueError(f"{name} is not a {'whole ' * (name == 'received')}number{' or text' * (not kinds)}")
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{key}: cannot read its line {MARK} {report[:200].decode(errors='replace')!r} ({error}); "
            f'print one JSON object, as in {MARK} {{"loss": 0.5}}'
        ) from None
    return {"reported_" * bool(_OURS.fullmatch(name)) + name: value for name, value in columns.items()}
