"""One progress bar for a whole study, on standard error."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from rich import progress
from rich.console import Console

_DAY_S = 86_400
_ESTIMATE_AFTER_S = 10
_FIRST_LINE_S = 30
_LONGEST_SILENCE_S = 600


@contextlib.contextmanager
def progress_bar(title: str, runs: int, show: bool, unit: str = "runs") -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the number of runs done, with a share for those under way.

    Without a terminal, as in a cluster's log, it prints a line with the time left after half a minute, then at
    each tenth of the study and at least every ten minutes.
    """
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    live = console.is_terminal or console.is_jupyter
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[left]}"),
    )
    bar = progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not (show and live),
        refresh_per_second=4,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=runs, left="")
    first: tuple[float, float] | None = None
    tenths, line_due_s, warned = 0, float(_FIRST_LINE_S), False

    def report(done: float) -> None:
        nonlocal first, tenths, line_due_s, warned
        bar.update(task, completed=done)
        first = first or (time.monotonic(), done)  # Timed from here, so that start-up is not counted.
        elapsed_s = time.monotonic() - first[0]
        if elapsed_s < _ESTIMATE_AFTER_S or done <= first[1]:
            return
        left_s = (runs - done) * elapsed_s / (done - first[1])
        left = f"about {timedelta(seconds=round(left_s))} left"
        bar.update(task, left=left)
        if left_s > _DAY_S and not warned:
            warned = True
            console.print(
                f"At this pace the study takes {left_s / _DAY_S:.1f} more days. Ctrl-C keeps the finished runs; "
                "more --jobs or fewer repetitions shorten it."
            )
        if show and not live and (int(10 * done / runs) > tenths or elapsed_s >= line_due_s):
            tenths, line_due_s = int(10 * done / runs), elapsed_s + _LONGEST_SILENCE_S
            console.print(f"{title}: {done / runs:.1%} done, {int(done)} of {runs} {unit}, {left}")

    with bar if show and live else contextlib.nullcontext():
        yield report
