"""The task of a built-in linear model under its default loss."""

import functools

import torch

from gradwave.training.data import Split
from gradwave.training.tasks.task import CHUNK_SAMPLES, Task


class LinearTask(Task):
    def default_learning_rate(self) -> float:
        """1/L. The loss's curvature is at most 1/4 (logistic), 1/2 (softmax) or 2 (squared error) of the data's."""
        if self.data.class_names is None:
            curvature = 2 / self.data.train.targets[0].numel()
        else:
            curvature = 1 / 4 if len(self.layout.parameters[0]) == 1 else 1 / 2
        return 1 / (curvature * largest_eigenvalue(self.data.train, self.module.bias is not None) or 1)


@functools.lru_cache(maxsize=4)
def largest_eigenvalue(split: Split, bias: bool) -> float:
    """Of X'X / N, by power iteration. The bias is the weight of a further feature that is always 1."""
    starts = range(0, len(split), CHUNK_SAMPLES)
    features = split.batch(slice(1))[0].numel()
    vector = torch.rand(features + bias, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    value = 0.0
    for _ in range(200):
        vector, image = vector / vector.norm(), torch.zeros_like(vector)
        for start in starts:
            rows = split.batch(slice(start, start + CHUNK_SAMPLES))[0].reshape(-1, features)
            rows = rows if rows.dtype == torch.float64 else rows.float()
            rows = torch.nn.functional.pad(rows, (0, 1), value=1) if bias else rows
            image += (rows @ vector.to(rows.dtype)) @ rows / len(split)
        last, value, vector = value, float(vector @ image), image
        if value - last <= 1e-7 * value:
            break
    return value
