"""The folder of a reproduction: a study in each subfolder, and the figures and verdicts beside them."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Column, Table

from gradwave.analysis.drawing import save_pdf, save_png
from gradwave.analysis.spreadsheet import csv_bytes
from gradwave.analysis.statistics import Claim, claims_table
from gradwave.experiment.points import read_experiment
from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.store import files
from gradwave.store.results import Results
from gradwave.studies.study import conduct

_MARK = ".gradwave-reproduction"
_LOCK = ".gradwave-reproduction-lock"


class PaperFolder:
    """What a paper's `reproduce(folder)` works with.

    Attributes:
        quick: Whether the small version was asked for.
    """

    def __init__(self, path: Path, paper: str, quick: bool, jobs: int) -> None:
        self.path, self.quick, self.jobs = path, quick, jobs
        mark, purpose = path / _MARK, paper + (" --quick" if quick else "")
        try:
            held = mark.read_text(errors="replace") if mark.exists() else ""
            if held not in ("", purpose):
                raise InputError(f"--out: {path} holds the reproduction of {held}; name a new folder")
            if not mark.exists() and path.exists() and any(path.iterdir()):
                raise InputError(f"--out: {path} holds other files; name a new or empty folder")
            path.mkdir(parents=True, exist_ok=True)
            mark.write_text(purpose)
        except OSError as error:
            raise InputError(f"--out: cannot use {path} ({error.strerror}); name another folder") from None

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder, and take out earlier verdicts, which would outlive a reproduction that fails."""
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise GradwaveError(f"--out: another command is writing to {self.path}; wait, or name a new one") from None
        try:
            for ending in ("csv", "md"):
                (self.path / f"verdicts.{ending}").unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def study(self, name: str, experiment: dict[str, Any]) -> Results:
        """Run what the named study still lacks."""
        checked = dataclasses.replace(read_experiment(experiment), name=name, notices=[])
        conduct(checked, self.path / name, self.jobs, plot=False, progress=True).raise_failures()
        return Results(self.path / name)

    def save_figure(self, name: str, figure: Figure) -> None:
        with files.atomically(self.path / f"{name}.png") as draft:
            save_png(figure, draft)
        with files.atomically(self.path / f"{name}.pdf") as draft:
            save_pdf(figure, draft)

    def save_table(self, name: str, table: pd.DataFrame) -> None:
        files.write(self.path / f"{name}.csv", csv_bytes(table))

    def conclude(self, claims: Iterable[Claim]) -> None:
        """Print the verdicts, and store them as CSV and as the Markdown table that the manual shows."""
        judged = list(claims)
        self.save_table("verdicts", claims_table(judged))
        header = ("Claim", "Measured [95% interval]", "Verdict")
        rows = [(claim.claim, _measured(claim), str(claim.verdict)) for claim in judged]
        lines = [header, ("---",) * len(header), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
        files.write(self.path / "verdicts.md", "".join(f"| {' | '.join(line)} |\n" for line in lines).encode())
        columns = (Column(title, no_wrap=title != "Claim") for title in ("Claim", "Measured [95%]", "Verdict"))
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for row in rows:
            table.add_row(*row)
        console = Console(markup=False, highlight=False, emoji=False)
        if not console.is_terminal:
            console.width = 200
        console.print(table)
        print(f"Figures and tables: {self.path}")


def _measured(claim: Claim) -> str:
    value, low, high = claim.measured.value, claim.measured.low, claim.measured.high
    return f"{value:.4g}" + ("" if low == high else f" [{low:.4g}, {high:.4g}]")
