"""CoCoA's mathematics, with no network: the dual problem, the workers' subproblems, and the gap.

    F(w) = mean_n loss(x_n.w, y_n) + lambda |w|^2 / 2,    w(alpha) = sum_n alpha_n x_n / (lambda N)

A model has one column for each output. More than two classes are each trained against the rest.
The intercept is the weight of a further feature that is always 1. Quantities are centred first, so that the penalty
draws their intercept to their mean and not to 0.
"""

import math
from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradwave.harness.settings.algorithms.cocoa import CocoaSettings
from gradwave.harness.support.errors import InputError
from gradwave.training.algorithms.cocoa.losses import LOSSES
from gradwave.training.data import Data, Split

_RANK_TOLERANCE = 1e-6  # Most data comes in single precision, so weaker directions are its rounding.


class DualProblem:
    """All workers are solved in one batch. Their examples lie in tiles of one size, the last of each padded.

    Attributes:
        duals: alpha, by tile, example and output.
        sigmas: The largest squared singular value of each worker's examples.
        aggregation: gamma, the weight of a worker's change.
    """

    def __init__(
        self, settings: CocoaSettings, data: Data, shares: Sequence[NDArray[Any]], device: torch.device, bias: bool
    ) -> None:
        assert settings.loss is not None
        if data.class_names is None and settings.loss != "ridge":
            raise InputError(
                f'algorithm.loss: "{settings.loss}" needs classes, and the labels are quantities; '
                'use "ridge", or task.regression = false'
            )
        self._settings, self._loss, self._shares = settings, LOSSES[settings.loss], shares
        self._classes = len(data.class_names or ())
        self._count, self.notes = len(data.train), data.notes
        self._bias = bias
        inputs, targets = self._tensors(data.train, device)
        self._centre = targets.mean(0) * (bias and not self._classes)
        targets = targets - self._centre
        self._train, self.features = (inputs, targets), inputs.shape[1] - bias
        self._test = self._tensors(data.test, device) if data.test and self._classes else None

        height = math.ceil(self._count / len(shares))
        pieces = [torch.as_tensor(share).split(height) for share in shares]
        rows = torch.nn.utils.rnn.pad_sequence([tile for tiles in pieces for tile in tiles], True, -1).to(device)
        self._owners = torch.tensor([worker for worker, tiles in enumerate(pieces) for _ in tiles], device=device)
        self._real = (rows >= 0).unsqueeze(2).double()
        self._inputs, self._targets = inputs[rows].mul_(self._real), targets[rows]

        self.initial = inputs.new_zeros(inputs.shape[1], targets.shape[1])
        self.duals = torch.zeros_like(self._targets)
        self.sigmas = torch.stack([_largest_eigenvalue(inputs[share]) for share in shares])
        self.aggregation = 1 / len(shares) if settings.aggregation == "average" else 1.0
        # The paper's weight, gamma sigma', is K times smaller, and with it adding diverges.
        self._caution = self.aggregation * len(shares)
        self._scale = 1 / (settings.regularization * self._count)
        self._stiffness = self._by_tile(self.sigmas * self._caution * self._scale).clamp(min=1e-30)
        self._rounding = self._loss.resolution * self._by_worker(self._loss.value(self.duals, self._targets))

    def solve_round(self, weights: Tensor) -> Tensor:
        """Every worker improves its subproblem (eq. 4) and moves its duals. Returns each one's change of the model.

        The solver is accelerated proximal gradient ascent, with restarts: unlike a plain gradient step it stays in
        the dual's domain, and unlike coordinate ascent it is a few tensor operations. A worker stops once its
        subproblem's own duality gap proves the local accuracy, or after the 1/eps_l passes that it is charged for.
        """
        loss, targets, accuracy = self._loss, self._targets, self._settings.local_accuracy
        duals = ahead = start = self.duals
        margins = margins_ahead = start_margins = self._inputs @ weights
        changes = weights.new_zeros(len(self._shares), *weights.shape)
        done = self._by_worker(loss.slack(duals, margins, targets)) <= self._rounding
        start_conjugate, streak = loss.conjugate(start, targets), torch.zeros_like(self.sigmas)
        for _ in range(math.ceil(1 / accuracy)):
            if done.all():
                break
            last, last_margins = duals, margins
            duals = torch.where(self._by_tile(done), last, loss.step(ahead, margins_ahead, targets, self._stiffness))
            moved = duals - start
            changes = torch.zeros_like(changes).index_add_(0, self._owners, self._inputs.mT @ moved, alpha=self._scale)
            margins = torch.baddbmm(start_margins, self._inputs, changes[self._owners], alpha=self._caution)

            left = self._by_worker(loss.slack(duals, margins, targets))
            gain = start_conjugate - loss.conjugate(duals, targets) - moved * (start_margins + margins) / 2
            done |= (left <= accuracy * (left + self._by_worker(gain))) | (left <= self._rounding)

            streak = torch.where(self._by_worker((ahead - duals) * (duals - last)) > 0, 0, streak + 1)
            momentum = self._by_tile((streak - 1).clamp_(min=0) / (streak + 2))
            ahead, margins_ahead = duals + momentum * (duals - last), margins + momentum * (margins - last_margins)
        self.duals = start.lerp(duals, self.aggregation)
        return changes

    def gap(self, weights: Tensor) -> float:
        """F(w) - D(alpha), as a sum of terms of which none is negative. It bounds how far F(w) is from its least."""
        slack = self._by_worker(self._loss.slack(self.duals, self._inputs @ weights, self._targets)).sum()
        drift = weights - self._scale * (self._inputs.mT @ self.duals).sum(0)
        return float(slack / self._count + self._settings.regularization * drift.square().sum() / 2)

    def sigma_prime(self) -> float:
        """max_a |X a|^2 / (K sum_k |X_k a_k|^2) (eq. 5): the top eigenvalue of the mean projector onto the shares."""
        bases = []
        for share in self._shares:
            _, values, directions = torch.linalg.svd(self._train[0][share], full_matrices=False)
            bases.append(directions[values > _RANK_TOLERANCE * values[0]])
        return min(1.0, float(_largest_eigenvalue(torch.cat(bases))) / len(bases))

    def samples(self, worker: int) -> int:
        return len(self._shares[worker - 1])

    def measure(self, weights: Tensor) -> tuple[float | None, float | None]:
        """F(w), and the test accuracy."""
        inputs, targets = self._train
        loss = self._loss.value(inputs @ weights, targets).sum() / self._count
        penalty = self._settings.regularization * weights.square().sum() / 2
        return float(loss + penalty), _accuracy(weights, *self._test) if self._test else None

    def training_accuracy(self, weights: Tensor) -> float | None:
        return _accuracy(weights, *self._train) if self._classes else None

    def is_finite(self, weights: Tensor) -> bool:
        return bool(weights.isfinite().all())

    def export(self, weights: Tensor) -> bytes:
        """The state dict of `torch.nn.Linear(features, outputs, bias)`."""
        state = {"weight": weights[: self.features].T} | ({"bias": weights[-1] + self._centre} if self._bias else {})
        return safetensors.torch.save({name: values.cpu().contiguous() for name, values in state.items()})

    def _tensors(self, split: Split, device: torch.device) -> tuple[Tensor, Tensor]:
        inputs, targets = split.batch(slice(None))
        if not isinstance(inputs, Tensor) or (self._classes and targets.numel() != len(targets)):
            raise InputError("task.dataset: cocoa needs one tensor of numbers and one label for each example")
        if self._classes and targets.min() < 0:
            raise InputError("task.dataset: cocoa cannot ignore examples whose target is -100; leave them out")
        inputs, targets = inputs.reshape(len(inputs), -1).to(device, torch.float64), targets.to(device)
        if self._bias:
            inputs = torch.nn.functional.pad(inputs, (0, 1), value=1)
        if not self._classes:
            return inputs, targets.reshape(len(inputs), -1).double()
        signs = 2 * torch.nn.functional.one_hot(targets.reshape(-1), self._classes).double() - 1
        if self._settings.unit_norm:
            inputs = torch.nn.functional.normalize(inputs, eps=1e-300)
        return inputs, signs[:, 1:] if self._classes == 2 else signs

    def _by_worker(self, values: Tensor) -> Tensor:
        """Sums over each worker's examples and outputs."""
        return torch.zeros_like(self.sigmas).index_add_(0, self._owners, (values * self._real).sum((1, 2)))

    def _by_tile(self, values: Tensor) -> Tensor:
        return values[self._owners, None, None]


def _largest_eigenvalue(rows: Tensor) -> Tensor:
    """Of X'X, or of XX' where that is smaller."""
    gram = rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T
    if not gram.isfinite().all():
        raise InputError('task.scale: the features are too large to square; use "standard" or "max"')
    values: Tensor = torch.linalg.eigvalsh(gram)
    return values[-1] if len(values) else gram.new_zeros(())


def _accuracy(weights: Tensor, inputs: Tensor, signs: Tensor) -> float:
    margins = inputs @ weights
    right = (margins > 0) == (signs > 0) if signs.shape[1] == 1 else margins.argmax(1) == signs.argmax(1)
    return float(right.double().mean())
