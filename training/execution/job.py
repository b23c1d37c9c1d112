"""A worker's training as a value: which weights, whose data, which draw, which optimizer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor

from gradwave.training.execution.optimizers import MakeOptimizer


@dataclass(frozen=True, eq=False)
class Recipe:
    """
    Attributes:
        is_own: Whether the optimizer is the user's. A built-in one treats each coordinate by itself and draws nothing.
        proximal_weight: FedProx's mu: adds mu / 2 times the squared distance from the start to what is minimized.
        wants_losses: Whether to find the loss of each sample seen.
    """

    optimizer: MakeOptimizer
    is_own: bool
    epochs: int
    batch_size: int
    proximal_weight: float = 0.0
    wants_losses: bool = False


class Job(NamedTuple):
    """
    Attributes:
        examples: Their places in the training data.
        draws: Seeds the shuffling and dropout, so that they do not depend on the order of computing.
        max_samples: Stop after exactly this many samples, over all epochs.
    """

    recipe: Recipe
    weights: Tensor
    examples: NDArray[Any]
    draws: tuple[int, ...]
    max_samples: int | None = None

    @property
    def samples(self) -> int:
        whole = self.recipe.epochs * len(self.examples)
        return whole if self.max_samples is None else min(whole, self.max_samples)


class Trained(NamedTuple):
    """
    Attributes:
        loss: The mean over the samples seen.
    """

    weights: Tensor
    loss: float
    sample_losses: list[float]
