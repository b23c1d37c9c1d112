"""The setting of how a server combines the updates that arrive."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gradwave.harness.settings.base import AS_LABEL, Section, own
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference


class AggregationSettings(Section):
    aggregation: Annotated[str | Reference, own("mean", "median", "trimmed_mean"), AS_LABEL] = "mean"
    """How the server combines the updates: `mean`, weighted by samples; the `median` or `trimmed_mean` of each
    coordinate, in which all updates count alike; or your own function of the list of updates."""
    trim_fraction: Annotated[float, Field(ge=0, lt=0.5)] = 0.2
    """The share of the values that `trimmed_mean` leaves out at each end. Their number is rounded down."""

    @model_validator(mode="after")
    def _refuse_unused_fraction(self) -> Self:
        if self.changed("trim_fraction") and self.aggregation != "trimmed_mean":
            raise InputError('algorithm.trim_fraction: it needs algorithm.aggregation = "trimmed_mean"')
        return self
