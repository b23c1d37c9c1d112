"""An algorithm of your own: FedAvg that moves on as soon as the fastest few workers have answered.

gradwave run demo --set algorithm.kind=examples/fastest_workers.py:FastestWorkers --set algorithm.options.count=3
"""

import functools
import itertools

import gradwave


class FastestWorkers(gradwave.Algorithm):
    def server(self, node):
        count, patience_s = self.options.get("count", 5), self.options.get("patience_s", 10)
        weights = self.task.initial
        for round in itertools.count(1):
            model = self.send_model(node, weights, node.workers, round)
            deadline_s, answers = node.now_s + patience_s, []
            while len(answers) < count and (message := (yield node.recv(deadline_s))):
                if message.round == round:
                    answers.append(message)
                    node.use(message)
            model.cancel()
            weights = weights + self.mean(map(self.read_update, answers))
            node.record(weights, received=len(answers), updated=bool(answers))

    def worker(self, node):
        upload = None
        while True:
            model = yield node.recv()
            if upload:
                upload.cancel()  # The server has moved on.
            if node.unread:
                continue  # And has done so again.
            yield node.compute(self.task.samples(node.id))
            training = functools.partial(self.train, node.id, model.payload, model.round)
            upload = self.send_update(node, training, model.round)
