"""Stored results, as users read them."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradwave.harness.support.errors import InputError, suggest
from gradwave.harness.support.naming import natural_order
from gradwave.store import files
from gradwave.store.manifest import Manifest

if TYPE_CHECKING:
    import pandas as pd
    import torch

TABLES = ("runs", "rounds", "transfers", "workers", "links", "flows", "traffic")


class Results:
    """A study's tables, weights and settings. A table is read when it is first used.

    Attributes:
        name: The experiment's name.
        format_version: Of the stored files.
        folder: Where they are stored. Without `out`, a temporary folder that lasts as long as this object.
        finished: False for a study that is running or was interrupted. The tables then hold the runs made so far.
        versions: Of gradwave, ns-3, torch and what else the results depend on.
        points: Each point's case and swept values. The tables' `point` column counts through this list.
        settings: Each point's resolved settings, in the same order.
    """

    def __init__(self, folder: Path, scratch: "tempfile.TemporaryDirectory[str] | None" = None) -> None:
        self.folder = folder.absolute()
        self._manifest = manifest = Manifest.read(folder)
        self.name: str = manifest.name
        self.format_version: int = manifest.format_version
        self.finished: bool = manifest.finished
        self.versions: dict[str, str] = manifest.versions
        self.points: list[dict[str, Any]] = [point.columns for point in manifest.points]
        self.settings: list[dict[str, Any]] = [point.settings for point in manifest.points]
        self._scratch = [scratch]
        self._tables = self.folder
        if not manifest.finished:
            # A study that is running or was interrupted: show the runs that it has, and write nothing there.
            drafts = tempfile.TemporaryDirectory(prefix="gradwave-")
            self._scratch.append(drafts)
            self._tables = Path(drafts.name)
            write_tables(self.folder, self._tables)

    def __repr__(self) -> str:
        return f"<gradwave.Results of {self.name!r} in {self.folder}>"

    @cached_property
    def runs(self) -> "pd.DataFrame":
        return self.table("runs")

    @cached_property
    def rounds(self) -> "pd.DataFrame":
        return self.table("rounds")

    @cached_property
    def transfers(self) -> "pd.DataFrame":
        return self.table("transfers")

    @cached_property
    def workers(self) -> "pd.DataFrame":
        return self.table("workers")

    @cached_property
    def links(self) -> "pd.DataFrame":
        return self.table("links")

    @cached_property
    def flows(self) -> "pd.DataFrame":
        return self.table("flows")

    @cached_property
    def traffic(self) -> "pd.DataFrame":
        return self.table("traffic")

    def table(self, name: str, columns: list[str] | None = None, **where: Any) -> "pd.DataFrame":
        """Part of a table, for those too large to read whole: `table("transfers", point=0, repetition=3)`."""
        from gradwave.store.reading import read_table

        if name not in (*TABLES, "instant"):
            raise InputError(f"there is no table {name!r}; {suggest(name, TABLES)}")
        if name == "instant" and not (self._tables / "instant.parquet").exists():
            raise InputError("there is no table 'instant': only a study that trains and is drawn with its plot has one")
        return read_table(self._tables, name, columns, where).to_pandas()

    def weights(self, run: int | Mapping[str, Any] | None = None, /, **where: Any) -> "dict[str, torch.Tensor]":
        """The state dict that one run returned, for `module.load_state_dict`. It is sorted by name.

        Name the run by its row in `runs`, or by columns: `weights(repetition=3, case="controlled")`,
        `weights({"network.background_load": 0.2})`. A study of one run needs neither.
        """
        import safetensors.torch

        path = files.weights_path(self.folder, *self._find("weights", run, where))
        try:
            tensors = safetensors.torch.load(path.read_bytes())  # In an order that differs from call to call.
            return {name: tensors[name] for name in sorted(tensors, key=natural_order)}
        except FileNotFoundError:
            raise InputError(
                f"weights: that run trained nothing or had measure.weights = false, or {path} was removed"
            ) from None
        except (OSError, safetensors.SafetensorError):
            raise InputError(f"{path}: damaged; the study's command makes that run again") from None

    def pcap(self, run: int | Mapping[str, Any] | None = None, /, **where: Any) -> Path:
        """The packet capture of one run with `network.pcap = true`. Name the run as for `weights`."""
        path = files.pcap_path(self.folder, self._find("pcap", run, where)[0])
        if not path.exists():
            raise InputError(f"pcap: that run had no network.pcap = true, or {path} was removed")
        return path

    def files(self, run: int | Mapping[str, Any] | None = None, /, **where: Any) -> Path:
        """The folder of the files that one run's programs wrote, by node. Name the run as for `weights`."""
        path = files.output_path(self.folder, self._find("files", run, where)[0])
        if not path.exists():
            raise InputError(f"files: that run wrote no files, or {path} was removed")
        return path

    def _find(self, asker: str, run: int | Mapping[str, Any] | None, where: dict[str, Any]) -> tuple[str, int]:
        """The name of the run's files, and which of its tasks is meant."""
        runs = chosen = self.table("runs")
        if isinstance(run, Mapping):
            where = {**run, **where}
        elif run is not None:
            chosen = runs[runs.index == run]
        for column, value in where.items():
            if column not in runs:
                raise InputError(f"{asker}: runs has no column {column!r}; {suggest(column, runs.columns)}")
            chosen = chosen[chosen[column] == value]
        if asker != "weights":
            chosen = chosen.drop_duplicates(["point", "repetition"])  # A run's tasks share its other files.
        if len(chosen) != 1:
            keys = [key for key in (*self.points[0], "repetition", "task") if key in runs and runs[key].nunique() > 1]
            raise InputError(f"{asker}: {len(chosen)} runs match; choose one by its row, or by {keys}")
        point, repetition = chosen["point"].item(), chosen["repetition"].item()
        tasks = runs.index[(runs["point"] == point) & (runs["repetition"] == repetition)]
        return files.run_name(self._manifest.points[point].id, repetition), tasks.get_loc(chosen.index[0])


def load(folder: str | os.PathLike[str]) -> Results:
    """Open stored results. Nothing in them is unpickled or executed."""
    results = Results(Path(folder).expanduser())
    if not results.finished:
        print(f"Note: the study in {folder} is unfinished; these are the runs that it has so far.", file=sys.stderr)
    return results


def write_tables(folder: Path, destination: Path) -> None:
    """Merge the runs that the folder's manifest lists."""
    from gradwave.store.merge import Run, merge

    manifest = Manifest.read(folder)
    first = manifest.first_repetition

    def runs() -> Iterator[Run]:
        for index, point in enumerate(manifest.points):
            for repetition in range(first, first + manifest.repetitions):
                columns = {"point": index, **point.columns, "repetition": repetition}
                yield columns, files.run_name(point.id, repetition)

    merge(folder, runs, {name: destination / f"{name}.parquet" for name in TABLES})
