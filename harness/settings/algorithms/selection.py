"""Settings of client selection."""

from typing import Annotated

from pydantic import Field

from gradwave.harness.settings.base import AS_LABEL, Count, Duration, Fraction, Options, Section, own
from gradwave.harness.settings.parse import parse
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

_BY_COUNT = ("round_robin", "best_link", "proportional_fair", "oort")
_SELECTIONS = ("uniform", "fedcs", *_BY_COUNT)


class OortOptions(Section):
    """docs/training/algorithms.md describes them. The defaults are the paper's."""

    exploration: Fraction = 0.9
    exploration_decay: Fraction = 0.98
    least_exploration: Fraction = 0.2
    penalty: Annotated[float, Field(ge=0, le=20)] = 2.0
    cutoff: Fraction = 0.95
    window: Count = 20
    step_s: Duration | None = None


class SelectionSettings(Section):
    """For an algorithm whose server chooses the workers of each round."""

    workers_per_round: Count | None = None
    """How many are selected for each round; under `fedcs`, how many are considered. By default all."""
    deadline_s: Duration | None = None
    """A round ends this long after it began, with the updates that are in. By default it waits for all."""
    selection: Annotated[str | Reference, own(*_SELECTIONS), AS_LABEL] = "uniform"
    """Client selection: `uniform`, `round_robin`, `best_link`, `proportional_fair`, `fedcs`, `oort`, or your own."""
    selection_options: Options = {}
    """Keyword arguments for `oort` or for your own selection."""

    def check_selection(self) -> None:
        if self.selection == "fedcs" and self.deadline_s is None:
            raise InputError('algorithm.selection: "fedcs" fits workers into a deadline; set algorithm.deadline_s')
        if self.selection in _BY_COUNT and self.workers_per_round is None:
            raise InputError(
                f'algorithm.selection: "{self.selection}" would take every worker; set algorithm.workers_per_round'
            )
        if self.selection == "oort":
            self.oort_options()
        elif self.selection_options and not isinstance(self.selection, Reference):
            raise InputError(f'algorithm.selection_options: "{self.selection}" takes none; remove them')

    def oort_options(self) -> OortOptions:
        try:
            return parse(OortOptions, self.selection_options)
        except InputError as error:
            raise InputError(f"algorithm.selection_options.{error}") from None
