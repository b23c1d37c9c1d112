"""Reading a study's Parquet tables, including those stored before a table or column existed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from gradwave.harness.support.errors import InputError, suggest
from gradwave.store.merge import TABLES_KEY
from gradwave.store.parts import CORE_COLUMNS, OPTIONAL_COLUMNS, OPTIONAL_TABLES


def read_table(folder: Path, name: str, columns: list[str] | None, where: dict[str, Any]) -> Any:
    """An Arrow table of these columns, with the rows that hold these values."""
    with _opened(folder, name, where) as file:
        stored = pq.read_schema(file)
        absent = [column for column in OPTIONAL_COLUMNS.get(name, ()) if column not in stored.names]
        schema = pa.schema([*stored, *(pa.field(column, pa.float64()) for column in absent)])
        for column in (*(columns or ()), *where):
            if column not in schema.names:
                raise InputError(f"{name} has no column {column!r}; {suggest(column, schema.names)}")
        filters = [(key, "==", value) for key, value in where.items()] or None
        return pq.read_table(file, columns=columns, schema=schema, filters=filters, page_checksum_verification=True)


def stored_columns(folder: Path, name: str) -> list[str]:
    """Those that the file itself has. There are none in a table that the folder was stored without."""
    if _predates(folder, name):
        return []
    with _opened(folder, name, {}) as file:
        return list(pq.read_schema(file).names)


def _predates(folder: Path, name: str) -> bool:
    if name not in OPTIONAL_TABLES or (folder / f"{name}.parquet").exists():
        return False
    with _opened(folder, "runs", {}) as file:
        return name not in (pq.read_schema(file).metadata or {}).get(TABLES_KEY.encode(), b"").decode().split()


def _empty(folder: Path, name: str) -> Any:
    """A file of no rows. Like every table, it starts with the columns that tell the runs apart."""
    with _opened(folder, "runs", {}) as file:
        runs = pq.read_schema(file)
    keys = list(runs)[: runs.names.index("repetition") + 1]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.schema([*keys, *CORE_COLUMNS[name].items()]).empty_table(), sink)
    return pa.BufferReader(sink.getvalue())


@contextlib.contextmanager
def _opened(folder: Path, name: str, where: dict[str, Any]) -> Iterator[IO[bytes]]:
    """As Arrow's own file. Its threads abort the process if they free a Python file while Python is ending."""
    path = folder / f"{name}.parquet"
    try:
        with _empty(folder, name) if _predates(folder, name) else pa.OSFile(os.fsencode(path)) as file:
            yield file
    except PermissionError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise InputError(f"{name}: {where} holds a value of another type than its column") from None
    except (OSError, pa.ArrowInvalid, UnicodeDecodeError):
        raise InputError(f"{path}: missing or damaged; the study's command writes it again, from its runs") from None
