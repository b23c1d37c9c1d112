"""What is measured and stored."""

from typing import Annotated

from pydantic import Field

from gradwave.harness.settings.base import Count, Section, Whole


class MeasureSettings(Section):
    every: Annotated[Whole, Field(ge=0, le=10**12)] = 1
    """Measure loss and accuracy every so many rounds. With 0, only the model returned is measured."""
    gradient_noise: bool = True
    """Under `windowed_gd`, also measure the gradient noise, which takes the gradient of every worker."""
    links: bool | None = None
    """Whether a Wi-Fi or cellular network fills the `links` table. By default it does wherever nodes have positions."""
    transfers: bool = True
    """`false` leaves the `transfers` table empty, for studies where it would be huge."""
    batch_size: Count | None = None
    """Examples that pass through the model at once when it is measured. By default 256, or fewer if they are large."""
    samples: Count | None = None
    """Measure on a fixed random subset of this many training examples, and as many test examples. By default on all."""
    workers: bool = False
    """`true` adds the returned model's `loss` and `accuracy` on each worker's own examples to the `workers` table."""
    weights: bool = True
    """`false` does not store the returned model, for studies where it would be huge."""
