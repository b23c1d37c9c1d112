import io
import types

import pytest

from gradwave.runs import simulation
from gradwave.runs.allowance import Allowance
from gradwave.store.parts import read_part
from gradwave.training.execution.trainer import Trainer
from gradwave.training.tasks.task import Task
from support import settings_of


class _Cut(BaseException):
    pass


@pytest.fixture(scope="module")
def make():
    """Makes a run in this process, and counts what was really computed. With `cut`, it breaks off at that share."""
    counts = {}

    def counted(function, key, amount):
        def call(*arguments, **options):
            counts[key] = counts.get(key, 0) + amount(*arguments)
            return function(*arguments, **options)

        return call

    def run(table, folder=None, cores=1, cut=2.0):
        def on_progress(share):
            if share >= cut:
                raise _Cut

        counts.update(jobs=0, measures=0)
        try:
            files = simulation.simulate(settings_of(**table), 0, on_progress, Allowance(cores, folder))
        except _Cut:
            return types.SimpleNamespace(result=None, **counts)
        tables = {name: repr(arrow.to_pydict()) for name, arrow in read_part(io.BytesIO(files.part)).items()}
        return types.SimpleNamespace(result=(tables, files.weights), **counts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "train", counted(Trainer.train, "jobs", lambda self, jobs: len(jobs)))
        patch.setattr(Task, "gradient", counted(Task.gradient, "jobs", lambda *_: 1))
        patch.setattr(Task, "evaluate", counted(Task.evaluate, "measures", lambda *_: 1))
        yield run
