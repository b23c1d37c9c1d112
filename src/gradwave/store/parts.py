"""A part: the tables of one run, as a zip of Arrow files. A run is finished once its part exists."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from gradwave.harness.support.errors import InputError

_INT, _FLOAT, _TEXT = pa.int64(), pa.float64(), pa.string()
CORE_COLUMNS: dict[str, dict[str, Any]] = {
    "runs": {
        "stop_reason": _TEXT,
        "rounds": _INT,
        "time_s": _FLOAT,
        "loss": _FLOAT,
        "accuracy": _FLOAT,
        "background_bps": _FLOAT,
    },
    "rounds": {
        "round": _INT,
        "updated": pa.bool_(),
        "time_s": _FLOAT,
        "loss": _FLOAT,
        "accuracy": _FLOAT,
        "received": _INT,
        "queue_packets": _FLOAT,
    },
    "transfers": {
        "round": _INT,
        "src": _INT,
        "dst": _INT,
        "purpose": _TEXT,
        "size_bytes": _INT,
        "sent_s": _FLOAT,
        "delivered_s": _FLOAT,
        "outcome": _TEXT,
    },
    "workers": {"worker": _INT, "samples": _INT, "updates_used": _INT},
    "links": {
        **dict.fromkeys(("round", "src", "dst"), _INT),
        **dict.fromkeys(("time_s", "distance_m", "snr_db", "rate_bps"), _FLOAT),
        **dict.fromkeys(("attempts", "failures"), _INT),
    },
    "flows": {
        "flow": _INT,
        "kind": _TEXT,
        "src": _INT,
        "dst": _INT,
        "access_category": _TEXT,
        "pattern": _TEXT,
        "rate_bps": _FLOAT,
        "packet_bytes": _INT,
        **{
            f"{unit}_{fate}": _INT
            for unit in ("packets", "bytes")
            for fate in ("offered", "delivered", "dropped", "queued")
        },
        "delay_s": _FLOAT,
    },
    "traffic": {
        **dict.fromkeys(("flow", "src", "dst"), _INT),
        "time_s": _FLOAT,
        **{f"{unit}_{fate}": _INT for unit in ("packets", "bytes") for fate in ("offered", "delivered", "dropped")},
        "delay_s": _FLOAT,
    },
}
"""The columns that a table has even when it is empty. Networks and algorithms add theirs."""

OPTIONAL_TABLES = ("links", "flows", "traffic")
"""A part has these only if its run keeps them, and the first results had none."""
OPTIONAL_COLUMNS = {"transfers": ("transport_s", "compute_s"), "workers": ("x_m", "y_m")}
"""Numbers that a table opens with, empty, if it was stored without them."""


@dataclass(frozen=True)
class RunFiles:
    """What a child sends back.

    Attributes:
        weights: A safetensors file for each row of its `runs` table, where something was trained.
        output: The files that the user's programs wrote, by relative path.
    """

    part: bytes
    weights: list[bytes | None]
    pcap: bytes | None = None
    output: dict[str, bytes] = field(default_factory=dict)


def encode_tables(tables: dict[str, dict[str, list[Any]]]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, columns in tables.items():
            table = pa.table({key: _array(key, values, CORE_COLUMNS[name].get(key)) for key, values in columns.items()})
            with archive.open(f"{name}.arrow", "w", force_zip64=True) as file:
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table)
                file.write(sink.getvalue())
    return buffer.getvalue()


def _array(key: str, values: list[Any], type: Any) -> Any:
    try:
        return pa.array(values, type)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"algorithm.kind: the values of column {key!r} are not of one type ({error})") from None


def _held(archive: zipfile.ZipFile) -> set[str]:
    """The tables that it lists, and those that it must have. So a damaged name fails, and does not hide a table."""
    listed = {name.removesuffix(".arrow") for name in archive.namelist() if name != "stamp.json"}
    return listed | (CORE_COLUMNS.keys() - OPTIONAL_TABLES)


def read_part(path: Path) -> dict[str, Any] | None:
    """The Arrow tables by name, or None if the file is missing or fails its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: pa.ipc.open_stream(archive.read(f"{name}.arrow")).read_all() for name in _held(archive)}
    except Exception:  # Damage surfaces as any of a dozen errors, from zipfile, zlib or Arrow.
        return None


def stamped(part: bytes, stamp: dict[str, Any]) -> bytes:
    """The part with a note of the software's `versions`, and the checksums of the run's other `files`."""
    buffer = io.BytesIO(part)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(zipfile.ZipInfo("stamp.json"), json.dumps(stamp))
    return buffer.getvalue()


def read_stamp(path: Path) -> dict[str, Any] | None:
    """None if the part is missing or damaged anywhere."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in _held(archive):
                archive.read(f"{name}.arrow")
            return dict(json.loads(archive.read("stamp.json")))
    except Exception:  # As in read_part.
        return None
