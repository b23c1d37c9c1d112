"""An algorithm of your own: SCAFFOLD (Karimireddy et al., 2020, Algorithm 1, option II), with all workers each round.

Control variates correct each local step for the drift of a worker's data. They double every message.

gradwave run demo --set algorithm.kind=examples/scaffold.py:Scaffold --set algorithm.options.epochs=5
"""

import functools
import itertools
import math

import torch

import gradwave


class CorrectedSgd:
    """Steps along the gradient plus a fixed correction."""

    def __init__(self, corrections, parameters, lr):
        self.corrections, self.parameters, self.lr = corrections, parameters, lr

    @torch.no_grad()
    def step(self):
        for parameter, correction in zip(self.parameters, self.corrections, strict=True):
            if parameter.grad is not None:
                parameter -= self.lr * (parameter.grad + correction)


class Scaffold(gradwave.Algorithm):
    def server(self, node):
        weights = self.task.initial
        control = torch.zeros_like(weights[self.task.parameters])
        samples = {worker: self.task.samples(worker) for worker in node.workers}
        for round in itertools.count(1):
            node.send((weights, control), node.workers, size_bytes=2 * self.model_bytes, round=round)
            deadline_s, answers = node.now_s + self.options.get("patience_s", 60), {}
            while len(answers) < len(samples) and (message := (yield node.recv(deadline_s))):
                if message.round == round:
                    answers[message.src] = message.payload
                    node.use(message)
            # Workers count by their samples, where the paper counts them equally.
            for worker, (change, control_change) in sorted(answers.items()):
                weights = weights + change * samples[worker] / sum(samples[heard] for heard in answers)
                control = control + control_change * samples[worker] / sum(samples.values())
            node.record(weights, received=len(answers), updated=bool(answers))

    def worker(self, node):
        epochs, rate = self.options.get("epochs", 1), self.options.get("learning_rate", 0.1)
        # Batches are of 32, and a lone last example joins the one before it.
        steps = epochs * max(1, math.ceil((self.task.samples(node.id) - 1) / 32))
        own_control = 0
        while True:
            model = yield node.recv()
            weights, control = model.payload
            yield node.compute(epochs * self.task.samples(node.id))
            sgd = functools.partial(CorrectedSgd, self.task.unflatten(control - own_control))
            _, change = self.train(node.id, weights, model.round, epochs=epochs, optimizer=sgd, learning_rate=rate)
            control_change = -control - change[self.task.parameters] / (steps * rate)
            own_control = own_control + control_change
            node.send((change, control_change), size_bytes=2 * self.model_bytes, round=model.round)
