"""What `gradwave run` prints at its end."""

import itertools
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from gradwave.analysis.notes import group_notes
from gradwave.analysis.stored import short_keys, value_label
from gradwave.store.results import Results
from gradwave.studies.study import PLOT, Tally

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 30
_MOST_NOTES = 5
_COLUMNS = {
    "rounds": ("rounds", "{:.5g}"),
    "updates": ("updates", "{:.5g}"),
    "time_s": ("time", "{:.4g} s"),
    "loss": ("loss", "{:.4g}"),
    "accuracy": ("accuracy", "{:.1%}"),
    "traffic_mbps": ("traffic", "{:.3g} Mb/s"),
    "background_mbps": ("background", "{:.3g} Mb/s"),
    "energy_j": ("energy", "{:.4g} J"),
}


def print_json(results: Results) -> None:
    """The `runs` table as a list of records. JSON has no NaN or infinity, so those are null."""
    records = [
        {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in row.items()}
        for row in results.runs.to_dict("records")
    ]
    print(json.dumps(records, indent=1))


def _mean(values: "pd.Series", form: str) -> str:
    """With the number of runs that it is of, where some have no value."""
    if not (count := values.count()):
        return ""
    return form.format(values.mean()) + (f" (of {count})" if count < len(values) else "")


def print_summary(results: Results, folder: Path, tally: Tally) -> None:
    runs = results.runs
    if runs["background_bps"].any():
        runs = runs.assign(background_mbps=runs["background_bps"] / 1e6)
    if "traffic_bps" in runs:
        runs = runs.assign(traffic_mbps=runs["traffic_bps"] / 1e6)
    if "loss" in runs:
        runs = runs.assign(loss=runs["loss"].where(runs["stop_reason"] != "diverged"))
    shown = {key: form for key, form in _COLUMNS.items() if key in runs and runs[key].notna().any()}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    by_task = ["task"] if "task" in runs else []
    for title in [*short_keys(list(results.points[0])), *by_task]:
        table.add_column(title, overflow="fold")
    for title, _ in shown.values():
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("stopped by")
    groups = runs.groupby(["point", *by_task], dropna=False, sort=False)
    for (point, *task), group in itertools.islice(groups, _MOST_ROWS):
        labels = [value_label(value) for value in results.points[point].values()]
        labels += [name if isinstance(name, str) else "" for name in task]
        cells = [_mean(group[key], form) for key, (_, form) in shown.items()]
        counts = group["stop_reason"].value_counts(sort=False)
        reasons = (reason if len(counts) == 1 else f"{reason} ({count})" for reason, count in counts.items())
        table.add_row(*labels, *cells, ", ".join(reasons))

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
    if groups.ngroups > _MOST_ROWS:
        print(f"... and {groups.ngroups - _MOST_ROWS} more")
    if (repetitions := runs["repetition"].nunique()) > 1:
        print(f"Means of {repetitions} repetitions.")
    notes = group_notes(runs["notes"].items())
    for note, rows in notes[:_MOST_NOTES]:
        print(f"Note{f' ({len(rows)} of {len(runs)} runs)' if len(runs) > 1 else ''}: {note}")
    if len(notes) > _MOST_NOTES:
        print(f"... and {len(notes) - _MOST_NOTES} more, which `gradwave report` shows, as does the column runs.notes")
    print(f"\nResults: {folder}" + (f" ({tally.kept} runs were there, {tally.made} are new)" if tally.kept else ""))
    if (folder / "pcap").exists():
        print(f"Packets: {folder / 'pcap'}")
    if (folder / PLOT).exists():
        print(f"Plot:    {folder / PLOT}")
