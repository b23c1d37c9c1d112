"""Tables as CSV that a spreadsheet can open without running anything."""

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_bytes(table: pd.DataFrame, header: bool = True) -> bytes:
    """UTF-8 CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front.

    >>> csv_bytes(pd.DataFrame({"case": ["=1+1", "plain"], "change": [-1.5, 2]}))
    b"case,change\\r\\n'=1+1,-1.5\\r\\nplain,2.0\\r\\n"
    """
    safe = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = pd.Series([_as_text(cell) for cell in table[column]], table.index, dtype=object)
    # With both characters in the line ending, a cell that holds either one is quoted.
    text: str = safe.rename(columns=_as_text).to_csv(index=False, header=header, lineterminator="\r\n")
    return text.encode(errors="replace")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
