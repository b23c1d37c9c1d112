"""Opens a user's data files, and tells their format by their content: extensions are often wrong."""

import gzip
import io
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.support.naming import natural_order
from gradwave.harness.usercode.data_files import data_files
from gradwave.training.data.columns import read_tables
from gradwave.training.data.delimited import read_delimited
from gradwave.training.data.download import BUILT_IN, GZIP_MAGIC
from gradwave.training.data.leaf import is_json, read_leaf
from gradwave.training.data.libsvm import is_libsvm, read_libsvm
from gradwave.training.data.npz import read_npz
from gradwave.training.data.pieces import Piece, pool_tensors
from gradwave.training.data.source import DEFAULT_TEST_FRACTION, Columns, Source, refuse_label
from gradwave.training.data.table import Table

_TABLE, _NPZ, _LIBSVM, _LEAF = "a table", "an NPZ archive", "a LIBSVM file", "LEAF's JSON"

# Byte-order marks, zero-width spaces, DOS's end-of-file mark, padding and terminal colours.
_INVISIBLE = re.compile(r"[\ufeff\u200b\x1a\x00]|\x1b\[[\d;]*m")
_NOT_TEXT = re.compile("[\x01-\x08\x0e-\x19]")


def read_files(path: Path, columns: Columns) -> Source:
    """One file; or a folder or pattern, whose training files are a worker each and whose `test` files join by name."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 - unlike Path's, this takes any text without raising
    paths = sorted(data_files(path), key=lambda file: natural_order(file.name)) or [path]
    opened = [_open(file, columns) for file in paths]
    form = opened[0][0]
    for file, (other, _) in zip(paths, opened, strict=True):
        if other != form:
            raise InputError(
                f"task.dataset: {paths[0]} is {form}, but {file} is {other}; use one format, as in sites/*.csv"
            )
    tested = [file.parent == path / "test" for file in paths]
    divided = tested.count(False) > 1
    pieces = [
        Piece(piece.content, piece.owner or (file.name if divided else None), piece.is_test or is_test)
        for file, is_test, (_, own) in zip(paths, tested, opened, strict=True)
        for piece in own
    ]
    kind = "users of LEAF's JSON" if form == _LEAF else "files"
    defaults: dict[str, Any] = {"test_fraction": DEFAULT_TEST_FRACTION, "owner_kind": kind}
    if form == _TABLE:
        return read_tables(pieces, columns, scale="standard", **defaults)
    columns.refuse(form)
    if form != _NPZ:
        refuse_label(columns.label, form)
    if form == _LIBSVM:
        parts = read_libsvm([piece.content for piece in pieces], str(path))
        pieces = [piece._replace(content=part) for piece, part in zip(pieces, parts, strict=True)]
    source = pool_tensors(pieces, **defaults)
    return replace(source, account=f"Read as {form}, with inputs shaped {source.input_shapes[0]}.")


def _open(path: Path, columns: Columns) -> tuple[str, list[Piece]]:
    """The file's format and what it holds."""
    content, origin = _content(path), str(path)
    if content.startswith(b"PK\x03\x04"):
        return _NPZ, [Piece(part, is_test=i > 0) for i, part in enumerate(read_npz(content, origin, columns.label))]
    if content.startswith(b"PAR1"):
        return _TABLE, [Piece(_read_parquet(content, origin))]
    decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "cp1252"])  # It warns of empty input.
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or _NOT_TEXT.search(text):
        raise InputError(
            f"task.dataset: {origin} is not CSV, TSV, Parquet, NPZ, LIBSVM or LEAF's JSON; "
            "save it as one of them (text as UTF-8), or load it in a function of your own"
        )
    text = _INVISIBLE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    if is_json(text):
        return _LEAF, read_leaf(text, origin)
    if is_libsvm(text):
        return _LIBSVM, [Piece(text)]
    return _TABLE, [Piece(read_delimited(text, origin, columns.names))]


def _content(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError as error:
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"task.dataset: there is no file {path.absolute()}") from error
        fix = suggest(path.name.lower(), BUILT_IN)
        raise InputError(f"task.dataset: {path.name!r} is neither a file nor built in; {fix}") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"task.dataset: cannot read {path} ({getattr(error, 'strerror', error)})") from error
    try:
        return gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"task.dataset: {path} is truncated or damaged ({error})") from error


def _read_parquet(content: bytes, origin: str) -> Table:
    import pandas as pd
    import pyarrow

    try:
        return Table.from_frame(pd.read_parquet(io.BytesIO(content)), origin)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"task.dataset: {origin} is truncated or damaged ({error})") from error
